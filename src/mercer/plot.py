"""Pictures of models and functions, on matplotlib. Each takes an `Axes`, or makes one, and returns it."""

import sys
from typing import TYPE_CHECKING, cast

import numpy as np

from mercer._points.validation import check_rows, to_dense
from mercer._runtime.extras import require as _require
from mercer._runtime.types import ArrayLike, Floats
from mercer.rkhs import Function

_require("matplotlib", "plot", "mercer.plot")

import matplotlib.pyplot as _pyplot  # noqa: E402
from matplotlib.axes import Axes  # noqa: E402
from matplotlib.colors import ListedColormap  # noqa: E402

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

__all__ = ["boundary", "function", "search"]


def _axes(ax: Axes | None) -> Axes:
    return _pyplot.subplots()[1] if ax is None else ax


def _literal(value: object) -> str:
    """Keep matplotlib from reading a user's label as mathematics."""
    return str(value).replace("$", r"\$")


def _as_fitted(model: "BaseEstimator", points: Floats, like: ArrayLike | None) -> ArrayLike:
    """Give points the names that the model was fitted with."""
    if (names := getattr(model, "feature_names_in_", None)) is None:
        return points
    return (cast(type, type(like)) if hasattr(like, "iloc") else sys.modules["pandas"].DataFrame)(points, columns=names)


def _span(values: Floats, count: int) -> Floats:
    margin = 0.15 * (np.ptp(values) or 1.0)
    return np.linspace(values.min() - margin, values.max() + margin, count)


def boundary(
    model: "BaseEstimator", X: ArrayLike, y: ArrayLike | None = None, *, ax: Axes | None = None, resolution: int = 300
) -> Axes:
    """Draw a classifier's or one-class model's regions, its margins, the rows, and rings on support vectors.

    Parameters
    ----------
    model : fitted estimator of two features
    X : array-like of shape (n_samples, 2)
        The training rows.
    y : array-like of shape (n_samples,), optional
        Their labels. By default they are coloured by prediction.
    ax : Axes, optional
    resolution : int, default=300
        Grid points along each side.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from mercer import SVC, plot
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["even", "even", "odd", "odd"]
    >>> ax = plot.boundary(SVC().fit(X, y), X, y)
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['even', 'odd', 'support vector']
    """
    points = to_dense(check_rows(X))
    if points.shape[1] != 2:
        raise ValueError(f"boundary draws models of two features, but X has {points.shape[1]}.")
    if not hasattr(model, "decision_function"):
        raise TypeError(f"boundary needs a classifier or a one-class model, not {type(model).__name__}.")
    across, up = np.meshgrid(*(_span(column, resolution) for column in points.T))
    grid = _as_fitted(model, np.c_[across.ravel(), up.ravel()], X)
    predicted, classes = model.predict(grid), getattr(model, "classes_", np.array([-1, 1]))
    ax, colours = _axes(ax), _pyplot.get_cmap("tab10" if len(classes) <= 10 else "tab20")(np.arange(len(classes)) % 20)
    regions = np.searchsorted(classes, predicted).reshape(across.shape)
    extent = (across.min(), across.max(), up.min(), up.max())
    shades = ListedColormap(colours)
    ax.imshow(
        regions,
        shades,
        vmin=-0.5,
        vmax=len(classes) - 0.5,
        extent=extent,
        origin="lower",
        aspect="auto",
        alpha=0.18,
        interpolation="nearest",
    )
    if len(classes) == 2:
        levels = [-1, 0, 1] if hasattr(model, "classes_") else [0]
        styles = ["dashed" if level else "solid" for level in levels]
        scores = model.decision_function(grid).reshape(across.shape)
        ax.contour(across, up, scores, levels, colors="black", linestyles=styles, linewidths=1)
    labels = model.predict(X) if y is None else np.asarray(y)
    dots = [
        ax.scatter(points[labels == label, 0], points[labels == label, 1], s=14, color=colour)
        for label, colour in zip(classes, colours, strict=True)
    ]
    names = [_literal(label) for label in classes]
    if (support := _support_vectors(model, points)) is not None:
        dots.append(
            ax.scatter(support[:, 0], support[:, 1], s=60, facecolors="none", edgecolors="black", linewidths=0.7)
        )
        names.append("support vector")
    ax.legend(dots, names, fontsize="small", loc="upper right")
    if hasattr(X, "columns"):
        ax.set(xlabel=_literal(X.columns[0]), ylabel=_literal(X.columns[1]))
    return ax


