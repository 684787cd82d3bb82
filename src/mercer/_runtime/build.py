"""Build the libraries of machine code that a wheel ships. Only what an edit has touched is compiled again.

    python -m mercer._runtime.build FOLDER_FOR_OBJECT_FILES

The linker is LLVM's, from the `ziglang` package. This module itself needs only the standard library.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mercer._runtime.digest import entry_point_modules, source_digest
from mercer._runtime.levels import FOLDER, LEVELS, is_supported_platform

#: Lists the object files that the libraries were linked from.
_CONTENTS = FOLDER / "contents.txt"
#: pip's build environment drops a folder from PYTHONPATH if an editable install has it.
_COMPILE = """
import sys
sys.path.insert(0, sys.argv[1])
from mercer._runtime import levels
levels.BUILDING = sys.argv[2]
from mercer._runtime.objects import main
main(*sys.argv[2:])
"""


def _object_names() -> dict[str, str]:
    return {module: f"{module}.{source_digest(module)}.o" for module in entry_point_modules()}


def is_needed() -> bool:
    """Return whether this platform can have machine code, and that is missing or older than the source."""
    is_whole = all(path.is_file() for path in (_CONTENTS, *(FOLDER / f"{level}.so" for level in LEVELS)))
    return is_supported_platform() and not (is_whole and _CONTENTS.read_text().split() == [*_object_names().values()])


def build(objects: Path) -> None:
    """Bring the libraries up to date, keeping object files in a folder."""
    if not is_needed():
        return
    names = _object_names()
    FOLDER.mkdir(exist_ok=True)
    _CONTENTS.unlink(missing_ok=True)
    with ThreadPoolExecutor(len(LEVELS)) as pool:
        list(pool.map(lambda level: _build_level(level, objects / level, names), LEVELS))
    _CONTENTS.write_text("\n".join(names.values()))


def _build_level(level: str, folder: Path, names: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for stale in {*folder.iterdir()} - {folder / name for name in names.values()}:
        stale.unlink()
    if jobs := [f"{module}={folder / name}" for module, name in names.items() if not (folder / name).exists()]:
        subprocess.run([sys.executable, "-c", _COMPILE, str(Path(__file__).parents[2]), level, *jobs], check=True)
    draft, files = FOLDER / f"{level}.draft", (str(folder / name) for name in names.values())
    linker = [sys.executable, "-m", "ziglang", "ld.lld"]
    subprocess.run([*linker, "-shared", "--strip-all", "-z", "now", "-o", str(draft), *files], check=True)
    draft.replace(FOLDER / f"{level}.so")  # a process that has the old one loaded keeps it


if __name__ == "__main__":
    build(Path(sys.argv[1]))
