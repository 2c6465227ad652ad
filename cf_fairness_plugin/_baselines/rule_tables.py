"""The rules of FACTS and AReS, in the user's own names and values."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._baselines.itemsets import Miner
from cf_fairness_plugin._core.words import number
from cf_fairness_plugin._table.fields import Number

_MEASURES = ("effectiveness", "choice", "effectiveness_within_budget", "cost_of_effectiveness")


def readable_rules(miner: Miner, rows: list[dict[str, Any]]) -> pd.DataFrame:
    """A baseline's rows as a table that starts with ``if``, ``then``, ``feature`` and ``group``."""
    codec, bins, groups = miner.job.population.codec, miner.bins, miner.groups

    @cache
    def words(j: int, label: int, is_action: bool) -> str:
        field, low, high = codec.fields[j], bins.lower[j][label], bins.upper[j][label]
        if not isinstance(field, Number):
            return f"{field.name} = {field.labels[int(low)]}"
        if is_action or low == high:
            return f"{field.name} = {number(bins.typical[j][label], 7)}"
        return f"{field.name} from {number(low, 7)} to {number(high, 7)}"

    table = []
    for row in rows:
        condition, (feature, group) = row["condition"], groups.keys[row["group"]]
        said = {"if": " and ".join(words(*item, False) for item in condition)}
        if "action" in row:
            changes = (words(*item, True) for item in row["action"] if item not in condition)
            said["then"] = " and ".join(changes)
        measures = {k: v for k, v in row.items() if k not in ("condition", "action", "group")}
        table.append({**said, "feature": feature, "group": group, **measures})
    return pd.DataFrame(table)


def ranked_subgroups(table: pd.DataFrame) -> pd.DataFrame:
    """Add, for each of FACTS's four measures, the gap between large groups and its rank from 1."""
    if table.empty:
        return table
    large = table[list(_MEASURES)].mask(table["small"], axis=0)
    by_subgroup = large.groupby([table["if"], table["feature"]], sort=False)
    for measure in _MEASURES:
        most, least = (by_subgroup[measure].transform(end).fillna(0) for end in ("max", "min"))
        # Two groups for which nothing works are treated alike.
        gap = most.where(most != least, 0) - least.where(most != least, 0)
        table[f"{measure}_gap"] = gap
        table[f"{measure}_rank"] = (
            gap.round(12).rank(method="dense", ascending=False).astype(np.int64)
        )
    return table.sort_values(["effectiveness_rank", "if"], kind="stable", ignore_index=True)
