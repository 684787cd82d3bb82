"""Write files whole or not at all, and streams where they stand."""

from __future__ import annotations

import bz2
import errno
import gzip
import io
import lzma
import os
import re
import secrets
import shutil
import stat
import sys
import time
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from mercer._files.signals import cleaning_up

if TYPE_CHECKING:  # `mercer --help` loads this module, and must not load NumPy
    from mercer._runtime.types import File

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")
#: As many as Linux follows.
_MOST_LINKS = 40
#: Windows cannot replace a file that is open. Virus scanners and indexers let go within a second or two.
_SECONDS_BEFORE_RETRIES = (0.01, 0.04, 0.15, 0.3, 0.5, 0.5, 0.5)


def format_suffix(target: File) -> str:
    """Return the suffix that names a path's format, in lower case: ".csv" for "a.CSV.gz"."""
    path = Path(os.fsdecode(target).lower() if isinstance(target, str | os.PathLike) else "")
    return Path(path.stem).suffix if path.suffix in _COMPRESSED else path.suffix


def _descriptor(path: str) -> int | None:
    """Return the open file that a name such as /dev/stdout or /dev/fd/3 stands for."""
    for _ in range(_MOST_LINKS):
        path = os.path.join(folder := os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        if match := re.fullmatch(rf"(?:/dev|/proc/{os.getpid()}(?:/task/[0-9]+)?)/fd/([0-9]{{1,9}})", path):
            return int(match[1])
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


def is_standard_output(path: str) -> bool:
    """Return whether a path is "-", or another name of standard output."""
    return path == "-" or _descriptor(path) == 1


def _is_stream(path: str) -> bool:
    """Tell a pipe or a device from a file, and refuse what is there and may not be written."""
    if os.path.isdir(path) or not os.path.basename(path):
        raise OSError(errno.EISDIR, "it is a folder", path)
    if not os.path.isdir(os.path.dirname(os.path.realpath(path))):
        raise OSError(errno.ENOENT, "its folder does not exist", path)
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        return False
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only", path)
    return not stat.S_ISREG(mode)


@contextmanager
def _naming(path: str) -> Iterator[None]:
    """Make the system's errors name the path that the user gave."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def check_writable(path: str) -> None:
    """Raise now the `OSError` that `written` would, leaving the path as it is."""
    with _naming(path):
        if (descriptor := _descriptor(path)) is not None:
            os.write(descriptor, b"")
        elif path != "-" and not _is_stream(path):
            with _draft(path):
                pass


class _AsText:
    def __init__(self, stream: io.TextIOBase) -> None:
        self._stream = stream

    def write(self, data: bytes) -> None:
        self._stream.write(data.decode())


class _Forward(io.RawIOBase):
    """A stream that can neither be sought in nor closed.

    Without that, `zipfile` goes back to its headers, which corrupts a compressed stream and one that appends.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._stream.write(data)
        return len(data)


def _zip_into(stream: IO[bytes]) -> zipfile.ZipFile:
    return zipfile.ZipFile(_Forward(stream), "w", zipfile.ZIP_DEFLATED, compresslevel=1)


@contextmanager
def written(target: File) -> Iterator[IO[bytes]]:
    """Write bytes to an open file, to "-" for standard output, or to a path, compressed as its suffix says.

    A file is replaced only once all is on the disk.
    """
    with _destination(target) as stream, ExitStack() as stack:
        yield _compressing(stream, _path_of(target), stack)


@contextmanager
def written_archive(target: File) -> Iterator[zipfile.ZipFile]:
    """Write a zip archive, as `written` does bytes. A name that ends in .zip gets no second one around it."""
    is_zip = _path_of(target).suffix.lower() == ".zip"
    with (_destination if is_zip else written)(target) as stream, _zip_into(stream) as archive:
        yield archive


def _path_of(target: File) -> Path:
    return Path(os.fsdecode(target) if isinstance(target, str | os.PathLike) else "")


def _compressing(stream: IO[bytes], path: Path, stack: ExitStack) -> IO[bytes]:
    match path.suffix.lower():
        case ".gz":
            return cast(IO[bytes], stack.enter_context(gzip.GzipFile(path.stem, "wb", fileobj=stream)))
        case ".bz2":
            return stack.enter_context(bz2.BZ2File(stream, "wb"))
        case ".xz":
            return stack.enter_context(lzma.LZMAFile(stream, "wb"))
        case ".zst":
            import pyarrow

            return stack.enter_context(pyarrow.CompressedOutputStream(_Forward(stream), "zstd"))
        case ".zip":
            return stack.enter_context(stack.enter_context(_zip_into(stream)).open(path.stem, "w", force_zip64=True))
    return stream


@contextmanager
def _destination(target: File) -> Iterator[IO[bytes]]:
    if not isinstance(target, str | os.PathLike):
        yield cast(IO[bytes], _AsText(target)) if isinstance(target, io.TextIOBase) else target
        if hasattr(target, "flush"):
            target.flush()
    elif target == "-":
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif (descriptor := _descriptor(path := os.fsdecode(target))) is not None:
        check_writable(path)
        for printed in filter(None, (sys.stdout, sys.stderr)):
            printed.flush()
        with open(descriptor, "wb", closefd=False) as stream:
            yield stream
    elif _is_stream(path):
        with open(path, "wb") as stream:
            yield stream
    else:
        with _draft(path) as stream:
            yield stream
            with _naming(path):
                stream.flush()
                os.fsync(stream.fileno())
                stream.close()
                _replace(stream.name, os.path.realpath(path))


@contextmanager
def _draft(target: str) -> Iterator[IO[bytes]]:
    """Open a hidden file beside the target, with its permissions, that is gone at the end."""
    path = Path(os.path.realpath(target))
    draft = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.tmp")
    with cleaning_up(draft.unlink), ExitStack() as stack:
        with _naming(target):
            stream = stack.enter_context(open(draft, "xb"))
        with suppress(OSError):  # a new file, or a disk without permissions
            shutil.copymode(path, draft)
        yield stream


def _replace(draft: str, path: str) -> None:
    for seconds in _SECONDS_BEFORE_RETRIES:
        with suppress(PermissionError):
            return os.replace(draft, path)
        time.sleep(seconds)
    try:
        os.replace(draft, path)
    except PermissionError as error:
        raise OSError(error.errno, f"{error.strerror}. Another program may have it open") from None
