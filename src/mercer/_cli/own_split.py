"""`mercer fit --test`: a file of the user's in place of held-out rows."""

import os
from typing import Any

from mercer._cli.inputs import reading_options
from mercer._cli.score import assessed
from mercer._tabular.cautions import weaknesses
from mercer._tabular.examples import Examples
from mercer._tabular.model import TableModel, encode
from mercer._tabular.readers.formats import open_table
from mercer._tabular.readers.layout import Expected
from mercer._tabular.tuning import Recipe


def check_columns(test: str, examples: Examples, flags: dict[str, Any]) -> None:
    """Refuse, before the work, a file to test on that lacks a column. A pipe cannot be read twice."""
    if examples.table.has_header and os.path.isfile(test):
        with open_table(test, reading_options(flags), Expected(examples.table.names)) as table:
            needed = [examples.name_of("target") or "", *(column.name for column, _ in examples.features)]
            for name in needed if table.has_header else ():
                table.find(name)


def score_on(test: str, model: TableModel, examples: Examples, recipe: Recipe, flags: dict[str, Any]) -> None:
    """Give a model the score and the intervals that held-out rows otherwise do."""
    training = encode(model._encoders, [column for column, _ in examples.features], examples.rows)[examples.used]
    result, notes = assessed(model, test, recipe.metric, {}, flags, training)
    model.report_["held_out"] = result.report
    model.report_["notes"] += [f"In {test}: {note}" for note in notes]
    model.report_["warnings"] += weaknesses(result.report, recipe.is_balanced)
    assert model._profile
    model._profile.intervals = result.intervals
