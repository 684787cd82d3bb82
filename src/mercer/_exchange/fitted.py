"""What a fit leaves in an estimator: which of it is saved, under what name, and how it must hang together."""

from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from mercer._estimators.gaussian_process import GaussianProcessRegressor
from mercer._estimators.hyperparameters import hyperparameters_of
from mercer._estimators.learners import KernelLearner, LinearLearner
from mercer._estimators.linear_svc import LinearSVC
from mercer._estimators.linear_svr import LinearSVR
from mercer._estimators.novelty import SVDD, OneClassSVM
from mercer._estimators.nu_svc import NuSVC
from mercer._estimators.nystroem import Nystroem
from mercer._estimators.online import OnlineSVC
from mercer._estimators.regression import SVR, NuSVR
from mercer._estimators.ridge import KernelRidge, KernelRidgeCV
from mercer._estimators.schemes import OneVsOne, scheme_for
from mercer._estimators.search import SVCCV, SVRCV
from mercer._estimators.svc import SVC
from mercer._points.validation import count_rows
from mercer._solvers.online import Iterate, Settings
from mercer.kernels import Kernel, Linear
from mercer.kernels._external import as_kernel
from mercer.rkhs import Function

_MACHINE = "function_ intercept_ kernel_ support_ n_support_ n_iter_"
_CLASSIFIER = f"{_MACHINE} classes_ class_weight_ probA_ probB_"
_LINEAR = "coef_ intercept_ n_iter_ n_features_in_"
_RIDGE = "function_ intercept_ kernel_ X_fit_ dual_coef_ solver_ n_iter_"
_SEARCH = "best_estimator_ best_index_ best_params_ best_score_ cv_results_ n_splits_ refit_time_ n_iter_"
#: The attributes that each fitted estimator has. In a file, a private one goes without its underscore.
_REQUIRED: dict[Any, str] = {
    SVC: _CLASSIFIER,
    NuSVC: _CLASSIFIER,
    SVR: _MACHINE,
    NuSVR: _MACHINE,
    OneClassSVM: f"{_MACHINE} offset_",
    SVDD: f"{_MACHINE} offset_ radius_ _constant",
    LinearSVC: f"{_LINEAR} classes_ _live",
    LinearSVR: _LINEAR,
    OnlineSVC: "classes_ kernel_ n_iter_ _class_weight _seen _given",
    Nystroem: "kernel_ components_ component_indices_ normalization_ approximation_error_",
    SVCCV: _SEARCH,
    SVRCV: _SEARCH,
    KernelRidge: _RIDGE,
    KernelRidgeCV: f"{_RIDGE} alpha_ best_score_ cv_results_",
    GaussianProcessRegressor: (
        "function_ intercept_ kernel_ X_train_ y_train_ L_ alpha_ theta_ jitter_ log_marginal_likelihood_value_ "
        "_noise _spread"
    ),
}
_OPTIONAL = (
    "n_features_in_ feature_names_in_ convergence_ fit_status_ shape_fit_ support_ dual_coef_ _solution "
    "_any_width _is_zero_based _precedence _libsvm_extras"
)
ESTIMATORS = {kind.__name__: kind for kind in _REQUIRED}


def _names(model: Any) -> dict[str, str]:
    return {name.removeprefix("_"): name for name in f"{_REQUIRED[type(model)]} {_OPTIONAL}".split()}


def state_of(model: Any) -> dict[str, Any]:
    """Return the fitted state, which is empty before a fit."""
    state = {key: vars(model)[name] for key, name in _names(model).items() if name in vars(model)}
    if scheme := vars(model).get("_scheme"):
        state |= {"live": scheme.live, "is_one_vs_one": isinstance(scheme, OneVsOne)}
    if learner := vars(model).get("_learner"):
        state["learner"] = learner.settings._asdict() | learner.iterate._asdict() | {"bias": learner.bias}
        if isinstance(learner, KernelLearner):
            state["learner"] |= {"budget": learner.budget, "centers": learner.centres}
    return state