def _support_vectors(model: "BaseEstimator", points: Floats) -> Floats | None:
    if hasattr(model, "function_"):
        return to_dense(model.function_.centers)
    return (
        points[model.support_] if hasattr(model, "support_") and model.support_.max(initial=0) < len(points) else None
    )


def function(f: "Function | BaseEstimator", x: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a function of one feature with its kernel terms, or a Gaussian process with its 95% band.

    Parameters
    ----------
    f : Function, or a fitted model with a `function_`
        It must have one output. A model's intercept is added to the sum.
    x : array-like of shape (n_points,), optional
        Where to draw it. By default, around the centres.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from mercer import kernels, plot, rkhs
    >>> ax = plot.function(rkhs.Function(kernels.RBF(), [[0.0], [2.0]], [1.0, -0.5]))
    >>> ax.get_legend_handles_labels()[1]
    ['sum', 'centres']
    """
    expansion = f if isinstance(f, Function) else f.function_
    centers = to_dense(expansion.centers)
    if centers.shape[1:] != (1,) or expansion.coef.ndim != 1:
        raise ValueError(
            f"function needs one feature and output, but centers is {centers.shape} and coef {expansion.coef.shape}."
        )
    ax = _axes(ax)
    x = _span(centers if len(centers) else np.zeros(1), 400) if x is None else np.sort(np.ravel(cast(Floats, x)))
    if not isinstance(f, Function) and hasattr(f, "L_"):
        mean, spread = f.predict(_as_fitted(f, x[:, None], None), return_std=True)
        ax.fill_between(x, mean - 1.96 * spread, mean + 1.96 * spread, alpha=0.25, linewidth=0, label="95% band")
        ax.plot(x, mean, label="mean")
        observed = f.y_train_.ravel() * f._spread + f.intercept_
        ax.scatter(to_dense(f.X_train_).ravel(), observed, s=12, color="black", label="data")
    else:
        if len(centers):
            ax.plot(x, expansion.kernel(x[:, None], centers) * expansion.coef, color="grey", linewidth=0.6, alpha=0.6)
        ax.plot(x, expansion(x[:, None]) + getattr(f, "intercept_", 0.0), linewidth=2, label="sum")
        ax.scatter(centers.ravel(), np.zeros(len(centers)), marker="|", color="black", label="centres")
    ax.legend(fontsize="small")
    return ax


def search(model: "BaseEstimator", *, ax: Axes | None = None) -> Axes:
    """Draw a search's mean scores over C and gamma as a heat map, with a star on the best cell.

    Parameters
    ----------
    model : fitted SVCCV or SVRCV
        A cell shows its best epsilon. Cells that were not tried are blank.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from mercer import SVCCV, plot
    >>> ax = plot.search(SVCCV().fit(*make_moons(60, noise=0.2, random_state=0)))
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('C', 'gamma')
    """
    cells, ax = model.cv_results_["params"], _axes(ax)
    first = next(name for name in ("C", "alpha", "nu") if name in cells[0])
    rows = "gamma" if "gamma" in cells[0] else "epsilon"
    (Cs, across), (others, up) = (
        np.unique([cell.get(name, 0) for cell in cells], return_inverse=True) for name in (first, rows)
    )
    scores = np.full((len(others), len(Cs)), np.nan)
    np.fmax.at(scores, (up, across), model.cv_results_["mean_test_score"])
    # The worst cells are often so bad that they would flatten the colours of the rest.
    image = ax.imshow(scores, origin="lower", aspect="auto", vmin=np.nanquantile(scores, 0.25))
    ax.figure.colorbar(image, ax=ax, label="mean score", extend="min")
    ax.scatter(across[model.best_index_], up[model.best_index_], marker="*", s=160, color="red")
    ax.set_xticks(range(len(Cs)), [f"{value:.3g}" for value in Cs])
    ax.set_yticks(range(len(others)), [f"{value:.3g}" if rows in cells[0] else "" for value in others])
    ax.set(xlabel=first, ylabel=rows if rows in cells[0] else "")
    return ax
