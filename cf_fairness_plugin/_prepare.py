"""The first half of every call: check and encode the user's data, rules and model, once.

`prepare` gives what depends on no person. `Prepared.read` adds a table of people to that.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from cf_fairness_adapters.data import check_data, has_exact_rows
from cf_fairness_adapters.errors import InputError, ModelError
from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray, IntArray, sorted_order
from cf_fairness_plugin._model.model import Model, Target
from cf_fairness_plugin._rules.constraints import ValueCounts, build_space, permitted
from cf_fairness_plugin._rules.joint import checked_on, with_joint_rules
from cf_fairness_plugin._rules.kinds import KINDS
from cf_fairness_plugin._rules.rules import Rules, checked_rules
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._rules.words import Rule
from cf_fairness_plugin._table.categories import Category
from cf_fairness_plugin._table.codec import Codec, check_categories, fit_codec
from cf_fairness_plugin._table.dummies import find_dummies, named_after
from cf_fairness_plugin._table.fields import decoded_like, is_short_float
from cf_fairness_plugin._table.labels import cell, position_of, positions
from cf_fairness_plugin._table.tables import read_table
from cf_fairness_plugin._table.training import Training, read_training

_ROWS_TO_TELL_CLASSES = 2_000
"""Enough training rows to see which label a function's high scores go with."""


@dataclass(frozen=True)
class Prepared:
    """The table's encoding, the space that the rules leave, and the model, for any people."""

    training: Training
    codec: Codec
    training_rows: FloatArray
    """Empty where `Data` holds only metadata."""
    value_counts: tuple[ValueCounts, ...]
    """For each field. With these, other rules need no second pass over the rows."""
    rules: Rules
    space: FeatureSpace
    dummies: Mapping[str, Sequence[str]]
    """For each sensitive or immutable column, the 0/1 features that encode it."""
    optional_model: Model | None
    """None in a call that takes no model, such as `burden`."""

    @property
    def model(self) -> Model:
        assert self.optional_model is not None
        return self.optional_model

    def fields_of(self, name: str) -> list[int]:
        """The positions of the fields that a name stands for: none if the model never sees it."""
        return self.codec.fields_named([name, *self.dummies.get(name, ())])

    @property
    def listed_rules(self) -> list[Rule]:
        """Every rule that applies, with the ranges of `Data` and the columns of few values."""
        ranges = permitted("data's permitted_range", self.training.permitted_range, self.training)
        listed = self.rules.listed() + [Rule.of(str(name), *rule) for name, *rule in ranges]
        return listed + [
            Rule(str(feature.name), "discrete", len(feature.trained))
            for feature in (self.space.features[j] for j in self.codec.as_given)
            if feature.discrete and feature.mutable and not feature.coded
        ]

    def read(self, argument: str, table: Any) -> Problem:
        """Encode a table of people, and ask the model about them. Errors call it `argument`.

        Categories that training lacks get codes of their own.
        """
        columns = list(self.codec.columns)
        table = read_table(argument, table, columns)
        table = (table if table.columns.tolist() == columns else table[columns]).copy()
        codec, rows = self.codec.read(argument, table, self.space.movable)
        parts = {part.name: getattr(self, part.name) for part in fields(Prepared)}
        parts |= {"codec": codec, "space": checked_on(self.space, codec, argument, rows)}
        problem = Problem(**parts, argument=argument, table=table, rows=rows, predicted=None)
        return problem if self.optional_model is None else problem.answered_by(self.model)

    def with_model(self, model: Any, data: Any) -> Self:
        """The same data and rules, with a `dice_ml.Model`."""
        return replace(self, optional_model=self.load(model, data))

    def load(self, model: Any, data: Any) -> Model:
        """A `dice_ml.Model` that takes this encoding."""
        rows = self.training_rows
        rows = rows if len(rows) else np.full((2, rows.shape[1]), MISSING)
        ends = np.union1d(rows.argmin(axis=0), rows.argmax(axis=0))
        example, extremes = self.space.filled(rows[:2]), self.space.filled(rows[ends])
        return Model(model, data, self.codec, self.training.labels, example, extremes)

    def model_with_target(self, target: Target, threshold: float | None = None) -> Model:
        """The model with this desired outcome, and with any margin that the rules ask for."""
        if (margin := self.rules.min_probability) is not None:
            if self.model.is_regressor or not self.model.has_probabilities:
                raise InputError(
                    f"rules.min_probability={margin} needs a classifier with predict_proba. "
                    "Leave it out, or wrap the model in CalibratedClassifierCV."
                )
            threshold = max(threshold or 0, margin)
        return self.model.with_target(target, threshold)

    def class_of(self, argument: str, label: Any) -> int:
        """The position of a label in the model's classes."""
        if self.model.is_regressor:
            raise InputError(
                f"{argument}={label!r} needs a classifier, but model has model_type='regressor'. "
                "Use generate_counterfactuals with desired_range, or wrap a classifier."
            )
        return position_of(argument, label, self.model.classes, "one of the model's classes")


