"""The flags of LIBSVM's tools: they come first, and each value is an argument of its own."""

import importlib
import math
import re
from typing import Any, NamedTuple

import click

from mercer._cli import terminal

#: Each flag's value, by its letter.
Flags = dict[str, Any]


class Flag(NamedTuple):
    """What a flag's values are called, their type, the default, and its meaning."""

    values: str
    kind: type
    default: Any
    text: str


_TOOLS = {
    "svm-train": (
        "data [model]",
        {
            "s": Flag("type", int, 0, "0 C-SVC, 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR"),
            "t": Flag("kernel", int, 2, "0 linear, 1 polynomial, 2 RBF, 3 sigmoid, 4 precomputed"),
            "d": Flag("degree", int, 3, "of the polynomial kernel"),
            "g": Flag("gamma", float, 0.0, "0 means 1 over the largest index"),
            "r": Flag("coef0", float, 0.0, "of the polynomial and sigmoid kernels"),
            "c": Flag("C", float, 1.0, "the price of slack, for types 0, 3 and 4"),
            "n": Flag("nu", float, 0.5, "for types 1, 2 and 4"),
            "p": Flag("epsilon", float, 0.1, "half the width of the tube, for type 3"),
            "m": Flag("megabytes", float, 100.0, "for kernel values"),
            "e": Flag("tolerance", float, 0.001, "the largest KKT gap to accept"),
            "h": Flag("0|1", int, 1, "whether to shrink"),
            "b": Flag("0|1", int, 0, "whether to learn probabilities"),
            "wLABEL": Flag("factor", float, None, "multiplies C for one class, for type 0"),
            "v": Flag("folds", int, None, "cross-validate, and save no model"),
            "q": Flag("", bool, False, "quiet"),
        },
    ),
    "svm-predict": (
        "data model output",
        {"b": Flag("0|1", int, 0, "whether to write probabilities"), "q": Flag("", bool, False, "quiet")},
    ),
    "svm-scale": (
        "data",
        {
            "l": Flag("lower", float, -1.0, "what each feature's least value becomes"),
            "u": Flag("upper", float, 1.0, "what its greatest becomes"),
            "y": Flag("lower upper", float, None, "scale the labels too"),
            "s": Flag("file", str, None, "save the ranges"),
            "r": Flag("file", str, None, "use saved ranges"),
        },
    ),
}
_TOOLS["svm-grid"] = (
    "data",
    {
        "log2c": Flag("from,to,step", str, None, "the powers of 2 to try as C, or null (default -5,15,2)"),
        "log2g": Flag("from,to,step", str, None, "the same for gamma (default 3,-15,-2)"),
        "out": Flag("file", str, None, "where to list the results, or null (default the data's name with .out)"),
        "resume": Flag("[file]", str, None, "skip the cells that such a list has"),
        "png": Flag("file", str, None, "draw the results"),
        "gnuplot": Flag("program", str, None, "is not run; unless null, draw to the data's name with .png"),
        "svmtrain": Flag("program", str, None, "is not run; mercer does the training"),
        **_TOOLS["svm-train"][1],
        "g": Flag("gamma", float, None, "with -log2g null (default 1 over the largest index)"),
        "c": Flag("C", float, None, "with -log2c null (default 1)"),
        "v": Flag("folds", int, 5, "of the cross-validation"),
        "q": Flag("", bool, False, "changes nothing"),
    },
)


class UsageError(ValueError):
    """A bad flag or value, which LIBSVM reports with `ERROR:`."""


def _usage(name: str) -> str:
    lines = [f"Usage: mercer {name} [flags] {_TOOLS[name][0]}"]
    width = max(18, *(len(letter + flag.values) + 4 for letter, flag in _TOOLS[name][1].items()))
    for letter, flag in _TOOLS[name][1].items():
        default = f" (default {flag.default:g})" if flag.default is not None and flag.values else ""
        lines.append(f"  {f'-{letter} {flag.values}':{width}}{flag.text}{default}")
    return "\n".join(lines)


def _value(flag: str, kind: type, text: str) -> object:
    try:
        value = text if kind is str else float(text)
    except ValueError:
        value = math.nan
    if isinstance(value, float) and (math.isnan(value) or (kind is int and not value.is_integer())):
        raise UsageError(f"{flag} takes {'a whole' if kind is int else 'a'} number, not {text!r}")
    return kind(value)


def _parse(arguments: list[str], flags: dict[str, Flag]) -> tuple[Flags, list[str]]:
    values: Flags = {letter: flag.default for letter, flag in flags.items()} | {"w": []}
    while arguments and arguments[0].startswith("-") and arguments[0] != "-":
        given, label = arguments[0], re.fullmatch(r"-w([-+]?[0-9]+)", arguments[0])
        if (flag := flags.get("wLABEL" if label else given[1:])) is None or given == "-wLABEL":
            raise UsageError(f"unknown option {given}")
        count = len(flag.values.split())
        if flag.values.startswith("[") and (len(arguments) < 3 or arguments[1].startswith("-")):
            count = 0  # the value may be left out, and the last argument is the data
        if len(arguments) <= count:
            raise UsageError(f"{given} needs {flag.values}")
        parsed = [_value(given, flag.kind, text) for text in arguments[1 : 1 + count]]
        if label:
            values["w"].append((int(label[1]), parsed[0]))
        else:
            values[given[1:]] = parsed if count > 1 else parsed[0] if count else True
        arguments = arguments[1 + count :]
    return values, arguments


def run_tool(name: str, arguments: list[str]) -> int:
    """Run one of the tools, and return its exit status."""
    files = _TOOLS[name][0].split()
    if arguments == ["--help"]:
        click.echo(_usage(name))
        return 0
    try:
        values, paths = _parse(arguments, _TOOLS[name][1])
        if len(paths) < sum(not file.startswith("[") for file in files):
            click.echo(_usage(name))
            return 1
        if len(paths) > len(files):
            terminal.say(f"WARNING: {' '.join(paths[len(files) :])} is ignored, as flags must come first")
        importlib.import_module(f"mercer._cli.libsvm.{name.removeprefix('svm-')}").run(values, *paths[: len(files)])
    except UsageError as error:
        terminal.say(f"ERROR: {error}")
        return 1
    return 0
