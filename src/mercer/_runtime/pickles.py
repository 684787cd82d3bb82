"""Pickles hold private attributes, so they are for one version only. Mark them with it."""

from mercer._runtime.warn import warn
from mercer._version import __version__

_KEY = "_mercer_version"


def with_version(state: dict[str, object]) -> dict[str, object]:
    """Return an object's state, marked with this version."""
    return state | {_KEY: __version__}


def without_version(state: dict[str, object], owner: object) -> dict[str, object]:
    """Return the state itself, and warn if another version wrote it."""
    if (version := state.get(_KEY, "an earlier version")) != __version__:
        warn(
            f"This {type(owner).__name__} was pickled by mercer {version}, and this is version {__version__}, so it "
            "may be wrong. Open it with that version and use mercer.save, whose files open in every later one."
        )
    return {name: value for name, value in state.items() if name != _KEY}
