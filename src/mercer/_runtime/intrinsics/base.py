"""The vector type, and what the code generators of its operations share."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import models, register_model

from mercer._runtime.cpu import LEVEL
from mercer._runtime.levels import LEVELS

#: What defines an intrinsic for given argument types: its signature and its code generator.
Definition: TypeAlias = tuple[Signature, Callable[..., "ir.Value | None"]]

FUSE = ("contract",)
INT32 = ir.IntType(32)
#: Numba may have been told to compile for an older processor.
IS_AT_LEVEL = config.CPU_NAME in (None, LEVELS[LEVEL][0]) and not config.CPU_FEATURES and config.ENABLE_AVX


class Vector(types.Type):
    def __init__(self, dtype: types.Type, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"mercer_vector_{count}_{dtype}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def broadcast(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, given: types.Type, vector: Vector
) -> ir.Value:
    if isinstance(given, Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, given, vector.dtype), INT32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(INT32, vector.count), None))


def constant(like: ir.Value, value: float) -> ir.Value:
    return ir.Constant(like.type, [like.type.element(value)] * like.type.count)


def call_llvm(builder: ir.IRBuilder, name: str, *operands: ir.Value) -> ir.Value:
    kind = operands[0].type
    bits = 32 if kind.element == ir.FloatType() else 64
    signature = ir.FunctionType(kind, [kind] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{kind.count}f{bits}")
    return builder.call(function, operands)


def lowering(emit: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    """Make a code generator that calls `emit(builder, *operands)` with scalars broadcast."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        vector = next(a for a in signature.args if isinstance(a, Vector) and a.dtype != types.boolean)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(broadcast(context, builder, *pair, vector) for pair in pairs))

    return generate


def lanes_of(builder: ir.IRBuilder, vector: ir.Value, start: int, count: int) -> ir.Value:
    picks = ir.Constant(ir.VectorType(INT32, count), list(range(start, start + count)))
    return builder.shuffle_vector(vector, vector, picks)


def joined(builder: ir.IRBuilder, parts: list[ir.Value]) -> ir.Value:
    while len(parts) > 1:
        both = ir.Constant(ir.VectorType(INT32, count := 2 * parts[0].type.count), list(range(count)))
        parts = [builder.shuffle_vector(a, b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def larger(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


def smaller(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", b, a), b, a)