def prepare(
    data: Any,
    like: Any,
    rules: Rules | None,
    *,
    argument: str,
    sensitive: Sequence[str] = (),
    features_to_vary: Any = "all",
    permitted_range: Any = None,
) -> Prepared:
    """Check and encode `data` and the rules, for tables with the columns and types of `like`.

    Sensitive features become immutable. `with_model` adds the model.
    """
    check_data(data)
    rules = checked_rules(rules)
    like = read_table(argument, like, data.feature_names, levels=sensitive)
    training = read_training(data, like)
    directed = {name for name, kind, _ in rules.on_features() if KINDS[kind].needs == "order"}
    codec, rows = fit_codec(
        training, like, rules.ordinal, rules.one_hot, directed, rules.special_values
    )
    value_counts = tuple(map(ValueCounts.of, rows.T))
    for name in rules.immutable:
        # A column that only the table has, such as a hidden sensitive one, may be listed too.
        if name not in like.columns:
            codec.field_of("rules.immutable", name)
    fixed = [*rules.immutable, *sensitive]
    dummies = find_dummies(training, like, fixed)
    space = build_space(
        codec,
        training,
        value_counts,
        rules,
        frozen=_frozen(codec, fixed, dummies),
        features_to_vary=features_to_vary,
        permitted_range=permitted_range,
    )
    check_categories(codec, space.movable, len(rows))
    rows = rows if training.has_rows else rows[:0]
    space = with_joint_rules(space, codec, rules, rows)
    return Prepared(training, codec, rows, value_counts, rules, space, dummies, None)


def _frozen(codec: Codec, fixed: Sequence[str], dummies: Mapping[str, Sequence[str]]) -> list[int]:
    return codec.fields_named([*fixed, *(flag for own in dummies.values() for flag in own)])


def taken_from_table(data: Any, like: pd.DataFrame, fixed: Sequence[str]) -> list[Any]:
    """All that `prepare` takes from `like`, so that a caller can tell when to prepare again.

    `fixed` are the immutable and the sensitive columns.
    """
    features = data.feature_names
    like = read_table("table", like, levels=fixed)
    taken: list[Any] = [list(like.columns), list(like.dtypes)]
    # Without the training rows' own types, those of the table's cells stand in.
    has_types = has_exact_rows(data)
    for at, (name, dtype) in enumerate(zip(*taken[:2], strict=True)):
        if name in features and is_short_float(dtype):
            taken.append(bool(like.iloc[:, at].fillna(0.5).mod(1).any()))
        if name in features and not has_types:
            cells = like.iloc[:, at].dropna().astype(object).infer_objects()
            is_large = cells.dtype.kind in "iuf" and cells.abs().max() > np.iinfo(np.int32).max
            taken.append((cells.dtype, bool(is_large)))
        # Only the table's rows can show whether a flag is a dummy of a column that `data` lacks.
        if name in fixed and name not in features and (flags := named_after(name, features)):
            taken.append(like.filter([name, *flags]).to_numpy().tolist())
    return taken


