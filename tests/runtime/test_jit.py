"""Compilation outlasts a bad disk cache, and gives way to Ctrl-C."""

import ctypes
import errno
import signal

import numba
import pytest
from numba.core import caching, event

from mercer._runtime import jit
from mercer._runtime.threads import current_pool, thread_limit


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Make the same function anew, as another process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def double(x):
        return 2 * x

    return lambda: jit.make_dispatcher(double, {}, "digest")


def call(dispatcher, number):
    return jit.compile_for(dispatcher, (type(number),)).entry_point(number)


def with_a_hole(data):
    start = len(data) // 4
    return data[:start] + bytes(64) + data[start + 64 :]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-20], with_a_hole])
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_file_is_compiled_again_and_replaced(pattern, damage, fresh, tmp_path):
    call(fresh(), 1)
    (file,) = tmp_path.rglob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    for is_cached in (False, True):
        function = fresh()
        assert (call(function, 4), bool(function.stats.cache_hits)) == (8, is_cached)


def test_a_full_disk_neither_fails_a_call_nor_leaves_the_wrong_code(fresh, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    call(fresh(), 1)
    next(tmp_path.rglob("*.nbi")).unlink()
    monkeypatch.setattr(caching.IndexDataCacheFile, "_save_data", refuse)
    assert [call(fresh(), 0.25), call(fresh(), 0.25)] == [0.5, 0.5]


def test_the_error_without_a_compiler_names_the_variable(fresh, monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT"):
        fresh()


class AfterFirstPass(event.Listener):
    def __init__(self, act):
        self.act, self.n_passes = act, 0

    def on_start(self, _):
        pass

    def on_end(self, _):
        self.n_passes += 1
        if self.n_passes == 1:
            self.act()


def test_ctrl_c_in_a_callback_from_c_stops_the_compilation(fresh):
    function, previous = fresh(), signal.signal(signal.SIGINT, signal.default_int_handler)
    listener = AfterFirstPass(ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT)))
    try:
        with event.install_listener("numba:run_pass", listener), pytest.raises(KeyboardInterrupt):
            call(function, 1)
    finally:
        restored = signal.signal(signal.SIGINT, previous)
    assert restored is signal.default_int_handler
    assert not function.signatures
    assert call(function, 4) == 8


def test_a_compilation_stops_when_another_thread_ends_the_fit(fresh):
    function, listener = fresh(), AfterFirstPass(lambda: setattr(current_pool(), "failed", True))
    with thread_limit(2), event.install_listener("numba:run_pass", listener), pytest.raises(BaseException, match=r"^$"):
        call(function, 1)
    assert not function.signatures
    assert call(function, 4) == 8
