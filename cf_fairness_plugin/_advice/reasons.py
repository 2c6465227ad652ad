"""Why each person was declined: any knock-outs, and then the features that lower the score most."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._advice.advice import (
    labels_among,
    readable,
    shuffled_training_rows,
    yes_or_no,
)
from cf_fairness_plugin._core.arrays import (
    MISSING,
    BoolArray,
    FloatArray,
    IntArray,
    merge_equal,
)
from cf_fairness_plugin._core.checks import check_flag, check_whole
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._prepare import Problem, prepare
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._search.parallel import progress_bar
from cf_fairness_plugin._shapley.values import ShapleyValues
from cf_fairness_plugin._table.fields import Number
from cf_fairness_plugin._table.tables import read_table

BACKGROUND_ROWS = 100
USUAL_TOP = 4
"""More reasons than this seldom help an applicant. A saved audit keeps as many."""
_MIXTURES = 128
"""For a model that cannot be read: all mixtures of seven features, with each background row."""
_MIXTURES_OF_MORE = 64
_ROWS_AT_ONCE = 2_000
_SCORE_DIGITS = 9
"""The digits of a score that the order of the rows leaves alone."""
_NO_EFFECT = 1e-9
_NO_REASON = "No single feature counts against this application"


def reasons(
    data: Any,
    model: Any,
    rows: pd.DataFrame,
    *,
    favorable_label: Any,
    top: int = 4,
    labels: Mapping[Any, str] | None = None,
    rules: Rules | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Give the principal reasons of each row that the model declines.

    Knock-outs come first. Then come the features whose Shapley value lowers the score most, against
    the 100 accepted training rows nearest the cut-off. No seed and no other row bears on them.

    Parameters
    ----------
    data, model, favorable_label
        As in `audit`.
    rows
        The applicants. Those whom the model accepts get no reasons.
    top
        The most reasons for one person.
    labels
        The words for each column, such as ``{"dti": "Debt to income"}``. Names that are not
        columns here are passed over, so an audit's labels can be given as they are.
    rules
        Its `one_hot` groups and `special_values` shape the reasons. What may change has no part.
    progress
        Show a bar if the work takes more than a moment.

    Returns
    -------
    pandas.DataFrame
        Indexed by (person, rank), with the `feature`, the person's `value`, its `effect` on the
        score, and the `reason` in words. A knock-out has no effect, and its name is the reason.

    Examples
    --------
    >>> import cf_fairness_plugin as cfp
    >>> data, model, test = cfp.datasets.make_lending(600).fit()
    >>> cfp.reasons(data, model, test, favorable_label="yes", top=2).columns.tolist()
    ['feature', 'value', 'effect', 'reason']
    """
    check_whole("top", top, 1)
    check_flag("progress", progress)
    rows = read_table("rows", rows)
    prepared = prepare(data, rows, rules, argument="rows", features_to_vary=[])
    names = [*prepared.codec.columns, *(field.name for field in prepared.codec.fields)]
    words = labels_among(labels, [*names, *rows.columns, prepared.training.outcome])
    problem = prepared.with_model(model, data).read("rows", rows)
    problem = problem.with_favorable_label(favorable_label)
    who = np.flatnonzero(~problem.model.is_favorable(problem.predicted))
    return Causes.of(problem, who, progress).table(top, words)


