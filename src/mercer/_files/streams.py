"""Open what is compressed or piped."""

import bz2
import gzip
import io
import lzma
import os
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

from mercer._files import encodings, limits
from mercer._runtime.lazy import cached_property
from mercer._runtime.types import File
from mercer._runtime.warn import warn

_HEAD_BYTES = 2**20
_MOST_LAYERS = 3
#: `zipfile` unpacks at once all the packed bytes that it is asked for, unless they are deflated.
_ZIP_STEP_BYTES = 2**12


class FileFormatError(ValueError):
    """A file that cannot be read as what it should be."""


def quoted(text: object) -> str:
    """Show a piece of a file in a message, on one line and briefly."""
    text = text.decode(errors="replace") if isinstance(text, bytes) else str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def one_line(error: Exception | str) -> str:
    """Show another library's error in a message. It may hold any piece of the file."""
    return " ".join(str(error)[:300].split()) or type(error).__name__


def name_of(source: File) -> str:
    """Return what to call a path or an open file in a message."""
    if isinstance(source, str | os.PathLike):
        return "standard input" if source == "-" else os.fsdecode(source)
    return name if isinstance(name := getattr(source, "name", None), str) else "the file"


class _Rewound(io.RawIOBase):
    """A stream of bytes or text, from before its head was read. It does not close the stream."""

    def __init__(self, stream: IO[bytes] | IO[str]) -> None:
        self._stream, self.n_read, head = stream, 0, bytearray()
        while len(head) < _HEAD_BYTES and (more := self._read(_HEAD_BYTES)):
            head += more
        self.head = bytes(head)
        self._pending = memoryview(self.head)

    def _read(self, size: int) -> bytes:
        data = self._stream.read(min(size, _ZIP_STEP_BYTES) if isinstance(self._stream, zipfile.ZipExtFile) else size)
        self.n_read += len(data)
        return data.encode() if isinstance(data, str) else bytes(data)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        pending = self._pending or memoryview(self._read(len(buffer)))
        size = min(len(buffer), len(pending))
        buffer[:size], self._pending = pending[:size], pending[size:]
        return size


@dataclass
class Source:
    """Unpacked bytes, with a look at the first of them."""

    name: str
    head: bytes
    stream: IO[bytes]
    packed_size: Callable[[], int]  # of the file as it was given; of a stream, as far as it has been read
    _most_bytes: int
    _stack: ExitStack
    _file: IO[bytes] | None = None  # the same bytes, if they can be sought in
    ends_within_line: bool = False  # known once the text has been read

    @cached_property
    def detected(self) -> encodings.Encoding:
        """The encoding that the head shows."""
        return encodings.detect(self.head)

    def encoding(self) -> str:
        """Name the form of Unicode, which is all that a reader of numbers needs to know."""
        return encodings.unicode_form(self.head)

    def seekable(self) -> IO[bytes]:
        """Return the bytes as a file, for formats that are read from the end."""
        if self._file is None:
            self._file = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            while piece := self.stream.read(_HEAD_BYTES):
                if self._file.tell() > self._most_bytes:
                    raise FileFormatError(f"{self.name} unpacks to over {self._most_bytes} bytes, which is the limit.")
                self._file.write(piece)
        self._file.seek(0)
        return self._file

    def lines(self, encoding: str | None = None) -> Iterator[str]:
        """Yield the lines of text, with their ends."""
        encoding = encoding or self.detected.codec
        text, number = io.TextIOWrapper(self.stream, encoding, "surrogateescape", newline=""), 0
        try:
            while line := text.readline(limits.LINE_BYTES + 1):
                number += 1
                if len(line) > limits.LINE_BYTES:
                    raise self.too_long(number)
                if "\0" in line:
                    raise FileFormatError(f"{self.name}, line {number}: this is binary data, not text.")
                line.encode()  # which refuses the stand-ins for bytes that were not text
                self.ends_within_line = line[-1] not in "\r\n" and bool(line.strip())
                yield line.removeprefix("\ufeff")
        except UnicodeError:
            raise FileFormatError(
                f"{self.name}, line {max(number, 1)}: this is not {encoding} text. Correct it, or give the encoding."
            ) from None

    def warn_if_cut(self) -> None:
        """Warn of a last line without an end, in a format whose writers always give it one."""
        if self.ends_within_line:
            warn(f"{self.name} may be cut short: its last line has no line break. If it is whole, add one.")

    def too_long(self, number: int) -> FileFormatError:
        """Return the error for a line over the limit."""
        return FileFormatError(f"{self.name}, line {number}: a line may have at most {limits.LINE_BYTES >> 20} MiB.")


def _unpacked(source: Source) -> Any:
    """Return a reader of what a compressed stream holds, or None if it is not one."""
    if source.head.startswith(b"\x1f\x8b"):
        return gzip.open(source.stream)
    if source.head[:3] == b"BZh" and source.head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return bz2.open(source.stream)
    if source.head.startswith(b"\xfd7zXZ\0"):
        lzma.LZMADecompressor(memlimit=limits.XZ_BYTES).decompress(source.head, 1)
        return lzma.open(source.stream)
    if source.head.startswith(b"\x28\xb5\x2f\xfd"):
        import pyarrow

        return pyarrow.CompressedInputStream(source.stream, "zstd")
    if source.head.startswith(b"PK\3\4"):
        file = source.seekable()
        try:
            archive = zipfile.ZipFile(file)
            files = [name for name in archive.namelist() if not (name.endswith("/") or name.startswith("__MACOSX/"))]
            if len(files) == 1 and not files[0].endswith(".npy"):
                return archive.open(files[0])
        except (ValueError, RuntimeError, OSError, OverflowError) as error:  # an encrypted member, or a bad offset
            raise zipfile.BadZipFile(error) from error
    return None


@contextmanager
def opened(given: File, most_bytes: int = 8 * limits.MODEL_BYTES) -> Iterator[Source]:
    """Open a path, "-" for standard input, or a file object, through any compression.

    `most_bytes` caps the copy on disk that a format read from its end needs.
    """
    name = name_of(given)
    with ExitStack() as stack:
        file = None
        stream: IO[Any]
        if isinstance(given, str | os.PathLike):
            stream = sys.stdin.buffer if given == "-" else stack.enter_context(open(given, "rb"))
            file = stream if given != "-" and stream.seekable() else None
        elif hasattr(given, "read"):
            stream = given
        else:
            raise TypeError(f"Give a path or an open file, not {type(given).__name__}.")
        try:
            size, outermost = os.fstat(file.fileno()).st_size if file else 0, _Rewound(stream)
            rewound = outermost
            for _ in range(_MOST_LAYERS + 1):
                source = Source(
                    name,
                    rewound.head,
                    io.BufferedReader(rewound),
                    lambda: size or outermost.n_read,
                    most_bytes,
                    stack,
                    file,
                )
                if (inner := _unpacked(source)) is None:
                    yield source
                    return
                rewound, file = _Rewound(stack.enter_context(inner)), None
            raise FileFormatError(f"{name} is compressed more than {_MOST_LAYERS} times over.")
        except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError, OSError) as error:
            if getattr(error, "errno", None) is not None:  # the system's, not a decompressor's
                raise
            raise FileFormatError(f"{name} is cut short or damaged: {one_line(error)}") from error
