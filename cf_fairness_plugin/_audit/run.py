"""Turn one selection into an audit's `Record`."""

from __future__ import annotations

import datetime
import platform
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._advice.advice import Wording, numeric_in, readable
from cf_fairness_plugin._advice.common_changes import common_changes
from cf_fairness_plugin._advice.reasons import Causes, no_reasons
from cf_fairness_plugin._audit.actions import action_tables, subgroup_numbers
from cf_fairness_plugin._audit.identity import Identity, identify
from cf_fairness_plugin._audit.knockouts import count_knockouts
from cf_fairness_plugin._audit.population import Population
from cf_fairness_plugin._audit.record import (
    NOT_KNOWN,
    AuditInfo,
    Record,
    compared_figures,
    row_tables,
    special_values,
)
from cf_fairness_plugin._core.arrays import FloatArray, IntArray
from cf_fairness_plugin._rules.words import as_text, obstacle_words
from cf_fairness_plugin._search.metrics import effectiveness
from cf_fairness_plugin._search.recourse import Recourse, Searcher
from cf_fairness_plugin._selection.options import Goal
from cf_fairness_plugin._selection.task import Selection
from cf_fairness_plugin._solve import Searched
from cf_fairness_plugin._stats.disparities import by_group, compare_groups
from cf_fairness_plugin._stats.measures import BURDEN
from cf_fairness_plugin._stats.sample import Sample


