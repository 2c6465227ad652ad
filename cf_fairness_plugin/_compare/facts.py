"""FACTS (Kavouras et al., 2023), written from its description."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cf_fairness_plugin._compare.itemsets import Bins, Clock, Mining, Trial, act, frequent, trials
from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._core.checks import check_number, check_whole
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._core.recourse import Recourse, Scorer
from cf_fairness_plugin._core.space import FeatureSpace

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


@dataclass(frozen=True)
class FactsResult:
    """Rows for tables, with conditions and actions as itemsets and groups as positions."""

    recourse: Recourse
    actions: list[dict[str, Any]]
    subgroups: list[dict[str, Any]]


def run_facts(
    settings: Facts,
    space: FeatureSpace,
    scorer: Scorer,
    bins: Bins,
    people: FloatArray,
    groups: Groups,
    accepted: FloatArray,
    features: list[int],
    clock: Clock,
) -> FactsResult:
    """Mine subgroups and actions over `features`. Each person takes their cheapest that works."""
    binned, mining = bins.label(people), (features, settings.support, settings.max_width, clock)
    members, small = groups.masks(), groups.sizes < min(_FEWEST_MINED, groups.sizes.max() / 2)
    if left_out := int((small & (groups.sizes > 0)).sum()):
        clock.note(f"groups with too few rejected to bear on conditions or ranks: {left_out}")
    mined = [frequent(binned[members[group]], *mining) for group in np.flatnonzero(~small)]
    conditions, targets = set.intersection(*mined), frequent(bins.label(accepted), *mining)
    tried = list(trials(space, scorer, bins, people, conditions, targets, clock, obey_rules=True))

    points, least = people.copy(), np.full(len(people), np.inf)
    for trial in tried:
        cost = np.where(trial.works, trial.cost, np.inf)
        for at in np.flatnonzero(cost.min(axis=0) < least[trial.who]):
            person, action = trial.who[at], trial.actions[cost[:, at].argmin()]
            points[person] = act(bins, people[[person]], trial.condition, [action])[0, 0]
            least[person] = cost[:, at].min()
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
    return FactsResult(Recourse.unproven(people, points, found), actions, subgroups)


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
