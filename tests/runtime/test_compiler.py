"""Entry points: their registry, when Numba is imported, and when the disk cache may be used."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mercer
from mercer._runtime import compiler, shipped, vectors
from mercer._runtime.compiler import ENTRY_POINTS
from mercer._solvers.dual.problem import State, make_feasible
from mercer._solvers.dual.selection import count_held, kkt_gap


def run(code, **environment):
    command = [sys.executable, "-B", "-W", "error", "-W", "ignore::DeprecationWarning", "-c", code]
    return subprocess.run(command, env=os.environ | environment, check=True, capture_output=True, text=True).stdout


IMPORT_ALL = """
import importlib, pkgutil, sys, mercer
from mercer._runtime.compiler import ENTRY_POINTS
left_out = ["mercer.__main__"] + [f"mercer._runtime.{name}" for name in ("jit", "intrinsics", "disk_cache", "wrappers")]
for module in pkgutil.walk_packages(mercer.__path__, "mercer."):
    try:
        module.name.startswith(tuple(left_out)) or importlib.import_module(module.name)
    except ImportError as error:  # an extra may be missing
        assert not (error.name or "").startswith("mercer"), error
print(sorted({"numba", "llvmlite"} & set(sys.modules)))
print("mercer._gram.tiles.sweep.sweep" in ENTRY_POINTS)
"""


def test_no_import_loads_numba():
    assert run(IMPORT_ALL) == "[]\nTrue\n"


@pytest.fixture(params=["as installed", "through Numba"])
def fresh(request, monkeypatch):
    """Make entry points anew, so that each finds its code again."""
    monkeypatch.setattr(compiler, "ENTRY_POINTS", {})
    if request.param == "through Numba":
        monkeypatch.setattr(shipped, "load", lambda *_: None)
    return lambda entry: compiler.EntryPoint(entry.function, entry.nogil)


def test_an_entry_point_is_registered_and_a_helper_is_not():
    assert ENTRY_POINTS["mercer._solvers.dual.selection.count_held"] is count_held
    assert "mercer._runtime.vectors.dot" not in ENTRY_POINTS


def test_input_may_be_strided_misaligned_or_read_only(fresh):
    coef, lower, upper = np.array([0.0, 9, 0.5, 9, 1.0])[::2], np.broadcast_to(0.0, 3), np.ones(3)
    misaligned = np.frombuffer(b"-" + upper.tobytes(), offset=1)
    assert fresh(count_held)(coef.copy(), lower.copy(), upper) == (2, 1)
    assert fresh(count_held)(coef, lower, misaligned) == (2, 1)


@pytest.mark.parametrize(
    "wrong", [np.ones(3, np.float32), np.ones(3, ">f8"), np.ones(3, int), np.ones((3, 1)), [1.0] * 3]
)
def test_other_types_are_refused_and_not_misread(wrong, fresh):
    with pytest.raises(Exception, match=r"count_held is not declared for the arguments|Unsupported array dtype"):
        fresh(count_held)(np.ones(3), np.zeros(3), wrong)


@pytest.mark.parametrize("coef", [np.zeros(4)[::2], np.broadcast_to(np.zeros(2), 2)], ids=["strided", "read-only"])
def test_an_output_is_never_copied(coef, fresh):
    with pytest.raises(TypeError, match="unwritable or strided float64"):
        fresh(make_feasible)(coef, np.zeros(2), np.ones(2), np.zeros(2, np.int8), np.ones(1))


def test_a_level_that_the_processor_lacks_is_refused():
    with pytest.raises(subprocess.CalledProcessError) as caught:
        run("import mercer.kernels", MERCER_MACHINE_CODE="avx1024")
    assert "MERCER_MACHINE_CODE is 'avx1024', but here it must be portable" in caught.value.stderr


@pytest.mark.parametrize("function", [count_held, vectors.dot])
def test_compiled_functions_pickle_by_name(function):
    function.as_helper()
    assert pickle.loads(pickle.dumps(function)) is function


def test_python_cannot_call_a_vector_operation():
    with pytest.raises(TypeError, match="Only compiled code can call load"):
        vectors.load(np.zeros(8), 0)


RACE = """
import threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from mercer._solvers.dual.problem import is_accurate, make_feasible
barrier = threading.Barrier(8)
def first_call(task):
    coef = np.zeros(2)
    barrier.wait()
    if task % 2:
        return is_accurate(0.0, 1.0), is_accurate.dispatcher()
    make_feasible(coef, np.zeros(2), np.ones(2), np.zeros(2, np.int8), np.ones(1))
    return coef.sum() == 1, make_feasible.dispatcher()
