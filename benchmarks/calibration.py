"""Measure the probabilities of SVC and LinearSVC, and the time that they take."""

import numpy as np
import sklearn.svm
from compare import timed
from problems import MNIST, load
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from studies import main, once

import mercer

SETS = [
    ({"name": "dna"}, {"C": 8, "gamma": 2**-6}),
    ({"name": "satimage", "scale": (-1, 1)}, {"C": 8, "gamma": 2}),
    (MNIST | {"rows": 10_000}, {"C": 10, "gamma": 0.02}),
    ({"name": "letter"}, {"C": 16, "gamma": 4}),
    ({"name": "banking77", "scale": "length"}, {"C": 10, "gamma": 1}),
]


def compare(folder, source, models):
    """Print each model's times and test scores, and how much faster it fits than the first."""
    X, y, X_test, y_test = load(folder, **source)
    times = []
    for name, model in models.items():
        times.append(timed(lambda: model.fit(X, y), 1.0)[1])
        chances, seconds = once(lambda: model.predict_proba(X_test))
        loss, right = log_loss(y_test, chances, labels=model.classes_), model.classes_[chances.argmax(axis=1)] == y_test
        print(
            f"{source['name']:10} {name:12} fit {times[-1]:6.2f} s ({times[0] / times[-1]:4.1f}x), predict_proba "
            f"{seconds:5.2f} s, log loss {loss:.4f}, accuracy {right.mean():.4f}",
            flush=True,
        )


def kernel(folder):
    """Calibrate SVC by pairwise Platt scaling, and by the softmax."""
    for source, options in SETS:
        options = options | {"probability": True, "random_state": 0}
        compare(folder, source, {name: mercer.SVC(calibration=name, **options) for name in ("platt", "softmax")})


def linear(folder):
    """Calibrate scikit-learn's LinearSVC by CalibratedClassifierCV, and ours by probability=True."""
    for source in [{"name": "a9a"}, SETS[0][0], SETS[1][0], SETS[3][0]]:
        theirs = CalibratedClassifierCV(sklearn.svm.LinearSVC(random_state=0), ensemble=False)
        compare(folder, source, {"scikit-learn": theirs, "mercer": mercer.LinearSVC(probability=True)})


if __name__ == "__main__":
    mercer.SVC(probability=True, calibration="softmax").fit(np.arange(30)[:, None], np.arange(30) % 3)  # load the code
    main(__doc__, kernel, linear)
