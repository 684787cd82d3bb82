"""`mercer score`."""

from typing import Any

from mercer._cli import terminal
from mercer._cli.inputs import open_model, table_for
from mercer._cli.predict import encoded_lots
from mercer._cli.score_text import score_lines
from mercer._runtime.types import Matrix
from mercer._runtime.warn import warn
from mercer._tabular.assessment import Assessment, assess
from mercer._tabular.cautions import weaknesses


def assessed(
    given: Any,
    data: str,
    metric: str | None,
    asked: dict[str, str],
    flags: dict[str, Any],
    training: Matrix | None = None,
) -> tuple[Assessment, list[str]]:
    """Score a model on a file. Return the result, and the notes about the file."""
    with table_for(given, data, flags, keeps_empty_rows=False) as table:
        model, lots = encoded_lots(given, table, [table.find(name) for name in asked.values()])
        return assess(model, table, lots, metric, asked, training), table.notes


def score(model: str, data: str, metric: str | None, as_json: bool, quiet: bool, **flags: Any) -> None:
    """Print a model's scores on a table."""
    asked = {use: flags[use] for use in ("target", "weight", "group", "time") if flags[use]}
    result, notes = assessed(given := open_model(model), data, metric, asked, flags)
    warnings = weaknesses(result.report, getattr(given, "report_", {}).get("balanced", False))
    for warning in warnings:
        warn(warning)
    if as_json:
        terminal.show(terminal.as_json(result.report | {"notes": notes, "warnings": warnings}, 2).splitlines())
        return
    terminal.show(score_lines(result.report))
    for note in [] if quiet else notes:
        terminal.say(f"note: {note}")
