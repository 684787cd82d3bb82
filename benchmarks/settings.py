"""Measure the kernel SVMs in everyday use: searches, single rows, probabilities, sums of kernels, and memory."""

import multiprocessing
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import sklearn.svm
from compare import timed
from problems import COVTYPE, MNIST, load
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from studies import main, once

import mercer
from mercer import kernels as k


def search(folder):
    """Cross-validate 6 Cs by 4 gammas on 5 folds."""
    Cs, gammas = 2.0 ** np.arange(-1, 11, 2), 2.0 ** np.arange(-5, 3, 2)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for source in [{"name": "satimage", "scale": (-1, 1)}, COVTYPE | {"rows": 4000}]:
        X, y, _, _ = load(folder, **source)
        ours, fast = timed(lambda: mercer.SVCCV(Cs=Cs, gammas=gammas, cv=folds, cache_size=2000).fit(X, y), 5)
        grid = GridSearchCV(sklearn.svm.SVC(cache_size=2000), {"C": Cs, "gamma": gammas}, cv=folds, n_jobs=-1)
        theirs, slow = once(lambda: grid.fit(X, y))
        difference = np.abs(ours.cv_results_["mean_test_score"] - theirs.cv_results_["mean_test_score"]).max()
        print(f"{source['name']:9} mercer {fast:.2f} s, GridSearchCV {slow:.1f} s, scores within {difference:.4f}")


def one_row(folder):
    """Predict a single row."""
    for source, params in [
        ({"name": "svmguide1", "scale": (-1, 1)}, {"C": 2, "gamma": 2}),
        ({"name": "satimage", "scale": (-1, 1)}, {"C": 8, "gamma": 1}),
        ({"name": "letter", "rows": 5000}, {"C": 16, "gamma": 4}),
        ({"name": "a9a", "rows": 5000}, {"gamma": 0.05}),
        (MNIST | {"rows": 3000}, {"C": 10, "gamma": 0.02}),
    ]:
        X, y, X_test, _ = load(folder, **source)
        models, row = [library.SVC(**params).fit(X, y) for library in (mercer, sklearn.svm)], X_test[:1]
        runs = [[timeit.timeit(lambda: model.predict(row), number=20) for model in models] for _ in range(15)]
        print("{:10} mercer {:.0f} us, scikit-learn {:.0f} us".format(source["name"], *np.min(runs, axis=0) / 20e-6))


def options(folder):
    """Fit 20,000 rows of ijcnn1 at the default cache size, with other kernels and with probabilities."""
    X, y, _, _ = load(folder, "ijcnn1", rows=20_000)
    for name, params in {
        "RBF": {"gamma": 2},
        "probability": {"gamma": 2, "probability": True, "random_state": 0},
        "cubic": {"kernel": "poly", "gamma": 1, "coef0": 1},
        "RBF + quadratic": {"kernel": k.RBF(gamma=2) + 0.1 * k.Polynomial(degree=2, coef0=1)},
    }.items():
        line = f"{name:16} mercer {timed(lambda: mercer.SVC(C=32, **params).fit(X, y))[1]:.2f} s"
        if not isinstance(params.get("kernel"), k.Kernel):
            line += f", scikit-learn {once(lambda: sklearn.svm.SVC(C=32, **params).fit(X, y))[1]:.1f} s"
        print(line)


def _megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def _peak(folder, rows):
    X, y, _, _ = load(folder, **COVTYPE, rows=rows)
    model = mercer.SVC(C=32, gamma=32, cache_size=1).fit(X[:3000], y[:3000])
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = _megabytes("VmRSS")
    model.fit(X, y)
    return _megabytes("VmHWM") - before


def memory(folder):
    """Fit covtype with a 1 MB cache, and report the peak memory above the data (Linux only)."""
    for rows in (8000, 20_000, 40_000, 80_000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            peak = pool.submit(_peak, folder, rows).result()
        print(f"{rows:6} rows: {peak:.0f} MB, {peak * 1024 / rows:.2f} kB a row", flush=True)


if __name__ == "__main__":
    main(__doc__, search, one_row, options, memory)
