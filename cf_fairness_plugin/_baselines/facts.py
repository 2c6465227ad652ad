"""FACTS (Kavouras et al., 2023), written from its description."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cf_fairness_plugin._baselines.itemsets import Miner, Mining, Trial
from cf_fairness_plugin._baselines.job import Answer, Job
from cf_fairness_plugin._baselines.rule_tables import ranked_subgroups, readable_rules
from cf_fairness_plugin._core.checks import check_number, check_whole
from cf_fairness_plugin._search.recourse import Recourse

_FEWEST_MINED = 10
"""Conditions must be frequent in every group, so a handful would limit them to their own."""


@dataclass(frozen=True, kw_only=True)
class Facts(Mining):
    """Settings for the FACTS baseline. ``"facts"`` stands for ``Facts()``.

    Parameters
    ----------
    support
        The least share of each group's rejected that meets a condition, and of the accepted
        training rows that has an action's values.
    bins
        The number of equal-frequency bins of a numeric feature.
    max_width
        The most features in a condition.
    effectiveness
        The share of a group for which an action must work to count as a choice, and whose cost
        is compared.
    max_cost
        The burden within which effectiveness is compared. By default, the median found.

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
    """Mine subgroups and actions. Each person takes their cheapest that works."""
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
        "subgroups": ranked_subgroups(readable_rules(miner, subgroups)),
    }
    return Answer(Recourse.unproven(people, points, found), job.meter.spent, tables=tables)


def _measure(
    trial: Trial,
    group: int,
    own: Any,
    enough: float,
    budget: float,
    actions: list[dict[str, Any]],
    subgroups: list[dict[str, Any]],
) -> None:
    """Add one group's rows for one subgroup."""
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
        "choice": int((effectiveness >= enough).sum()),
        "effectiveness_within_budget": (cheapest <= budget).mean(),
        "cost_of_effectiveness": cheapest[int(np.ceil(enough * len(cheapest) - 1e-9)) - 1],
    }
    subgroups.append(where | measures)
