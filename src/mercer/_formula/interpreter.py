"""The elementwise operations of a traced formula, run on a wide vector that stays in registers."""

import math
from typing import Any

from mercer._runtime import vectors as v
from mercer._runtime.compiler import helper, inlined
from mercer._runtime.cpu import BYTES, WIDE_BYTES
from mercer._runtime.types import Floats

# Each operation first maps its first operand x to scale * x + shift, which costs next to nothing.
DOT, DISTANCE, COPY, EXP, TANH, SQRT, ABS, ADD, MULTIPLY, DIVIDE, MAXIMUM, MINIMUM, LOG, SIN, COS, POWER = range(16)
#: In place of a slot, for a value that is only passed on to the next operation.
IN_REGISTERS = -1


@inlined
def apply(operation: int, x: Any, slots: Floats, second: int, spare: int, scale: float, shift: float) -> Any:
    """Run one operation on a wide vector. `second` and `spare` are offsets in `slots`."""
    if operation == EXP:
        return v.exp(x, scale, shift)
    x = x * scale + shift
    if operation == MULTIPLY:
        return x * v.load_wide(slots, second)
    if operation == ADD:
        return x + v.load_wide(slots, second)
    if operation == COPY:
        return x
    v.store(slots, spare, x)
    _apply_in_memory(operation, slots, spare, second)
    return v.load_wide(slots, spare)


@helper
def _apply_in_memory(operation: int, slots: Floats, first: int, second: int) -> None:
    """Run one of the operations that are too slow to gain from registers."""
    step = v.lanes(slots)
    if operation < LOG:
        for at in range(0, step * WIDE_BYTES // BYTES, step):
            x, y = v.load(slots, first + at), v.load(slots, second + at)
            if operation == DIVIDE:
                x = x / y
            elif operation == SQRT:
                x = v.sqrt(x)
            elif operation == ABS:
                x = v.absolute(x)
            elif operation == MAXIMUM:
                x = v.maximum(x, y)
            elif operation == MINIMUM:
                x = v.minimum(x, y)
            else:  # near 0 the quotient for tanh loses digits, and the series needs few terms
                s = x * x
                series = x + x * s * (-1 / 3 + s * (2 / 15 + s * (-17 / 315 + s * (62 / 2835))))
                x = v.where(s < 2e-3, series, 1 - 2 / (v.exp(x, 2.0, 0.0) + 1))
            v.store(slots, first + at, x)
        return
    for at in range(step * WIDE_BYTES // BYTES):
        value = slots[first + at]
        if operation == LOG:
            value = math.log(value)
        elif operation == SIN:
            value = math.sin(value)
        elif operation == COS:
            value = math.cos(value)
        else:
            value = value ** slots[second + at]
        slots[first + at] = value
