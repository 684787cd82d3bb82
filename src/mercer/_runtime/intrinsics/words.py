"""Products of words that each hold two 16-bit integers."""

import platform

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Context
from numba.extending import intrinsic

from mercer._runtime.cpu import LEVEL
from mercer._runtime.intrinsics.base import INT32, IS_AT_LEVEL, Definition, Vector, joined, lanes_of, lowering

#: The instruction that multiplies and adds the halves of words, and the words that it takes.
_WORD_INSTRUCTIONS = {
    "portable": ("llvm.x86.sse2.pmadd.wd", 4),
    "avx2": ("llvm.x86.avx2.pmadd.wd", 8),
    "avx512": ("llvm.x86.avx512.pmaddw.d.512", 16),
    "vnni": ("llvm.x86.avx512.pmaddw.d.512", 16),  # which LLVM fuses with the addition
}
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_WORD_INSTRUCTION, _WORD_LANES = _WORD_INSTRUCTIONS[LEVEL] if _IS_X86 and IS_AT_LEVEL else (None, 4)


def _multiply_words(builder: ir.IRBuilder, x: ir.Value, z: ir.Value) -> ir.Value:
    """Multiply the int16 halves of one register's words, and add each word's two products."""
    count = x.type.count
    halves = [builder.bitcast(side, ir.VectorType(ir.IntType(16), 2 * count)) for side in (x, z)]
    if _WORD_INSTRUCTION:
        signature = ir.FunctionType(ir.VectorType(INT32, count), [side.type for side in halves])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, _WORD_INSTRUCTION), halves)
    terms = builder.mul(*(builder.sext(side, ir.VectorType(INT32, 2 * count)) for side in halves))
    picks = (ir.Constant(ir.VectorType(INT32, count), list(range(first, 2 * count, 2))) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(terms, terms, pick) for pick in picks))


@intrinsic
def add_words(typing: Context, sums: Vector, vector: Vector, word: types.Type) -> Definition:
    def emit(builder: ir.IRBuilder, total: ir.Value, x: ir.Value, z: ir.Value) -> ir.Value:
        if sums.dtype != types.float32:  # the same source serves float64, which has no words
            return total
        z, parts = lanes_of(builder, z, 0, _WORD_LANES), range(0, sums.count, _WORD_LANES)
        terms = joined(builder, [_multiply_words(builder, lanes_of(builder, x, at, _WORD_LANES), z) for at in parts])
        return builder.bitcast(builder.add(builder.bitcast(total, terms.type), terms), total.type)

    return sums(sums, vector, word), lowering(emit)


@intrinsic
def from_integers(typing: Context, sums: Vector) -> Definition:
    integers = ir.VectorType(ir.IntType(sums.dtype.bitwidth), sums.count)
    return sums(sums), lowering(lambda builder, x: builder.sitofp(builder.bitcast(x, integers), x.type))
