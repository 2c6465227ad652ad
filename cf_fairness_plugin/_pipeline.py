"""Search, select and verify: the steps behind every entry point."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cf_fairness_adapters.errors import InputError, ModelError
from cf_fairness_adapters.labels import positions
from cf_fairness_plugin._core.arrays import FloatArray, IntArray, distinct_rows, sorted_order
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._core.recourse import Found, Recourse, Scorer
from cf_fairness_plugin._inputs.options import Goal, Source
from cf_fairness_plugin._inputs.problem import Problem
from cf_fairness_plugin._inputs.scorer import ModelScorer, in_batches
from cf_fairness_plugin._search.batched.search import least_burden
from cf_fairness_plugin._search.chunks import ChunkSearch, Effort, search_in_chunks
from cf_fairness_plugin._search.cloud import Cloud, search_cloud
from cf_fairness_plugin._selection.effectiveness import select_effective
from cf_fairness_plugin._selection.parity import select_parity
from cf_fairness_plugin._selection.sharing import select_shared
from cf_fairness_plugin._selection.task import Selection, Task

MAX_AFFECTED = 1_000_000


@dataclass(frozen=True)
class Searched:
    """The least-burden recourse of some rows of a table, ready to be selected from."""

    problem: Problem
    scorer: ModelScorer
    who: IntArray
    """Positions in the table."""
    task: Task
    """In a fixed order of people, so that the order of the user's rows cannot matter."""
    back: IntArray
    """Each of `who`'s position in `task`."""
    model_rows: int

    @property
    def people(self) -> FloatArray:
        return self.task.people[self.back]

    @property
    def least(self) -> Recourse:
        return self.task.least.take(self.back)

    def select(self, goal: Goal) -> tuple[Recourse, Selection]:
        """The verified recourse for this goal, in the order of `who`."""
        task = replace(self.task, solver=goal.solver)
        if not len(self.who):
            selection = Selection(task.people, 0.0, 0.0)
        elif goal.objective == "parity":
            selection = select_parity(
                task, goal.alpha, goal.parity_by, goal.parity_tolerance, goal.min_group_size
            )
        elif goal.objective == "effectiveness":
            selection = select_effective(task)
        else:
            selection = select_shared(task, goal.alpha)
        least, burden = task.least, task.space.burden
        as_cheap = burden(task.people, selection.points) <= burden(task.people, least.points)
        recourse = Recourse(selection.points, least.found, least.proven & as_cheap).take(self.back)
        self.verify(recourse)
        return recourse, selection

    def verify(self, recourse: Recourse) -> None:
        """Check that the model still rejects these people, and accepts their points."""
        found = recourse.found
        verify(self.problem, self.scorer, self.who, self.who[found], recourse.points[found])


def verify(
    problem: Problem, scorer: Scorer, who: IntArray, owner: IntArray, points: FloatArray
) -> None:
    """Ask the model once more about the rows `who`, and the `points` about to be returned."""
    encoded = problem.encoded
    if not encoded.space.feasible(encoded.rows[owner], points).all():
        raise RuntimeError("A counterfactual breaks the rules. This is a bug in the plugin.")
    first, inverse = distinct_rows(points)
    refused = ~scorer.accepts(points[first])[inverse]
    again = in_batches(problem.model.predict, encoded.codec, encoded.rows[who])
    changed = ~np.isclose(again, problem.predicted[who], rtol=1e-4, atol=1e-6)
    if refused.any() or changed.any():
        raise ModelError(
            f"model changed its answer for {refused.sum() + changed.sum():,} rows between calls, "
            "so no result would hold. Turn off its randomness, such as dropout or sampling, and "
            "do not refit it while it is being explained."
        )


def search(
    problem: Problem,
    scorer: ModelScorer,
    who: IntArray,
    groups: Groups,
    positives: IntArray,
    source: Source,
    effort: Effort,
) -> Searched:
    """Find the least-burden recourse of the rows `who`. `groups` covers the whole table."""
    if len(who) > MAX_AFFECTED:
        raise InputError(
            f"{problem.encoded.argument} has {len(who):,} people who need recourse, and the limit "
            f"is {MAX_AFFECTED:,}. Give a random sample of its rows."
        )
    space, rows = problem.encoded.space, problem.encoded.rows
    order = sorted_order(np.hstack([rows[who], groups.member[who]]))
    people, groups = rows[who[order]], groups.take(who[order])
    found = _find(problem, scorer, people, groups, source, effort)
    # The paper selects within its cloud, so only the other sources get new points proposed.
    proposer = None if isinstance(source, Cloud) else scorer
    task = Task(
        space, people, found.recourse, found.pool, groups, positives, proposer, found.edge, effort
    )
    return Searched(problem, scorer, who, task, np.argsort(order), found.model_rows)


def chunk_search(source: Source) -> ChunkSearch:
    """The batched search, or the genetic one. pymoo is loaded only when it is asked for."""
    if source != "pymoo":
        return least_burden
    from cf_fairness_plugin._search.genetic import evolve

    return evolve


def _find(
    problem: Problem,
    scorer: ModelScorer,
    people: FloatArray,
    groups: Groups,
    source: Source,
    effort: Effort,
) -> Found:
    space, training = problem.encoded.space, problem.encoded.training_rows
    if not len(people):
        return Found(Recourse.unproven(people, people, np.zeros(0, dtype=bool)), people, 0)
    if not isinstance(source, Cloud):
        return search_in_chunks(chunk_search(source), space, scorer, people, training, effort)
    labels = problem.encoded.training.labels
    if labels is None:
        raise InputError(
            "search='paper' needs training rows, but data holds only metadata. "
            "Use the default search, or give dice_ml.Data a dataframe."
        )
    positive = np.arange(len(training))
    if isinstance(scorer.target, int):
        positive = positive[positions(labels, problem.model.classes) == scorer.target]
    return search_cloud(source, space, scorer, people, groups, training, positive, effort)
