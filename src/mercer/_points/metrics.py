"""The distances that tiles compute. Each is n(x) + n(z) - 2 p(x, z), for a norm n and a product p.

Both are sums over the features, and a term of p is 0 where x or z is, so sparse rows cost only their non-zeros.

| Distance | Its term | Term of n | Term of p |
|---|---|---|---|
| Squared Euclidean | (x - z)^2 | x^2 | x z |
| Manhattan | abs(x - z) | abs(x) | min(x, z) - min(x, 0) - min(z, 0) |
| Chi-squared | (x - z)^2 / (x + z) | x | 2 x z / (x + z) |

A dense Manhattan product sums only min(x, z). The rest is a sum for each row, which `origin_dots` holds.
"""

from typing import Any

from mercer._runtime import vectors as v
from mercer._runtime.compiler import helper, inlined
from mercer._runtime.types import Matrix

EUCLIDEAN, MANHATTAN, CHI_SQUARED = range(3)
#: Stands for the Euclidean metric in compiled code, if the values are the words of `int16`.
INT16 = 3
#: What a term of each product costs, beside a multiply-add. It affects only speed.
TERM_COSTS = 1.0, 2.0, 12.0
#: A distance is recomputed from differences when it is this small a share of the norms.
CANCELLATION = 2.0**-20


@inlined
def add_product(metric: int, total: Any, x: Any, z: float) -> Any:
    """Add a term of the product to a vector of sums, for a vector `x`. That of Manhattan is only min(x, z)."""
    if metric == EUCLIDEAN:
        return total + x * z
    if metric == INT16:
        return v.add_words(total, x, z)
    if metric == MANHATTAN:
        return total + v.minimum(x, z)
    return total + v.where(0 < x, x * ((z + z) / (x + z)), 0)  # noqa: SIM300  vectors have only `<`


def distance_term(metric: int, x: Matrix, z: Matrix) -> Matrix:
    """Return one feature's share of a distance, for numbers, arrays or tensors."""
    if metric == EUCLIDEAN:
        return (x - z) * (x - z)
    if metric == MANHATTAN:
        return abs(x - z)
    return (x - z) * ((x - z) / (x + z + (x == z)))  # equal values give 0, even if both are 0


compiled_distance_term = helper(distance_term)
