"""The record of an RKHS function."""

import numpy as np

from mercer._exchange.records.record import AnyRecord, Fields, Keys, Record, need, public_attributes
from mercer.kernels._external import Precomputed
from mercer.rkhs import Function


def _write(function: Function) -> Fields:
    norms = vars(function).get("_squared_norms") if isinstance(function.kernel, Precomputed) else None
    public = public_attributes(function, "kernel centers coef approximation_error")
    return public | {"sums": function._sums, "squared_norms": norms}


def _read(fields: Fields) -> Function:
    need(np.shape(fields["sums"]) == (fields["coef"].shape[1:] or (1,)), "a function's list of sums")
    function = Function(fields["kernel"], fields["centers"], fields["coef"])
    function.approximation_error, function._sums = fields["approximation_error"], np.asarray(fields["sums"], np.float64)
    if fields["squared_norms"] is not None:
        function._squared_norms = fields["squared_norms"]
    return function


RECORDS: list[AnyRecord] = [
    Record("Function", Function, Keys("kernel centers coef approximation_error sums squared_norms"), _write, _read)
]