def _need(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} does not fit the rest of the model")


def restore(model: Any, state: dict[str, Any]) -> Any:
    """Give an estimator its fitted state. Compiled code trusts shapes, so they are checked here."""
    if not state:
        return model
    required = _REQUIRED[type(model)].split()
    vars(model).update({name: state[key] for key, name in _names(model).items() if key in state or name in required})
    if "classes_" in state:
        _need(model.classes_.ndim == 1 and len(model.classes_), "classes_")
        order = model._precedence
        _need(order is None or np.array_equal(np.sort(order), np.arange(len(model.classes_))), "the order of classes")
    if "function_" in required:
        _need(isinstance(model.function_, Function), "function_")
        _need(np.size(model.intercept_) == len(model.function_._sums), "intercept_")
    if isinstance(model, SVC | NuSVC):
        _restore_scheme(model, state["live"], state["is_one_vs_one"])
    elif isinstance(model, OnlineSVC):
        _restore_learner(model, state["learner"])
    elif isinstance(model, SVCCV | SVRCV):
        _need(isinstance(model.best_estimator_, model._base), "best_estimator_")
        model.scorer_ = check_scoring(model.best_estimator_, model.scoring)
    elif isinstance(model, Nystroem):
        model.components_ = model.kernel_._check_input(model.components_)
        _need(model.normalization_.shape == (count_rows(model.components_),) * 2, "normalization_")
    elif isinstance(model, LinearSVC | LinearSVR):
        _need(model.coef_.shape[-1] == model.n_features_in_, "coef_")
    elif isinstance(model, KernelRidge | KernelRidgeCV | GaussianProcessRegressor):
        model._kernel = as_kernel(model.kernel_)
    if isinstance(model, GaussianProcessRegressor):
        _need(model.L_.shape == (count_rows(model.X_train_),) * 2, "L_")
        model._free, model._device = hyperparameters_of(model.kernel_, model.bounds), "cpu"
    elif "kernel_" in required:
        _need(isinstance(model.kernel_, Kernel), "kernel_")
    return model


def _restore_scheme(model: Any, live: Any, is_one_vs_one: bool) -> None:
    count = len(model.classes_)
    n_outputs = count * (count - 1) // 2 if is_one_vs_one or count == 2 else count
    _need(live.dtype == bool and live.shape == model.n_support_.shape == (count,), "classes_")
    _need(len(model.intercept_) == n_outputs, "intercept_")
    _need(model.probA_.shape == model.probB_.shape and len(model.probA_) in (0, n_outputs), "probA_")
    model._scheme = scheme_for("ovo" if is_one_vs_one else "ovr", live)


def _restore_learner(model: Any, saved: dict[str, Any]) -> None:
    settings = Settings(int(saved["form"]), float(saved["alpha"]), float(saved["eta"]), bool(saved["average"]))
    iterate = Iterate(*(np.ascontiguousarray(saved[name], np.float64) for name in Iterate._fields))
    count, bias = len(model.classes_), float(saved["bias"])
    n_outputs = 1 if count == 2 and not settings.form else count
    size = count_rows(saved["centers"]) if "centers" in saved else model.n_features_in_
    _need(
        settings.form in range(3) and count > 1 and model._seen.shape == model._class_weight.shape == (count,),
        "classes_",
    )
    _need(
        iterate.current.shape == iterate.lag.shape == (size + 1, n_outputs) and iterate.clock.shape == (3,),
        "the iterate",
    )
    if "centers" in saved:
        _need(type(saved["budget"]) is int and saved["budget"] >= max(size, 1), "budget")
        model._learner = KernelLearner(settings, bias, model.kernel_, saved["budget"], saved["centers"], n_outputs)
        model._learner.centres = saved["centers"]
    else:
        _need(isinstance(model.kernel_, Linear) and not model._any_width, "kernel_")
        model._learner = LinearLearner(settings, bias, 0, n_outputs)
    model._learner.iterate = iterate
