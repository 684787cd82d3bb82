"""Score `mercer fit --model auto` beside gradient boosting, on a quarter of each of some tables.

A table is a CSV file whose last column is the target, named NAME.classes.csv or NAME.numbers.csv, compressed or not.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.model_selection import train_test_split
from studies import once

import mercer


def ours(train, test, is_classes):
    """Return the estimates, the seconds of the whole command, and how many targets its 90% intervals hold."""
    with tempfile.TemporaryDirectory() as folder:
        train.to_csv(data := Path(folder, "train.csv"), index=False)
        flags = ["-t", "-1", "--model", "auto", "--task", "classification" if is_classes else "regression"]
        command = [sys.executable, "-m", "mercer", "fit", data, *flags, "-o", saved := Path(folder, "model")]
        seconds = once(lambda: subprocess.run(command, check=True, capture_output=True))[1]
        model = mercer.load(saved)
    if is_classes:
        return model.predict(test), seconds, ""
    low, high = model.predict_interval(test).T
    return model.predict(test), seconds, f"{test.iloc[:, -1].between(low, high).mean():.0%}"


def peers(train, test, is_classes):
    """Yield the estimates and the seconds of scikit-learn's boosting and of CatBoost."""
    X, y = pd.concat([train, test]).iloc[:, :-1], train.iloc[:, -1]
    words, kind = X.select_dtypes(exclude=["number", "bool"]).columns, "Classifier" if is_classes else "Regressor"
    X[words] = X[words].fillna("").astype(str).astype("category")
    for model in [
        getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=0),
        getattr(catboost, f"CatBoost{kind}")(cat_features=list(words), verbose=0, allow_writing_files=False),
    ]:
        seconds = once(lambda: model.fit(X[: len(y)], y))[1]
        yield model.predict(X[len(y) :]).ravel(), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path)
    errors, times = [], []
    for path in parser.parse_args().tables:
        table, is_classes = pd.read_csv(path, na_values=[" "]), "classes" in path.name.split(".")
        if is_classes:
            table[table.columns[-1]] = "class " + table.iloc[:, -1].astype(str)
        train, test = train_test_split(table, test_size=0.25, random_state=0)
        *first, covered = ours(train, test, is_classes)
        results, y = [first, *peers(train, test, is_classes)], test.iloc[:, -1].to_numpy()
        errors.append([np.mean(each != y) if is_classes else np.mean((each - y) ** 2) / y.var() for each, _ in results])
        times.append([seconds for _, seconds in results])
        cells = [f"{1 - error:.3f} in {seconds:.1f} s" for error, seconds in zip(errors[-1], times[-1], strict=True)]
        print("|", " | ".join([path.name.split(".")[0], f"{len(train):,}", *cells, covered]), "|", flush=True)
    (error, *others), (seconds, *theirs) = np.exp(np.log(errors).mean(axis=0)), np.sum(times, axis=0)
    print(f"error {np.round(error / others, 2)} and time {np.round(seconds / theirs, 1)} times the peers'")


if __name__ == "__main__":
    main()
