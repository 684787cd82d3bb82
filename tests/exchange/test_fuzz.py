"""A quick seeded run of `fuzz`, in a process of its own for the sake of its memory cap."""

import subprocess
import sys
from pathlib import Path


def test_only_clear_errors_come_out():
    result = subprocess.run(
        [sys.executable, Path(__file__).parents[1] / "fuzz.py", "300"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert 700 < int(result.stdout.split()[0]) < 1750
