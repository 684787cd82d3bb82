"""scikit-learn's callbacks."""

import inspect

import numpy as np
import pytest
import sklearn
from reference import blobs

from mercer import SVC, SVR

callback = pytest.importorskip("sklearn.callback", reason="callbacks came with scikit-learn 1.9")


def accuracy_monitor():
    is_routed = "scoring_train" in inspect.signature(callback.ScoringMonitor).parameters
    return callback.ScoringMonitor(**{"scoring_train" if is_routed else "scoring": "accuracy"})


class StopAfter(callback.FitCallback):
    def __init__(self, rounds):
        self.rounds, self.events, self.scores = rounds, [], []

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(context.task_name)

    def on_fit_task_end(self, estimator, context, *, X=None, y=None, fitted_estimator=None):
        self.scores.append(fitted_estimator.score(X, y))
        return len(self.scores) == self.rounds


@pytest.mark.parametrize("cls", [SVC, SVR])
def test_callbacks_see_usable_models_and_can_stop_the_fit(cls):
    X, y = blobs(5000)
    stop = StopAfter(3)
    model = cls().set_callbacks(stop).fit(X, y)
    assert stop.events == ["setup", "fit", "round", "round", "round", "teardown"]
    assert model.convergence_.reason == "callback"
    assert np.isfinite(stop.scores).all()
    assert stop.scores[-1] == model.score(X, y)


def test_scikit_learns_own_callback_works():
    X, y = blobs(90, 3)
    monitor = accuracy_monitor()
    model = SVC().set_callbacks(monitor).fit(X, y)
    log = monitor.get_logs()
    assert model.score(X, y) in [entry["accuracy"] for entry in getattr(log, "train_scores", None) or log.data]


@pytest.mark.parametrize("is_routed", [False, True])
def test_a_weighted_fit_is_the_same_with_callbacks_and_routing(is_routed):
    (X, y), weight, watcher = blobs(), np.linspace(0.5, 2, 60), StopAfter(np.inf)
    plain = SVC(tol=1e-9).fit(X, y, weight).decision_function(X)
    with sklearn.config_context(enable_metadata_routing=is_routed):
        for model in (SVC(tol=1e-9), SVC(tol=1e-9).set_callbacks(watcher)):
            np.testing.assert_allclose(model.fit(X, y, weight).decision_function(X), plain, atol=1e-7)
    assert watcher.scores