with ThreadPoolExecutor(8) as pool:
    right, dispatchers = zip(*pool.map(first_call, range(8)))
print(all(right), len(set(dispatchers)), *(len(each.dispatcher().signatures) for each in (is_accurate, make_feasible)))
"""


def test_many_threads_can_make_the_first_call():
    assert run(RACE, MERCER_MACHINE_CODE="jit") == "True 2 1 1\n"


PROBES = {
    "_constant": "OFFSET = 1\n",
    "_helper": """
from mercer._constant import OFFSET
from mercer._runtime.compiler import helper
@helper
def shifted(x):
    return x + OFFSET
""",
    "_entry": """
from mercer import _helper as other
from mercer._runtime.compiler import compiled
@compiled
def probe(x: int):
    return other.shifted(x)
""",
}
PROBE = "from mercer._entry import probe; print(probe(10), bool(probe.dispatcher().stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    return shutil.copytree(
        Path(mercer.__file__).parent, tmp_path / "mercer", ignore=shutil.ignore_patterns("__pycache__")
    )


def test_the_cache_lasts_until_a_module_that_the_code_draws_on_is_edited(package, tmp_path):
    for name, source in PROBES.items():
        (package / f"{name}.py").write_text(source)

    def after_edit(name, old, new):
        file = package / name
        file.write_text(file.read_text("utf-8").replace(old, new, 1), "utf-8")
        return run(PROBE, PYTHONPATH=str(tmp_path))

    assert run(PROBE, PYTHONPATH=str(tmp_path)) == "11 False\n"
    assert after_edit("_solvers/limits.py", "\n", "\n\n") == "11 True\n"
    assert after_edit("_constant.py", "1", "2") == "12 False\n"
    assert after_edit("_helper.py", "x + OFFSET", "x - OFFSET") == "8 False\n"
    assert after_edit("_runtime/intrinsics/simd.py", "\n", "\n\n") == "8 False\n"


ON_A_TERMINAL = """
import io, sys
from mercer._solvers.dual.problem import is_accurate
sys.stderr = terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
print(is_accurate(1.0, 100.0), terminal.getvalue().count("compiling once"))
"""


def test_an_edit_is_compiled_once_with_a_line_that_says_so(package, tmp_path):
    file = package / "_solvers" / "dual" / "problem.py"
    file.write_text(file.read_text("utf-8").replace("_SAFETY_FACTOR = 200", "_SAFETY_FACTOR = 2"), "utf-8")
    assert [run(ON_A_TERMINAL, PYTHONPATH=str(tmp_path)) for _ in range(2)] == ["True 1\n", "True 0\n"]


FILL = """
import mercer._cli.compile as command
command.entry_point_modules = lambda: ["mercer._solvers.dual.problem"]
command.fill_cache()
"""


def test_the_command_fills_the_cache(tmp_path):
    environment = {"NUMBA_CACHE_DIR": str(tmp_path), "MERCER_MACHINE_CODE": "jit"}
    assert run(FILL, **environment).startswith(f"2 of 2 routines are now cached, in:\n{tmp_path}")
    assert run(ON_A_TERMINAL, **environment) == "False 0\n"


def test_numba_takes_a_named_tuple_of_writeable_arrays_without_a_second_look(monkeypatch):
    monkeypatch.setattr(compiler, "ENTRY_POINTS", {})
    monkeypatch.setattr(shipped, "load", lambda *_: None)
    entry, coef = compiler.EntryPoint(kkt_gap.function, False), np.zeros(2)
    arguments = (
        np.arange(2),
        State(coef, np.array([1.0, -2]), coef - 1, coef + 1, np.zeros(2, np.int8), 1),
        np.ones((1, 2)),
    )
    assert entry(*arguments) == 3
    monkeypatch.setattr(compiler, "conform", None)
    assert entry(*arguments) == 3
