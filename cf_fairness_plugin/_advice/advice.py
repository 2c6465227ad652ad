"""Counterfactuals as advice: a row for each change, and a sentence for one person."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cf_fairness_adapters.errors import InputError, plain
from cf_fairness_plugin._core.arrays import MISSING, FloatArray, IntArray, row_keys
from cf_fairness_plugin._core.words import checked_labels, listed
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._table.fields import Number, read_numbers

Numeric = Mapping[Any, tuple[float, ...]]
"""The features that are raised or lowered, with the special values from which they only change."""

COLUMNS = ["person", "feature", "from", "to", "burden"]

# A derived value is not for anyone to hit, so it is shown roughly. All others are exact.
_DERIVED_DIGITS = 4
_YES_OR_NO = {
    **dict.fromkeys(["0", "0.0", "False"], "no"),
    **dict.fromkeys(["1", "1.0", "True"], "yes"),
}


@dataclass(frozen=True)
class Wording:
    """What a sentence needs to know about the features."""

    numeric: Numeric
    flags: Collection[str] = ()
    """The features whose values are 0 and 1, which read as no and yes."""
    labels: Mapping[Any, str] = field(default_factory=dict)
    """The user's words for a column."""
    one_hot: Collection[Any] = ()
    """The features whose values are the names of columns."""

    def value(self, feature: Any, value: Any) -> Any:
        """A feature's value as a reader should see it."""
        if feature in self.one_hot:
            return self.labels.get(str(value), value)
        return yes_or_no(value) if str(feature) in self.flags else value

    @classmethod
    def of(cls, problem: Problem) -> Wording:
        return cls(
            numeric_in(problem), [str(one.name) for one in problem.codec.fields if one.is_flag]
        )


def labels_among(given: Any, names: Iterable[Any]) -> dict[str, str]:
    """The user's `labels`, which may also name columns that only an audit's table has."""
    return checked_labels(given, [*names, *(given if isinstance(given, Mapping) else ())])


def numeric_in(problem: Problem) -> Numeric:
    """The features that are numbers, with their special values."""
    features = (problem.space.features[j] for j in problem.codec.as_given)
    return {one.name: one.special for one in features if not one.coded}


def readable(
    problem: Problem, points: FloatArray, index: pd.Index, features: IntArray | None = None
) -> pd.DataFrame:
    """A column for each of these features, or of all in the user's order.

    Numbers are floats, and the rest is text.
    """
    columns = {}
    for j in problem.codec.as_given if features is None else features:
        field, values = problem.codec.fields[j], points[:, j]
        if isinstance(field, Number):
            columns[field.name] = np.where(values == MISSING, np.nan, values)
        else:
            labels = np.array([*map(str, field.labels), None], dtype=object)
            codes = np.maximum(values, -1).astype(np.intp)
            columns[field.name] = pd.Series(labels[codes], index, dtype=object)
    return pd.DataFrame(columns, index)


def row_hashes(problem: Problem, rows: FloatArray) -> NDArray[np.uint64]:
    """A hash of each row, whatever the order of the columns and the codes of the categories."""
    frame = readable(problem, rows, pd.RangeIndex(len(rows)))
    hashes = pd.util.hash_pandas_object(frame[sorted(frame, key=str)], index=False)
    return np.asarray(hashes, dtype=np.uint64)


def shuffled_training_rows(problem: Problem) -> FloatArray:
    """The training rows in a fixed order that favours no values, and that no encoding changes.

    The numbers decide it first, so that the spelling of a category seldom can.
    """
    rows, training = problem.training_rows, problem.training
    numbers = [
        read_numbers("data", training.frame[name]) for name in sorted(training.continuous, key=str)
    ]
    keys = row_keys(np.column_stack([np.zeros(len(rows)), *numbers]))
    alike, hashes = pd.Index(keys).duplicated(keep=False), np.zeros_like(keys)
    hashes[alike] = row_hashes(problem, rows[alike])
    return rows[np.lexsort((hashes, keys))]


def advice_table(
    before: pd.DataFrame,
    after: pd.DataFrame,
    burden: pd.DataFrame,
    queries: pd.DataFrame,
    counterfactuals: pd.DataFrame,
) -> pd.DataFrame:
    """A row for each changed cell, indexed by its counterfactual's position, dearest first.

    Every frame has a row for each counterfactual. The first three have a column for each feature,
    as `readable` gives them, and the last two have the user's own columns and types.
    """
    old, new = before.to_numpy(), after.to_numpy()
    row, column = np.nonzero((old != new) & (pd.notna(old) | pd.notna(new)))
    paid = burden.to_numpy(np.float64)[row, column]
    order = np.lexsort((-paid, row))
    row, column, paid = row[order], column[order], paid[order]
    values = np.empty((2, len(row)), dtype=object)
    for j in np.unique(column):
        name, here = before.columns[j], column == j
        values[0, here] = _in_own_type(before[name], queries.get(name), row[here])
        values[1, here] = _in_own_type(after[name], counterfactuals.get(name), row[here])
    index = pd.Index(row, name="counterfactual")
    cells = (
        before.index.to_flat_index()[row],
        before.columns[column],
        *(pd.Series(side, index, dtype=object) for side in values),
        paid,
    )
    return pd.DataFrame(dict(zip(COLUMNS, cells, strict=True)), index)


