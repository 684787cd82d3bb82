"""Measure the kernel SVMs in everyday use: cold starts, searches, tiny data, other kernels, and memory."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import sklearn.svm
from compare import timed
from problems import COVTYPE, MNIST, load
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris, make_classification
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.preprocessing import scale
from studies import main, once

import mercer
from mercer import kernels as k
from mercer._runtime.threads import thread_limit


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


def linear_search(folder):
    """Cross-validate a linear kernel's 4 Cs on 300 rows of 5,000 features."""
    X, y = make_classification(300, 5000, n_informative=20, random_state=0)
    Cs = [0.01, 0.1, 1, 10]
    fast = timed(lambda: mercer.SVCCV(kernel="linear", Cs=Cs).fit(X, y))[1]
    slow = timed(lambda: GridSearchCV(sklearn.svm.SVC(kernel="linear"), {"C": Cs}, n_jobs=-1).fit(X, y))[1]
    print(f"mercer {fast:.2f} s, GridSearchCV {slow:.2f} s")


def tiny(folder):
    """Fit a few dozen rows, and a hundred classes of ten rows."""
    rng = np.random.default_rng(0)
    classes = np.arange(1000) % 100
    iris, many = (
        load_iris(return_X_y=True),
        (rng.normal(size=(1000, 10)) + 3 * rng.normal(size=(100, 10))[classes], classes),
    )
    for name, model, parameters, (X, y) in [
        ("iris", "SVC", {}, iris),
        ("iris", "NuSVC", {}, iris),
        ("iris", "SVC", {"probability": True}, iris),
        ("iris", "LinearSVC", {}, iris),
        ("cancer", "SVC", {}, [part[::14] for part in load_breast_cancer(return_X_y=True)]),
        ("diabetes", "SVR", {}, [part[:200] for part in load_diabetes(return_X_y=True)]),
        ("classes", "SVC", {}, many),
        ("classes", "NuSVC", {}, many),
        ("classes", "SVC", {"probability": True}, many),
    ]:
        X, models = scale(X), [getattr(library, model)(**parameters) for library in (mercer, sklearn.svm)]
        runs = [[timeit.timeit(lambda: each.fit(X, y), number=1) for each in models] for _ in range(20_000 // len(y))]
        ours, theirs = 1e3 * np.min(runs, axis=0)
        print(f"{name:10}{len(y):5} rows, {models[0]}: mercer {ours:.2f} ms, scikit-learn {theirs:.2f} ms")


def metrics(folder):
    """Time one float32 value of the RBF, Laplacian and chi-squared kernels on one core."""
    rng, rows = np.random.default_rng(0), np.arange(4096)
    for width in (8, 56, 384):
        X, coef = rng.random((len(rows), width)), rng.normal(size=384)
        grams = [kind(gamma=1 / width)._gram(X, rows).as_float32() for kind in (k.RBF, k.Laplacian, k.ChiSquared)]
        with thread_limit(1):
            runs = [
                [timeit.timeit(lambda: each.matmul(rows, rows[:384], coef), number=1) for each in grams]
                for _ in range(5)
            ]
        print(
            "{:4} features: {:.1f}, {:.1f} and {:.1f} ns".format(width, *np.min(runs, axis=0) * 1e9 / len(rows) / 384)
        )


def start(folder):
    """Time whole processes with an empty home folder. Run it where mercer is installed from a wheel."""
    iris = "from sklearn.datasets import load_iris; from {} import SVC; X, y = load_iris(return_X_y=True)"
    iris += "; SVC().fit(X, y).predict(X)"
    command = str(Path(sys.executable).with_name("mercer"))
    for name, arguments in {
        "SVC on iris": [sys.executable, "-c", iris.format("mercer")],
        "scikit-learn's": [sys.executable, "-c", iris.format("sklearn.svm")],
        "svm-train": [command, "svm-train", "-q", "data"],
        "svm-grid": [command, "svm-grid", "-log2c", "0,2,1", "-log2g", "-2,-1,1", "data"],
        "--help": [command, "--help"],
        "import numpy": [sys.executable, "-c", "import numpy"],
    }.items():
        times = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as home:
                X, y = load_breast_cancer(return_X_y=True)
                mercer.io.dump_svmlight_file(scale(X)[:270], y[:270], Path(home, "data"))
                options = {"cwd": home, "env": os.environ | {"HOME": home}, "check": True, "capture_output": True}
                times.append(once(lambda: subprocess.run(arguments, **options))[1])
        print(f"{name:15}{min(times):.2f} s")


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
    main(__doc__, start, search, linear_search, tiny, metrics, one_row, options, memory)
