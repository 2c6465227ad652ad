"""Describe those who share a counterfactual or an action (Kuratomi et al. 2025, 5.2.4 and 5.3).

The optimiser chose these subgroups, so nothing here is tested for significance. Means, medians and
shares use the sample weights, while sizes count people.
"""

from __future__ import annotations

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import sparse

from cf_fairness_plugin._audit.record import Record, affected_groups
from cf_fairness_plugin._core.arrays import FloatArray, IntArray, ratio
from cf_fairness_plugin._core.groups import MISSING_GROUP, key_index


def members(record: Record, subgroups: pd.Index | None = None) -> pd.DataFrame:
    """The `subgroup` and `weight` of everyone in these subgroups, or in any.

    The index is their position in `people`.
    """
    subgroup = record.people["subgroup"].reset_index(drop=True).dropna().astype("int64")
    if subgroups is not None:
        subgroup = subgroup[subgroup.isin(subgroups)]
    return pd.DataFrame({"subgroup": subgroup, "weight": record.rows["weight"][subgroup.index]})


def of_members(values: pd.Series, members: pd.DataFrame) -> pd.Series:
    """The members' entries of a column that has one for each of `people`."""
    return values.iloc[members.index].set_axis(members.index)


def weighted_mean(values: pd.Series, members: pd.DataFrame) -> pd.Series:
    """Each subgroup's mean of a column that has a value for each of `people`."""
    subgroups, place = np.unique(members["subgroup"].to_numpy(), return_inverse=True)
    weight, own = members["weight"].to_numpy(), values.to_numpy(np.float64)[members.index]
    means = ratio(np.bincount(place, weight * own), np.bincount(place, weight))
    return pd.Series(means, pd.Index(subgroups, name="subgroup"))


def sizes_and_burdens(record: Record) -> pd.DataFrame:
    """Each subgroup's `size` and `mean_burden`, the largest first."""
    own = members(record)
    columns = {
        "size": own.groupby("subgroup").size(),
        "mean_burden": weighted_mean(record.people["burden"], own),
    }
    return pd.DataFrame(columns)


def first_members(record: Record) -> IntArray:
    """The position in `people` of one member of each subgroup."""
    subgroup = members(record)["subgroup"]
    return np.array(subgroup.drop_duplicates().sort_values().index, dtype=np.intp)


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


def profiles(record: Record, subgroups: pd.Index) -> pd.DataFrame:
    """What is typical of these subgroups in each feature, beside all affected people."""
    own, parts = members(record, subgroups), []
    everyone = pd.DataFrame({"subgroup": 0, "weight": record.rows["weight"][: len(record.people)]})
    after = shared_counterfactuals(record, record.after).loc[subgroups]
    for name, column in record.before.items():
        typical = _typical_number if column.dtype.kind == "f" else _typical_label
        part = pd.DataFrame(typical(column, own, everyone), after.index)
        part["typical"], part["target"] = part["typical"].astype(object), after[name].astype(object)
        part["burden"] = weighted_mean(record.feature_burden[name], own)
        parts.append(part.assign(feature=name))
    table = pd.concat(parts).sort_index(kind="stable")
    return table.set_index("feature", append=True)


def _typical_number(
    column: pd.Series, own: pd.DataFrame, everyone: pd.DataFrame
) -> dict[str, pd.Series | float]:
    low, median, high = _quartiles(column, own)
    known = everyone[column.notna().to_numpy()]
    middle = _quartiles(column, known)[1].max()
    variance = weighted_mean((column - weighted_mean(column, known).max()) ** 2, known).max()
    contrast = (median - middle) / (2 * np.sqrt(np.nan_to_num(variance)) or 1)
    return {"typical": median, "low": low, "high": high, "share": np.nan, "contrast": contrast}


def _typical_label(
    column: pd.Series, own: pd.DataFrame, everyone: pd.DataFrame
) -> dict[str, pd.Series | float]:
    def shares(people: pd.DataFrame) -> pd.Series:
        label = of_members(column, people).fillna(MISSING_GROUP).rename("label")
        weight = people["weight"].groupby([people["subgroup"], label]).sum()
        return (weight / weight.groupby(level="subgroup").transform("sum")).round(12)

    top = shares(own).sort_values(ascending=False, kind="stable").reset_index(name="share")
    top = top.drop_duplicates("subgroup").set_index("subgroup")
    overall = top["label"].map(shares(everyone).droplevel("subgroup")).astype(float)
    ends = {"low": np.nan, "high": np.nan}
    return {
        "typical": top["label"],
        **ends,
        "share": top["share"],
        "contrast": top["share"] - overall,
    }


def _quartiles(column: pd.Series, members: pd.DataFrame) -> list[pd.Series]:
    """Each subgroup's three weighted quartiles. One that falls between two values is their mean."""
    values = of_members(column, members).to_numpy()
    subgroup, weight = members["subgroup"].to_numpy(), members["weight"].to_numpy()
    known = np.flatnonzero(~np.isnan(values) & (weight > 0))
    order = known[np.lexsort((values[known], subgroup[known]))]
    numbers, first = np.unique(subgroup[order], return_index=True)
    values, passed = values[order], np.append(0, weight[order].cumsum())
    edges = passed[np.append(first, len(order))]
    total = np.diff(edges)

    def value_at(share: float) -> FloatArray:
        at = np.searchsorted(passed, edges[:-1] + share * total).clip(1) - 1
        return np.asarray(values[at], dtype=np.float64)

    return [
        pd.Series((value_at(share - 1e-9) + value_at(share + 1e-9)) / 2, numbers)
        for share in (0.25, 0.5, 0.75)
    ]


def against_groups(record: Record, subgroups: pd.Index | None = None) -> pd.DataFrame:
    """Each subgroup's mean burden beside that of each group it draws on, in one selection.

    `n` members are in the group. For a probable group that is their expected number.
    """
    own, groups = members(record, subgroups), affected_groups(record).unweighted
    shape = (own["subgroup"].to_numpy().max(initial=0) + 1, len(record.people))
    belongs = sparse.csr_array((np.ones(len(own)), (own["subgroup"], own.index)), shape)
    # Intersections follow the sensitive features' own groups, and are left out.
    sensitive = record.by_group.index.isin(record.groups.columns, level="feature").sum()
    counts = sparse.coo_array(belongs @ groups.matrix[:, :sensitive])
    order = np.lexsort((counts.col, counts.row))
    subgroup, group, n = counts.row[order], counts.col[order], counts.data[order]
    ours = weighted_mean(record.people["burden"], own).loc[subgroup].to_numpy()
    theirs = record.by_group["mean_burden"].to_numpy()[group]
    keys = [(at, *groups.keys[of]) for at, of in zip(subgroup.tolist(), group, strict=True)]
    columns = {
        "n": n if groups.probable else n.astype(np.int64),
        "subgroup_burden": ours,
        "group_burden": theirs,
        "difference": ours - theirs,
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
