"""The Gram operator on a PyTorch device. Only row numbers, coefficients and results cross to and from it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from mercer._devices.torch.rows import free_bytes, product, upload
from mercer._devices.torch.values import Values, is_portable, values_of
from mercer._gram.base import Cost, Gram, GramWrapper
from mercer._points.validation import to_dense
from mercer._runtime.lazy import cached_property
from mercer._runtime.threads import Lock, check_cancelled
from mercer._runtime.types import Floats, Index, Matrix

#: About how many cores a device is worth.
_SPEEDUP = 50
#: Nanoseconds for a round trip to the device.
_LATENCY = 5e5
#: Larger tiles are no faster, and delay Ctrl-C.
_LARGEST_TILE = 2**26
#: With fewer values to a row, a kernel value is as quickly computed as read.
_WORTH_CACHING = 200


def on_torch(gram: Gram, name: str) -> Gram:
    """Return a square matrix on the device of that name, or as it is if only the host can compute it."""
    try:
        probe = torch.ones(1, dtype=torch.float32, device=name.removeprefix("torch:"))
        probe.cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).strip().splitlines()[0]
        raise ValueError(f"PyTorch {torch.__version__} cannot use device={name!r}: {reason}") from error
    # A tensor's device has its number, and so means the same in every thread.
    return TorchGram(gram, probe.device) if is_portable(gram) else gram


def _has_float64(device: torch.device) -> bool:
    return device.type != "mps"


def _has_true_float32(device: torch.device) -> bool:
    """Test a product, since a program may have let PyTorch round its factors to TF32 or bfloat16."""
    factor = np.random.default_rng(0).standard_normal((256, 256), np.float32)
    on_device = upload(factor, device)
    error = product(on_device, on_device).cpu().numpy() - factor.astype(np.float64) @ factor
    return bool(np.abs(error).max() < 1e-3)


class TorchGram(GramWrapper):
    """The values of `source`, computed on a device. Threads take turns with it."""

    def __init__(self, source: Gram, device: torch.device, exact: Gram | None = None) -> None:
        super().__init__(source, Cost(source.cost.nanoseconds / _SPEEDUP, _LATENCY, source.cost.thread_safe), exact)
        self.device, self._lock = device, Lock()
        self._cache_bytes = 0.0
        self._on_host = self.dtype == np.float64 and not _has_float64(device)

    def as_float32(self) -> Gram:
        twin = self.source.as_float32()
        return (
            TorchGram(twin, self.device, self) if twin is not self.source and _has_true_float32(self.device) else self
        )

    def with_own_cache(self, cache_bytes: float) -> Gram:
        self._cache_bytes = free_bytes(self.device) / 3 if self.device.type == "cuda" else cache_bytes
        return self

    @cached_property
    def _values(self) -> Values:
        return values_of(self.source, self.device)

    @cached_property
    def _cache(self) -> "_Columns | None":
        count = min(int(self._cache_bytes / self.shape[0] / np.dtype(self.dtype).itemsize), self.shape[1])
        wanted = self._values.row_size >= _WORTH_CACHING and count
        return _Columns(count, self.shape[0], self._tensor(np.empty(0, self.dtype))) if wanted else None

    @cached_property
    def _room(self) -> int:
        """How many float64 values the work on one tile may take."""
        return free_bytes(self.device) // 32

    def _tensor(self, array: Matrix) -> Tensor:
        return upload(array, self.device)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except torch.OutOfMemoryError as error:
            raise MemoryError(
                f"The device {self.device} has too little free memory for {self.shape[0]} rows. Free some, or use "
                "device='cpu'."
            ) from error

    def _tiles(self, n_rows: int, n_columns: int) -> Iterator[tuple[slice, slice]]:
        values = self._values
        size = max(min(self._room // values.scratch, _LARGEST_TILE), 1)
        depth = max(min(n_columns, math.isqrt(size), self._room // values.column_size), 1)
        width = max(min(size // depth, self._room // values.row_size), 1)
        for first in range(0, n_columns, depth):
            for start in range(0, n_rows, width):
                check_cancelled()
                yield slice(start, min(start + width, n_rows)), slice(first, first + depth)

    def fill(self, rows: Index, columns: Index, out: Floats, lines: Index, offset: int = 0) -> None:
        if self._on_host:
            return self.source.fill(rows, columns, out, lines, offset)
        for some, part, tile in self._fetch(rows, columns):
            out[lines[part], offset + some.start : offset + some.stop] = tile

    def _fetch(self, rows: Index, columns: Index) -> Iterator[tuple[slice, slice, Floats]]:
        with self._turn():
            tiles = list(self._tiles(len(rows), len(columns)))
        for some, part in tiles:
            with self._turn():
                tile = self._values.tile(self._tensor(rows[some]), self._tensor(columns[part])).cpu().numpy()
            yield some, part, tile

    def square(self, rows: Index, out: Floats) -> None:
        self.fill(rows, rows, out, np.arange(len(rows)))

    def matmul(self, rows: Index, columns: Index, coef: Matrix) -> Floats:
        if self._on_host:
            return self.source.matmul(rows, columns, coef)
        wide = np.float64 if _has_float64(self.device) else np.float32
        table = coef[:, None] if coef.ndim == 1 else coef
        with self._turn():
            slots = self._slots(len(rows), columns)
            left, right = self._tensor(rows), self._tensor(columns if slots is None else slots)
            tile = self._values.tile if slots is None or self._cache is None else self._cache.tile
            totals = self._tensor(np.empty(0, wide)).new_zeros((table.shape[1], len(rows)))
            for some, part in self._tiles(len(rows), len(columns)):
                weights = self._tensor(to_dense(table[part]).T.astype(wide))
                totals[:, some] += product(weights, tile(left[some], right[part]).to(totals.dtype))
            return np.ascontiguousarray(totals.cpu().numpy().T, np.float64).reshape(len(rows), *coef.shape[1:])

    def _slots(self, n_rows: int, columns: Index) -> Index | None:
        """Have these columns in the cache and say where, unless that is not worth their whole length."""
        if (cache := self._cache) is None:
            return None
        missing = np.unique(columns[cache.slot_of[columns] < 0])
        has_room_for_all = len(cache.store) == self.shape[1]
        if len(missing) and not has_room_for_all and (8 * n_rows < self.shape[0] or len(columns) > len(cache.store)):
            return None
        if len(missing):
            slots, new = self._tensor(cache.admit(missing, columns)), self._tensor(missing)
            everything = torch.arange(self.shape[0], device=self.device)
            for some, part in self._tiles(self.shape[0], len(missing)):
                cache.store[slots[part], some] = self._values.tile(everything[some], new[part])
        return cache.slot_of[columns]


class _Columns:
    """Whole columns on the device. The least recently used make way."""

    def __init__(self, count: int, size: int, like: Tensor) -> None:
        self.store = like.new_empty((count, size))
        self.slot_of = np.full(size, -1, np.intp)
        self._owner, self._last_used, self._clock = np.full(count, -1, np.intp), np.zeros(count, np.intp), 0

    def admit(self, missing: Index, needed: Index) -> Index:
        """Give slots to the missing columns, at no cost to the others that are needed now."""
        self._clock += 1
        held = self.slot_of[needed]
        self._last_used[held[held >= 0]] = self._clock
        slots = np.argpartition(self._last_used, len(missing) - 1)[: len(missing)]
        self.slot_of[self._owner[slots][self._owner[slots] >= 0]] = -1
        self.slot_of[missing], self._owner[slots], self._last_used[slots] = slots, missing, self._clock
        return slots

    def tile(self, rows: Tensor, slots: Tensor) -> Tensor:
        return self.store[slots[:, None], rows]
