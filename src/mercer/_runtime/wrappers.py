"""Wrap a compiled function in LLVM code that CPython can call, and that needs neither Numba nor any C source.

A wrapper is a built-in function whose `self` is `(otherwise, numpy.ndarray)`. It reads arrays straight from their
objects, and hands arguments that are not of its signature on to `otherwise`. It uses only Python's stable ABI.
"""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler import CompileResult

from mercer._runtime.signatures import ArgumentType, ArrayType, Signature, TupleType

_BYTE, _INT, _SIZE, _DOUBLE = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.DoubleType()
_POINTER = _BYTE.as_pointer()
#: Offsets in `PyObject`, and in NumPy 2's `PyArrayObject` and `PyArray_Descr`, which its ABI fixes.
_TYPE, _DATA, _NDIM, _SHAPE, _DTYPE, _FLAGS = 8, 16, 24, 32, 56, 64
_KIND, _BYTE_ORDER, _ITEMSIZE = 24, 26, 40
_CONTIGUOUS_AND_ALIGNED, _WRITEABLE = 0x101, 0x400
_METH_VARARGS = 1


def wrapper_module(symbol: str, compiled: CompileResult, signature: Signature, nogil: bool) -> ir.Module:
    """Return a module with a `PyMethodDef` of this name, which must be linked with the compiled function."""
    module = compiled.target_context.create_module(symbol)
    function = ir.Function(module, ir.FunctionType(_POINTER, [_POINTER, _POINTER]), f"{symbol}.call")
    _Wrapper(function, compiled).emit(signature, nogil)
    name = compiled.target_context.insert_const_string(module, symbol)
    value = ir.Constant.literal_struct([name, function, _INT(_METH_VARARGS), _POINTER(None)])
    ir.GlobalVariable(module, value.type, symbol).initializer = value
    return module


class _Wrapper:
    def __init__(self, function: ir.Function, compiled: CompileResult) -> None:
        self.compiled, self.context = compiled, compiled.target_context
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.mismatch, self.failure = function.append_basic_block(), function.append_basic_block()
        state, self.arguments = function.args
        self.otherwise, self.ndarray = self._item(state, 0), self._item(state, 1)

    def emit(self, signature: Signature, nogil: bool) -> None:
        builder, description = self.builder, self.compiled.fndesc
        values = self._fields(self.arguments, signature, description.argtypes)
        thread = self._call("PyEval_SaveThread", _POINTER) if nogil else None
        callee = self.context.declare_function(builder.module, description)
        status, result = self.context.call_conv.call_function(
            builder, callee, description.restype, description.argtypes, values
        )
        if thread:
            self._call("PyEval_RestoreThread", ir.VoidType(), thread)
        with builder.if_then(status.is_error, likely=False):  # compiled code raises only if it cannot allocate
            builder.ret(self._call("PyErr_NoMemory", _POINTER))
        builder.ret(self._box(result, description.restype))
        builder.position_at_end(self.mismatch)
        builder.ret(self._call("PyObject_Call", _POINTER, self.otherwise, self.arguments, _POINTER(None)))
        builder.position_at_end(self.failure)
        builder.ret(_POINTER(None))

    def _call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def _item(self, sequence: ir.Value, place: int) -> ir.Value:
        return self._call("PyTuple_GetItem", _POINTER, sequence, _SIZE(place))

    def _read(self, base: ir.Value, offset: int, kind: ir.Type) -> ir.Value:
        return self.builder.load(self.builder.bitcast(self.builder.gep(base, [_SIZE(offset)]), kind.as_pointer()))

    def _require(self, left: ir.Value, operator: str, right: ir.Value, otherwise: ir.Block | None = None) -> None:
        rest = self.builder.append_basic_block()
        self.builder.cbranch(self.builder.icmp_unsigned(operator, left, right), rest, otherwise or self.mismatch)
        self.builder.position_at_end(rest)

    def _stop_on_error(self) -> None:
        self._require(self._call("PyErr_Occurred", _POINTER), "==", _POINTER(None), self.failure)

    def _fields(self, sequence: ir.Value, declared: Signature, kinds: tuple[types.Type, ...]) -> list[ir.Value]:
        size = self._call("PyTuple_Size", _SIZE, sequence)
        self._stop_on_error()
        self._require(size, "==", _SIZE(len(declared)))
        pairs = enumerate(zip(declared, kinds, strict=True))
        return [self._unbox(self._item(sequence, place), *pair) for place, pair in pairs]

    def _unbox(self, value: ir.Value, declared: ArgumentType, kind: types.Type) -> ir.Value:
        if isinstance(declared, ArrayType):
            return self._array(value, declared, kind)
        if isinstance(declared, TupleType):
            return self.context.make_tuple(self.builder, kind, self._fields(value, declared.fields, tuple(kind)))
        if declared is bool:
            number = self.builder.icmp_signed(">", self._call("PyObject_IsTrue", _INT, value), _INT(0))
        elif declared is int:
            number = self._call("PyNumber_AsSsize_t", _SIZE, value, _POINTER(None))
        else:
            number = self._call("PyFloat_AsDouble", _DOUBLE, value)
        self._stop_on_error()
        return number

    def _array(self, value: ir.Value, declared: ArrayType, kind: types.Array) -> ir.Value:
        builder, dtype = self.builder, np.dtype(declared.dtype)
        flags = _INT(_CONTIGUOUS_AND_ALIGNED | _WRITEABLE * declared.is_written)
        is_array = self._call("PyType_IsSubtype", _INT, self._read(value, _TYPE, _POINTER), self.ndarray)
        self._require(is_array, "!=", _INT(0))
        self._require(self._read(value, _NDIM, _INT), "==", _INT(declared.ndim))
        self._require(builder.and_(self._read(value, _FLAGS, _INT), flags), "==", flags)
        given = self._read(value, _DTYPE, _POINTER)
        self._require(self._read(given, _KIND, _BYTE), "==", _BYTE(ord(dtype.kind)))
        self._require(self._read(given, _ITEMSIZE, _SIZE), "==", _SIZE(dtype.itemsize))
        self._require(self._read(given, _BYTE_ORDER, _BYTE), "!=", _BYTE(ord(">")))
        shape = [self._read(self._read(value, _SHAPE, _POINTER), 8 * axis, _SIZE) for axis in range(declared.ndim)]
        strides = [_SIZE(dtype.itemsize)]  # NumPy's own mean nothing along an axis of length 1
        for length in shape[:0:-1]:
            strides.insert(0, builder.mul(length, strides[0]))
        array = self.context.make_array(kind)(self.context, builder)
        data = self._read(value, _DATA, array.data.type)
        self.context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=dtype.itemsize, meminfo=None
        )
        return array._getvalue()

    def _box(self, value: ir.Value, kind: types.Type) -> ir.Value:
        codes, numbers = "", []
        for place, part in enumerate(kind) if isinstance(kind, types.BaseTuple) else [(None, kind)]:
            number = value if place is None else self.builder.extract_value(value, place)
            if part != types.none:
                is_float, is_flag = isinstance(part, types.Float), isinstance(part, types.Boolean)
                number = self.context.cast(self.builder, number, part, types.float64 if is_float else types.int64)
                codes += "d" if is_float else "N" if is_flag else "n"
                numbers.append(self._call("PyBool_FromLong", _POINTER, number) if is_flag else number)
        module, variadic = self.builder.module, ir.FunctionType(_POINTER, [_POINTER], var_arg=True)
        build = cgutils.get_or_insert_function(module, variadic, "Py_BuildValue")
        return self.builder.call(build, [self.context.insert_const_string(module, codes), *numbers])
