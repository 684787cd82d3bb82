"""The entry points, which turn every error and warning into one line."""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from mercer._cli.commands import mercer
from mercer._cli.terminal import printable, say


def run(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit status."""
    seen: set[str] = set()

    def show(message: Any, *_: Any, **__: Any) -> None:
        if (kind := " ".join(str(message).split()[:4])) not in seen:  # a search may repeat one with other figures
            seen.add(kind)
            say(f"warning: {' '.join(str(message).split())}")

    try:
        with warnings.catch_warnings(action="always", category=UserWarning):
            warnings.showwarning = show
            return mercer.main(list(arguments) or ["--help"], "mercer", standalone_mode=False) or 0
    except (click.Abort, KeyboardInterrupt):
        return _fail("interrupted", 130)
    except click.ClickException as error:
        return _fail(error.format_message(), error.exit_code)
    except OSError as error:
        return _fail(f"{os.fsdecode(error.filename)}: {error.strerror}" if error.filename else str(error))
    except MemoryError as error:
        return _fail(f"out of memory. {error}")
    except (ValueError, TypeError, ImportError) as error:
        return _fail(str(error))


def _fail(message: str, status: int = 1) -> int:
    click.echo(f"error: {printable(' '.join(message.splitlines()))}", err=True)
    return status


def main(*command: str) -> NoReturn:
    """Run `mercer`."""
    sys.exit(run([*command, *sys.argv[1:]]))


def svm_train() -> NoReturn:
    """Run `mercer-svm-train`."""
    main("svm-train")


def svm_predict() -> NoReturn:
    """Run `mercer-svm-predict`."""
    main("svm-predict")


def svm_scale() -> NoReturn:
    """Run `mercer-svm-scale`."""
    main("svm-scale")


def svm_grid() -> NoReturn:
    """Run `mercer-svm-grid`."""
    main("svm-grid")
