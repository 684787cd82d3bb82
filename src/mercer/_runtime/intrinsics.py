"""The LLVM code behind each operation in `vectors`. Importing this module imports Numba."""

import math
import operator
import platform
from collections.abc import Callable, Sequence
from typing import TypeAlias

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, imputils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from mercer._runtime.cpu import BYTES, LEVEL, STRIP_BYTES, WIDE_BYTES
from mercer._runtime.levels import LEVELS

#: What defines an intrinsic for given argument types: its signature and its code generator.
_Definition: TypeAlias = tuple[Signature, Callable[..., "ir.Value | None"]]

_FUSE = ("contract",)
_INT32 = ir.IntType(32)
#: Numba may have been told to compile for an older processor.
_IS_AT_LEVEL = config.CPU_NAME in (None, LEVELS[LEVEL][0]) and not config.CPU_FEATURES and config.ENABLE_AVX
_HAS_AVX512 = LEVEL in ("avx512", "vnni") and _IS_AT_LEVEL
#: The instruction that multiplies and adds the halves of words, and the words that it takes.
_WORD_INSTRUCTIONS = {
    "portable": ("llvm.x86.sse2.pmadd.wd", 4),
    "avx2": ("llvm.x86.avx2.pmadd.wd", 8),
    "avx512": ("llvm.x86.avx512.pmaddw.d.512", 16),
    "vnni": ("llvm.x86.avx512.pmaddw.d.512", 16),  # which LLVM fuses with the addition
}
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_WORD_INSTRUCTION, _WORD_LANES = _WORD_INSTRUCTIONS[LEVEL] if _IS_X86 and _IS_AT_LEVEL else (None, 4)


class _Vector(types.Type):
    def __init__(self, dtype: types.Type, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"mercer_vector_{count}_{dtype}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: _Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def _broadcast(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, given: types.Type, vector: _Vector
) -> ir.Value:
    if isinstance(given, _Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, given, vector.dtype), _INT32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_INT32, vector.count), None))


def _constant(like: ir.Value, value: float) -> ir.Value:
    return ir.Constant(like.type, [like.type.element(value)] * like.type.count)


def _call(builder: ir.IRBuilder, name: str, *operands: ir.Value) -> ir.Value:
    kind = operands[0].type
    bits = 32 if kind.element == ir.FloatType() else 64
    signature = ir.FunctionType(kind, [kind] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{kind.count}f{bits}")
    return builder.call(function, operands)


def _address(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value], vector: _Vector
) -> ir.Value:
    if signature.args[0].layout != "C":
        raise TypeError("Vectors need C-contiguous arrays.")
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    offset = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), context.get_value_type(vector).as_pointer())


