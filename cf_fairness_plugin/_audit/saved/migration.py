"""Open audits saved in earlier format versions. Every saved figure stays as it was.

A file goes through each later version in turn. A new field of `AuditInfo` or table of `Record` is
one line in the last step.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._advice.common_changes import common_changes
from cf_fairness_plugin._advice.reasons import no_reasons
from cf_fairness_plugin._audit.actions import no_actions
from cf_fairness_plugin._audit.knockouts import no_knockouts
from cf_fairness_plugin._audit.record import AuditInfo, Record, row_tables, special_values
from cf_fairness_plugin._core.arrays import BoolArray, IntArray
from cf_fairness_plugin._core.groups import Groups, key_index
from cf_fairness_plugin._stats import disparities
from cf_fairness_plugin._stats.measures import APPROVAL
from cf_fairness_plugin._stats.sample import Sample
from cf_fairness_plugin._table.labels import in_order
from cf_fairness_plugin._table.sensitive import with_intersections

Info = dict[str, Any]
Tables = dict[str, pd.DataFrame]

_NOT_IN_VERSION_1 = (
    "person_id model cutoff accuracy n_labelled n_training model_fingerprint table_fingerprint "
    "training_fingerprint max_burden max_subgroups"
).split()


def migrated(info: Info, tables: Tables, version: int) -> Record:
    """The record of a file in an earlier version."""
    for step in (_to_version_2, _to_version_3)[int(version) - 1 :]:
        new_info, new_tables = step(info, tables)
        info, tables = info | new_info, tables | new_tables
    tables.pop("repeats", None)
    return Record(info=AuditInfo(**info), **tables)


def _to_version_3(info: Info, tables: Tables) -> tuple[Info, Tables]:
    """What version 3 added, as it was for every audit before."""
    sample, served = _sample(info, tables, "least_"), tables["counterfactuals"].index
    new_info: Info = {
        # Of the other classes, only those that somebody was given are known.
        "unfavorable_labels": in_order(tables["queries"][info["outcome"]].unique()),
        "cutoff_kind": None if info["cutoff"] is None else "probability",
        "knockouts": {},
        "reference": {},
        "sample_weight": None,
        "group_probabilities": {},
        "labels": {},
        "flags": [],
        "date": None,
        "listed_rules": None,
        "listed_obstacles": {},
        "n_labelled_rejected": None,
    }
    changes = tables["common_changes"]
    most_rows = tables["repeats"]["rows"].max() if info["person_id"] else 1
    new_tables = {
        "knockouts": no_knockouts(),
        "reasons": no_reasons(),
        "outcomes": pd.DataFrame({"outcome": [info["favorable_label"]] * len(served)}, served),
        **row_tables(sample),
        # Whose rows these were was not saved, so each may be of a person with the most rows.
        "common_changes": changes.assign(n_effective=changes["n_people"] / most_rows),
        **_with_references(info, tables, sample),
    }
    return new_info, new_tables


def _with_references(info: Info, tables: Tables, sample: Sample) -> Tables:
    """The tables of groups, with the columns that version 3 added."""
    new = {
        name: disparities.against_references(tables[name], sample.references)
        for name in ("by_group", "least_by_group")
    }
    prefixes = ("", disparities.UNADJUSTED) if info["controls"] else ("",)
    least_gaps, parts = disparities.compare_groups(sample)
    gaps, _ = disparities.compare_groups(_sample(info, tables, ""))
    for name, fresh in (("gaps", gaps), ("least_gaps", least_gaps), ("disparities", parts)):
        table, columns = tables[name], {}
        for prefix in prefixes:
            # Neither each row's stratum nor its person was saved, and tests with them need both.
            can_test = prefix == prefixes[-1] and not info["person_id"]
            own = fresh["p_uncorrected"].reindex(table.index) if can_test else np.nan
            columns[f"{prefix}p_uncorrected"] = own
            columns[f"{prefix}linear_difference"] = table[f"{prefix}difference"]
            columns[f"{prefix}linear_ratio"] = table[f"{prefix}ratio"]
            columns[f"{prefix}open"] = False
        new[name] = table.assign(**columns)
    marks = {f"{prefix}open": _open_gaps(new["disparities"], prefix, sample) for prefix in prefixes}
    return new | {"disparities": new["disparities"].assign(**marks)}


def _open_gaps(table: pd.DataFrame, prefix: str, sample: Sample) -> BoolArray:
    """Where the uncorrected p-value cannot be worked out again, the interval stands in for it."""
    columns = {str(name): column.to_numpy() for name, column in table.items()}
    p_value, corrected, low, high = (
        columns[prefix + name] for name in ("p_uncorrected", "p_value", "low", "high")
    )
    excludes_zero = np.isnan(p_value) & ~np.isnan(corrected) & (low * high > 0)
    columns[f"{prefix}p_uncorrected"] = np.where(excludes_zero, 0, p_value)
    keys = key_index(sample.groups.keys, ["feature", "group"])
    one, other = (
        keys.get_indexer(table.index.droplevel([side, "measure"])) for side in ("other", "group")
    )
    approval: BoolArray = table.index.get_level_values("measure") == APPROVAL.name
    return approval & disparities.open_gaps(columns, prefix, sample, one, other)


def _to_version_2(info: Info, tables: Tables) -> tuple[Info, Tables]:
    """Version 1 used the authors' definition of burden. New tables are worked out from its own."""
    new_info: Info = dict.fromkeys(_NOT_IN_VERSION_1) | {
        "first_format": 1,
        "cost": "range",
        "overshoot": 0.0,
        "search_reason": "",
        "share": "points",
        "max_changes": 3,
        "controls": [],
    }
    info, people, measure = info | new_info, tables["people"], info["measure"]
    new = no_actions() | {"special_values": special_values({})}
    for prefix in ("", "least_"):
        sample = _sample(info, tables, prefix)
        gaps, new["disparities"] = disparities.compare_groups(sample)
        groups = disparities.by_group(sample).assign(
            **{f"{measure}_min": np.nan, f"{measure}_max": np.nan}
        )
        if measure == "awb":
            # How many were rightly rejected was not saved, and so neither were approval rates.
            groups[groups.filter(like=APPROVAL.column).columns] = np.nan
            parts = new["disparities"]
            new["disparities"] = parts.drop(APPROVAL.name, level="measure", errors="ignore")
        gaps["group_worse_off"] = tables[f"{prefix}gaps"]["difference"].to_numpy() > 0
        new[f"{prefix}by_group"] = _widened(tables[f"{prefix}by_group"], groups)
        new[f"{prefix}gaps"] = _widened(tables[f"{prefix}gaps"], gaps)
    found = (people["status"] == "found").to_numpy()
    new["people"] = people.assign(
        holds=found,
        lower_bound=np.select(
            [people["proven_minimal"], people["status"] == "impossible"],
            [people["least_burden"], np.inf],
        ),
        obstacles=pd.Series([""] * len(people), dtype=str).array,
    )
    # A selection's file does not hold the advice at the least burden.
    known = slice(None if info["objective"] == "burden" and info["alpha"] == 1 else 0)
    before, parts = (tables[name][found].iloc[known] for name in ("before", "feature_burden"))
    after, rows = tables["after"].iloc[known], {"weight": 1.0, "person": range(len(before))}
    new["common_changes"] = common_changes(before, after, parts, None, {}, pd.DataFrame(rows))
    return new_info, new


