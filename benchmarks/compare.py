"""Time mercer's kernel SVMs beside scikit-learn's and scikit-learn-intelex's, and check their optimality."""

import argparse
import importlib
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from floors import floor
from optimality import kkt_gap
from problems import SUITES, load

TASKS = {name: (*task, cache_size) for tasks, cache_size in SUITES.values() for name, task in tasks.items()}
#: The module, and the type of its input.
LIBRARIES = {
    "mercer": ("mercer", np.float64),
    "sklearn": ("sklearn.svm", np.float64),
    "intelex": ("sklearnex.svm", np.float32),
}
#: Where scikit-learn can be the faster peer. On the other tasks Intel's extension is.
PEERS = dict.fromkeys(("letter", "shuttle", "sector", "banking77", "classes50"), ("sklearn", "intelex"))
PEERS["one-class"] = ("sklearn",)


def timed(call, seconds=3.0):
    """Return the result, and the best time of the runs that start within some seconds."""
    times = []
    while sum(times) < seconds and len(times) < 5:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return result, min(times)


def measure(folder, task, library):
    (name, params, source, cache_size), (module, dtype) = TASKS[task], LIBRARIES[library]
    X, y, X_test, y_test = load(folder, **source)
    given, given_test = X.astype(dtype), X_test.astype(dtype)
    model = getattr(importlib.import_module(module), name)(cache_size=cache_size, **params)
    some = np.random.default_rng(0).permutation(len(y))[: 2000 if module == "mercer" else 300]
    model.fit(given[some], y[some]).predict(given_test[:50])  # load or compile the code
    result = {"fit": timed(lambda: model.fit(given, y))[1]}
    predicted, result["predict"] = timed(lambda: model.predict(given_test), 1.0)
    result["score"] = (
        1 - np.mean((predicted - y_test) ** 2) / y_test.var() if name == "SVR" else np.mean(predicted == y_test)
    )
    if library == "mercer":
        result |= {"gap": kkt_gap(model, X, y, params), "floor": floor(model, X, y)}
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="where the data is")
    parser.add_argument("--tasks", nargs="+", choices=[*SUITES, *TASKS], default=["standard"], help="or suites")
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, help="default: mercer and the faster peers")
    parser.add_argument("--json", type=Path, help="a file to add the results to, for report.py")
    args = parser.parse_args()
    results = json.loads(args.json.read_text()) if args.json and args.json.exists() else {}
    for task in (task for name in args.tasks for task in (SUITES[name][0] if name in SUITES else [name])):
        for library in args.libraries or ["mercer", *PEERS.get(task, ["intelex"])]:
            # A process each, so that no library's threads or memory get in another's way.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                try:
                    result = pool.submit(measure, args.folder, task, library).result()
                except (ImportError, FileNotFoundError) as error:
                    print(f"{task:14}{library:9}{error}")
                    continue
            print(
                f"{task:14}{library:9}" + "  ".join(f"{key} {value:.4g}" for key, value in result.items()), flush=True
            )
            results.setdefault(task, {})[library] = result
            if args.json:
                args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
