"""Print what may hold a user's text, which must not be able to steer the terminal."""

import json
import math
import os
import sys
from typing import Any

import click


def printable(text: str) -> str:
    """Spell out control characters."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def say(line: str) -> None:
    """Print a line on standard error."""
    click.echo(printable(line), err=True)


def show(lines: list[str]) -> None:
    """Print lines on standard output, whatever its encoding can hold."""
    encoding = sys.stdout.encoding or "utf-8"
    click.echo("\n".join(map(printable, lines)).encode(encoding, "backslashreplace").decode(encoding))


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_json = value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))
    return value if is_json else repr(value)


def as_json(value: Any, indent: int | None = None) -> str:
    """Return strict JSON, with what it has no word for as text."""
    return json.dumps(_plain(value), indent=indent)


def check_output(path: str, *inputs: str) -> None:
    """Fail before the work, rather than after it, if the result could not be written or would replace an input."""
    from mercer._files.output import check_writable  # whose compressors `--help` does not need

    if path == "-":
        return
    try:
        check_writable(path)
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}.") from None
    inputs = tuple("/dev/stdin" if each == "-" else each for each in inputs)
    if os.path.isfile(path) and any(os.path.isfile(each) and os.path.samefile(each, path) for each in inputs):
        raise ValueError(f"Writing {path} would replace an input. Choose another name.")
