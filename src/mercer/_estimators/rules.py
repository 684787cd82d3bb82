"""The values that estimators' parameters may take, by name."""

import os

import numpy as np

from mercer._devices import DEVICE
from mercer._runtime import parameters as p
from mercer.kernels._external import NAMES

DICT = p.Rule("a dict", lambda value: isinstance(value, dict))
_PATH = p.Rule("a path", lambda value: isinstance(value, str | os.PathLike) and os.fspath(value) not in ("", "-"))
_KERNEL = p.Rule("a Kernel or a function", lambda value: callable(value) and not isinstance(value, type))
_RANDOM_STATE = p.Rule("a RandomState", lambda value: isinstance(value, np.random.RandomState))

#: The rule for a parameter of each name, unless an estimator has its own.
RULES: dict[str, p.Rule] = {
    "C": p.POSITIVE,
    "break_ties": p.BOOLEAN,
    "cache_size": p.POSITIVE,
    "checkpoint": _PATH | p.NONE,
    "class_weight": DICT | p.one_of("balanced") | p.NONE,
    "coef0": p.FINITE,
    "decision_function_shape": p.one_of("ovr", "ovo"),
    "degree": p.integer(0),
    "device": DEVICE,
    "epsilon": p.NON_NEGATIVE,
    "fit_intercept": p.BOOLEAN,
    "gamma": p.GAMMA,
    "kernel": p.one_of(*NAMES) | _KERNEL,
    "max_iter": p.integer(-1),
    "max_time": p.POSITIVE_OR_INFINITE | p.NONE,
    "multi_class": p.one_of("ovo", "ovr"),
    "n_jobs": p.Rule("an integer other than 0", lambda value: p.integer(-(2**31)).accepts(value) and value) | p.NONE,
    "nu": p.SHARE,
    "probability": p.BOOLEAN,
    "random_state": p.integer(0) | _RANDOM_STATE | p.NONE,
    "shrinking": p.BOOLEAN,
    "tol": p.POSITIVE,
    "verbose": p.BOOLEAN | p.integer(0),
    "warm_start": p.BOOLEAN,
}
