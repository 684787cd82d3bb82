"""The build's hook, which puts machine code into the wheel, or beside the source of an editable install."""

import sys
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

ROOT = Path(__file__).parent
sys.path.insert(0, str(ROOT / "src"))

from mercer._runtime import build, levels  # noqa: E402

#: The code names no version of the C library, so it suits the oldest that NumPy 2 does.
MANYLINUX = "manylinux_2_17_x86_64"


class MachineCodeHook(BuildHookInterface):
    """On other platforms the wheel is pure Python, and compiles on first use."""

    def dependencies(self) -> list[str]:
        """Ask for the compiler and the linker, unless their work is done."""
        project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
        return project["optional-dependencies"]["build"] if build.is_needed() else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Build the libraries, and tag the wheel for them."""
        if levels.is_supported_platform():
            build.build(ROOT / "build" / "objects")
            platforms = list(platform_tags())
            platform = MANYLINUX if MANYLINUX in platforms else platforms[0]
            build_data.update(pure_python=False, tag=f"cp311-abi3-{platform}")
            build_data["artifacts"].append(f"{levels.FOLDER.relative_to(ROOT).as_posix()}/*.so")
