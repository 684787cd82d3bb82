"""A Dask array or data frame as blocks of rows, which stay where Dask has them."""

import functools
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import dask
import numpy as np

from mercer._points.blocks import Blocks, Map, in_block
from mercer._points.validation import count_rows
from mercer._runtime.threads import on_exit
from mercer._runtime.types import Array, ArrayLike, Matrix

if TYPE_CHECKING:
    from dask.array import Array as DaskArray
    from dask.dataframe import DataFrame as DaskFrame
    from dask.delayed import Delayed
    from distributed import Client

Result = TypeVar("Result")


def _client() -> "Client | None":
    """Return the current client, or None for Dask's local threads."""
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # a value for each row has to travel
        yield


def _by_rows(X: "DaskArray | DaskFrame") -> "DaskArray | DaskFrame":
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and features, but has shape {X.shape}.")
    return X if hasattr(X, "columns") else X.rechunk({1: -1})


class DaskBlocks(Blocks):
    """On a cluster, what is prepared stays in the workers' memory. Dask makes it again if a worker is lost."""

    def __init__(self, X: "DaskArray | DaskFrame") -> None:
        X, self._client = _by_rows(X), _client()
        self._parts = list(np.ravel(X.to_delayed())) if hasattr(X, "chunks") else X.to_delayed()
        sizes = X.chunks[0] if hasattr(X, "chunks") else [np.nan]
        if np.isnan(sizes).any():
            sizes = self._compute([dask.delayed(count_rows)(part) for part in self._parts])
        self.cuts = np.append(0, np.cumsum(sizes))
        self.shape = int(self.cuts[-1]), X.shape[1]
        if not self.shape[0]:
            raise ValueError("X has no samples.")

    def _compute(self, tasks: "list[Delayed]") -> list[Any]:
        with _quietly():
            return list(dask.compute(*tasks, scheduler=self._client))

    def read(self, number: int) -> Matrix:
        return self._compute([self._parts[number]])[0]

    def prepared(self, prepare: Callable[[Matrix], object] | None) -> Map:
        parts = list(self._parts)
        if prepare:
            parts = [dask.delayed(prepare)(part) for part in parts]
        if prepare and self._client:
            with _quietly():
                parts = self._client.persist(parts)
            on_exit(parts.clear)

        def each(function: Callable[..., Result], arguments: dict[int, tuple[object, ...]]) -> list[Result]:
            calls = {number: functools.partial(_call, function, given) for number, given in arguments.items()}
            return self._compute([dask.delayed(call, pure=False)(parts[number]) for number, call in calls.items()])

        return each


def _call(function: Callable[..., Result], arguments: tuple[object, ...], block: object) -> Result:
    return function(block, *arguments)


def lazily(method: Callable[[Matrix], ArrayLike], X: "DaskArray | DaskFrame") -> "DaskArray":
    """Return a Dask array of what `method` makes of each block."""
    import dask.array

    X = _by_rows(X)
    zeros = np.zeros((1, X.shape[1]))
    like = np.asarray(method(type(X._meta)(zeros, columns=X.columns) if hasattr(X, "columns") else zeros))[:0]
    parts, shared = (
        np.ravel(X.to_delayed()) if hasattr(X, "chunks") else X.to_delayed(),
        dask.delayed(method, pure=False),
    )
    sizes = X.chunks[0] if hasattr(X, "chunks") else [np.nan] * len(parts)
    firsts = np.nan_to_num(np.cumsum([0, *sizes])).astype(int).tolist()
    blocks = [
        dask.array.from_delayed(dask.delayed(_apply)(shared, part, first, like), (size, *like.shape[1:]), like.dtype)
        for part, size, first in zip(parts, sizes, firsts, strict=False)
    ]
    return dask.array.concatenate(blocks)


def _apply(method: Callable[[Matrix], ArrayLike], block: Matrix, first: int, like: Array) -> Array:
    return np.asarray(in_block(method, block, first), like.dtype) if count_rows(block) else like
