"""FACTS (Kavouras et al., 2023), written from its description."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._baselines.job import Answer, Job
from cf_fairness_plugin._baselines.mining import Miner, Mining, Trial, readable_rules
from cf_fairness_plugin._core.arrays import BoolArray
from cf_fairness_plugin._core.checks import check_number, check_whole
from cf_fairness_plugin._search.recourse import Recourse

# A condition must be frequent in every group, so a tiny group would allow only its own conditions.
# A group with fewer rejected people than this is left out, unless the others are as small.
_FEWEST_MINED = 10
_MEASURES = ("effectiveness", "choice", "effectiveness_within_budget", "cost_of_effectiveness")


@dataclass(frozen=True, kw_only=True)
class Facts(Mining):
    """Settings for the FACTS baseline. ``"facts"`` stands for ``Facts()``.

    Parameters
    ----------
    support
        A condition must hold for at least this share of each group's rejected people, and an
        action's values for at least this share of the accepted training rows.
    bins
        The number of equal-frequency bins of a numeric feature.
    max_width
        The most features in a condition.
    effectiveness
        An action counts as a choice for a group if it works for this share of it. The cost of
        reaching this share is compared too.
    max_cost
        The burden within which effectiveness is compared. By default it is the median of
        people's cheapest actions.

    Examples
    --------
    >>> Facts(support=0.1).max_width
    4
    """

    max_width: int = 4
    effectiveness: float = 0.5
    max_cost: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("max_width", self.max_width, 1, 20)
        check_number("effectiveness", self.effectiveness, 1e-6, 1)
        check_number("max_cost", self.max_cost or 0, 0, np.inf)


def run_facts(settings: Facts, job: Job) -> Answer:
    """Mine subgroups and actions, and give each person their cheapest action that works."""
    miner = Miner.of(job, settings, settings.max_width)
    people, members, sizes = miner.people, miner.groups.masks(), miner.groups.sizes
    small = sizes < min(_FEWEST_MINED, sizes.max() / 2)
    if left_out := int((small & (sizes > 0)).sum()):
        job.clock.note(f"groups with too few rejected to bear on conditions or ranks: {left_out}")
    mined = [miner.conditions(members[group]) for group in np.flatnonzero(~small)]
    tried = list(miner.trials(set.intersection(*mined), obey_rules=True))

    best, least = {}, np.full(len(people), np.inf)
    for trial in tried:
        cost = np.where(trial.works, trial.cost, np.inf)
        for at in np.flatnonzero(cost.min(axis=0) < least[trial.who]):
            best[trial.who[at]] = trial.condition, trial.actions[cost[:, at].argmin()]
            least[trial.who[at]] = cost[:, at].min()
    points = miner.follow(best)
    found = np.isfinite(least)
    budget = settings.max_cost
    if budget is None:
        budget = float(np.median(least[found])) if found.any() else 0.0

    actions: list[dict[str, Any]] = []
    subgroups: list[dict[str, Any]] = []
    for trial in tried:
        if trial.works.any():
            for group, own in enumerate(members):
                _measure(
                    trial, group, own[trial.who], settings.effectiveness, budget, actions, subgroups
                )
    subgroups = [row | {"small": bool(small[row["group"]])} for row in subgroups]
    tables = {
        "rules": readable_rules(miner, actions),
        "subgroups": _ranked_subgroups(readable_rules(miner, subgroups)),
    }
    return Answer(Recourse.unproven(people, points, found), job.meter.spent, tables=tables)


def _measure(
    trial: Trial,
    group: int,
    own: BoolArray,
    least_share: float,
    budget: float,
    actions: list[dict[str, Any]],
    subgroups: list[dict[str, Any]],
) -> None:
    """Add the rows of one group within one subgroup to `actions` and to `subgroups`.

    `own` marks the group's people among those of the trial.
    """
    if not own.any():
        return
    works, cost = trial.works[:, own], trial.cost[:, own]
    where = {"condition": trial.condition, "group": group, "size": int(own.sum())}
    effectiveness, mean_cost = works.mean(axis=1), cost.mean(axis=1)
    actions += [
        where
        | {"action": trial.actions[at], "effectiveness": effectiveness[at], "cost": mean_cost[at]}
        for at in np.flatnonzero(trial.works.any(axis=1))
    ]
    cheapest = np.sort(np.where(works, cost, np.inf).min(axis=0))
    measures = {
        "effectiveness": np.isfinite(cheapest).mean(),
        "choice": int((effectiveness >= least_share).sum()),
        "effectiveness_within_budget": (cheapest <= budget).mean(),
        "cost_of_effectiveness": cheapest[int(np.ceil(least_share * len(cheapest) - 1e-9)) - 1],
    }
    subgroups.append(where | measures)


def _ranked_subgroups(table: pd.DataFrame) -> pd.DataFrame:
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
