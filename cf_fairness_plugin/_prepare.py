"""The user's data, model, rows and rules, checked and encoded once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.data import check_data
from cf_fairness_adapters.errors import InputError, ModelError
from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray, IntArray, sorted_order
from cf_fairness_plugin._model.model import UserModel
from cf_fairness_plugin._model.scorer import ModelScorer, in_batches
from cf_fairness_plugin._rules.constraints import build_space
from cf_fairness_plugin._rules.joint import with_joint_rules
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._table.categories import Category
from cf_fairness_plugin._table.codec import Codec, check_categories, fit_codec
from cf_fairness_plugin._table.dummies import find_dummies
from cf_fairness_plugin._table.fields import Number
from cf_fairness_plugin._table.labels import cell, position_of, positions
from cf_fairness_plugin._table.tables import check_table, dense
from cf_fairness_plugin._table.training import Training, read_training

_ROWS_TO_TELL_CLASSES = 2_000
"""Enough training rows to see which label a function's high scores go with."""


@dataclass(frozen=True)
class Encoded:
    """A table of people and the training data, as matrices in one feature space."""

    codec: Codec
    training: Training
    space: FeatureSpace
    argument: str
    """What the user calls `table`, for messages."""
    table: pd.DataFrame
    """A copy of the user's feature columns."""
    rows: FloatArray
    training_rows: FloatArray
    """Empty where `Data` holds only metadata."""
    dummies: Mapping[str, Sequence[str]]
    """The 0/1 features that encode each other column."""
    rules: Rules

    def fields_of(self, name: str) -> list[int]:
        """The positions of the fields that a name stands for: none if the model never sees it."""
        return _fields_of(self.codec, self.dummies, name)

    def frame(self, points: FloatArray, owner: IntArray) -> pd.DataFrame:
        """Points in the table's own types, indexed by the rows that they belong to."""
        frame = self.codec.restore(points, self.table, self.table.index[owner])
        types = self.table.dtypes.to_dict()
        for j, field in enumerate(self.codec.fields):
            dtype = types[field.columns[0]]
            if isinstance(field, Number) and isinstance(dtype, np.dtype) and dtype.kind in "iuf":
                continue
            kept = points[:, j] == self.rows[owner, j]
            for name in field.columns:
                # Coding loses how a cell is written, as with "2.50" or a Decimal.
                if frame[name].dtype == self.table[name].dtype:
                    cells = frame[name].array.copy()
                    cells[kept] = self.table[name].array.take(owner[kept])
                    frame[name] = pd.Series(cells, index=frame.index, dtype=frame[name].dtype)
        return frame


def encode(
    data: Any,
    table: pd.DataFrame,
    rules: Rules | None,
    *,
    argument: str,
    sensitive: Sequence[str] = (),
    features_to_vary: Any = "all",
    permitted_range: Any = None,
) -> Encoded:
    """Check and encode the user's input. Sensitive features become immutable."""
    check_data(data)
    rules = checked_rules(rules)
    check_table(argument, table, data.feature_names)
    table = dense(table)
    training = read_training(data, table)
    codec, training_rows = fit_codec(training, table, rules.ordinal, rules.one_hot)
    for name in rules.immutable:
        # A column that only the table has, such as a hidden sensitive one, may be listed too.
        if name not in table.columns:
            codec.field_of("rules.immutable", name)
    dummies, fixed = find_dummies(training, table), [*rules.immutable, *sensitive]
    space = build_space(
        codec,
        training,
        training_rows,
        rules,
        frozen=[j for name in fixed for j in _fields_of(codec, dummies, name)],
        features_to_vary=features_to_vary,
        permitted_range=permitted_range,
    )
    check_categories(codec, space.movable, len(training_rows))
    codec = codec.including(argument, table, space.movable)
    features = table[list(codec.columns)].copy()
    known = training_rows if training.has_rows else training_rows[:0]
    rows = codec.encode(argument, table)
    space = with_joint_rules(space, codec, rules, {"data's dataframe": known, argument: rows})
    return Encoded(codec, training, space, argument, features, rows, known, dummies, rules)


def _fields_of(codec: Codec, dummies: Mapping[str, Sequence[str]], name: str) -> list[int]:
    return codec.fields_named([name, *dummies.get(name, ())])


def checked_rules(rules: Rules | None) -> Rules:
    """The user's rules, or none."""
    if not isinstance(rules, Rules | None):
        raise InputError(f"rules={rules!r} cannot be used. Give cfp.Rules(immutable=[...], ...).")
    return rules or Rules()