def _lowering(emit: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    """Make a code generator that calls `emit(builder, *operands)` with scalars broadcast."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        vector = next(a for a in signature.args if isinstance(a, _Vector) and a.dtype != types.boolean)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair, vector) for pair in pairs))

    return generate


def _define_operator(symbol: Callable[..., object], emit: Callable[..., ir.Value], compares: bool = False) -> None:
    def result(left: types.Type, right: types.Type) -> _Vector | None:
        vectors = {side for side in (left, right) if isinstance(side, _Vector)}
        if len(vectors) != 1:
            return None
        (vector,) = vectors
        return _Vector(types.boolean, vector.count) if compares else vector

    type_callable(symbol)(lambda context: result)
    for sides in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(symbol, *sides)(_lowering(emit))


_define_operator(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_define_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_define_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_define_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), compares=True)


def _loader(size: int) -> Callable[..., object]:
    def load(typing: Context, array: types.Array, offset: types.Integer) -> _Definition:
        vector = _Vector(array.dtype, size * 8 // array.dtype.bitwidth)

        def generate(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
        ) -> ir.Value:
            return builder.load(_address(context, builder, signature, values, vector), align=1)

        return vector(array, offset), generate

    return intrinsic(load)


load = _loader(BYTES)
load_wide = _loader(WIDE_BYTES)
load_strip = _loader(STRIP_BYTES)


@intrinsic
def store(typing: Context, array: types.Array, offset: types.Integer, vector: _Vector) -> _Definition | None:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        builder.store(values[2], _address(context, builder, signature, values, vector), align=1)

    return (types.none(array, offset, vector), generate) if array.mutable and array.dtype == vector.dtype else None


@intrinsic
def accumulate(
    typing: Context, array: types.Array, offset: types.Integer, vector: _Vector, weight: types.Type
) -> _Definition | None:
    double = _Vector(types.float64, vector.count)

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        address = _address(context, builder, signature, values, double)
        term = values[2] if vector == double else builder.fpext(values[2], context.get_value_type(double))
        factor = _broadcast(context, builder, values[3], weight, double)
        total = _call(builder, "fmuladd", term, factor, builder.load(address, align=1))
        builder.store(total, address, align=1)

    is_right = array.mutable and array.dtype == types.float64
    return (types.none(array, offset, vector, weight), generate) if is_right else None


@intrinsic
def transpose(
    typing: Context, array: types.Array, source: types.Integer, target: types.Integer, stride: types.Integer
) -> _Definition | None:
    vector = _Vector(array.dtype, 8)

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        def addresses(start: ir.Value) -> list[ir.Value]:
            offsets = (builder.add(start, builder.mul(values[3], start.type(k))) for k in range(8))
            return [_address(context, builder, signature, (values[0], offset), vector) for offset in offsets]

        _transpose(builder, addresses(values[1]), addresses(values[2]))

    return (types.none(array, types.intp, types.intp, types.intp), generate) if array.mutable else None


@intrinsic
def transpose_rows(
    typing: Context,
    source: types.Array,
    starts: types.Array,
    offset: types.Integer,
    array: types.Array,
    target: types.Integer,
    stride: types.Integer,
) -> _Definition | None:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        given, firsts, out = (
            context.make_array(signature.args[k])(context, builder, values[k]).data for k in (0, 1, 3)
        )
        steps, line = (
            [values[2].type(k) for k in range(8)],
            context.get_value_type(_Vector(array.dtype, 8)).as_pointer(),
        )
        sources = (builder.gep(given, [builder.add(builder.load(builder.gep(firsts, [k])), values[2])]) for k in steps)
        targets = (builder.gep(out, [builder.add(values[4], builder.mul(values[5], k))]) for k in steps)
        _transpose(builder, *([builder.bitcast(address, line) for address in side] for side in (sources, targets)))

    is_right = array.mutable and array.dtype == source.dtype and starts.dtype == types.intp
    return (types.none(source, starts, types.intp, array, types.intp, types.intp), generate) if is_right else None


def _transpose(builder: ir.IRBuilder, sources: list[ir.Value], targets: list[ir.Value]) -> None:
    rows = [builder.load(address, align=1) for address in sources]
    for size in (1, 2, 4):  # swap the off-diagonal parts of ever larger squares
        low = [k + 8 - size if k & size else k for k in range(8)]
        picks = [ir.Constant(ir.VectorType(_INT32, 8), [k + shift for k in low]) for shift in (0, size)]
        rows = [builder.shuffle_vector(rows[k & ~size], rows[k | size], picks[bool(k & size)]) for k in range(8)]
    for row, address in zip(rows, targets, strict=True):
        builder.store(row, address, align=1)


@intrinsic
def prefetch(typing: Context, array: types.Array, offset: types.Integer) -> _Definition:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        address = _address(context, builder, signature, values, _Vector(types.uint8, 1))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), _INT32(0), _INT32(3), _INT32(1)])

    return types.none(array, offset), generate


@intrinsic
def as_rows(typing: Context, array: types.Array, height: types.Integer, width: types.Integer) -> _Definition:
    matrix = array.copy(ndim=2)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        flat, rows = (
            context.make_array(array)(context, builder, values[0]),
            context.make_array(matrix)(context, builder),
        )
        strides = [builder.mul(values[2], flat.itemsize), flat.itemsize]
        context.populate_array(
            rows, data=flat.data, shape=list(values[1:]), strides=strides, itemsize=flat.itemsize, meminfo=flat.meminfo
        )
        return imputils.impl_ret_borrowed(context, builder, matrix, rows._getvalue())

    return matrix(array, types.intp, types.intp), generate


@intrinsic
def read_only(typing: Context, array: types.Array) -> _Definition:
    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        return imputils.impl_ret_borrowed(context, builder, signature.return_type, values[0])

    return array.copy(readonly=True)(array), generate


@intrinsic
def lanes(typing: Context, array: types.Array) -> _Definition:
    count = BYTES * 8 // array.dtype.bitwidth
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def full_like(typing: Context, vector: _Vector, value: types.Type) -> _Definition:
    return vector(vector, value), _lowering(lambda builder, _, filled: filled)


@intrinsic
def lane_numbers(typing: Context, vector: _Vector) -> _Definition:
    def emit(builder: ir.IRBuilder, like: ir.Value) -> ir.Value:
        return ir.Constant(like.type, [like.type.element(lane) for lane in range(vector.count)])

    return vector(vector), _lowering(emit)


@intrinsic
def where(typing: Context, mask: _Vector, chosen: types.Type, otherwise: types.Type) -> _Definition:
    vector = chosen if isinstance(chosen, _Vector) else otherwise
    return vector(mask, chosen, otherwise), _lowering(lambda builder, *operands: builder.select(*operands))


def _larger(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


def _smaller(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", b, a), b, a)


def _elementwise(emit: Callable[..., ir.Value]) -> Callable[..., object]:
    return intrinsic(lambda typing, vector: (vector(vector), _lowering(emit)))


def _pairwise(emit: Callable[..., ir.Value]) -> Callable[..., object]:
    return intrinsic(lambda typing, vector, other: (vector(vector, other), _lowering(emit)))


def _lanes_of(builder: ir.IRBuilder, vector: ir.Value, start: int, count: int) -> ir.Value:
    picks = ir.Constant(ir.VectorType(_INT32, count), list(range(start, start + count)))
    return builder.shuffle_vector(vector, vector, picks)


def _folded(builder: ir.IRBuilder, combine: Callable[..., ir.Value], vector: ir.Value, count: int) -> ir.Value:
    while (half := vector.type.count // 2) >= count:
        vector = combine(builder, _lanes_of(builder, vector, 0, half), _lanes_of(builder, vector, half, half))
    return vector


def _reduction(combine: Callable[..., ir.Value]) -> Callable[..., object]:
    def emit(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        return builder.extract_element(_folded(builder, combine, vector, 1), _INT32(0))

    return intrinsic(lambda typing, vector: (vector.dtype(vector), _lowering(emit)))


@intrinsic
def any_below(typing: Context, vector: _Vector, limit: types.Type) -> _Definition:
    count = WIDE_BYTES // vector.dtype.bitwidth  # the lanes of an eighth of a wide vector, which is one register

    def emit(builder: ir.IRBuilder, x: ir.Value, limits: ir.Value) -> ir.Value:
        mask = builder.fcmp_ordered("<", _folded(builder, _smaller, x, count), _lanes_of(builder, limits, 0, count))
        return builder.icmp_unsigned("!=", builder.bitcast(mask, ir.IntType(count)), ir.IntType(count)(0))

    return types.boolean(vector, limit), _lowering(emit)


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
    return _call(builder, "fmuladd", *(_constant(like, v) if isinstance(v, float) else v for v in operands))


def _polynomial(builder: ir.IRBuilder, x: ir.Value, terms: Sequence[float]) -> ir.Value:
    result = _constant(x, terms[-1])
    for term in terms[-2::-1]:
        result = _fused(builder, x, result, x, term)
    return result


def _avx512(builder: ir.IRBuilder, name: str, x: ir.Value, other: ir.Value) -> ir.Value:
    """Call an instruction on all the lanes of one register."""
    kind = "ps" if x.type.element == ir.FloatType() else "pd"
    operands = [x, other, x, ir.IntType(x.type.count)(-1), _INT32(4)]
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
        scale, shift = (builder.fmul(factor, _constant(x, 1 / math.log(2))) for factor in (scale, shift))
        power = _larger(builder, _fused(builder, x, x, scale, shift), _constant(x, -87))
        if _HAS_AVX512:
            rest = _avx512(builder, "reduce", power, _INT32(8))  # what rounding to the nearest whole number leaves
            return _avx512(builder, "scalef", _polynomial(builder, rest, _POWER_OF_TWO), builder.fsub(power, rest))
        power = _smaller(builder, power, _constant(x, 128))
        shifted = builder.fadd(power, _constant(x, rounder))
        series = _polynomial(builder, builder.fsub(power, builder.fsub(shifted, _constant(x, rounder))), _POWER_OF_TWO)
    else:
        x = _fused(builder, x, x, scale, shift)
        capped = _larger(builder, _smaller(builder, x, _constant(x, 709.5)), _constant(x, -661))
        shifted = _fused(builder, x, capped, 1 / math.log(2), rounder)
        rest = _fused(builder, x, builder.fsub(shifted, _constant(x, rounder)), -math.log(2), capped)
        square = builder.fmul(rest, rest)  # two short chains of multiply-adds overlap, where one long one would wait
        even, odd = (_polynomial(builder, square, _EXPONENTIAL[first::2]) for first in (2, 1))
        series = _fused(builder, x, _fused(builder, x, even, rest, odd), rest, 1.0)
    exponent = builder.bitcast(shifted, ir.VectorType(ir.IntType(bits), x.type.count))
    result = builder.fmul(series, builder.bitcast(builder.shl(exponent, _constant(exponent, mantissa)), x.type))
    return (
        result if single else builder.select(builder.fcmp_ordered("<", x, _constant(x, -660)), _constant(x, 0), result)
    )


@intrinsic
def exp(typing: Context, vector: _Vector, scale: types.Type, shift: types.Type) -> _Definition:
    step = BYTES * 8 // vector.dtype.bitwidth if _HAS_AVX512 else vector.count  # its instructions take one register

    def emit(builder: ir.IRBuilder, x: ir.Value, *factors: ir.Value) -> ir.Value:
        factors = tuple(_lanes_of(builder, factor, 0, step) for factor in factors)
        parts = (_lanes_of(builder, x, at, step) for at in range(0, vector.count, step))
        return _joined(builder, [_exp_of_vector(builder, part, *factors) for part in parts])

    return vector(vector, scale, shift), _lowering(emit)


def _joined(builder: ir.IRBuilder, parts: list[ir.Value]) -> ir.Value:
    while len(parts) > 1:
        both = ir.Constant(ir.VectorType(_INT32, count := 2 * parts[0].type.count), list(range(count)))
        parts = [builder.shuffle_vector(a, b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _multiply_words(builder: ir.IRBuilder, x: ir.Value, z: ir.Value) -> ir.Value:
    """Multiply the int16 halves of one register's words, and add each word's two products."""
    count = x.type.count
    halves = [builder.bitcast(side, ir.VectorType(ir.IntType(16), 2 * count)) for side in (x, z)]
    if _WORD_INSTRUCTION:  # LLVM does not find it in the arithmetic below once a side is a broadcast
        signature = ir.FunctionType(ir.VectorType(_INT32, count), [side.type for side in halves])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, _WORD_INSTRUCTION), halves)
    terms = builder.mul(*(builder.sext(side, ir.VectorType(_INT32, 2 * count)) for side in halves))
    picks = (ir.Constant(ir.VectorType(_INT32, count), list(range(first, 2 * count, 2))) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(terms, terms, pick) for pick in picks))


@intrinsic
def add_words(typing: Context, sums: _Vector, vector: _Vector, word: types.Type) -> _Definition:
    def emit(builder: ir.IRBuilder, total: ir.Value, x: ir.Value, z: ir.Value) -> ir.Value:
        if sums.dtype != types.float32:  # the same source serves float64, which has no words
            return total
        z, parts = _lanes_of(builder, z, 0, _WORD_LANES), range(0, sums.count, _WORD_LANES)
        terms = _joined(builder, [_multiply_words(builder, _lanes_of(builder, x, at, _WORD_LANES), z) for at in parts])
        return builder.bitcast(builder.add(builder.bitcast(total, terms.type), terms), total.type)

    return sums(sums, vector, word), _lowering(emit)


@intrinsic
def from_integers(typing: Context, sums: _Vector) -> _Definition:
    integers = ir.VectorType(ir.IntType(sums.dtype.bitwidth), sums.count)
    return sums(sums), _lowering(lambda builder, x: builder.sitofp(builder.bitcast(x, integers), x.type))


maximum = _pairwise(_larger)
minimum = _pairwise(_smaller)
largest = _reduction(_larger)
smallest = _reduction(_smaller)
sqrt = _elementwise(lambda builder, x: _call(builder, "sqrt", x))
absolute = _elementwise(lambda builder, x: _call(builder, "fabs", x))
total = _reduction(lambda builder, a, b: builder.fadd(a, b))
