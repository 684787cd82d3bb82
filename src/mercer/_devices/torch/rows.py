"""Rows on a PyTorch device: dense where they fit and are not mostly zero, and otherwise CSR."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from mercer._points.validation import to_dense
from mercer._runtime.types import Matrix

#: Dense products are about this many times faster for each value than sparse ones.
_DENSE_ADVANTAGE = 100
_ORDINARY_ROOM = 2**30


def upload(array: Matrix, device: torch.device) -> Tensor:
    """Return an array as a tensor, which shares its memory if the device is the CPU."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device)


def free_bytes(device: torch.device) -> int:
    """Return the memory that can still be had, or a modest amount where the device does not tell."""
    if device.type != "cuda":
        return _ORDINARY_ROOM
    free, total = torch.cuda.mem_get_info(device)  # of the whole device, whatever this process is allowed
    # PyTorch 2.5 can set a cap but not tell it. A fit then finds it by running out of memory.
    cap = getattr(torch.cuda, "get_per_process_memory_fraction", lambda device: 1.0)(device) * total
    return max(int(min(free + torch.cuda.memory_reserved(device), cap)) - torch.cuda.memory_allocated(device), 0)


def give_back_memory(device: torch.device) -> None:
    """Let other programs have the memory of dropped tensors, which PyTorch would keep for itself."""
    if empty_cache := getattr(getattr(torch, device.type, None), "empty_cache", None):
        empty_cache()


def product(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right`. Naming the output keeps a caller's autocast from lowering the precision."""
    return torch.mm(left, right, out=left.new_empty((left.shape[0], right.shape[1])))


class Rows:
    """A matrix, of which any rows can be had dense or multiplied by others."""

    def __init__(self, matrix: Matrix, device: torch.device) -> None:
        self.width = matrix.shape[1]
        #: The values that pairing one row touches.
        self.length = self.width
        self._dense: Tensor | None = None
        if not sp.issparse(matrix):
            self._dense = upload(to_dense(matrix), device)
            return
        self._indptr, self._indices = (upload(part, device).long() for part in (matrix.indptr, matrix.indices))
        self._values = upload(matrix.data, device)
        size = matrix.shape[0] * self.width
        if size <= _DENSE_ADVANTAGE * matrix.nnz and size * matrix.data.itemsize <= free_bytes(device) / 4:
            self._dense = self.take(torch.arange(matrix.shape[0], device=device))
            del self._indptr, self._indices, self._values
        else:
            self.length = 6 * matrix.nnz // matrix.shape[0] + 1  # a value comes with its indices

    def _entries(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return where these rows' entries are stored, the row of each, and each row's first."""
        counts = self._indptr[rows + 1] - self._indptr[rows]
        owners, firsts = torch.repeat_interleave(counts), counts.cumsum(0) - counts
        places = torch.arange(len(owners), device=rows.device) + (self._indptr[rows] - firsts)[owners]
        return places, owners, firsts

    def take(self, rows: Tensor) -> Tensor:
        """Return some rows, dense."""
        if self._dense is not None:
            return self._dense.index_select(0, rows)
        places, owners, _ = self._entries(rows)
        taken = self._values.new_zeros((len(rows), self.width))
        taken[owners, self._indices[places]] = self._values[places]
        return taken

    def dots(self, rows: Tensor, others: Tensor) -> Tensor:
        """Return `others @ matrix[rows].T`."""
        if self._dense is not None:
            return product(others, self.take(rows).T)
        places, _, firsts = self._entries(rows)
        # A weighted bag of rows of `others.T` is a sparse row times that matrix.
        return torch.nn.functional.embedding_bag(
            self._indices[places], others.T.contiguous(), firsts, mode="sum", per_sample_weights=self._values[places]
        ).T.contiguous()