@dataclass(frozen=True)
class Causes:
    """Everything that counts for or against some declined people."""

    problem: Problem
    model: Model
    who: IntArray
    """The people's positions in the problem's rows."""
    knocked_out: BoolArray
    """A column for each of the model's knock-outs."""
    effects: FloatArray
    """A column of Shapley values for each feature."""
    background: FloatArray

    @classmethod
    def of(cls, problem: Problem, who: IntArray, progress: bool) -> Causes:
        """The causes for the rows `who`. A margin that the rules ask of advice has no part."""
        if not problem.training.has_rows:
            raise InputError(
                "Reasons are measured against training rows, but data holds only metadata. "
                "Give dice_ml.Data the training rows."
            )
        model = problem.model.with_target(frozenset(problem.model.favorable))
        people, scoring = problem.rows[who], model.without_knockouts()
        training = shuffled_training_rows(problem)
        background, spread = _just_accepted(model, training), training[:BACKGROUND_ROWS]
        few = 2 ** people.shape[1] <= _MIXTURES
        with progress_bar("Reasons", len(people), "people", progress) as bar:
            effects = ShapleyValues(scoring, np.vstack([background, spread])).against(
                people, background, _MIXTURES if few else _MIXTURES_OF_MORE, bar.update
            )
        return cls(problem, model, who, model.knocked_out(people), effects, background)

    def table(self, top: int, labels: Mapping[str, str]) -> pd.DataFrame:
        """Each person's first reasons, as users get them."""
        problem, own = self.problem, self.problem.table.iloc[self.who]
        people = readable(problem, problem.rows[self.who], own.index)
        return with_values(self.ranked(top, labels), people, own)

    def ranked(self, top: int, labels: Mapping[str, str]) -> pd.DataFrame:
        """Each person's first reasons. `person` is a position in `who`."""
        count, fields = self.knocked_out.shape[1], self.problem.codec.fields
        # Rounding lets equal effects go in the order of the features' names.
        against = np.where(self.effects < -_NO_EFFECT, self.effects.round(_SCORE_DIGITS), np.inf)
        keys = np.hstack([np.where(self.knocked_out, -np.inf, np.inf), against])
        keys = np.column_stack([keys, np.where(keys.min(axis=1) == np.inf, 0, np.inf)])
        order = np.argsort(keys, axis=1, kind="stable")[:, :top]
        person, rank = np.nonzero(np.take_along_axis(keys, order, axis=1) < np.inf)
        cause, effect = order[person, rank], np.full(len(person), np.nan)
        feature, reason = np.full(len(person), None), np.full(len(person), _NO_REASON, dtype=object)
        for at, name in enumerate(self.model.knockouts):
            read = [fields[j].name for j in self.model.conditions[name].reads]
            feature[cause == at] = read[0] if len(read) == 1 else ", ".join(map(str, read))
            reason[cause == at] = name
        for j, field in enumerate(fields):
            own = np.flatnonzero(cause == count + j)
            values, inverse = np.unique(
                self.problem.rows[self.who[person[own]], j], return_inverse=True
            )
            said = self._words(j, values, labels.get(str(field.name), str(field.name)))
            feature[own], effect[own] = field.name, self.effects[person[own], j]
            reason[own] = np.array(said, dtype=object)[inverse]
        return _table(person, rank + 1, feature, effect, reason)

    def _words(self, j: int, values: FloatArray, name: str) -> list[str]:
        """A number is called low or high beside the middle of the background."""
        field, feature = self.problem.codec.fields[j], self.problem.space.features[j]
        others = self.background[:, j]
        others = others[(others != MISSING) & ~feature.is_special(others)]
        middle = np.median(others) if len(others) else np.nan

        def words(value: float) -> str:
            if value == MISSING:
                return f"{name} is missing"
            label = value if isinstance(field, Number) else field.labels[int(value)]
            if field.is_flag and yes_or_no(label) != label:
                return f"{name}: {yes_or_no(label)}"
            if not isinstance(field, Number):
                return f"{name} is {label}"
            shown = _written(value, None if feature.unrounded else max(feature.decimals, 0))
            if value in feature.special:
                return f"{name} has the code {value:.15g}"
            if not (value < middle or value > middle):
                return f"{name} is {shown}"
            return f"{name} is {'low' if value < middle else 'high'} ({shown})"

        return [words(value) for value in values.tolist()]


def _written(value: float, decimals: int | None) -> str:
    """A value with its column's decimals. One with more keeps four digits, or all whole ones."""
    if decimals is not None and round(value, decimals) == value:
        return f"{value:,.{decimals}f}"
    return f"{value:,.0f}" if abs(value) >= 1_000 else f"{value:.4g}"


def no_reasons() -> pd.DataFrame:
    """What `Causes.ranked` gives for nobody."""
    return _table([], [], [], [], [])


def _table(*columns: Any) -> pd.DataFrame:
    types = {
        "person": "int64",
        "rank": "int64",
        "feature": object,
        "effect": float,
        "reason": object,
    }
    parts = zip(types.items(), columns, strict=True)
    return pd.DataFrame({name: pd.Series(cells, dtype=kind) for (name, kind), cells in parts})


def with_values(ranked: pd.DataFrame, features: pd.DataFrame, own: pd.DataFrame) -> pd.DataFrame:
    """The table that users get. Values are from their `own` columns, or else from `features`."""
    person, values = ranked["person"].to_numpy(), np.full(len(ranked), None)
    for name in features:
        at = (ranked["feature"] == name).to_numpy()
        values[at] = (own if name in own else features)[name].to_numpy(dtype=object)[person[at]]
    index = pd.MultiIndex.from_arrays(
        [features.index.to_flat_index()[person], ranked["rank"]], names=["person", "rank"]
    )
    table = ranked.assign(value=pd.Series(values, ranked.index, dtype=object))
    return table[["feature", "value", "effect", "reason"]].set_axis(index)


def _just_accepted(model: Model, training: FloatArray) -> FloatArray:
    """The accepted training rows with the lowest scores, or the best rows if none is accepted.

    Among equal scores, the earlier rows are taken.
    """
    allowed = training[~model.knocked_out(training).any(axis=1)]
    rows, scoring = allowed if len(allowed) else training, model.without_knockouts()
    distinct, place = merge_equal(rows)
    margins = scoring.margin(rows[distinct]).round(_SCORE_DIGITS)[place]
    rows = rows[np.argsort(margins, kind="stable")]
    step = len(rows) // _ROWS_AT_ONCE + 1
    start, accepted = max(int(scoring.accepts(rows[::step]).argmax()) - 1, 0) * step, rows[:0]
    for at in range(start, len(rows), _ROWS_AT_ONCE):
        part = rows[at : at + _ROWS_AT_ONCE]
        accepted = np.vstack([accepted, part[scoring.accepts(part)]])
        if len(accepted) >= BACKGROUND_ROWS:
            break
    return accepted[:BACKGROUND_ROWS] if len(accepted) else rows[-BACKGROUND_ROWS:]
