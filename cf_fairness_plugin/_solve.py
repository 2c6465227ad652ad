"""Search, select and verify: the steps behind every entry point."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cf_fairness_adapters.errors import InputError, ModelError
from cf_fairness_plugin._core.arrays import FloatArray, IntArray, distinct_rows, sorted_order
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._core.memo import Memo
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.effort import Effort
from cf_fairness_plugin._search.recourse import Found, Recourse, Request, Scorer, Searcher
from cf_fairness_plugin._selection.actions.select import select_actions
from cf_fairness_plugin._selection.options import Goal
from cf_fairness_plugin._selection.parity.select import select_parity
from cf_fairness_plugin._selection.points.effectiveness import select_effective
from cf_fairness_plugin._selection.points.sharing import select_shared
from cf_fairness_plugin._selection.task import Selection, Task
from cf_fairness_plugin._table.labels import positions

MAX_AFFECTED = 1_000_000
REPEATS, _REPEATED_ROWS = 4, 480
"""The calls, and their rows in all, in which `verify` looks for a model that decides at random."""


@dataclass(frozen=True)
class Searched:
    """The least-burden recourse of some rows of a table, ready to be selected from."""

    problem: Problem
    scorer: Model
    who: IntArray
    """Positions in the table."""
    positives: FloatArray
    """The weight of each group's actual positives."""
    request: Request
    """Its people are in a fixed order, so that the order of the user's rows cannot matter."""
    place_in_task: IntArray
    """Each of `who`'s position in that order, which `found` and `task` share."""
    found: Found

    @property
    def space(self) -> FeatureSpace:
        return self.problem.space

    @property
    def model_rows(self) -> int:
        return self.found.model_rows

    @property
    def is_read(self) -> bool:
        """Whether the model was read, which shows that it does not predict at random."""
        return self.found.search == "exact"

    @property
    def people(self) -> FloatArray:
        return self.problem.rows[self.who]

    @property
    def least(self) -> Recourse:
        return self.found.recourse.take(self.place_in_task)

    @cached_property
    def task(self) -> Task:
        """What selection starts from. A query for its least burden never needs it."""
        request, found = self.request, self.found
        assert request.groups is not None
        return Task(
            request.space,
            request.people,
            found.recourse,
            found.pool,
            request.groups,
            self.positives,
            self.scorer,
            found.boundary,
            request.effort,
            closed=found.closed,
        )

    def select(self, goal: Goal) -> tuple[Recourse, Selection]:
        """The verified recourse for this goal, in the order of `who`."""
        task = replace(self.task, solver=goal.solver)
        if not goal.is_least_burden:
            # Selection makes many small calls. The last check still asks the user's own model.
            task = replace(task, scorer=self.scorer.with_quick_steps())
        if goal.share == "actions":
            selection = select_actions(task, goal.alpha, goal.max_subgroups, goal.max_changes)
        elif not len(self.who):
            selection = Selection(task.people, 0.0, 0.0)
        elif goal.objective == "parity":
            selection = select_parity(
                task, goal.alpha, goal.parity_by, goal.parity_tolerance, goal.small_groups
            )
        elif goal.objective == "effectiveness":
            selection = select_effective(task)
        else:
            selection = select_shared(task, goal.alpha)
        least, burden = task.least, task.space.burden
        as_cheap = burden(task.people, selection.points) <= burden(task.people, least.points)
        # Selection hands out another point only where it holds.
        holds = least.holds | (selection.points != least.points).any(axis=1)
        recourse = replace(
            least, points=selection.points, proven=least.proven & as_cheap, holds=holds
        ).take(self.place_in_task)
        self.verify(recourse)
        return recourse, selection

    def verify(self, recourse: Recourse) -> None:
        """Check that the model still rejects these people, and accepts their points."""
        found = recourse.found
        verify(
            self.problem,
            self.scorer,
            self.who,
            self.who[found],
            recourse.points[found],
            0 if self.is_read else REPEATS,
        )

    def verify_answers(
        self, asked: IntArray, owner: IntArray, answers: Recourse, *, runs_users_code: bool
    ) -> None:
        """The last check of DiCE's call on the rows `asked`, with as few calls as will do."""
        problem, points, is_read = self.problem, answers.points, self.is_read
        if runs_users_code:
            verify(problem, self.scorer, asked, owner, points, repeats=0 if is_read else REPEATS)
        elif is_read and answers.proven.all():
            # The model has just accepted each of these points, and a model that was read is steady.
            check_rules(problem, owner, points)
        else:
            # A library's model that predicts at random does so row by row, so one call shows it.
            verify(problem, self.scorer, asked[:0], owner, points, repeats=0 if is_read else 1)


