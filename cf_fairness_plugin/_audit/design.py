"""How an audit compares groups: which ones, among whom, and how sure a finding must be."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._audit.population import Population
from cf_fairness_plugin._core.arrays import IntArray, distinct_rows
from cf_fairness_plugin._core.checks import as_names, check_flag, check_number, check_whole
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._table.labels import cell
from cf_fairness_plugin._table.sensitive import read_groups, with_intersections
from cf_fairness_plugin._table.tables import check_table

# Each pair of groups is compared in each stratum. This many take some seconds.
MAX_PAIRS_TIMES_STRATA = 5_000_000


@dataclass(frozen=True)
class Design:
    """Arrays have an entry for each row of the table."""

    groups: Groups
    """With any intersections."""
    controls: tuple[str, ...]
    stratum: IntArray | None
    person_id: str | None
    person: IntArray | None
    confidence: float
    min_group_size: int


def read_design(
    population: Population,
    table: pd.DataFrame,
    intersections: bool,
    controls: Any,
    person_id: Any,
    confidence: float,
    min_group_size: int,
) -> Design:
    """Check these options of `audit`, and read the columns that they name."""
    check_flag("intersections", intersections)
    check_whole("min_group_size", min_group_size, 2)
    check_number("confidence", confidence, 0.5, 0.999)
    groups = with_intersections(population.groups) if intersections else population.groups
    names = () if controls is None else as_names("controls", controls)
    return Design(
        groups,
        names,
        _strata(population, table, names, groups) if names else None,
        person_id,
        None if person_id is None else _persons(population, table, person_id),
        float(confidence),
        int(min_group_size),
    )


def _strata(
    population: Population, table: pd.DataFrame, controls: tuple[str, ...], groups: Groups
) -> IntArray:
    if (outcome := population.training.outcome) in controls:
        raise InputError(
            f"controls names the outcome {outcome!r}. Leave it out: the false-negative rate "
            "already compares people with the same outcome."
        )
    if set(population.sensitive) <= set(controls):
        raise InputError(
            f"controls={list(controls)!r} names every sensitive feature, so nobody could be "
            "compared with another group. Leave those out of controls."
        )
    first, stratum = distinct_rows(
        read_groups(population.codec, population.argument, table, controls, "controls").member
    )
    counts = np.array([len(np.unique(column)) for column in groups.member.T])
    pairs = int((counts * (counts - 1) // 2).sum())
    if pairs * len(first) > MAX_PAIRS_TIMES_STRATA:
        raise InputError(
            f"controls={list(controls)!r} gives {len(first):,} strata for each of {pairs:,} pairs "
            f"of groups, and the limit is {MAX_PAIRS_TIMES_STRATA:,} in all. Use fewer controls, "
            "wider bands or fewer groups."
        )
    return stratum


def _persons(population: Population, table: pd.DataFrame, name: Any) -> IntArray:
    if not pd.api.types.is_scalar(name) or name in (
        *population.sensitive,
        population.training.outcome,
    ):
        raise InputError(
            f"person_id={name!r} cannot be used. Name the one column that tells people apart."
        )
    if name not in table.columns and name in table.index.names:
        column = table.index.get_level_values(name).to_series(index=table.index)
    else:
        check_table("table, for person_id,", table, [name])
        column = table[name]
    person: IntArray = pd.factorize(column)[0]
    if (person < 0).any():
        raise InputError(
            f"person_id={name!r} has a missing value: {cell(column, person < 0)}. "
            "Give each such row an identifier of its own."
        )
    return person
