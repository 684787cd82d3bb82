"""The record of an RKHS function."""

import numpy as np

from mercer._exchange.records.record import AnyRecord, Fields, Keys, Record, need, public_attributes
from mercer.rkhs import Function


def _write(function: Function) -> Fields:
    norms = None if function.kernel._has_points else vars(function).get("_squared_norms")
    public = public_attributes(function, "kernel centers coef approximation_error")
    return public | {"sums": function._sums, "squared_norms": norms}


def _read(fields: Fields) -> Function:
    need(isinstance(fields["sums"], np.ndarray), "a function's list of sums")
    need(fields["sums"].shape == (fields["coef"].shape[1:] or (1,)), "a function's list of sums")
    sums = np.asarray(fields["sums"], np.float64)
    function = Function._fitted(fields["kernel"], fields["centers"], fields["coef"], sums, fields["squared_norms"])
    function.approximation_error = fields["approximation_error"]
    return function


RECORDS: list[AnyRecord] = [
    Record("Function", Function, Keys("kernel centers coef approximation_error sums squared_norms"), _write, _read)
]