def _widened(saved: pd.DataFrame, fresh: pd.DataFrame) -> pd.DataFrame:
    return saved.assign(**{name: fresh[name].to_numpy() for name in fresh if name not in saved})


def _sample(info: Info, tables: Tables, prefix: str) -> Sample:
    """The affected as saved, and then made-up rows that give each group its saved counts."""
    table, labelled = tables[f"{prefix}by_group"], info["measure"] == "awb"
    groups = Groups(tuple(table.index), tables["groups"].to_numpy(dtype=np.intp))
    eligible = table["n_positives" if labelled else "n_people"]
    rightly_accepted = eligible - table["n_affected"]
    approved = (table["n_people"] * table.get(APPROVAL.column, np.nan)).round()
    wrongly_accepted = (approved - rightly_accepted).fillna(0)
    counts = rightly_accepted, wrongly_accepted, table["n_people"] - eligible - wrongly_accepted
    members = [_affected_members(groups), *(_made_up_members(groups, own) for own in counts)]
    kind = np.repeat(np.arange(4), [len(own) for own in members])

    burden = np.zeros(len(kind))
    burden[kind == 0] = tables["people"][f"{prefix}burden"].fillna(np.inf)
    most, unserved = info["max_burden"], np.isinf(burden)
    charged = burden if most is None else np.minimum(burden, most)
    if most is None:
        # Each charge for no recourse was not saved, but their sum is what the burdens leave of AWB.
        total = (table[info["measure"]] * eligible).iloc[next(iter(groups.features.values()))].sum()
        most = (total - burden[~unserved].sum()) / unserved.sum() if unserved.any() else 0.0
    person = None
    if info["person_id"]:
        rows = np.repeat(*tables["repeats"].to_numpy().T)
        person = np.repeat(np.arange(len(rows)), rows)
    return Sample(
        groups=replace(groups, member=np.vstack(members)),
        accepted=np.isin(kind, (1, 2)),
        positive=kind < 2 if labelled else None,
        burden=burden,
        charged=np.where(unserved, most, charged),
        most_charged=most,
        person=person,
        confidence=info["confidence"],
        min_group_size=info["min_group_size"],
    )


def _affected_members(groups: Groups) -> IntArray:
    """A file has each affected person's sensitive groups, from which their intersections follow."""
    sensitive = list(groups.features.values())[: groups.member.shape[1]]
    if len(sensitive) == len(groups.features):
        return groups.member
    if not len(groups.member):
        return np.zeros((0, len(groups.features)), dtype=np.intp)
    crossed = with_intersections(replace(groups, keys=groups.keys[: sensitive[-1][-1] + 1]))
    position = {key: at for at, key in enumerate(groups.keys)}
    return np.array([position[key] for key in crossed.keys], dtype=np.intp)[crossed.member]


def _made_up_members(groups: Groups, counts: pd.Series) -> IntArray:
    """Rows with this many in each group. Which groups went together was not saved."""
    rng, sizes = np.random.default_rng(0), counts.to_numpy(dtype=np.intp)
    return np.column_stack(
        [rng.permutation(np.repeat(own, sizes[own])) for own in groups.features.values()]
    )
