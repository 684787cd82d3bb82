"""A table as rows to learn from: what each column is for, and each row's target, weight and place in a split."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from mercer._files.streams import quoted
from mercer._runtime.types import Flags, Floats, Index
from mercer._tabular.decisions import Role, Target, read_target, role_of
from mercer._tabular.encoders import Category, Encoder, Number, Pairs, Text, in_any_case
from mercer._tabular.readers.cells import Column
from mercer._tabular.readers.table import Rows, Table
from mercer._tabular.splitting import Splitting


@dataclass
class Choices:
    """The user's choices about the table. Columns are given by name or position."""

    target: str | None = None
    task: str | None = None
    weight: str | None = None
    margin: str | None = None
    group: str | None = None
    time: str | None = None
    kinds: list[tuple[str, str]] = field(default_factory=list)
    scale: str | None = None
    impute: str = "median"
    holdout: float = 0.2
    missing: tuple[str, ...] = ()


@dataclass
class Examples:
    """All the rows of a table, of which those `used` have a target and a weight. `special` has places, by use."""

    table: Table
    rows: Rows
    choices: Choices
    special: dict[str, int]
    roles: list[Role]
    target: Target
    weight: Floats
    margin: Floats | None
    used: Index
    splitting: Splitting
    notes: list[str]

    @property
    def scaling(self) -> str:
        """How numbers are scaled. The features of an svmlight file are left alone if they look scaled already."""
        if self.choices.scale or self.rows.pairs is None:
            return self.choices.scale or "standard"
        return "none" if np.abs(self.rows.pairs.values).max(initial=0) <= 1 else "range"

    @property
    def features(self) -> list[tuple[Column, str]]:
        """The columns that are learnt from, with their kinds."""
        pairs = zip(self.rows.columns, (role.kind for role in self.roles), strict=True)
        return [(column, kind) for column, kind in pairs if kind in ("numeric", "date", "categorical", "text")]

    def name_of(self, use: str) -> str | None:
        """Return the name of the column with a special use, if there is one."""
        return self.table.names[self.special[use]] if use in self.special else None

    def fit_encoders(self, some: Index) -> list[Encoder]:
        """Learn from some rows how to encode each of the `features`."""
        if self.rows.pairs:
            return [Pairs.fit(self.rows.pairs, some, self.scaling)]
        encoders: list[Encoder] = []
        for column, kind in self.features:
            if kind == "categorical":
                encoders.append(Category.fit(column.name, column.categories()[some]))
            elif kind == "text":
                encoders.append(Text.fit(column.name, column.texts()[some]))
            else:
                values = column.days() if kind == "date" else column.numbers()
                encoders.append(
                    Number.fit(column.name, kind == "date", values[some], self.scaling, self.choices.impute)
                )
        if not encoders:
            pairs = zip(self.table.names, self.roles, strict=True)
            dropped = [f"{quoted(name)} is {role.reason}" for name, role in pairs if role.kind == "drop"]
            raise ValueError(
                f"No column is left to learn from{': ' * bool(dropped)}{', '.join(dropped[:5])}. See --numeric, "
                "--categorical and --text."
            )
        return encoders


