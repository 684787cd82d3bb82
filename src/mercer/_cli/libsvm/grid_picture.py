"""Draw svm-grid's scores: contours over C and gamma, or a curve over the one that varies."""

import io
from typing import Any

import numpy as np

from mercer._cli import terminal
from mercer._cli.libsvm.grid_cells import Cell, Measure
from mercer._files.output import format_suffix, written
from mercer._runtime.extras import require
from mercer._runtime.types import Floats

_AXES = {"c": "log2(C)", "g": "log2(gamma)"}


class Picture:
    """A picture to be drawn once the search ends. Making it checks that matplotlib is there."""

    def __init__(self, path: str, title: str) -> None:
        self._path, self._title = path, title
        self._figure = require("matplotlib.figure", "plot", "A picture of the grid").Figure(layout="constrained")

    def save(self, scores: dict[Cell, float], best: Cell, measure: Measure) -> None:
        """Draw the scores, with a star on the best."""
        ax, star = self._figure.subplots(), best.exponents()
        places = {letter: np.array([cell.exponents()[letter] for cell in scores]) for letter in star}
        varying, values = [letter for letter in star if np.ptp(places[letter])], np.array(list(scores.values()))
        if len(varying) == 2:
            self._contours(ax, places["c"], places["g"], values, measure)
            at = star["c"], star["g"]
        else:
            letter = (varying or list(star))[0]
            order, at = np.argsort(places[letter]), (star[letter], scores[best])
            ax.plot(places[letter][order], values[order], marker="o")
            ax.set(xlabel=_AXES[letter], ylabel=measure.title)
        ax.scatter(*at, marker="*", s=200, color="red", zorder=3, clip_on=False)
        where = ", ".join(f"{_AXES[letter]} = {value:g}" for letter, value in star.items())
        title = f"{terminal.printable(self._title)}\nBest: {where}, {measure.key} = {scores[best]:g}"
        ax.set_title(title, fontsize="medium", parse_math=False)
        suffix = format_suffix(self._path)[1:]
        self._figure.savefig(picture := io.BytesIO(), format=suffix if suffix in ("pdf", "svg") else "png", dpi=110)
        with written(self._path) as stream:
            stream.write(picture.getvalue())

    def _contours(self, ax: Any, log2c: Floats, log2g: Floats, values: Floats, measure: Measure) -> None:
        (cs, across), (gs, up) = (np.unique(each, return_inverse=True) for each in (log2c, log2g))
        table = np.full((len(gs), len(cs)), np.nan)
        table[up, across] = values
        # The worst cells are often so bad that they would flatten the colours of the rest.
        low, high = np.quantile(values, [0.4, 1] if measure.sign > 0 else [0, 0.6])
        if low == high:
            low, high = values.min(), values.max()
        if low < high:
            colours, worse = ("viridis", "min") if measure.sign > 0 else ("viridis_r", "max")
            bands = ax.contourf(cs, gs, table, np.linspace(low, high, 11), cmap=colours, extend=worse)
            self._figure.colorbar(bands, ax=ax, label=measure.title, format="%.4g")
        ax.scatter(log2c, log2g, s=4, color="grey", clip_on=False)
        ax.set(xlabel=_AXES["c"], ylabel=_AXES["g"])
