"""Training on its own, without an estimator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import blobs, rbf

import mercer
from mercer._solvers.dual.problem import Start
from mercer._training import solving
from mercer._training.formulations.regression import EpsilonRegression, TargetRows
from mercer._training.kernel_machine import solve_path, train
from mercer._training.options import Options
from mercer.kernels import RBF
from mercer.rkhs import Functional, minimize


def test_steps_of_a_problem_that_the_batch_solver_hands_back_are_counted(monkeypatch):
    def hands_back(gram, problems, starts, limits):
        return [Start(np.zeros(len(problem.rows)), steps=10**6) for problem in problems]

    monkeypatch.setattr(solving, "solve_batch", hands_back)
    assert (mercer.SVC().fit(*blobs(400, 5)).n_iter_ > 10**6).all()


def test_a_path_gives_the_models_of_separate_fits():
    X, _ = blobs(80)
    rows, options, Cs = TargetRows(np.sin(X[:, 0]), np.ones(80)), Options("SVR", tol=1e-9), [0.1, 1, 100]
    path = solve_path(lambda C: EpsilonRegression(rows, C, 0.1), Cs, RBF(), X, options)
    for C, model in zip(Cs, path, strict=True):
        alone = train(EpsilonRegression(rows, C, 0.1), RBF(), X, options)
        assert_allclose(model.predict(X), alone.predict(X), atol=1e-7)


def lopsided(A, B):
    return rbf(A, B) + 0.1 * np.sin(A[:, :1] - B[:, 0])


@pytest.mark.parametrize(
    "fit",
    [
        mercer.SVC(kernel=lopsided).fit,
        mercer.SVRCV(kernel=lopsided).fit,
        mercer.KernelRidge(kernel=lopsided).fit,
        mercer.GaussianProcessRegressor(lopsided, alpha=1).fit,
        mercer.OnlineSVC(kernel=lopsided).fit,
        mercer.Nystroem(lopsided, n_components=5).fit,
        lambda X, y: minimize(Functional.empirical_loss(X, y) + Functional.squared_norm(), lopsided),
    ],
)
def test_every_fit_refuses_an_asymmetric_kernel(fit):
    with pytest.raises(ValueError, match="not symmetric"):
        fit(*blobs())
