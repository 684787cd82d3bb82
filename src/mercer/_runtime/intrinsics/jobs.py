"""Atomic integers, and calls that one thread prepares for others."""

import sys
from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from mercer._runtime.intrinsics.base import INT32, Definition

_INTP = cgutils.intp_t
#: A job takes the address of its arguments, the ends of a slice, and the thread's number.
_JOB = ir.FunctionType(ir.VoidType(), [_INTP] * 4)
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


def _slot(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> ir.Value:
    return builder.gep(context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]])


@intrinsic
def atomic_add(typing: Context, array: types.Array, offset: types.Integer, amount: types.Integer) -> Definition:
    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.atomic_rmw("add", _slot(context, builder, signature, values), values[2], "seq_cst")

    return types.intp(array, types.intp, types.intp), generate


@intrinsic
def atomic_write(typing: Context, array: types.Array, offset: types.Integer, value: types.Integer) -> Definition:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        builder.atomic_rmw("xchg", _slot(context, builder, signature, values), values[2], "seq_cst")

    return types.none(array, types.intp, types.intp), generate


@intrinsic
def atomic_read(typing: Context, array: types.Array, offset: types.Integer) -> Definition:
    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.load_atomic(_slot(context, builder, signature, values), "seq_cst", _INTP.width // 8)

    return types.intp(array, types.intp), generate


@intrinsic
def give_way(typing: Context) -> Definition:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        builder.call(cgutils.get_or_insert_function(builder.module, ir.FunctionType(INT32, []), _YIELD), [])

    return types.none(), generate


@intrinsic
def post_job(
    typing: Context, array: types.Array, offset: types.Integer, function: types.Dispatcher, arguments: types.BaseTuple
) -> Definition:
    given = (types.intp, types.intp, types.intp, *arguments)
    called = typing.resolve_function_type(function, given, {})

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        compiled = function.dispatcher.overloads[called.args]
        context.add_linking_libs([compiled.library])
        job = ir.Function(builder.module, _JOB, builder.module.get_unique_name("job"))
        job.linkage, inside = "internal", ir.IRBuilder(job.append_basic_block())
        rest = inside.load(inside.inttoptr(job.args[0], values[3].type.as_pointer()))
        operands = zip([*job.args[1:], *cgutils.unpack_tuple(inside, rest)], given, called.args, strict=True)
        context.call_conv.call_function(
            inside,
            context.declare_function(builder.module, compiled.fndesc),
            called.return_type,
            called.args,
            [context.cast(inside, *operand) for operand in operands],
        )
        inside.ret_void()
        slot = _slot(context, builder, signature, values)
        for place, address in enumerate([job, cgutils.alloca_once_value(builder, values[3])]):
            builder.store(builder.ptrtoint(address, _INTP), builder.gep(slot, [_INTP(place)]))

    return types.none(array, types.intp, function, arguments), generate


@intrinsic
def call_job(
    typing: Context,
    array: types.Array,
    offset: types.Integer,
    first: types.Integer,
    last: types.Integer,
    thread: types.Integer,
) -> Definition:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        slot = _slot(context, builder, signature, values)
        job, arguments = (builder.load(builder.gep(slot, [_INTP(place)])) for place in range(2))
        builder.call(builder.inttoptr(job, _JOB.as_pointer()), [arguments, *values[2:]])

    return types.none(array, *[types.intp] * 4), generate
