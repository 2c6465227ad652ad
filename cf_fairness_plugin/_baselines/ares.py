"""AReS (Rawal and Lakkaraju, 2020), written from its description."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cf_fairness_plugin._baselines.job import Answer, Clock, Job
from cf_fairness_plugin._baselines.mining import Miner, Mining, readable_rules
from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._core.checks import check_whole
from cf_fairness_plugin._search.recourse import Recourse

# A person whom a rule helps is worth 1 to it. The dearest help is worth this much less.
_COST_WEIGHT = 0.5
# Each person to whom a rule gives advice that fails takes this much from its worth.
_ERROR_WEIGHT = 0.1
# Each pass of the local search gains less than the last, so it need not run to its end.
_MOST_PASSES = 10


@dataclass(frozen=True, kw_only=True)
class Ares(Mining):
    """Settings for the AReS baseline. ``"ares"`` stands for ``Ares()``.

    Parameters
    ----------
    support
        A condition must hold for at least this share of the rejected people, and an action's
        values for at least this share of the accepted training rows.
    bins
        The number of equal-frequency bins of a numeric feature.
    max_rules, max_width
        The most rules, and the most conditions in one, counting the group.

    Examples
    --------
    >>> Ares().max_rules
    20
    """

    max_rules: int = 20
    max_width: int = 7

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("max_rules", self.max_rules, 1, 1_000)
        check_whole("max_width", self.max_width, 2, 20)


def run_ares(settings: Ares, job: Job) -> Answer:
    """Choose rules of the form "in this group, if these values, then change to those".

    AReS does not know the user's `Rules`. A person follows their cheapest rule that works, or else
    the one that works most often for others.
    """
    miner = Miner.of(job, settings, settings.max_width - 1)
    people, groups = miner.people, miner.groups
    rules, covered, works, cost = [], [], [], []
    for trial in miner.trials(miner.conditions(), obey_rules=False):
        for group in np.unique(groups.member[trial.who]).tolist():
            own = (groups.member[trial.who] == group).any(axis=1)
            who, worked, paid = trial.who[own], trial.works[:, own], trial.cost[:, own]
            for at in np.flatnonzero(worked.any(axis=1)).tolist():
                rules.append((group, trial.condition, trial.actions[at]))
                covered.append(who)
                works.append(worked[at])
                cost.append(paid[at])
    points, rank = people.copy(), np.full(len(people), np.inf)
    if not rules:
        tables = {"rules": readable_rules(miner, [])}
        return Answer(Recourse.nobody(people), job.meter.spent, tables=tables)

    all_works, all_cost = np.concatenate(works), np.concatenate(cost)
    edges = np.cumsum([0, *map(len, covered)])
    worth = all_works * (1 - _COST_WEIGHT * all_cost / all_cost.max())
    value = sparse.csr_array((worth, np.concatenate(covered), edges), (len(rules), len(people)))
    penalty = _ERROR_WEIGHT * np.add.reduceat(1.0 - all_works, edges[:-1])
    table = []
    for at in _local_search(value, penalty, settings.max_rules, job.clock):
        (group, condition, action), who = rules[at], covered[at]
        own_rank = np.where(works[at], cost[at], all_cost.max() + 2 - works[at].mean())
        better = who[own_rank < rank[who]]
        points[better] = miner.act(better, condition, [action])[0]
        rank[who] = np.minimum(rank[who], own_rank)
        measures = {"size": len(who), "effectiveness": works[at].mean(), "cost": cost[at].mean()}
        table.append({"condition": condition, "group": group, "action": action, **measures})
    recourse = Recourse.unproven(people, points, np.isfinite(rank))
    return Answer(recourse, job.meter.spent, tables={"rules": readable_rules(miner, table)})


def _local_search(
    value: sparse.csr_array, penalty: FloatArray, most: int, clock: Clock
) -> list[int]:
    """Add the best rule while there is room, then swap or drop each in turn, until none helps."""

    def gains(others: list[int]) -> FloatArray:
        so_far = value[others].max(axis=0).toarray().ravel() if others else np.zeros(value.shape[1])
        extra = np.maximum(value.data - so_far[value.indices], 0)
        result: FloatArray = np.add.reduceat(extra, value.indptr[:-1]) - penalty
        return result

    chosen: list[int] = []
    for _ in range(_MOST_PASSES):
        before = list(chosen)
        while len(chosen) < most and (gain := gains(chosen)).max() > 1e-9:
            chosen.append(int(gain.argmax()))
        for rule in list(chosen):
            others = [other for other in chosen if other != rule]
            if max((gain := gains(others)).max(), 0) > gain[rule] + 1e-9:
                chosen = others + [int(gain.argmax())] * bool(gain.max() > 1e-9)
        if chosen == before or clock.over():
            break
    return chosen