def read_examples(
    table: Table, choices: Choices, target: Target | None = None, weight: Floats | None = None
) -> Examples:
    """Read a whole table. The `target` and the `weight` are given if they are not among its columns."""
    wanted = {use: getattr(choices, use) for use in ("target", "weight", "margin", "group", "time")}
    wanted["target"] = choices.target or ("label" if table.is_sparse else None)
    if wanted["target"] is None and target is None and choices.task != "novelty":
        raise ValueError(f"Say which column of {table.name} to predict, with --target. {table.listing()}")
    special = {use: table.find(name) for use, name in wanted.items() if name is not None}
    rows = table.whole()
    roles = _roles(table, rows, special, choices.kinds)
    if choices.task == "novelty":
        target = Target("novelty", "as asked", np.zeros(len(rows)), np.ones(len(rows), bool))
    elif target is None:
        column = rows.columns[special["target"]]
        target = read_target(column, choices.task or ("classification" if column.name in table.categorical else None))
    per_row = {use: row_values(rows.columns[special[use]], use, target.known) for use in special.keys() & _PER_ROW}
    weight = per_row.get("weight", np.ones(len(rows)) if weight is None else weight)
    used = np.flatnonzero(is_used := target.known & (weight > 0))
    notes = table.notes + _left_out(rows.columns[0].lines, target, weight)
    as_numbers = ("numeric", *_PER_ROW, *["target"] * (target.task == "regression"))
    notes += _rounded([column for column, role in zip(rows.columns, roles, strict=True) if role.kind in as_numbers])
    if target.labels and len(left := np.unique(target.y[used])) < 2:
        raise ValueError(f"The rows with a weight above 0 have {len(left)} class, and a classifier needs two.")
    if len(used) < 2:
        raise ValueError(f"{table.name} has {len(used)} rows to learn from, and at least 2 are needed.")
    group, time = (rows.columns[special[use]] if use in special else None for use in ("group", "time"))
    splitting = read_splitting(group, time, is_used)
    if splitting.units is not None and not np.ptp(splitting.units[used]):
        names = " and ".join(quoted(each.name) for each in (group, time) if each)
        raise ValueError(f"The rows cannot be split by {names}, which they all share.")
    return Examples(table, rows, choices, special, roles, target, weight, per_row.get("margin"), used, splitting, notes)


_PER_ROW = ("weight", "margin")


def _roles(table: Table, rows: Rows, special: dict[str, int], kinds: list[tuple[str, str]]) -> list[Role]:
    """Decide each column's use. The groups are no feature, as new rows have new ones, unless they are given a kind."""
    given = [(place, Role(use)) for use, place in special.items() if use not in ("group", "time")]
    splitters = [special[use] for use in ("group", "time") if use in special]
    twice = [place for place, _ in given if place in splitters]
    given += [(table.find(name), Role(kind, "as asked")) for name, kind in kinds]
    forced = dict(given)
    if twice := twice or [place for place, role in given if forced[place] != role]:
        raise ValueError(f"The column {quoted(table.names[twice[0]])} is given two uses.")
    forced = {special[use]: Role(use) for use in special.keys() & {"group"}} | forced
    return [forced.get(j) or role_of(each, each.name in table.categorical) for j, each in enumerate(rows.columns)]


def row_values(column: Column, use: str, known: Flags) -> Floats:
    """Read each row's weight or margin, which the rows that are `known` must have."""
    values = column.numbers()
    if (wrong := known & (np.isnan(values) | ((values < 0) & (use == "weight")))).any():
        raise column.fault(
            np.argmax(wrong), f"is no {use}: each row needs a number{' of at least 0' * (use == 'weight')}."
        )
    return values


def read_splitting(group: Column | None, time: Column | None, is_used: Flags) -> Splitting:
    """Read each row's group and time, which the rows that are used must have."""
    groups = times = None
    if group is not None:
        groups = np.array([in_any_case(key) for key in group.categories()], object)
        if (absent := is_used & (groups == "")).any():
            raise group.fault(np.argmax(absent), "is no group: each row needs one.")
    if time is not None:
        times = time.numbers() if time.holds_numbers() else time.days()
        if (absent := is_used & np.isnan(times)).any():
            raise time.fault(np.argmax(absent), "is no time: each row needs a date or a number.")
        times = np.where(is_used, times, np.inf)
    return Splitting.of(groups, times)


def _left_out(lines: Index, target: Target, weight: Floats) -> list[str]:
    reasons = {"no target": ~target.known, "weight 0": target.known & (weight == 0)}
    notes = [
        f"Left out {rows.sum()} rows with {why}, the first at line {lines[rows][0]}."
        for why, rows in reasons.items()
        if rows.any()
    ]
    folded = Counter(label.casefold() for label in target.labels or [])
    if twins := [label for label in target.labels or [] if folded[label.casefold()] > 1][:4]:
        notes.append(
            f"The labels {', '.join(map(quoted, twins))} differ only in letter case, and count as different classes."
        )
    return notes


def _rounded(columns: list[Column]) -> list[str]:
    names = [quoted(column.name) for column in columns if column.long_integers().any()]
    return [f"Integers over 2^53 are rounded to floats in {', '.join(names[:10])}."] * bool(names)
