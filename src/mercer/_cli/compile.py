"""`mercer compile`."""

import importlib

from mercer._cli import terminal
from mercer._runtime import cpu
from mercer._runtime.compiler import ENTRY_POINTS
from mercer._runtime.digest import entry_point_modules


def fill_cache() -> None:
    """Compile whatever was not built ahead of time, so that no later run has to."""
    for module in entry_point_modules():
        importlib.import_module(module)
    missing = [entry for entry in ENTRY_POINTS.values() if entry.shipped_code() is None]
    folders = sorted({entry.fill_cache() for entry in missing})
    if missing:
        terminal.show([f"{len(missing)} of {len(ENTRY_POINTS)} routines are now cached, in:", *folders])
    else:
        terminal.show([f"Nothing to compile: this install has machine code for this processor ({cpu.LEVEL})."])
