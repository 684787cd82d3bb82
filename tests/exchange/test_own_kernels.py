"""A user's own formula in a model file."""

import io
import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from archives import rewritten
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from specimens import LABELS, TARGET, Cauchy, X

import mercer
from mercer import kernels as k


def again(model, change=lambda record: None):
    mercer.save(model, stream := io.BytesIO())
    return mercer.load(io.BytesIO(rewritten(stream.getvalue(), lambda file, _: change(file["model"]))))


@dataclass
class Everything(k.Kernel):
    gamma: float | str = 0.3
    level: float = 0.2
    power: float = 1.3

    def formula(self, pairs, xp):
        r, dot = pairs.distance, pairs.dot
        small = xp.tanh(dot) * xp.cos(r) + xp.sin(r) * xp.log(2 + xp.abs(dot)) + xp.minimum(r, 1) * xp.maximum(dot, r)
        return 2 ** (-self.gamma * r) + math.exp(self.level) * (1 + r**2) ** -self.power + 1e-6 * small


class Wider(k.RBF):
    def formula(self, pairs, xp):
        return super().formula(pairs, xp) + 1


KERNELS = [Cauchy(0.7), Everything(), Everything("scale"), Wider(gamma=2), Cauchy().on([0, 1]).normalized() * k.RBF()]


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_it_predicts_prints_and_fits_again(kernel):
    loaded = again(again(model := mercer.SVC(kernel=kernel).fit(X, LABELS)))
    assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    assert_array_equal(pickle.loads(pickle.dumps(loaded)).decision_function(X), model.decision_function(X))
    assert_allclose(*(clone(each).fit(2 * X, LABELS).decision_function(X) for each in (loaded, model)), atol=1e-9)
    assert type(kernel) is not Cauchy or repr(loaded.kernel_) == "Cauchy(width=0.7, terms=2)"


def test_the_numbers_that_the_tracer_can_follow_stay_parameters():
    kernel = again(Everything())
    assert kernel.get_params() == {"gamma": 0.3, "power": 1.3}
    assert_allclose(again(kernel.set_params(power=2))(X), Everything(power=2)(X), rtol=1e-13)
    assert repr(kernel) == "Everything(gamma=0.3, power=2, level=0.2)"
    with pytest.raises(ValueError, match="no parameter 'level'"):
        kernel.set_params(level=1)
    models = mercer.SVR(kernel=Cauchy()), again(mercer.SVR(kernel=Cauchy()))
    searches = [GridSearchCV(each, {"kernel__width": [0.1, 3]}, cv=2).fit(X, TARGET) for each in models]
    assert_allclose(*(each.cv_results_["mean_test_score"] for each in searches))


def test_a_parameter_that_only_the_constructor_reads_is_fixed():
    class Scaled(k.Kernel):
        def __init__(self, width=2.0):
            self.width, self._rate = width, 1 / width

        def formula(self, pairs, xp):
            return xp.exp(-self._rate * pairs.distance)

    assert again(Scaled()).get_params() == {}
    assert_array_equal(again(Scaled(3.0))(X), Scaled(3.0)(X))


def test_a_gaussian_process_tunes_it_again():
    model = mercer.GaussianProcessRegressor(Cauchy(), alpha=0.01).fit(X, TARGET)
    assert_array_equal(again(model).predict(X, return_std=True), model.predict(X, return_std=True))
    assert_allclose(again(model).fit(X, TARGET).theta_, model.theta_, rtol=1e-6)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_it_exports(kernel):
    onnxruntime = pytest.importorskip("onnxruntime", reason="onnxruntime has no build for this Python")
    mercer.io.dump_onnx(again(model := mercer.SVR(kernel=kernel).fit(X, TARGET)), stream := io.BytesIO())
    assert_allclose(onnxruntime.InferenceSession(stream.getvalue()).run(None, {"X": X})[0], model.predict(X), atol=1e-9)


def test_what_is_more_than_a_formula_is_refused():
    class Manhattan(k.Laplacian):
        pass

    with pytest.raises(TypeError, match=r"SVC\.kernel is a kernel of the class Manhattan, and it is more than"):
        again(mercer.SVC(kernel=Manhattan()))


HUGE_POWERS = [["dot"], *(["power", [0, 1.0, float(n)], 2.0**200] for n in range(1, 40))]
HUGE_POWERS += [["add", [n, 1.0, 0.0], [38 + n, 1.0, 0.0]] for n in range(1, 39)]


@pytest.mark.parametrize("key", ["exact", "general"])
@pytest.mark.parametrize(
    "steps",
    [
        None,
        [],
        [[]],
        [[99, 0, 0]],
        [["system", 1.0]],
        [["parameter", "formula"]],
        [["exp", [0, 1.0, 0.0]]],
        [["dot"], ["exp", [-1, 1.0, 0.0]]],
        [["dot"], ["exp", [2**40, 1.0, 0.0]]],
        [["dot"], ["exp", [0, "1", 0.0]]],
        [["dot"], ["add", [0, 1.0, 0.0]]],
        [["dot"], ["exp", [0, 1.0, 0.0], 1.0]],
        [["dot"]] * 3000,
        HUGE_POWERS,
    ],
    ids=lambda steps: str(steps)[:40],
)
def test_a_forged_program_is_refused(key, steps):
    with pytest.raises(ValueError, match=r"damaged.*program"):
        again(Cauchy(), lambda record: record.update({key: steps}))


@pytest.mark.parametrize("name", ["_exact", "formula", "on", "a b", 3])
def test_a_forged_parameter_cannot_replace_an_attribute(name):
    with pytest.raises(ValueError, match="cannot have"):
        again(Cauchy(), lambda record: record["parameters"].update(keys=[name]))


def test_a_constant_formula():
    class Flat(k.Kernel):
        def formula(self, pairs, xp):
            return 2

    assert_array_equal(again(Flat())(X), np.full((24, 24), 2))
