"""Find out what is wrong with a kernel matrix or its data, and say so in the user's terms."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from mercer._gram.base import Gram, TrainingGram
from mercer._points.statistics import column_sizes, spread_out
from mercer._runtime.deferred import sp
from mercer._runtime.scikit import convergence_warning
from mercer._runtime.types import Array, Floats, Index
from mercer._runtime.warn import warn

#: The support vectors among which a negative eigenvalue is looked for.
_SAMPLE = 128


def column_suspects(X: object, names: Array | None) -> str:
    """Name the column whose size or offset costs the most digits, if one stands out."""
    if not (sp.issparse(X) or (isinstance(X, np.ndarray) and X.dtype.kind == "f" and X.ndim == 2)):
        return ""
    with np.errstate(over="ignore"):
        columns, sizes, ranges = column_sizes(X)
    if not len(columns) or sizes[worst := int(np.argmax(sizes))] < 100:
        return ""
    name = columns[worst] if names is None else repr(names[columns[worst]])
    return (
        f"Values in column {name} reach {sizes[worst]:.3g} and span {ranges[worst]:.3g}: "
        "standardise the features, for example with StandardScaler. "
    )


def advice(X: object, names: Array | None, parameters: dict[str, float]) -> str:
    """Say which column and which parameters to look at, when a fit is lost in rounding."""
    columns = column_suspects(X, names)
    numbers = ", ".join(f"{name}={value:g}" for name, value in parameters.items())
    return f"{columns}{'Also check' if columns else 'Check'} {numbers}."


def warn_if_indefinite(gram: Gram, support: Index, free_intercept: bool) -> None:
    """Look for a negative eigenvalue among some support vectors and some other rows."""
    picks = [support[spread_out(len(support), _SAMPLE)], spread_out(gram.shape[0], _SAMPLE // 2)]
    sample = np.unique(np.concatenate([*picks, [np.argmin(gram.diagonal)]]))
    values = gram.block(sample, sample)
    tested, allowed = _centred(values) if free_intercept else values, 1e-6 * np.abs(values).max() * len(sample)
    with suppress(np.linalg.LinAlgError):  # a factor takes a fraction of the eigenvalues' time
        np.linalg.cholesky(tested + allowed * np.eye(len(sample)))
        return
    if (lowest := np.linalg.eigvalsh(tested)[0]) < -allowed:
        distances = not gram.diagonal.any() and values.min() >= 0
        warn(
            f"The kernel is not positive semi-definite: {len(sample)} of its rows have the eigenvalue {lowest:.3g}, "
            "so the model may be only a local optimum."
            + (" Its diagonal is 0, as for distances. Pass similarities, such as exp(-D**2)." if distances else "")
        )


def warn_if_flat(gram: TrainingGram, kernel: object, advice: Callable[[], str]) -> None:
    """Warn if the kernel has lost the differences between the rows."""
    if gram.is_flat():
        message = f"In float64 the kernel {kernel!r} has one value for all these rows, so the model is constant."
        warn(f"{message} {advice()}", convergence_warning())


def _centred(values: Floats) -> Floats:
    """Remove the terms in x alone and in z alone, to which a free intercept is blind."""
    values = values - values.sum(axis=0) / len(values)
    return values - values.sum(axis=1, keepdims=True) / len(values)
