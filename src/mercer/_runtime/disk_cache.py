"""Numba's disk cache, made optional: what cannot be read is compiled again, and what cannot be written is not kept."""

import pickle
import zlib
from contextlib import suppress

from numba.core import caching, serialize, sigutils
from numba.core.base import BaseContext
from numba.core.compiler import CompileResult


class _Checksummed(caching.CompileResultCacheImpl):
    """Damaged machine code can still unpickle, and would crash the process."""

    def reduce(self, result: CompileResult) -> tuple[bytes, int]:
        data = serialize.dumps(super().reduce(result))
        return data, zlib.crc32(data)

    def rebuild(self, context: BaseContext, payload: tuple[bytes, int]) -> CompileResult | None:
        data, checksum = payload
        return super().rebuild(context, pickle.loads(data)) if zlib.crc32(data) == checksum else None


class DiskCache(caching.FunctionCache):
    """One function's compiled forms. Unpickling a damaged file can raise anything, and saving reads the index too."""

    _impl_class = _Checksummed

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        try:
            result = super().load_overload(signature, context)
        except Exception:
            with suppress(OSError):
                self.flush()
            return None
        # The index is written before the code, so after a failed save it may name the file of other argument types.
        is_right = result is not None and result.signature.args == tuple(sigutils.normalize_signature(signature)[0])
        return result if is_right else None

    def save_overload(self, signature: object, result: CompileResult) -> None:
        with suppress(Exception):
            super().save_overload(signature, result)
