"""Open audits saved in earlier format versions. Version 1 used the authors' definition."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._advice.common_changes import common_changes
from cf_fairness_plugin._audit.knockouts import no_knockouts
from cf_fairness_plugin._audit.record import AuditInfo, Record, special_values
from cf_fairness_plugin._audit.subgroups.actions import no_actions
from cf_fairness_plugin._audit.withheld import repeats
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._stats.disparities import compare_groups
from cf_fairness_plugin._stats.sample import Sample, by_group
from cf_fairness_plugin._table.labels import in_order
from cf_fairness_plugin._table.sensitive import with_intersections

_VERSION_1: dict[str, Any] = {
    "first_format": 1,
    "cost": "range",
    "overshoot": 0.0,
    "max_burden": None,
    "search_reason": "",
    "share": "points",
    "max_subgroups": None,
    "max_changes": 3,
}
_NOT_RECORDED: dict[str, Any] = dict.fromkeys(
    "person_id model cutoff accuracy n_labelled n_training model_fingerprint table_fingerprint "
    "training_fingerprint".split()
)


def from_version_1(saved_info: dict[str, Any], tables: dict[str, pd.DataFrame]) -> Record:
    """Every saved figure stays as it was. New tables and columns are worked out from them."""
    info = _with_policy(saved_info | _VERSION_1 | _NOT_RECORDED | {"controls": []}, tables)
    people, new = tables["people"], no_actions()
    found = (people["status"] == "found").to_numpy()
    for prefix in ("", "least_"):
        sample = _sample(info, tables, prefix)
        gaps, disparities = compare_groups(sample)
        groups = by_group(sample).assign(**{f"{info.measure}_{e}": np.nan for e in ("min", "max")})
        if info.measure == "awb":
            # How many were rightly rejected was not saved, and so neither were approval rates.
            groups[["approval_rate", "approval_rate_low", "approval_rate_high"]] = np.nan
            disparities = disparities.drop("approval_rate", level="measure", errors="ignore")
        gaps["group_worse_off"] = tables[f"{prefix}gaps"]["difference"].to_numpy() > 0
        new[f"{prefix}by_group"] = _widened(tables[f"{prefix}by_group"], groups)
        new[f"{prefix}gaps"] = _widened(tables[f"{prefix}gaps"], gaps)
    new["people"] = people.assign(
        holds=found,
        lower_bound=np.select(
            [people["proven_minimal"], people["status"] == "impossible"],
            [people["least_burden"], np.inf],
        ),
        obstacles=pd.Series([""] * len(people), dtype=str).array,
    )
    # A selection's file does not hold the advice at the least burden.
    known = slice(None if info.is_least_burden else 0)
    before, parts = (tables[name][found].iloc[known] for name in ("before", "feature_burden"))
    new["common_changes"] = common_changes(before, tables["after"].iloc[known], parts, None, {})
    new["special_values"] = special_values({})
    new |= _policy_tables(info, tables)
    return Record(info=info, disparities=disparities, repeats=repeats(None), **(tables | new))


def from_version_2(saved_info: dict[str, Any], tables: dict[str, pd.DataFrame]) -> Record:
    """Every saved figure stays as it was."""
    info = _with_policy(saved_info, tables)
    return Record(info=info, **tables, **_policy_tables(info, tables))


def _with_policy(info: dict[str, Any], tables: dict[str, pd.DataFrame]) -> AuditInfo:
    """Before version 3, a model had no knock-outs, and a cut-off was always a probability."""
    return AuditInfo(
        **info,
        # Of the other classes, only those that somebody was given are known.
        unfavorable_labels=in_order(tables["queries"][info["outcome"]].unique()),
        cutoff_kind=None if info["cutoff"] is None else "probability",
        knockouts={},
    )


def _policy_tables(info: AuditInfo, tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    served = tables["counterfactuals"].index
    outcomes = pd.DataFrame({"outcome": [info.favorable_label] * len(served)}, served)
    return {"knockouts": no_knockouts(), "outcomes": outcomes}


def _widened(saved: pd.DataFrame, fresh: pd.DataFrame) -> pd.DataFrame:
    return saved.assign(**{name: fresh[name].to_numpy() for name in fresh if name not in saved})


def _sample(info: AuditInfo, tables: dict[str, pd.DataFrame], prefix: str) -> Sample:
    """The affected as saved, and then as many accepted people as each group's count implies."""
    table, member = tables[f"{prefix}by_group"], tables["groups"].to_numpy(dtype=np.intp)
    keys = tuple(table.index.tolist())
    sizes = table["n_positives" if info.measure == "awb" else "n_people"].to_numpy()
    feature = pd.factorize(table.index.get_level_values("feature"))[0]
    if feature.max() >= member.shape[1]:
        crossed = with_intersections(Groups(keys, member))
        position = {key: at for at, key in enumerate(keys)}
        member = np.array([position[key] for key in crossed.keys], dtype=np.intp)[crossed.member]
    accepted = np.repeat(np.arange(len(keys)), sizes - table["n_affected"].to_numpy())
    # One more row in each group, which is not eligible, keeps those with nobody eligible in.
    others = [
        np.append(
            accepted[feature[accepted] == f], np.resize(np.flatnonzero(feature == f), len(keys))
        )
        for f in range(member.shape[1])
    ]
    rows = np.arange(info.n_eligible + len(keys) * (info.measure == "awb"))
    groups = Groups(keys, np.vstack([member, np.column_stack(others)])[rows])
    burden = np.zeros(len(rows))
    burden[: len(member)] = tables["people"][f"{prefix}burden"].fillna(np.inf)
    # Each charge for no recourse was not saved, but their sum is what the burdens leave of AWB.
    unserved = np.isinf(burden)
    left = (table[info.measure] * sizes)[feature == 0].sum() - burden[~unserved].sum()
    most = left / unserved.sum() if unserved.any() else 0.0
    return Sample(
        groups,
        rows >= len(member),
        rows < info.n_eligible if info.measure == "awb" else None,
        burden,
        np.where(unserved, most, burden),
        most,
        confidence=info.confidence,
        min_group_size=info.min_group_size,
    )
