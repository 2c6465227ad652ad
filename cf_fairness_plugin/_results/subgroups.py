"""Describe the people who share a counterfactual (Kuratomi et al. 2025, 5.2.4 and 5.3).

The optimiser chose these subgroups, so nothing here is tested for significance.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import combinations, groupby

import numpy as np
import pandas as pd

from cf_fairness_plugin._inputs.sensitive import MISSING_GROUP
from cf_fairness_plugin._results.record import Record
from cf_fairness_plugin._results.tables import key_index
from cf_fairness_plugin._results.words import counted, number

_TRAITS = 3
_CHANGES = 4


def _served(record: Record) -> tuple[pd.Series, pd.Series]:
    """Who has recourse, and those people's subgroups, by position."""
    subgroup = record.people["subgroup"].reset_index(drop=True)
    return subgroup.notna().to_numpy(), subgroup.dropna().astype("int64").reset_index(drop=True)


def shared_counterfactuals(record: Record, frame: pd.DataFrame) -> pd.DataFrame:
    """Each subgroup's row of a frame that has one for everyone with recourse."""
    numbers, first = np.unique(_served(record)[1], return_index=True)
    return frame.iloc[first].set_axis(pd.Index(numbers, name="subgroup"))


def profiles(record: Record) -> pd.DataFrame:
    """What is typical of each subgroup in each feature, beside all affected people."""
    served, subgroup = _served(record)
    after, parts = shared_counterfactuals(record, record.after), []
    for name in record.before:
        everyone = record.before[name]
        values = everyone[served].reset_index(drop=True)
        part = pd.DataFrame(index=after.index)
        if everyone.dtype.kind == "f":
            by_subgroup, middle = values.groupby(subgroup), everyone.median()
            part["typical"] = by_subgroup.median().astype(object)
            part["low"], part["high"] = by_subgroup.quantile(0.25), by_subgroup.quantile(0.75)
            part["share"] = np.nan
            spread = (
                np.nan_to_num(np.sort(everyone.dropna()).std()) if everyone.notna().any() else 0
            )
            part["contrast"] = (by_subgroup.median() - middle) / (2 * spread or 1)
        else:
            counts = values.groupby([subgroup, values.fillna(MISSING_GROUP).rename("value")]).size()
            top = counts.sort_values(ascending=False, kind="stable").reset_index(name="count")
            top = top.drop_duplicates("subgroup").set_index("subgroup")
            part["typical"], part["low"], part["high"] = top["value"].astype(object), np.nan, np.nan
            part["share"] = top["count"] / subgroup.value_counts()
            overall = everyone.fillna(MISSING_GROUP).value_counts(normalize=True)
            part["contrast"] = part["share"] - part["typical"].map(overall).astype(float)
        burden = record.feature_burden[name][served].reset_index(drop=True)
        part["target"], part["burden"] = after[name].astype(object), burden.groupby(subgroup).mean()
        parts.append(part.assign(feature=name))
    table = pd.concat(parts).sort_index(kind="stable")
    return table.set_index("feature", append=True)


def against_groups(record: Record) -> pd.DataFrame:
    """Each subgroup's mean burden beside that of each group it draws on, in one selection."""
    served, subgroup = _served(record)
    burden = record.people["burden"][served].reset_index(drop=True)
    member = record.groups.to_numpy()[served]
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


def summary(record: Record, profile: pd.DataFrame) -> pd.DataFrame:
    """One row for each shared counterfactual, largest first."""
    served, subgroup = _served(record)
    burden = record.people["burden"][served].reset_index(drop=True).groupby(subgroup)
    table = pd.DataFrame({"size": burden.size(), "mean_burden": burden.mean()})
    sizes = table["size"].to_dict()

    make_up, traits, changes = defaultdict(list), defaultdict(list), defaultdict(list)
    counts = against_groups(record)["n"].items()
    for (at, feature), own in groupby(counts, key=lambda item: item[0][:2]):
        parts = [f"{key[2]}" if n == sizes[at] else f"{n} {key[2]}" for key, n in own]
        make_up[at].append(f"{feature} {' / '.join(parts)}")
    profile = profile.reset_index()
    telling = profile[~profile["feature"].isin(record.groups.columns)]
    telling = telling.assign(size=telling["contrast"].abs().round(9)).query("size >= 0.15")
    for row in _leading(telling, "size", _TRAITS).itertuples():
        if np.isnan(row.share):
            traits[row.subgroup].append(f"{row.feature} about {number(row.typical, 3)}")
        else:
            share = "" if row.share == 1 else f" ({row.share:.0%})"
            traits[row.subgroup].append(f"{row.feature} {row.typical}{share}")
    changed = profile[profile["burden"] > 0].round({"burden": 12})
    for row in _leading(changed, "burden", _CHANGES).itertuples():
        verb, target = "change", row.target
        if np.isnan(row.share):
            verb = "raise" if target > row.high else "lower" if target < row.low else "bring"
            target = number(target, 7)
        changes[row.subgroup].append(f"{verb} {row.feature} to {target}")
    for at, count in changed["subgroup"].value_counts().items():
        if count > _CHANGES:
            changes[at].append(f"and make {counted(count - _CHANGES, 'smaller change')}")

    for name, words in (("make_up", make_up), ("profile", traits), ("changes", changes)):
        table[name] = pd.Series([", ".join(words[at]) for at in table.index], table.index, str)
    table["description"] = pd.Series(
        [
            f"{counted(row.size, 'person', 'people')} "
            f"({'; '.join(filter(None, [row.make_up, row.profile]))}) would {row.changes}."
            for row in table.itertuples()
        ],
        table.index,
        str,
    )
    return table.rename_axis("subgroup")


def _leading(profile: pd.DataFrame, by: str, count: int) -> pd.DataFrame:
    return profile.sort_values(by, ascending=False, kind="stable").groupby("subgroup").head(count)