@dataclass(frozen=True)
class Problem(Encoded):
    """An encoded table with the model's answer for each row."""

    model: UserModel
    predicted: Any
    """Positions in the model's classes, or a regressor's values."""

    @staticmethod
    def of(encoded: Encoded, loaded_model: Any) -> Problem:
        """Ask a loaded `dice_ml.Model` about each row."""

        def model_for(codec: Codec, rows: FloatArray) -> UserModel:
            return UserModel(loaded_model, encoded.training.labels, lambda: codec.decode(rows[:2]))

        problem = _asked(encoded, model_for)
        if problem.model.answers_by_position:
            _check_order_of_classes(problem)
        return problem

    def with_table(self, argument: str, table: pd.DataFrame) -> Problem:
        """The same problem for another table. Its unseen categories get codes of their own."""
        check_table(argument, table, list(self.codec.columns))
        table = dense(table[list(self.codec.columns)]).copy()
        codec = self.codec.including(argument, table, self.space.movable)
        rows = codec.encode(argument, table)
        # The earlier tables count too, or a few rows could hide that a derived column is rounded.
        tables = {"data's dataframe": self.training_rows, self.argument: self.rows, argument: rows}
        space = with_joint_rules(self.space, codec, self.rules, tables)
        other = replace(self, codec=codec, space=space, argument=argument, table=table, rows=rows)
        return _asked(other, lambda *_: self.model)

    def scorer_for(self, target: Any, threshold: float | None = None) -> ModelScorer:
        """The scorer for a position in the model's classes, or for a regressor's range."""
        if (margin := self.rules.min_probability) is not None:
            if self.model.is_regressor or not self.model.has_probabilities:
                raise InputError(
                    f"rules.min_probability={margin} needs a classifier with predict_proba. "
                    "Leave it out, or wrap the model in CalibratedClassifierCV."
                )
            threshold = max(threshold or 0, margin)
        return ModelScorer(self.codec, self.model, target, threshold)

    def class_of(self, argument: str, label: Any) -> int:
        """The position of a label in the model's classes."""
        if self.model.is_regressor:
            raise InputError(
                f"{argument}={label!r} needs a classifier, but model has model_type='regressor'. "
                "Use generate_counterfactuals with desired_range, or wrap a classifier."
            )
        return position_of(argument, label, self.model.classes, "one of the model's classes")


def _asked(encoded: Encoded, model_for: Callable[[Codec, FloatArray], UserModel]) -> Problem:
    """The model's answers, or the error that names the cell that it cannot take."""

    def ask(codec: Codec, rows: FloatArray) -> Problem:
        model = model_for(codec, rows)
        parts = {part.name: getattr(encoded, part.name) for part in fields(Encoded)}
        parts |= {"codec": codec, "rows": rows}
        return Problem(**parts, model=model, predicted=in_batches(model.predict, codec, rows))

    def works(rows: FloatArray) -> bool:
        with suppress(ModelError):
            ask(encoded.codec, rows)
            return True
        return False

    try:
        return ask(encoded.codec, encoded.rows)
    except ModelError as error:
        # A model with a strict signature takes only the floats that it was trained on.
        if (codec := encoded.codec.in_training_types()) is not None:
            with suppress(ModelError):
                return ask(codec, encoded.rows)
        if (fault := _cell_at_fault(encoded, works)) is not None:
            raise fault from error
        raise


def _cell_at_fault(encoded: Encoded, works: Callable[[FloatArray], bool]) -> InputError | None:
    """The error that names an unseen category or a missing value, if the model fails on one."""
    rows, argument = encoded.rows, encoded.argument
    absent, unseen = rows == MISSING, np.zeros(rows.shape, dtype=bool)
    for j, field in enumerate(encoded.codec.fields):
        if isinstance(field, Category):
            unseen[:, j] = np.isin(rows[:, j], field.unseen)
    ordinary = encoded.space.filled(np.where(unseen, MISSING, rows))

    def fails_on(flagged: BoolArray, j: int) -> bool:
        points = ordinary[flagged]
        if not len(points) or not works(points):
            return False
        points[:, j] = rows[flagged, j]
        return not works(points)

    for j, field in enumerate(encoded.codec.fields):
        column = encoded.table[field.columns[0]]
        if isinstance(field, Category) and fails_on(unseen[:, j], j):
            return field.refusal(argument, column, unseen[:, j])
        if fails_on(absent[:, j], j):
            return InputError(
                f"{argument} has a missing value that the model cannot take: "
                f"{cell(column, absent[:, j])} ({absent[:, j].sum():,} in that column). "
                "Fill them in, or add an imputer to the model."
            )
    return None


def _check_order_of_classes(problem: Problem) -> None:
    """Refuse a function whose high scores go with the first of two labels that are not 0 and 1."""
    labels, model = problem.training.labels, problem.model
    if labels is None or model.classes == (0, 1):
        return
    rows = problem.training_rows
    usable = np.flatnonzero((rows != MISSING).all(axis=1))
    actual = positions(labels, model.classes)
    usable = usable[sorted_order(np.column_stack([rows[usable], actual[usable]]))]
    each = [usable[actual[usable] == position] for position in (0, 1)]
    if not all(map(len, each)):
        return
    low, high = (
        in_batches(
            model.strengths, problem.codec, rows[who[:: len(who) // _ROWS_TO_TELL_CLASSES + 1]]
        )[:, 1].mean()
        for who in each
    )
    if high < low:
        first, last = model.classes
        raise InputError(
            f"as_model's function scores training rows labelled {first!r} higher than those "
            f"labelled {last!r}. Say what low and high scores mean, as in "
            f"cfp.as_model(function, classes=[{last!r}, {first!r}])."
        )
