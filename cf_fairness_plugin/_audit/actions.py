"""Turn a selection's subgroups and actions into the tables that record them, and back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit.population import Population
from cf_fairness_plugin._audit.record import Record
from cf_fairness_plugin._core.arrays import IntArray, distinct_rows
from cf_fairness_plugin._core.groups import key_index
from cf_fairness_plugin._search.recourse import Recourse
from cf_fairness_plugin._selection.actions.action import AT_LEAST, AT_MOST, EQUAL, Action, Change
from cf_fairness_plugin._selection.task import Selection
from cf_fairness_plugin._solve import Searched
from cf_fairness_plugin._table.codec import Codec
from cf_fairness_plugin._table.fields import Number

_RELATIONS = {AT_LEAST: "at least", AT_MOST: "at most", EQUAL: "equal to"}
_CHANGES = {"relation": object, "value": object, "code": "float64"}
_EFFECTS = {
    "n_affected": "int64",
    "n_works": "Int64",
    "share": "float64",
    "mean_burden": "float64",
    "n_members": "int64",
}


def subgroup_numbers(recourse: Recourse, selection: Selection | None, back: IntArray) -> IntArray:
    """Each person's subgroup (equation 10), numbered from 1 by falling size, or 0 for none."""
    if selection is not None and selection.shared is not None:
        return selection.shared.taken[back] + 1
    label = distinct_rows(recourse.points[recourse.found])[1]
    number = np.argsort(np.argsort(-np.bincount(label), kind="stable")) + 1
    subgroup = np.zeros(len(recourse.found), dtype=np.intp)
    subgroup[recourse.found] = number[label]
    return subgroup


def action_tables(
    population: Population, searched: Searched, selection: Selection
) -> dict[str, pd.DataFrame]:
    """The record's `actions` and `action_effects`, which are empty for shared points."""
    if (shared := selection.shared) is None:
        return no_actions()
    groups, changes, effects = population.compared.take(population.affected), [], []
    for at, action in enumerate(shared.actions):
        for j, side, code in population.codec.in_given_order(action):
            field = population.codec.fields[j]
            value = code if isinstance(field, Number) else str(field.labels[int(code)])
            changes.append((at + 1, field.name, _RELATIONS[side], value, code))
    # Counts are of people, and shares and means are weighted.
    taken, sizes = shared.taken[searched.place_in_task], groups.sizes
    members = np.zeros((len(shared.actions) + 1, len(sizes)))
    np.add.at(members, (taken[:, None], groups.member), groups.unweighted.cells)
    for at, burden in enumerate(shared.burdens):
        count = share = mean = np.full(len(sizes), np.nan)
        if burden is not None:
            works = np.isfinite(burden := burden[searched.place_in_task])
            count, share = groups.take(works).sizes, groups.mean(1.0 * works)
            mean = groups.mean(np.where(works, burden, np.nan))
        figures = zip(groups.keys, sizes, count, share, mean, members[at], strict=True)
        effects += [(at + 1, *key, *rest) for key, *rest in figures]
    return _tables(changes, effects, expected=bool(groups.probable))


def recorded_actions(record: Record, codec: Codec) -> list[Action]:
    """The actions, in the order of the subgroups."""
    sides, found = {word: side for side, word in _RELATIONS.items()}, defaultdict(list)
    for (subgroup, name), relation, code in record.actions[["relation", "code"]].itertuples():
        found[subgroup].append(Change(codec.field_of("actions", name), sides[relation], code))
    return [tuple(sorted(changes)) for changes in found.values()]


def _tables(
    changes: Sequence[tuple[Any, ...]],
    effects: Sequence[tuple[Any, ...]],
    *,
    expected: bool = False,
) -> dict[str, pd.DataFrame]:
    """A record's `actions` and `action_effects`, from rows that start with their index.

    A change's `code` is its `value` as the search knows it: a number, or a label's position.
    The counts of probable groups are `expected` numbers, and so not whole.
    """
    types = dict.fromkeys(_EFFECTS, "float64") if expected else _EFFECTS
    return {
        "actions": _frame(changes, ["subgroup", "feature"], _CHANGES),
        "action_effects": _frame(effects, ["subgroup", "feature", "group"], types),
    }


def no_actions() -> dict[str, pd.DataFrame]:
    """The empty `actions` and `action_effects` of a selection of points."""
    return _tables([], [])


def _frame(
    rows: Sequence[tuple[Any, ...]], levels: list[str], types: dict[str, Any]
) -> pd.DataFrame:
    columns = {
        name: pd.Series([row[at] for row in rows], dtype=kind)
        for at, (name, kind) in enumerate(types.items(), len(levels))
    }
    return pd.DataFrame(columns).set_axis(key_index(rows, levels))