def _in_own_type(feature: pd.Series, own: pd.Series | None, rows: Any) -> Any:
    """Cells of a feature as its column has them. A one-hot group has no `own` column."""
    if own is None:
        return feature.to_numpy(object)[rows]
    if feature.dtype.kind != "f":
        return own.iloc[rows].astype(object).to_numpy()
    # The feature's numbers are free of the digits that float32 adds.
    whole = own.dtype.kind in "iub"
    numbers = feature.to_numpy()[rows].tolist()
    return np.array([int(n) if whole and n.is_integer() else n for n in numbers], dtype=object)


def rows_of(person: Any, index: pd.Index, whom: str) -> list[int]:
    """The positions of the rows that have this index label."""
    named = pd.api.types.is_hashable(person)
    if named and (rows := np.flatnonzero(index.to_flat_index().isin([person])).tolist()):
        return list(rows)
    example = f", such as {index[:1].tolist()[0]!r}" if len(index) else ""
    raise InputError(
        f"person={plain(person)!r} is not one of {whom}. Give one's index label{example}."
    )


def range_goal(outcome: str, low: float, high: float) -> str:
    """A regressor's desired range, to follow "To get"."""
    if high == np.inf:
        return f"{outcome} of at least {_value(low, True)}"
    if low == -np.inf:
        return f"{outcome} of at most {_value(high, True)}"
    return f"{outcome} between {_value(low, True)} and {_value(high, True)}"


def no_recourse(status: str, goal: str) -> str:
    """What to tell someone who has no counterfactual."""
    if status == "impossible":
        return f"No change within the rules gets {goal}."
    return f"No change that gets {goal} was found."


def sentence(changes: pd.DataFrame, goal: str, wording: Wording, holds: Any = None) -> str:
    """One counterfactual's rows of the table, in words. `holds` may be unknown."""
    if changes.empty:
        return f"No change is needed to get {goal}."
    rows = [_worded(row, wording) for row in changes.to_dict("records")]
    asked = [_instruction(row) for row in rows if row["burden"] != 0]
    followed = [_consequence(row) for row in rows if row["burden"] == 0]
    said = [f"To get {goal}, {listed(asked) if asked else 'take ' + listed(followed)}."]
    if asked and followed:
        said.append(f"That takes {listed(followed)}.")
    if not pd.isna(holds) and not holds:
        said.append("The model may say no again to a larger change.")
    return " ".join(said)


def yes_or_no(value: Any) -> Any:
    """A 0/1 feature's value as a word, however it is spelt. Any other value stays as it is."""
    return _YES_OR_NO.get(str(value), value)


def _worded(change: Mapping[Any, Any], wording: Wording) -> dict[str, Any]:
    """A change in the user's words, with the feature's special `codes` if it reads as a number."""
    name = change["feature"]
    return {
        **change,
        "feature": wording.labels.get(str(name), name),
        **{side: wording.value(name, change[side]) for side in ("from", "to")},
        "codes": None if str(name) in wording.flags else wording.numeric.get(name),
    }


def _instruction(change: Mapping[str, Any]) -> str:
    old, new, codes = change["from"], change["to"], change["codes"]
    verb, is_number = "change", codes is not None
    if is_number and not any(pd.isna(value) or value in codes for value in (old, new)):
        verb = "raise" if new > old else "lower"
    return f"{verb} {change['feature']} from {_value(old, is_number)} to {_value(new, is_number)}"


def _consequence(change: Mapping[str, Any]) -> str:
    exact = change["from"], change["to"]
    rough = [float(f"{v:.{_DERIVED_DIGITS}g}") if isinstance(v, float) else v for v in exact]
    old, new = (_value(value, True) for value in (exact if rough[0] == rough[1] else rough))
    return f"{change['feature']} from {old} to {new}"


def _value(value: Any, numeric: bool) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "(missing)"
    if numeric and isinstance(value, Real) and not isinstance(value, bool):
        return f"{plain(value):,}".removesuffix(".0")
    return str(value)
