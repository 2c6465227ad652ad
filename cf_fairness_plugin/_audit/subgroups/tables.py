"""Describe those who share a counterfactual or an action (Kuratomi et al. 2025, 5.2.4 and 5.3).

The optimiser chose these subgroups, so nothing here is tested for significance.
"""

from __future__ import annotations

from itertools import combinations

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit.record import Record
from cf_fairness_plugin._core.arrays import BoolArray, IntArray
from cf_fairness_plugin._core.groups import key_index
from cf_fairness_plugin._table.sensitive import MISSING_GROUP


def members(record: Record) -> tuple[BoolArray, pd.Series]:
    """Who is in a subgroup, and those people's subgroups, by position."""
    subgroup = record.people["subgroup"].reset_index(drop=True)
    return subgroup.notna().to_numpy(), subgroup.dropna().astype("int64").reset_index(drop=True)


def first_members(record: Record) -> IntArray:
    """The position in `people` of one member of each subgroup."""
    inside, subgroup = members(record)
    return np.flatnonzero(inside)[np.unique(subgroup, return_index=True)[1]]


def shared_counterfactuals(record: Record, frame: pd.DataFrame) -> pd.DataFrame:
    """Each subgroup's row of a frame that has one for everyone with recourse.

    An action's row holds only the values that it names, by feature.
    """
    first = first_members(record)
    index = pd.Index(np.arange(len(first)) + 1, name="subgroup")
    if record.info.share == "actions":
        named = record.actions["value"].to_dict()
        columns = {
            name: pd.Series([named.get((at, name)) for at in index], index, column.dtype)
            for name, column in record.before.items()
        }
        return pd.DataFrame(columns)
    row = np.cumsum(record.people["status"].to_numpy() == "found") - 1
    return frame.iloc[row[first]].set_axis(index)


def profiles(record: Record) -> pd.DataFrame:
    """What is typical of each subgroup in each feature, beside all affected people."""
    inside, subgroup = members(record)
    after, parts = shared_counterfactuals(record, record.after), []
    for name in record.before:
        everyone = record.before[name]
        values = everyone[inside].reset_index(drop=True)
        part = pd.DataFrame(index=after.index)
        if everyone.dtype.kind == "f":
            by_subgroup, middle = values.groupby(subgroup), everyone.median()
            part["typical"] = by_subgroup.median().astype(object)
            part["low"], part["high"] = by_subgroup.quantile(0.25), by_subgroup.quantile(0.75)
            part["share"] = np.nan
            known = np.sort(everyone.dropna())
            spread = np.nan_to_num(known.std()) if len(known) else 0
            part["contrast"] = (by_subgroup.median() - middle) / (2 * spread or 1)
        else:
            counts = values.groupby([subgroup, values.fillna(MISSING_GROUP).rename("value")]).size()
            top = counts.sort_values(ascending=False, kind="stable").reset_index(name="count")
            top = top.drop_duplicates("subgroup").set_index("subgroup")
            part["typical"], part["low"], part["high"] = top["value"].astype(object), np.nan, np.nan
            part["share"] = top["count"] / subgroup.value_counts()
            overall = everyone.fillna(MISSING_GROUP).value_counts(normalize=True)
            part["contrast"] = part["share"] - part["typical"].map(overall).astype(float)
        burden = record.feature_burden[name][inside].reset_index(drop=True)
        part["target"], part["burden"] = after[name].astype(object), burden.groupby(subgroup).mean()
        parts.append(part.assign(feature=name))
    table = pd.concat(parts).sort_index(kind="stable")
    return table.set_index("feature", append=True)


def against_groups(record: Record) -> pd.DataFrame:
    """Each subgroup's mean burden beside that of each group it draws on, in one selection."""
    inside, subgroup = members(record)
    burden = record.people["burden"][inside].reset_index(drop=True)
    member = record.groups.to_numpy()[inside]
    pairs = np.column_stack([np.repeat(subgroup.to_numpy(), member.shape[1]), member.ravel()])
    pairs, counts = np.unique(pairs, axis=0, return_counts=True)
    own = burden.groupby(subgroup).mean().loc[pairs[:, 0]].to_numpy()
    theirs = record.by_group["mean_burden"].to_numpy()[pairs[:, 1]]
    groups = record.by_group.index.tolist()
    keys = [(at, *groups[group]) for at, group in pairs.tolist()]
    columns = {
        "n": counts,
        "subgroup_burden": own,
        "group_burden": theirs,
        "difference": own - theirs,
    }
    return pd.DataFrame(columns, index=key_index(keys, ["subgroup", "feature", "group"]))


def between_subgroups(summary: pd.DataFrame, largest: int) -> pd.DataFrame:
    """The difference in mean burden between each two of the largest subgroups."""
    pairs = list(combinations(summary.index[:largest], 2))
    one, other = (summary.loc[[pair[side] for pair in pairs]] for side in (0, 1))
    columns = {
        "difference": one["mean_burden"].to_numpy() - other["mean_burden"].to_numpy(),
        "n_subgroup": one["size"].to_numpy(),
        "n_other": other["size"].to_numpy(),
    }
    return pd.DataFrame(columns, index=key_index(pairs, ["subgroup", "other"]))
