"""The elementwise operations of a traced formula, run on tiles that fit the L1 cache."""

import math

from mercer._runtime import vectors as v
from mercer._runtime.compiler import helper
from mercer._runtime.types import Floats

# Each operation first maps its first operand x to scale * x + shift, which costs next to nothing.
DOT, DISTANCE, COPY, EXP, TANH, SQRT, ABS, ADD, MULTIPLY, DIVIDE, MAXIMUM, MINIMUM, LOG, SIN, COS, POWER = range(16)


@helper
def apply(
    operation: int,
    tiles: Floats,
    count: int,
    target: int,
    first: int,
    second: int,
    scale: float,
    shift: float,
) -> None:
    """Run one operation on `count` values. `target`, `first` and `second` are offsets in `tiles`."""
    step = v.lanes(tiles)
    if operation == EXP:  # has a loop to itself, being most of the time of an RBF kernel
        for at in range(0, count, step):
            v.store(tiles, target + at, v.exp(v.load(tiles, first + at) * scale + shift))
    elif operation < LOG:
        for at in range(0, count, step):
            x, y = v.load(tiles, first + at) * scale + shift, v.load(tiles, second + at)
            if operation == MULTIPLY:
                x = x * y
            elif operation == ADD:
                x = x + y
            elif operation == DIVIDE:
                x = x / y
            elif operation == SQRT:
                x = v.sqrt(x)
            elif operation == ABS:
                x = v.absolute(x)
            elif operation == MAXIMUM:
                x = v.maximum(x, y)
            elif operation == MINIMUM:
                x = v.minimum(x, y)
            elif operation == TANH:  # near 0 the quotient loses digits, and the series needs few terms
                s = x * x
                series = x + x * s * (-1 / 3 + s * (2 / 15 + s * (-17 / 315 + s * (62 / 2835))))
                x = v.where(s < 2e-3, series, 1 - 2 / (v.exp(x + x) + 1))
            v.store(tiles, target + at, x)
    else:
        for at in range(count):
            value = tiles[first + at] * scale + shift
            if operation == LOG:
                value = math.log(value)
            elif operation == SIN:
                value = math.sin(value)
            elif operation == COS:
                value = math.cos(value)
            else:
                value = value ** tiles[second + at]
            tiles[target + at] = value
