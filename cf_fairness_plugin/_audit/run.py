"""Turn one selection into an audit's `Record`."""

from __future__ import annotations

import platform
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.metadata import version

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit.group_tables import Evidence, group_tables
from cf_fairness_plugin._core.arrays import IntArray, distinct_rows
from cf_fairness_plugin._core.metrics import charged_burden, effectiveness
from cf_fairness_plugin._core.recourse import Recourse
from cf_fairness_plugin._inputs.options import Goal
from cf_fairness_plugin._inputs.population import Population
from cf_fairness_plugin._pipeline import Searched
from cf_fairness_plugin._results.record import AuditInfo, Record, compared_levels
from cf_fairness_plugin._results.tables import readable


@dataclass(frozen=True)
class AuditRun:
    """One search of a population, from which any number of selections can be recorded."""

    population: Population
    searched: Searched
    reported: Population
    """The same, with any intersections."""
    evidence: Evidence

    def record(self, goal: Goal) -> tuple[Record, Recourse]:
        """Select for this goal, and tabulate the result."""
        population, searched = self.population, self.searched
        recourse, selection = searched.select(
            replace(goal, min_group_size=self.evidence.min_group_size)
        )
        people, who, found = searched.people, searched.who, recourse.found
        least_by_group, least_gaps = self._least_tables
        is_least = goal.objective == "burden" and goal.alpha == 1
        by_group, gaps = self._least_tables if is_least else self._tables(recourse)
        by_distance = goal.objective == "parity" and goal.parity_by == "distance"
        level = "mean_burden" if by_distance else self.reported.measure
        gap_before, gap_after = (
            float(np.nan_to_num(levels.max() - levels.min()))
            for table in (least_by_group, by_group)
            for levels in [compared_levels(table, population.sensitive, level)]
        )
        frozen = [name for name in population.sensitive if population.fields_of(name)]
        effort = searched.task.effort
        info = AuditInfo(
            outcome=population.training.outcome,
            favorable_label=population.favorable_label,
            measure=self.reported.measure,
            n_rows=len(population.rows),
            n_eligible=int(self.reported.eligible.sum()),
            rules=str(replace(population.rules, immutable=[*frozen, *population.rules.immutable]))
            + "".join(
                f"\n{n}: within {list(r)}" for n, r in population.training.permitted_range.items()
            ),
            search=searched.found.search,
            budget=effort.budget,
            random_state=effort.seed,
            confidence=float(self.evidence.confidence),
            min_group_size=int(self.evidence.min_group_size),
            objective=goal.objective,
            alpha=float(goal.alpha),
            parity_by=goal.parity_by,
            parity_tolerance=float(goal.parity_tolerance),
            objective_value=float(selection.value),
            solver="HiGHS" if goal.solver is None else f"PuLP {goal.solver.name}",
            solver_status=selection.status,
            solver_gap=float(selection.gap),
            gap_before=gap_before,
            gap_after=gap_after,
            least_proven=int((searched.least.proven & found).sum()),
            model_rows=searched.model_rows + selection.model_rows,
            versions=dict(_versions()),
        )
        index, shares = (
            population.table.index[who],
            population.space.feature_burden(people, recourse.points),
        )
        table = {
            "status": pd.Series(recourse.status, dtype=str).array,
            "burden": np.where(found, shares.sum(axis=1), np.nan),
            "least_burden": np.where(
                found, population.space.burden(people, searched.least.points), np.nan
            ),
            "proven_minimal": recourse.proven & found,
            "subgroup": pd.arrays.IntegerArray(_subgroups(recourse).astype(np.int64), ~found),
        }
        queries = population.table.iloc[who].copy()
        classes = pd.Series(population.model.classes)
        queries[info.outcome] = classes.array.take(population.predicted[who])
        record = Record(
            info=info,
            by_group=by_group,
            gaps=gaps,
            least_by_group=least_by_group,
            least_gaps=least_gaps,
            people=pd.DataFrame(table, index=index),
            groups=pd.DataFrame(population.groups.member[who], index, list(population.sensitive)),
            queries=queries,
            counterfactuals=population.frame(recourse.points[found], who[found]),
            before=readable(population, people, index),
            after=readable(population, recourse.points[found], index[found]),
            feature_burden=pd.DataFrame(shares, index, [f.name for f in population.codec.fields]),
        )
        return record, recourse

    @cached_property
    def _least_tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return self._tables(self.searched.least)

    def _tables(self, recourse: Recourse) -> tuple[pd.DataFrame, pd.DataFrame]:
        space, people = self.searched.space, self.searched.people
        charged = charged_burden(space, people, recourse)
        added = charged - charged_burden(space, people, self.searched.least)
        reach, seed = effectiveness(space, people, recourse.points), self.searched.task.effort.seed
        subgroup = _subgroups(recourse)
        return group_tables(
            self.reported, self.evidence, charged, recourse.found, added, reach, subgroup, seed
        )


def _subgroups(recourse: Recourse) -> IntArray:
    """Each person's subgroup (equation 10), numbered from 1 by falling size. 0 is none."""
    label = distinct_rows(recourse.points[recourse.found])[1]
    number = np.argsort(np.argsort(-np.bincount(label), kind="stable")) + 1
    subgroup = np.zeros(len(recourse.found), dtype=np.intp)
    subgroup[recourse.found] = number[label]
    return subgroup


@cache
def _versions() -> dict[str, str]:
    packages = "cf-fairness-plugin", "dice-ml", "scikit-learn", "pandas", "numpy", "highspy"
    return {"python": platform.python_version(), **{name: version(name) for name in packages}}