@dataclass(frozen=True)
class AuditRun:
    """One search of a population, from which any number of selections can be recorded."""

    population: Population
    searched: Searched
    searcher: Searcher

    @property
    def sample(self) -> Sample:
        """The rows as they are compared, at the least burden."""
        return self.population.sample(self.searched.least)

    def record(self, goal: Goal) -> tuple[Record, Recourse]:
        """Select for this goal, and tabulate the result."""
        population, searched = self.population, self.searched
        if goal.objective == "parity":
            small = self.sample.small[: len(population.groups.keys)]
            goal = replace(goal, small_groups=tuple(small))
        recourse, selection = searched.select(goal)
        people, who, found = searched.people, searched.who, recourse.found
        subgroup = subgroup_numbers(recourse, selection, searched.place_in_task)
        least_by_group, least_gaps, disparities = self._least_tables
        is_least = goal.is_least_burden
        groups, gaps, _ = self._least_tables if is_least else self._tables(recourse, subgroup)
        index = population.table.index[who]
        queries = population.table.iloc[who].copy()
        classes = pd.Series(population.model.classes)
        queries[population.training.outcome] = classes.array.take(population.predicted[who])
        record = Record(
            info=self._info(goal, selection, groups),
            by_group=groups,
            gaps=gaps,
            least_by_group=least_by_group,
            least_gaps=least_gaps,
            disparities=disparities,
            common_changes=self._common_changes,
            special_values=special_values(numeric_in(population)),
            people=self._people(recourse, subgroup).set_axis(index),
            groups=self._own_groups().set_axis(index),
            **self._row_tables,
            queries=queries,
            counterfactuals=population.frame(recourse.points[found], who[found]),
            before=readable(population, people, index),
            after=readable(population, recourse.points[found], index[found]),
            feature_burden=self._feature_burden(recourse).set_axis(index),
            outcomes=pd.DataFrame(
                {"outcome": population.model.outcomes(recourse.points[found])}, index[found]
            ),
            knockouts=self._knockouts,
            reasons=no_reasons(),
            **action_tables(population, searched, selection),
        )
        return record, recourse

    @cached_property
    def causes(self) -> Causes:
        """What counts against each affected person."""
        return self._causes_of(self.searched.who)

    @cached_property
    def causes_of_declined(self) -> Causes:
        """The same for everyone who is declined, whatever their label."""
        who = np.flatnonzero(~self.population.accepted)
        return self.causes if len(who) == len(self.searched.who) else self._causes_of(who)

    def _causes_of(self, who: IntArray) -> Causes:
        self.identity.check_unchanged()
        return Causes.of(self.population, who, self.searched.task.effort.progress)

    @cached_property
    def identity(self) -> Identity:
        return identify(self.population)

    @cached_property
    def _knockouts(self) -> pd.DataFrame:
        return count_knockouts(self.population, self.population.compared)

    def _info(self, goal: Goal, selection: Selection, groups: pd.DataFrame) -> AuditInfo:
        population, searched = self.population, self.searched
        by_distance = goal.objective == "parity" and goal.parity_by == "distance"
        figure = BURDEN.column if by_distance else population.measure

        def gap(table: pd.DataFrame) -> float:
            figures = compared_figures(table, population.sensitive, figure)
            return float(np.nan_to_num(figures.max() - figures.min()))

        frozen = [name for name in population.fixed_columns if population.fields_of(name)]
        keys = population.compared.keys
        rules, effort = population.rules, searched.task.effort
        listed_rules = replace(
            population, rules=replace(rules, immutable=[*frozen, *rules.immutable])
        ).listed_rules
        return AuditInfo(
            outcome=population.training.outcome,
            favorable_label=population.favorable_label,
            measure=population.measure,
            n_rows=len(population.rows),
            n_eligible=int(population.eligible.sum()),
            rules=as_text(listed_rules),
            listed_rules=[list(rule) for rule in listed_rules],
            listed_obstacles={
                obstacle_words(own): [list(rule) for rule in own]
                for own in searched.found.obstacles
                if own
            },
            cost=rules.cost,
            overshoot=float(rules.overshoot),
            max_burden=searched.space.max_burden,
            search=searched.found.search,
            search_reason=searched.found.reason,
            budget=effort.budget,
            random_state=effort.seed,
            confidence=population.confidence,
            min_group_size=population.min_group_size,
            controls=[str(name) for name in population.controls],
            person_id=_name(population.person_id),
            reference={
                str(feature): label
                for feature, label in (keys[at] for at in population.named_references)
                if feature in population.sensitive
            },
            sample_weight=_name(population.sample_weight),
            group_probabilities={
                str(feature): {str(label): str(name) for label, name in own.items()}
                for feature, own in population.group_probabilities.items()
            },
            labels=dict(population.column_labels),
            flags=list(Wording.of(population).flags),
            date=self._date,
            objective=goal.objective,
            alpha=float(goal.alpha),
            share=goal.share,
            max_subgroups=None if goal.max_subgroups is None else int(goal.max_subgroups),
            max_changes=int(goal.max_changes),
            parity_by=goal.parity_by,
            parity_tolerance=float(goal.parity_tolerance),
            objective_value=float(selection.value),
            solver="HiGHS" if goal.solver is None else f"PuLP {goal.solver.name}",
            solver_status=selection.status,
            solver_gap=float(selection.gap),
            gap_before=gap(self._least_tables[0]),
            gap_after=gap(groups),
            least_proven=int((searched.least.proven & searched.least.found).sum()),
            model_rows=searched.model_rows + selection.model_rows,
            versions=dict(_versions()),
            **self.identity.info,
        )

    @cached_property
    def _date(self) -> str:
        """Every later selection keeps the day on which the audit was made."""
        return datetime.date.today().isoformat()

    @cached_property
    def _row_tables(self) -> dict[str, pd.DataFrame]:
        population = self.population
        return row_tables(population.sample(), population.model.knocked_out(population.rows))

    def _own_groups(self) -> pd.DataFrame:
        """Each affected person's position in `by_group`, for each sensitive feature."""
        groups = self.population.groups
        member, columns = groups.member[self.searched.who], {}
        for name, own in groups.features.items():
            place = np.isin(groups.member[0], own).argmax()
            columns[name] = np.where(name in groups.probable, NOT_KNOWN, member[:, place])
        return pd.DataFrame(columns)

    def _people(self, recourse: Recourse, subgroup: IntArray) -> pd.DataFrame:
        searched, found = self.searched, recourse.found
        named = searched.found.obstacles or [()] * len(found)
        obstacles = [obstacle_words(named[at]) for at in searched.place_in_task]
        columns = {
            "status": pd.Series(recourse.status, dtype=str),
            "burden": np.where(found, self._burden(recourse), np.nan),
            "least_burden": np.where(found, self._burden(searched.least), np.nan),
            "proven_minimal": recourse.proven & found,
            "subgroup": pd.arrays.IntegerArray(subgroup.astype(np.int64), subgroup == 0),
            "holds": recourse.holds & found,
            "lower_bound": searched.least.lower_bound,
            "obstacles": pd.Series(obstacles, dtype=str),
        }
        return pd.DataFrame(columns)

    def _burden(self, recourse: Recourse) -> FloatArray:
        return recourse.burden(self.searched.space, self.searched.people)

    def _feature_burden(self, recourse: Recourse) -> pd.DataFrame:
        parts = self.searched.space.feature_burden(self.searched.people, recourse.points)
        codec = self.population.codec
        names = [codec.fields[j].name for j in codec.as_given]
        return pd.DataFrame(parts[:, codec.as_given], columns=names)

    @cached_property
    def _common_changes(self) -> pd.DataFrame:
        least = self.searched.least
        parts = self._feature_burden(least)[least.found]
        before, after = (
            readable(self.population, rows[least.found], parts.index)
            for rows in (self.searched.people, least.points)
        )
        most, numeric = self.searched.space.max_burden, numeric_in(self.population)
        rows = self._row_tables["rows"].iloc[np.flatnonzero(least.found)]
        return common_changes(before, after, parts, most, numeric, rows)

    @cached_property
    def _least_tables(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        least = self.searched.least
        return self._tables(least, subgroup_numbers(least, None, self.searched.place_in_task))

    def _tables(
        self, recourse: Recourse, subgroup: IntArray
    ) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """`by_group`, `gaps` and `disparities`."""
        space, least = self.searched.space, self.searched.least
        sample, found = self.population.sample(recourse), recourse.found
        groups = sample.groups.take(self.searched.who)
        helped, burden = groups.take(found), self._burden(least)
        # If the advice does not hold and nothing is proven, the least burden has no upper bound.
        most = np.where(least.holds | least.proven, burden, np.inf)
        bounds = {"min": np.minimum(least.lower_bound, burden), "max": most}
        drawn_on = (groups.unweighted.cells > 0) & (subgroup[:, None] > 0)
        # Each distinct pair of a subgroup and a group is packed into one integer.
        count = len(groups.keys)
        shared = np.unique((subgroup[:, None] * count + groups.member)[drawn_on])
        # Summing in the task's fixed order keeps the result free of the order of the user's rows.
        task = self.searched.task
        reach = effectiveness(space, task.people, recourse.points, task.groups.weight)
        table = by_group(sample).assign(
            **{
                f"{sample.gap_measure}_{end}": replace(
                    sample, charged=self.population.charged(bound)
                ).awb
                for end, bound in bounds.items()
            },
            added_burden=helped.mean(self._burden(recourse)[found] - burden[found]),
            effectiveness=helped.mean(reach[found]),
            n_counterfactuals=np.bincount(shared % count, minlength=count),
        )
        return table, *compare_groups(sample)


def _name(column: Any) -> str | None:
    return None if column is None else str(column)


@cache
def _versions() -> dict[str, str]:
    packages = "cf-fairness-plugin", "dice-ml", "scikit-learn", "pandas", "numpy", "highspy"
    return {"python": platform.python_version(), **{name: version(name) for name in packages}}