def check_rules(problem: Problem, owner: IntArray, points: FloatArray) -> None:
    """The last check that each point obeys the rules for the row that it belongs to."""
    if not problem.space.feasible(problem.rows[owner], points).all():
        raise RuntimeError("A counterfactual breaks the rules. This is a bug in the plugin.")


def verify(
    problem: Problem,
    scorer: Scorer,
    who: IntArray,
    owner: IntArray,
    points: FloatArray,
    repeats: int = REPEATS,
) -> None:
    """Ask the model once more about the rows `who`, and the `points` about to be returned.

    A model that decides at random gives a lone point the same answer half the time, so some
    points are asked about many times, over `repeats` calls. A model that was read needs none.
    """
    check_rules(problem, owner, points)
    first, inverse = distinct_rows(points)
    # An evenly spread few are repeated, so that each appears in every call.
    sample = np.arange(len(first))[:: len(first) * REPEATS // _REPEATED_ROWS + 1]
    repeated = np.resize(sample, _REPEATED_ROWS if repeats and len(sample) else 0)
    calls = np.array_split(repeated, max(repeats, 1))
    refused = np.zeros(len(first), dtype=bool)
    for asked in (np.append(np.arange(len(first)), calls[0]), *calls[1:]):
        refused[asked[~scorer.accepts(points[first[asked]])]] = True
    again = problem.model.predict(problem.rows[who])
    # A regressor's value may move a little with the size of the batch.
    is_same = np.isclose(again, problem.predicted[who], rtol=1e-4, atol=1e-6)
    changed = refused[inverse].sum() + (~is_same).sum()
    if changed:
        raise ModelError(
            f"model changed its answer for {changed:,} rows between calls, so no result would "
            "hold. Turn off its randomness, such as dropout or sampling, and do not refit it "
            "while it is being explained. If it draws lots by design, give cfp.as_model the "
            "function that returns its probabilities, and audit that."
        )


def search(
    problem: Problem,
    scorer: Model,
    who: IntArray,
    groups: Groups,
    positives: FloatArray,
    searcher: Searcher,
    effort: Effort,
    memo: Memo | None = None,
) -> Searched:
    """Find the least-burden recourse of the rows `who`. `groups` covers the whole table.

    A `memo` lets searches of the same model and space share their set-up.
    """
    memo = memo or Memo()
    if len(who) > MAX_AFFECTED:
        raise InputError(
            f"{problem.argument} has {len(who):,} people who need recourse, and the limit "
            f"is {MAX_AFFECTED:,}. Give a random sample of its rows."
        )
    space, rows = problem.space, problem.rows
    order = sorted_order(np.hstack([rows[who], groups.rows[who]]))
    people, groups = rows[who[order]], groups.take(who[order])
    request = Request(
        space,
        scorer,
        people,
        problem.training_rows,
        effort,
        groups,
        memo.get("positive", lambda: _positive(problem, scorer)),
        memo=memo,
    )
    found = searcher(request) if len(people) else Found(Recourse.nobody(people), people, 0)
    return Searched(problem, scorer, who, positives, request, np.argsort(order), found)


def _positive(problem: Problem, scorer: Model) -> IntArray | None:
    """The training rows whose label is the desired outcome, or None without labels."""
    labels = problem.training.labels
    if labels is None:
        return None
    if scorer.is_regressor:
        return np.arange(len(labels))
    return np.flatnonzero(scorer.is_favorable(positions(labels, problem.model.classes)))
