"""Read sample weights, and each person's probabilities of being in a feature's groups."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError, plain
from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._core.checks import suggestion
from cf_fairness_plugin._table.labels import as_key, cell, in_order
from cf_fairness_plugin._table.tables import check_table, read_table

Probabilities = Mapping[str, Mapping[Any, str]]
"""For each probable feature, the column that holds each of its groups' probabilities."""

OTHER_GROUP = "(other)"
_DECIMALS = range(2, 7)
"""The numbers of decimals to which probabilities may have been rounded."""


def read_weights(table: pd.DataFrame, name: Any) -> FloatArray | None:
    """The column that `sample_weight` names, scaled to a mean of 1. Equal weights are None."""
    if name is None:
        return None
    weight = _numbers("sample_weight", table, name, "Give every row a finite weight of 0 or more.")
    if not weight.any():
        raise InputError(f"sample_weight={name!r} is 0 in every row. Give some rows a weight.")
    weight = weight / weight.max()
    return None if (weight == 1).all() else weight / np.sort(weight).mean()


def checked_probabilities(given: Any, sensitive: Sequence[str]) -> Probabilities:
    """`group_probabilities`, once its form is known to be right."""
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(
        isinstance(own, Mapping) and own and all(map(pd.api.types.is_scalar, own.values()))
        for own in given.values()
    ):
        raise InputError(
            "group_probabilities cannot be used as given. For each feature, give a dict from its "
            "groups to the names of columns, as in {'race': {'Black': 'p_black'}}."
        )
    for feature, own in given.items():
        if feature not in sensitive:
            raise InputError(
                f"group_probabilities names {feature!r}, which is not in sensitive_features. "
                f"Add it there. {suggestion(feature, sensitive)}"
            )
        columns = list(own.values())
        if repeated := [name for name in columns if columns.count(name) > 1]:
            raise InputError(
                f"group_probabilities[{feature!r}] names the column {repeated[0]!r} twice. "
                "Give each group its own."
            )
    return {feature: dict(own) for feature, own in given.items()}


def read_chances(
    table: pd.DataFrame, feature: str, columns: Mapping[Any, str]
) -> tuple[list[Any], FloatArray]:
    """A feature's groups, and a row of probabilities for each person that adds up to 1.

    What the columns leave over goes to the group "(other)". A group with nobody is left out.
    """
    argument, labels = f"group_probabilities[{feature!r}]", in_order(columns)
    way_out = f"Give probabilities from 0 to 1. A row of zeros joins the group {OTHER_GROUP!r}."
    chance = np.column_stack([_numbers(argument, table, columns[k], way_out) for k in labels])
    total, slack = chance.sum(axis=1), _rounding(chance)
    if (over := total > 1 + slack).any():
        at = int(np.argmax(over))
        way_out = "Each row's must add up to at most 1, so the groups may not overlap."
        if np.median(chance.max(axis=1)) > 1 and total.max() <= 100 * (1 + _rounding(chance / 100)):
            way_out = "They look like percentages. Divide them by 100."
        raise InputError(
            f"{argument} has probabilities that add up to {total[at]:.7g} in row "
            f"{plain(table.index[at])!r}. {way_out}"
        )
    if (total < 1 - slack).any():
        left_over = np.maximum(1 - total, 0).round(12)
        if OTHER_GROUP not in labels:
            labels, chance = [*labels, OTHER_GROUP], np.column_stack([chance, 0 * left_over])
        chance[:, labels.index(OTHER_GROUP)] += left_over
    chance /= chance.sum(axis=1, keepdims=True)
    used = np.flatnonzero(chance.any(axis=0))
    return [as_key(labels[at]) for at in used], chance[:, used]


def _rounding(chance: FloatArray) -> float:
    """How far from 1 a row can add up to, only because its probabilities were rounded."""
    # The tolerance is that of 32-bit floats.
    fitting = (d for d in _DECIMALS if np.abs(chance - chance.round(d)).max() < 1e-7)
    return float(chance.shape[1] * (0.5 * 10.0 ** -next(fitting, _DECIMALS[-1]) + 1e-7))


def _numbers(argument: str, table: pd.DataFrame, name: Any, way_out: str) -> FloatArray:
    """A column or index level of finite numbers that are not negative."""
    if not pd.api.types.is_scalar(name):
        raise InputError(
            f"{argument} is a {type(name).__name__}. Put it in table, and give the column's name."
        )
    table = read_table("table", table, levels=[name])
    check_table(f"table, for {argument},", table, [name])
    column = table[name]
    # As objects, dates and durations are not taken for numbers.
    cells = column if column.dtype.kind in "biuf" else column.astype(object)
    numbers: FloatArray = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    if (bad := ~np.isfinite(numbers) | (numbers < 0)).any():
        if str(column.iloc[int(np.argmax(bad))]).strip().endswith("%"):
            way_out = "Turn percentages into numbers, and divide them by 100."
        raise InputError(f"{argument} has {cell(column, bad)}. {way_out}")
    return numbers