@dataclass(frozen=True)
class Problem(Prepared):
    """A table of people in a prepared space, with the model's answer for each."""

    argument: str
    """What the user calls `table`, for messages."""
    table: pd.DataFrame
    """A copy of the user's feature columns."""
    rows: FloatArray
    predicted: Any
    """Positions in the model's classes, a regressor's values, or None without a model."""

    def with_model(self, model: Any, data: Any) -> Self:
        """The same people, with the answers of a `dice_ml.Model`."""
        return self.answered_by(super().with_model(model, data).model)

    def with_rules(self, rules: Rules, sensitive: Sequence[str]) -> Self:
        """The same people and aimed model, under other rules that encode the table alike."""
        added = [name for name in rules.immutable if name not in self.rules.immutable]
        dummies = {**self.dummies, **find_dummies(self.training, self.table, added)}
        frozen = _frozen(self.codec, [*rules.immutable, *sensitive], dummies)
        space = build_space(self.codec, self.training, self.value_counts, rules, frozen=frozen)
        space = with_joint_rules(space, self.codec, rules, self.training_rows)
        space = checked_on(space, self.codec, self.argument, self.rows)
        other = replace(self, rules=rules, space=space, dummies=dummies)
        return replace(other, optional_model=other.model_with_target(self.model.target))

    def with_target(self, target: Target, threshold: float | None = None) -> Self:
        """The same people, with the model aimed at the outcome that is good for them.

        Knock-outs then give the other class, which may change the model's answers.
        """
        model = self.model_with_target(target, threshold).declining_others()
        is_same = not model.knockouts or model.declined == self.model.declined
        return replace(self, optional_model=model) if is_same else self._asking(model)

    def with_favorable_label(self, favorable_label: Any) -> Self:
        """The same people, with the model aimed at the user's `favorable_label`."""
        target = self.model.target_of("favorable_label", favorable_label, self.class_of)
        problem = self.with_target(target)
        if problem.model.knockouts and problem.model.declined in problem.model.favorable:
            raise InputError(
                f"favorable_label={favorable_label!r} is the class that as_model was given as "
                "declined. Correct one of the two."
            )
        return problem

    def answered_by(self, model: Model) -> Self:
        """The same people with this model's answers, or an error that names the cell at fault."""

        def works(rows: FloatArray) -> bool:
            with suppress(ModelError):
                model.with_codec(self.codec).predict(rows)
                return True
            return False

        try:
            problem = self._asking(model.with_codec(self.codec))
        except ModelError as error:
            # A model with a strict signature takes only the floats that it was trained on.
            if (codec := self.codec.in_training_types()) is not None:
                with suppress(ModelError):
                    return self._asking(model.with_codec(codec))
            if (fault := _cell_at_fault(self, works)) is not None:
                raise fault from error
            raise
        if model.answers_by_position:
            _check_order_of_classes(problem)
        return problem

    def frame(self, points: FloatArray, owner: IntArray) -> pd.DataFrame:
        """Points in the table's own types, indexed by the rows that they belong to."""
        frame, kept = self.table.take(owner), points == self.rows[owner]
        for j in np.flatnonzero(~kept.all(axis=0)):
            for name, new in decoded_like(self.codec.fields[j], points[:, j], self.table).items():
                cells = new.array
                if new.dtype == frame[name].dtype and kept[:, j].any():
                    # Coding loses how a cell is written, as with "2.50" or a Decimal.
                    cells = cells.copy()
                    cells[kept[:, j]] = frame[name].array[kept[:, j]]
                column = pd.Series(cells, index=frame.index, dtype=new.dtype)
                frame.isetitem(self.codec.columns.index(name), column)
        return frame

    def _asking(self, model: Model) -> Self:
        predicted = model.predict(self.rows)
        return replace(self, codec=model.codec, optional_model=model, predicted=predicted)


def _cell_at_fault(problem: Problem, works: Callable[[FloatArray], bool]) -> InputError | None:
    """The error that names an unseen category or a missing value, if the model fails on one."""
    rows, argument = problem.rows, problem.argument
    absent, unseen = rows == MISSING, np.zeros(rows.shape, dtype=bool)
    for j, field in enumerate(problem.codec.fields):
        if isinstance(field, Category):
            unseen[:, j] = np.isin(rows[:, j], field.unseen)
    ordinary = problem.space.filled(np.where(unseen, MISSING, rows))

    def fails_on(flagged: BoolArray, j: int) -> bool:
        points = ordinary[flagged]
        if not len(points) or not works(points):
            return False
        points[:, j] = rows[flagged, j]
        return not works(points)

    for j, field in enumerate(problem.codec.fields):
        column = problem.table[field.columns[0]]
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
        model.class_scores(rows[who[:: len(who) // _ROWS_TO_TELL_CLASSES + 1]])[:, 1].mean()
        for who in each
    )
    if high < low:
        first, last = model.classes
        raise InputError(
            f"as_model's function scores training rows labelled {first!r} higher than those "
            f"labelled {last!r}. Say what low and high scores mean, as in "
            f"cfp.as_model(function, classes=[{last!r}, {first!r}])."
        )
