"""The user's data, model, rows and rules, checked and encoded once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.data import check_data
from cf_fairness_adapters.errors import InputError, ModelError
from cf_fairness_plugin._core.arrays import MISSING, FloatArray, IntArray
from cf_fairness_plugin._core.space import FeatureSpace
from cf_fairness_plugin._inputs.codec import Codec, fit_codec
from cf_fairness_plugin._inputs.constraints import build_space
from cf_fairness_plugin._inputs.dummies import find_dummies
from cf_fairness_plugin._inputs.joint import with_joint_rules
from cf_fairness_plugin._inputs.labels import cell, position_of
from cf_fairness_plugin._inputs.model import UserModel
from cf_fairness_plugin._inputs.rules import Rules
from cf_fairness_plugin._inputs.scorer import ModelScorer, in_batches
from cf_fairness_plugin._inputs.tables import check_table, dense
from cf_fairness_plugin._inputs.training import Training, read_training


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
        for j, field in enumerate(self.codec.fields):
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
        codec, rows = encoded.codec, encoded.rows
        try:
            model = UserModel(loaded_model, encoded.training.labels, lambda: codec.decode(rows[:2]))
            predicted = in_batches(model.predict, codec, rows)
            return Problem(**vars(encoded), model=model, predicted=predicted)
        except ModelError as error:
            if (fault := _missing_value_at_fault(encoded, loaded_model)) is not None:
                raise fault from error
            raise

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


def _missing_value_at_fault(encoded: Encoded, loaded_model: Any) -> InputError | None:
    """The error that names a missing value, if the model fails because of one."""
    codec, rows = encoded.codec, encoded.rows
    absent = rows == MISSING
    filled = np.where(absent, [feature.trained[0] for feature in encoded.space.features], rows)

    def works(points: FloatArray) -> bool:
        try:
            UserModel(loaded_model, None, lambda: codec.decode(points)).predict(
                codec.decode(points)
            )
        except ModelError:
            return False
        return True

    for j in np.flatnonzero(absent.any(axis=0)):
        with_gap = filled[absent[:, j]][:1]
        if works(with_gap):
            with_gap[:, j] = MISSING
            if not works(with_gap):
                column = encoded.table[codec.fields[j].columns[0]]
                return InputError(
                    f"{encoded.argument} has a missing value that the model cannot take: "
                    f"{cell(column, absent[:, j])} ({absent[:, j].sum():,} in that column). "
                    "Fill them in, or add an imputer to the model."
                )
    return None
