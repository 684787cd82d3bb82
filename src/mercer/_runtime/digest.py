"""Digests of source code, which name compiled code so that an edit never runs a stale copy."""

import functools
import hashlib
import re
from pathlib import Path

_PACKAGE, _ROOT = __name__.partition(".")[0], Path(__file__).parents[1]
#: Numba's options, the vector operations and the wrappers shape all compiled code, though it does not import them.
_IMPLICIT = tuple(f"{_PACKAGE}._runtime.{name}" for name in ("jit", "objects", "wrappers"))
#: An import at the top level of a module. Parsing each module whole would slow every start.
_IMPORT = re.compile(rf"^(?:from ({_PACKAGE}[\w.]*) import (\([^)]*\)|.*)|import ({_PACKAGE}[\w.]*))", re.MULTILINE)


@functools.cache
def source_digest(*modules: str) -> str:
    """Digest the source of modules of this package, and of all those that they import, directly or not."""
    found, pending = set(), [*modules, *_IMPLICIT]
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += _imports(name)
    return hashlib.sha256("\0".join(_source(name) or "" for name in sorted(found)).encode()).hexdigest()[:10]


def entry_point_modules() -> list[str]:
    """List the modules that declare an entry point, without importing any."""
    modules = (".".join((_PACKAGE, *path.relative_to(_ROOT).with_suffix("").parts)) for path in _ROOT.rglob("*.py"))
    return sorted(module for module in modules if "\n@compiled" in (_source(module) or ""))


@functools.cache
def _imports(module: str) -> list[str]:
    """List the modules that a module imports, or takes any name from: a constant is compiled in too."""
    modules = []
    for origin, names, whole in _IMPORT.findall(_source(module) or ""):
        if whole:
            modules.append(whole)
        for name in re.findall(r"\w+", re.sub(r"\bas \w+|#.*", "", names)):
            modules.append(origin if _source(f"{origin}.{name}") is None else f"{origin}.{name}")
    return modules


@functools.cache
def _source(module: str) -> str | None:
    """Return None for what is not a module of this package, and in a frozen application, which has no source."""
    package, *parts = module.split(".")
    if package == _PACKAGE:
        for path in ("/".join(parts) + ".py", "/".join([*parts, "__init__.py"])):
            if (file := _ROOT / path).is_file():
                return file.read_text("utf-8")
    return None
