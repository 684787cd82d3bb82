"""Awkward random problems: a fit is optimal, or it says that it is not."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from reference import coefficients, squared_distances
from sklearn.exceptions import ConvergenceWarning

from mercer import SVC, SVR


@pytest.mark.parametrize("seed", range(40))
def test_optimal_or_warned(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.choice([3, 40, 700, 1500]), rng.choice([1, 3, 20, 130])
    X = rng.standard_t(rng.choice([3, 30]), (n, d)) * (rng.random((n, d)) < rng.choice([0.1, 1]))
    X = np.round(X) if rng.random() < 0.3 else X  # repeated rows
    y = np.r_[0, 1, X[2:, 0] + rng.normal(size=n - 2) > rng.choice([0, 1.5])]
    weight, C, gamma = 10 ** rng.uniform(-2, 1, n), 10 ** rng.uniform(-3, 2.5), 10 ** rng.uniform(-2, 1) / d
    kernel, regress = rng.choice(["rbf", "linear", "poly"]), rng.random() < 0.4
    dots = X @ X.T
    K = {"rbf": np.exp(-gamma * squared_distances(X, X)), "linear": dots, "poly": (gamma * dots + 1) ** 3}[kernel]
    model = (SVR if regress else SVC)(kernel=str(kernel), C=C, gamma=gamma, coef0=1, cache_size=rng.choice([0.5, 200]))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(sp.csr_array(X) if seed % 2 else X, y, weight)
    assert all(issubclass(each.category, ConvergenceWarning) for each in caught)
    assert model.convergence_.converged or caught

    coef, bound = coefficients(model, n), C * weight
    fitted = K @ coef + model.intercept_
    if regress:
        up, down = y - fitted - np.where(coef >= 0, 0.1, -0.1), y - fitted - np.where(coef > 0, 0.1, -0.1)
        lower, upper = -bound, bound
    else:
        up = down = 2 * y - 1 - fitted
        lower, upper = bound * (y - 1), bound * y
    worst = max(up[coef < upper].max(initial=0), -down[coef > lower].min(initial=0))
    assert worst <= 1.01e-3 or not model.convergence_.converged
    assert np.allclose(model.predict(X) if regress else model.decision_function(X), fitted, atol=1e-5)
