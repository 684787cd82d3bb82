"""Cached attributes, for which no thread waits on another."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mercer
from mercer._runtime.lazy import cached_property


def test_threads_compute_side_by_side_and_agree_on_one_value():
    meeting = threading.Barrier(3)

    class Owner:
        @cached_property
        def value(self):
            meeting.wait(30)
            return object()

    one, other = Owner(), Owner()
    with ThreadPoolExecutor(3) as pool:
        first, second, third = pool.map(lambda owner: owner.value, [one, one, other])
    assert first is second is one.value
    assert third is other.value is not first


def test_the_package_uses_no_other():
    standard = re.compile(r"functools\.cached_property|from functools import .*cached_property")
    files = Path(mercer.__file__).parent.rglob("*.py")
    assert [file.name for file in files if standard.search(file.read_text("utf-8"))] == ["lazy.py"]
