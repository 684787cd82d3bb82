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
from mercer._runtime import vectors
from mercer._runtime.compiler import ENTRY_POINTS
from mercer._solvers.dual.selection import count_held


def run(code, **environment):
    command = [sys.executable, "-B", "-W", "error", "-W", "ignore::DeprecationWarning", "-c", code]
    return subprocess.run(command, env=os.environ | environment, check=True, capture_output=True, text=True).stdout


IMPORT_ALL = """
import importlib, pkgutil, sys, mercer
from mercer._runtime.compiler import ENTRY_POINTS
left_out = ("mercer.__main__", "mercer._runtime.jit", "mercer._runtime.intrinsics", "mercer._runtime.disk_cache")
for module in pkgutil.walk_packages(mercer.__path__, "mercer."):
    try:
        module.name in left_out or importlib.import_module(module.name)
    except ImportError as error:  # an extra may be missing
        assert not (error.name or "").startswith("mercer"), error
print(sorted({"numba", "llvmlite"} & set(sys.modules)), any(entry.signatures for entry in ENTRY_POINTS.values()))
print("mercer._gram.tiles.portable._sweep" in ENTRY_POINTS)
"""


def test_no_import_loads_numba():
    assert run(IMPORT_ALL) == "[] False\nTrue\n"


def test_an_entry_point_records_its_signatures():
    assert count_held(np.array([0.0, 0.5, 1.0]), np.zeros(3), np.ones(3)) == (2, 1)
    entry = ENTRY_POINTS["mercer._solvers.dual.selection.count_held"]
    assert entry is count_held
    assert ["array(float64, 1d, C)"] * 3 in [list(map(str, signature)) for signature in entry.signatures]
    assert "mercer._runtime.vectors.dot" not in ENTRY_POINTS


@pytest.mark.parametrize("function", [count_held, vectors.dot])
def test_compiled_functions_pickle_by_name(function):
    function.dispatcher()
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
print(all(right), len(set(dispatchers)), len(is_accurate.signatures), len(make_feasible.signatures))
"""


def test_many_threads_can_make_the_first_call():
    assert run(RACE) == "True 2 1 1\n"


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
def probe(x):
    return other.shifted(x)
""",
}
PROBE = "from mercer._entry import probe; print(probe(10), bool(probe.dispatcher().stats.cache_hits))"


def test_the_cache_lasts_until_a_module_that_the_code_draws_on_is_edited(tmp_path):
    package = tmp_path / "mercer"
    shutil.copytree(Path(mercer.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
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
    assert after_edit("_runtime/intrinsics.py", "\n", "\n\n") == "8 False\n"
