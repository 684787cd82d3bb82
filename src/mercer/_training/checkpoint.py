"""Keep a long fit's coefficients in a file, from which another process can go on."""

import hashlib
import os
import time
from collections.abc import Callable

import numpy as np

from mercer._files.archives import open_archive, read_array, unpacked_size
from mercer._files.output import check_writable, written_archive
from mercer._files.streams import opened
from mercer._runtime.threads import Lock
from mercer._runtime.types import Floats, Path
from mercer._runtime.warn import warn
from mercer._solvers.dual.problem import Problem, Solution, Start

_SECONDS_BETWEEN = 5.0
#: Ample for all of a file but its coefficients.
_HEADER_BYTES = 2**20


class Checkpoint:
    """Any start leads to the optimum, so the worst that a stale file can cost is time."""

    def __init__(self, path: Path, kernel: object, problems: list[Problem]) -> None:
        self._path, self._lock, self._due = os.path.abspath(path), Lock(), 0.0
        self._has_warned = False
        try:
            check_writable(self._path)
        except OSError as error:
            raise OSError(error.errno, f"The checkpoint cannot be written ({error.strerror})", self._path) from None
        digest = hashlib.sha256(type(kernel).__name__.encode() if " at 0x" in repr(kernel) else repr(kernel).encode())
        for problem in problems:
            for array in (problem.rows, problem.target, problem.lower, problem.upper, np.array(problem.totals)):
                digest.update(np.asarray(array, np.float32).tobytes())  # the last digits may differ by machine
        self._digest, self._shapes = digest.hexdigest(), [problem.target.shape for problem in problems]
        self._cuts = np.cumsum([0] + [problem.target.size for problem in problems])
        self._coef = self._read() if os.path.exists(self._path) else np.full(self._cuts[-1], np.nan)
        self._noted = np.zeros(len(problems))

    def _read(self) -> Floats:
        most_bytes = 8 * int(self._cuts[-1]) + _HEADER_BYTES
        try:
            with opened(self._path, most_bytes) as source:
                archive = open_archive(source)
                fits = archive.getinfo("mercer_checkpoint.npy") and unpacked_size(archive) <= most_bytes
                if fits and str(read_array(archive, "mercer_checkpoint.npy")) == self._digest:
                    return read_array(archive, "coef.npy").astype(np.float64).reshape(self._cuts[-1])
                what = "is the checkpoint of a fit with other data or parameters"
        except (ValueError, TypeError, KeyError, RuntimeError):
            what = "is not a checkpoint"
        raise ValueError(f"{self._path} {what}. Delete it, or give checkpoint another path.")

    def start(self, number: int) -> Start | None:
        """Return where a problem had got to."""
        coef = self._coef[self._cuts[number] : self._cuts[number + 1]]
        return Start(coef.reshape(self._shapes[number]).copy()) if np.isfinite(coef).all() else None

    def note(self, number: int, current: Callable[[], Solution], has_ended: bool = False) -> None:
        """Hear of a problem's progress, and write the file if that is due."""
        if has_ended or time.monotonic() > self._noted[number] + _SECONDS_BETWEEN / 10:
            with self._lock:
                self._coef[self._cuts[number] : self._cuts[number + 1]] = current().coef.ravel()
                self._noted[number] = time.monotonic()
        if time.monotonic() > self._due:
            self.write()

    def write(self) -> None:
        """Write the file, and plan to spend at most a twentieth of the time on that. A failure does not end the fit."""
        with self._lock:
            began = time.monotonic()
            try:
                with written_archive(self._path) as archive:
                    for name, array in {"mercer_checkpoint": np.array(self._digest), "coef": self._coef}.items():
                        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                            np.lib.format.write_array(member, array)
            except OSError as error:
                if not self._has_warned:
                    self._has_warned = True
                    warn(f"The checkpoint {self._path} could not be written ({error.strerror}). The fit goes on.")
            self._due = time.monotonic() + max(_SECONDS_BETWEEN, 20 * (time.monotonic() - began))

    def discard(self) -> None:
        """Remove the file of a fit that has finished."""
        try:
            os.remove(self._path)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            if not self._has_warned:
                warn(f"The checkpoint {self._path} of the finished fit could not be removed ({error.strerror}).")
