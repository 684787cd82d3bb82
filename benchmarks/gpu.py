"""Time the large tasks on a PyTorch device and on the CPU, and check the device's answers independently."""

import argparse
import sys

import numpy as np
import torch
from compare import timed
from optimality import kkt_gap
from problems import KERNEL_TASKS, LARGE_TASKS, load

import mercer

TASKS = LARGE_TASKS | KERNEL_TASKS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="where the data is")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=LARGE_TASKS)
    args = parser.parse_args()
    print(torch.cuda.get_device_name(args.device) if args.device.startswith("cuda") else args.device, torch.__version__)
    print("| Task | Device (s) | CPU (s) | Score | On the CPU | KKT gap |\n|---|---|---|---|---|---|")
    wrong = []
    for task in args.tasks:
        name, params, source = TASKS[task]
        X, y, X_test, y_test = load(args.folder, **source)
        models = [getattr(mercer, name)(cache_size=2000, device=device, **params) for device in (args.device, "cpu")]
        some = np.random.default_rng(0).permutation(len(y))[:8000]
        for model in models:
            model.fit(X[some], y[some])  # load or compile the code
        times = [timed(lambda: model.fit(X, y))[1] for model in models]
        scores, gap = [model.score(X_test, y_test) for model in models], kkt_gap(models[0], X, y, params)
        print("| {} | {:.3g} | {:.3g} | {:.4f} | {:.4f} | {:.5f} |".format(task, *times, *scores, gap), flush=True)
        if gap > models[0].tol or abs(scores[0] - scores[1]) > 1e-3:
            wrong.append(task)
    sys.exit(f"The device's answer is wrong on {', '.join(wrong)}." if wrong else 0)


if __name__ == "__main__":
    main()
