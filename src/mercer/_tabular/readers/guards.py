"""Keep a damaged or oversized file from ending in anything but a clear error."""

import itertools
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from mercer._files import limits
from mercer._files.archives import open_archive, unpacked_size
from mercer._files.streams import FileFormatError, Source, one_line

Item = TypeVar("Item")


def most_bytes(source: Source) -> int:
    """Return how much memory a table from this file may take."""
    return limits.TABLE_BYTES + limits.TABLE_BYTES_A_BYTE * source.packed_size()


def check_size(source: Source, size: int, width: int = 0) -> None:
    """Refuse a table of this many bytes or columns, if it is out of all proportion to its file."""
    if width > limits.COLUMNS:
        raise FileFormatError(f"{source.name} has {width} columns, and a table may have at most {limits.COLUMNS}.")
    if size > (most := most_bytes(source)):
        raise FileFormatError(
            f"{source.name} unpacks to over {most >> 20} MiB, which is the limit for a file of its size. If it is "
            "sound, save it as CSV or svmlight, uncompressed."
        )


def checked_archive(source: Source) -> zipfile.ZipFile:
    """Open a zip archive, unless it unpacks to too much."""
    if (size := unpacked_size(archive := open_archive(source))) > limits.MODEL_BYTES:
        raise FileFormatError(f"{source.name} unpacks to over {limits.MODEL_BYTES >> 30} GiB.")
    check_size(source, size)
    return archive


@contextmanager
def blaming(source: Source, kind: str) -> Iterator[None]:
    """Turn whatever another library raises about a damaged file into one clear error."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except FileFormatError:
        raise
    except Exception as error:
        raise FileFormatError(f"{source.name} cannot be read as {kind}: {one_line(error)}") from error


def guarded(items: Iterator[Item], guard: Callable[[], AbstractContextManager[None]], step: int) -> Iterator[Item]:
    """Yield another library's items, taken `step` at a time under a guard that the caller's own code is not."""
    while True:
        with guard():
            some = list(itertools.islice(items, step))
        if not some:
            return
        yield from some
