"""Time mercer's kernel SVMs beside scikit-learn's and scikit-learn-intelex's, and check their optimality."""

import argparse
import importlib
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from optimality import kkt_gap
from problems import KERNEL_TASKS, load

#: The module, the type of its input, and its cache in megabytes.
LIBRARIES = {
    "mercer": ("mercer", np.float64, 2000),
    "sklearn": ("sklearn.svm", np.float64, 2000),
    "intelex": ("sklearnex.svm", np.float32, 2000),
}


def timed(call, seconds=3.0):
    """Return the result, and the best time of the runs that start within some seconds."""
    times = []
    while sum(times) < seconds and len(times) < 5:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return result, min(times)


def measure(folder, task, library):
    (name, params, source), (module, dtype, cache_size) = KERNEL_TASKS[task], LIBRARIES[library]
    X, y, X_test, y_test = load(folder, **source)
    given, given_test = X.astype(dtype), X_test.astype(dtype)
    model = getattr(importlib.import_module(module), name)(cache_size=cache_size, **params)
    some = np.random.default_rng(0).permutation(len(y))[: 2000 if library == "mercer" else 300]
    model.fit(given[some], y[some]).predict(given_test[:50])  # load or compile the code
    fit = timed(lambda: model.fit(given, y))[1]
    predicted, predict = timed(lambda: model.predict(given_test), 1.0)
    score = np.mean(predicted == y_test) if name == "SVC" else 1 - np.mean((predicted - y_test) ** 2) / y_test.var()
    return fit, predict, score, kkt_gap(model, X, y, params)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="where the data is")
    parser.add_argument("--tasks", nargs="+", choices=KERNEL_TASKS, default=KERNEL_TASKS)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    args = parser.parse_args()
    print("| Task | Library | Fit (s) | Predict (s) | Score | KKT gap |\n|---|---|---|---|---|---|")
    for task in args.tasks:
        for library in args.libraries:
            # A process each, so that no library's threads or memory get in another's way.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                try:
                    cells = "{:.3g} | {:.3g} | {:.4f} | {:.4f}".format(
                        *pool.submit(measure, args.folder, task, library).result()
                    )
                except (ImportError, FileNotFoundError) as error:
                    cells = f"{error} | | |"
            print(f"| {task} | {library} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
