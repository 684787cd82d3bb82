"""The benchmark problems, read from a folder that the user provides. docs/performance.md lists its files."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_svmlight_files, make_classification, make_friedman1, make_hastie_10_2
from sklearn.preprocessing import MinMaxScaler, StandardScaler, normalize

GENERATED = {
    "classes50": lambda: make_classification(12_000, 100, n_informative=40, n_classes=50, class_sep=2, random_state=0),
    "friedman": lambda: make_friedman1(25_000, noise=1, random_state=0),
    "hastie": lambda: make_hastie_10_2(40_000, random_state=0),
}


def read(folder, name):
    """Return X_train, y_train, X_test and y_test from NAME.npz, or from a pair of svmlight files."""
    if name in GENERATED:
        X, y = GENERATED[name]()
        return X, y, X[:0], y[:0]
    folder = Path(folder)
    for archive in folder.glob(f"{name}*.npz"):
        with np.load(archive) as arrays:
            return [arrays[f"{part}_{split}"] for split in ("train", "test") for part in "Xy"]
    for train, test in [(f"{name}.train.svm*", f"{name}.test.svm*"), (name, f"{name}.t")]:
        if len(paths := [*sorted(folder.glob(train))[:1], *sorted(folder.glob(test))[:1]]) == 2:
            parts = load_svmlight_files(paths)
            for X in parts[::2]:  # the peers take only 32-bit indices
                X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
            return parts
    raise FileNotFoundError(f"{folder} has neither {name}.npz nor svmlight files of {name}.")


def load(folder, name, rows=None, test_rows=None, scale=None, relabel=None, only=None):
    """Cut a data set to size, taking test rows from the end of a shuffle if it has none, and scale it.

    With `only`, train on that class alone, and label the test rows 1 if they are of it and otherwise -1.
    """
    X, y, X_test, y_test = read(folder, name)
    if only is not None:
        X, y, y_test = X[y == only], y[y == only], np.where(y_test == only, 1, -1)
    if not len(y_test):
        shuffle = np.random.default_rng(0).permutation(len(y))
        X, y, X_test, y_test = X[shuffle], y[shuffle], X[shuffle[-test_rows:]], y[shuffle[-test_rows:]]
    X, y, X_test, y_test = X[:rows].astype(float), y[:rows], X_test[:test_rows].astype(float), y_test[:test_rows]
    if scale == "pixels":
        X, X_test = X / 255, X_test / 255
    elif scale == "length":
        X, X_test = normalize(X), normalize(X_test)
    elif scale:
        scaler = (StandardScaler() if scale == "standard" else MinMaxScaler(scale)).fit(X)
        X, X_test = scaler.transform(X), scaler.transform(X_test)
    return (X, relabel(y), X_test, relabel(y_test)) if relabel else (X, y, X_test, y_test)


COVTYPE = {"name": "covtype", "test_rows": 10_000, "scale": (0, 1), "relabel": lambda y: 1 * (y == 2)}
CALIFORNIA = {"name": "california", "rows": 16_000, "test_rows": 4_640, "scale": "standard"}
MNIST = {"name": "mnist", "scale": "pixels"}
FASHION = {"name": "fashion", "scale": "standard"}
POLARITY = {"name": "polarity", "scale": "length"}

#: The model, its parameters, and the arguments of `load`.
KERNEL_TASKS = {
    "mnist10k": ("SVC", {"C": 10, "gamma": 0.02}, MNIST | {"rows": 10_000}),
    "mnist-poly": (
        "SVC",
        {"C": 10, "gamma": 0.02, "kernel": "poly", "degree": 3, "coef0": 1},
        MNIST | {"rows": 15_000, "relabel": lambda y: y % 2},
    ),
    "a9a": ("SVC", {"C": 1, "gamma": 0.05}, {"name": "a9a"}),
    "ijcnn1": ("SVC", {"C": 32, "gamma": 2}, {"name": "ijcnn1"}),
    "covtype30k": ("SVC", {"C": 32, "gamma": 32}, COVTYPE | {"rows": 30_000}),
    "letter": ("SVC", {"C": 16, "gamma": 4}, {"name": "letter"}),
    "shuttle": ("SVC", {"C": 2048, "gamma": 8}, {"name": "shuttle", "scale": (-1, 1)}),
    "sector": ("SVC", {"C": 10, "gamma": 0.5}, {"name": "sector", "test_rows": 1_000}),
    "california": ("SVR", {"C": 10, "gamma": 0.25, "epsilon": 0.1}, CALIFORNIA),
    "one-class": (
        "OneClassSVM",
        {"nu": 0.1, "gamma": 1},
        {"name": "ijcnn1", "rows": 30_000, "test_rows": 20_000, "only": -1},
    ),
}
LARGE_TASKS = {
    "mnist": ("SVC", {"C": 10, "gamma": 0.02}, MNIST),
    "fashion": ("SVC", {"C": 10, "gamma": 1 / 784}, FASHION),
    "covtype80k": ("SVC", {"C": 32, "gamma": 32}, COVTYPE | {"rows": 80_000}),
}
WIDE_TASKS = {
    "banking77": ("SVC", {"C": 10, "gamma": 1}, {"name": "banking77", "scale": "length"}),
    "polarity": ("SVC", {"C": 1, "gamma": 1}, POLARITY),
    "polarity-svr": ("SVR", {"C": 1, "gamma": 1, "epsilon": 0.1}, POLARITY),
    "fashion20k": ("SVC", {"C": 10, "gamma": 1 / 784}, FASHION | {"rows": 20_000, "test_rows": 5_000}),
}
#: No constant of the solver was chosen on these.
UNSEEN_TASKS = {
    "classes50": (
        "SVC",
        {"C": 10, "gamma": 0.005},
        {"name": "classes50", "rows": 10_000, "test_rows": 2_000, "scale": "standard"},
    ),
    "friedman": (
        "SVR",
        {"C": 10, "gamma": 0.5, "epsilon": 0.5},
        {"name": "friedman", "rows": 20_000, "test_rows": 5_000},
    ),
    "hastie": ("SVC", {"C": 10, "gamma": 0.1}, {"name": "hastie", "rows": 30_000, "test_rows": 10_000}),
    "shoes-poly": (
        "SVC",
        {"C": 1, "gamma": 0.01, "kernel": "poly", "degree": 2, "coef0": 1},
        {"name": "fashion", "scale": "pixels", "rows": 20_000, "relabel": lambda y: 1 * (y == 7)},
    ),
    "banking-half": (
        "SVC",
        {"C": 10, "gamma": 2},
        {"name": "banking77", "scale": "length", "relabel": lambda y: y % 2},
    ),
}
#: Each suite's tasks, and the megabytes of cache that every library gets.
SUITES = {
    "standard": (KERNEL_TASKS, 2000),
    "large": (LARGE_TASKS, 2000),
    "wide": (WIDE_TASKS, 200),
    "unseen": (UNSEEN_TASKS, 200),
}
