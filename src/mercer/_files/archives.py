"""Zip archives of arrays, whose stated sizes are trusted only as far as their bytes bear them out."""

import math
import zipfile
from typing import IO

import numpy as np

from mercer._files.streams import Source
from mercer._runtime.types import Array

#: Deflate spends at least two bits on a run of 258 bytes.
_MOST_DEFLATION = 1032


def open_archive(source: Source) -> zipfile.ZipFile:
    """Open an archive whose members can be read in bounded memory, and are no larger than it could hold."""
    archive = zipfile.ZipFile(file := source.seekable())
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in archive.infolist()):
        raise ValueError("it uses another compression than deflate")
    if unpacked_size(archive) > _MOST_DEFLATION * file.seek(0, 2):
        raise ValueError("its members are not of their stated sizes")
    return archive


def unpacked_size(archive: zipfile.ZipFile) -> int:
    """Return the bytes in all members."""
    return sum(member.file_size for member in archive.infolist())


def array_header(stream: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    """Read the shape, the order and the type of an .npy file of `size` bytes, which must be just what they need."""
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read(stream)
    if dtype.hasobject or not dtype.itemsize or math.prod(shape) * dtype.itemsize != size - stream.tell():
        raise ValueError("an array is not of plain values, or not of its stated size")
    return shape, is_fortran, dtype


def read_array(archive: zipfile.ZipFile, name: str) -> Array:
    """Read an .npy member."""
    with archive.open(name) as member:
        array_header(member, archive.getinfo(name).file_size)
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)
