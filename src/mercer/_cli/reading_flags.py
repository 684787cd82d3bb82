"""The flags that say how to read a table, which several commands share."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]


def _all(*decorators: Decorator) -> Decorator:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


reading = _all(
    click.option(
        "--format",
        type=click.Choice(["csv", "xlsx", "parquet", "arff", "npz", "svmlight"]),
        help="The file's format. This and the next six are found from the content.",
    ),
    click.option("--delimiter", metavar="CHARACTER", help="Between cells; 'tab' and 'space' work too."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--encoding", metavar="NAME", help="Of the text."),
    click.option("--header/--no-header", default=None, help="Whether a row names the columns."),
    click.option("--sheet", metavar="NAME", help="Of a workbook."),
    click.option(
        "--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="Of day, month and year in 01/02/2020."
    ),
    click.option(
        "--skip-rows", type=click.IntRange(0), default=0, metavar="N", help="Pass over so many rows at the top."
    ),
    click.option("--missing", metavar="TEXT", multiple=True, help="Also means a missing value. May be repeated."),
)
