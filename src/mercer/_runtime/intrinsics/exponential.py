"""A vectorised exponential."""

import math
from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Context
from numba.extending import intrinsic

from mercer._runtime.cpu import BYTES, LEVEL
from mercer._runtime.intrinsics.base import (
    INT32,
    IS_AT_LEVEL,
    Definition,
    Vector,
    call_llvm,
    constant,
    joined,
    lanes_of,
    larger,
    lowering,
    smaller,
)

_HAS_AVX512 = LEVEL in ("avx512", "vnni") and IS_AT_LEVEL
#: The minimax polynomial for 2^r on [-1/2, 1/2] that is 1 at 0. Its relative error is 9e-8.
_POWER_OF_TWO = (1.0, 0.69314700365, 0.24022242427, 0.05550733581, 0.00967151299, 0.00132647273)
#: The same for e^r within half of log(2), from Chebyshev's nodes. Its relative error is 2e-17.
_EXPONENTIAL = (
    1.0,
    1.0,
    0.5000000000000001,
    0.16666666666666669,
    0.04166666666662413,
    0.008333333333330062,
    0.0013888888917213717,
    0.00019841269863053618,
    2.4801521295954376e-05,
    2.7557268459997064e-06,
    2.7620088445409746e-07,
    2.510038549551032e-08,
)


def _fused(builder: ir.IRBuilder, like: ir.Value, *operands: ir.Value | float) -> ir.Value:
    return call_llvm(builder, "fmuladd", *(constant(like, v) if isinstance(v, float) else v for v in operands))


def _polynomial(builder: ir.IRBuilder, x: ir.Value, terms: Sequence[float]) -> ir.Value:
    result = constant(x, terms[-1])
    for term in terms[-2::-1]:
        result = _fused(builder, x, result, x, term)
    return result


def _avx512(builder: ir.IRBuilder, name: str, x: ir.Value, other: ir.Value) -> ir.Value:
    """Call an instruction on all the lanes of one register."""
    kind = "ps" if x.type.element == ir.FloatType() else "pd"
    operands = [x, other, x, ir.IntType(x.type.count)(-1), INT32(4)]
    signature = ir.FunctionType(x.type, [operand.type for operand in operands])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.avx512.mask.{name}.{kind}.512"), operands
    )


def _exp_of_vector(builder: ir.IRBuilder, x: ir.Value, scale: ir.Value, shift: ir.Value) -> ir.Value:
    """Write exp(scale * x + shift) as 2^n times a polynomial in what is left.

    Results stay out of the subnormal range, where arithmetic is slow: float64's become 0, and
    float32's, which are only ever approximations, stop at 6e-27. NaN stays NaN.
    """
    single = x.type.element == ir.FloatType()
    bits, mantissa, bias = (32, 23, 127) if single else (64, 52, 1023)
    rounder = 1.5 * 2.0**mantissa + bias  # adding it leaves n + bias in the low bits
    if single:
        scale, shift = (builder.fmul(factor, constant(x, 1 / math.log(2))) for factor in (scale, shift))
        power = larger(builder, _fused(builder, x, x, scale, shift), constant(x, -87))
        if _HAS_AVX512:
            rest = _avx512(builder, "reduce", power, INT32(8))  # what rounding to the nearest whole number leaves
            return _avx512(builder, "scalef", _polynomial(builder, rest, _POWER_OF_TWO), builder.fsub(power, rest))
        power = smaller(builder, power, constant(x, 128))
        shifted = builder.fadd(power, constant(x, rounder))
        series = _polynomial(builder, builder.fsub(power, builder.fsub(shifted, constant(x, rounder))), _POWER_OF_TWO)
    else:
        x = _fused(builder, x, x, scale, shift)
        capped = larger(builder, smaller(builder, x, constant(x, 709.5)), constant(x, -661))
        shifted = _fused(builder, x, capped, 1 / math.log(2), rounder)
        rest = _fused(builder, x, builder.fsub(shifted, constant(x, rounder)), -math.log(2), capped)
        square = builder.fmul(rest, rest)  # two short chains of multiply-adds overlap, where one long one would wait
        even, odd = (_polynomial(builder, square, _EXPONENTIAL[first::2]) for first in (2, 1))
        series = _fused(builder, x, _fused(builder, x, even, rest, odd), rest, 1.0)
    exponent = builder.bitcast(shifted, ir.VectorType(ir.IntType(bits), x.type.count))
    result = builder.fmul(series, builder.bitcast(builder.shl(exponent, constant(exponent, mantissa)), x.type))
    return result if single else builder.select(builder.fcmp_ordered("<", x, constant(x, -660)), constant(x, 0), result)


@intrinsic
def exp(typing: Context, vector: Vector, scale: types.Type, shift: types.Type) -> Definition:
    step = BYTES * 8 // vector.dtype.bitwidth if _HAS_AVX512 else vector.count  # its instructions take one register

    def emit(builder: ir.IRBuilder, x: ir.Value, *factors: ir.Value) -> ir.Value:
        factors = tuple(lanes_of(builder, factor, 0, step) for factor in factors)
        parts = (lanes_of(builder, x, at, step) for at in range(0, vector.count, step))
        return joined(builder, [_exp_of_vector(builder, part, *factors) for part in parts])

    return vector(vector, scale, shift), lowering(emit)
