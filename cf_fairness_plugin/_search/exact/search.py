"""The exact search: read the model, check the reading, solve, and hand on what stays open."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from cf_fairness_adapters.reading.forms import Input, Unreadable
from cf_fairness_adapters.reading.steps import unordered
from cf_fairness_plugin._core.arrays import MISSING, FloatArray, IntArray, distinct_rows
from cf_fairness_plugin._model import structure as general
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.exact.obstacles import joint_obstacles, obstacles
from cf_fairness_plugin._search.exact.settle import Standing, settle
from cf_fairness_plugin._search.exact.single import Solver, Structure
from cf_fairness_plugin._search.exact.solvers import check_reading, solver_for
from cf_fairness_plugin._search.exact.sources import Sources
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._search.parallel import in_parallel
from cf_fairness_plugin._search.recourse import Boundary, Found, Request, Scorer, Searcher
from cf_fairness_plugin._search.seeds import survey

_CHUNK = 512
_CHECKED_ROWS = 256
_SURVEY_ROWS = 400
_MANY_OPEN = 0.1
"""From this share of people left open, the fallback runs for everyone, just as it would alone."""


def prove(request: Request, read: general.Structure, fallback: Searcher) -> Found:
    """Each person's least burden and a bound on it. Raises `Unreadable` on any doubt."""
    space, scorer, effort = request.space, request.scorer, request.effort
    structure = _single(read, space, request.people)
    first, inverse = distinct_rows(request.people)
    people, rng = request.people[first], np.random.default_rng([effort.seed, 0])
    budget = np.inf if effort.budget is None else effort.budget
    meter = Meter(scorer, budget)
    size = int(min(_SURVEY_ROWS, budget / 20))
    boundary = survey(space, meter, _thinned(request.training), people, size, rng).boundary
    solver = solver_for(structure, space, people, boundary.clearance)
    if checked := int(min(_CHECKED_ROWS, budget / 10)):
        check_reading(structure, solver, space, scorer, people, checked, rng)
    spent = meter.spent + 2 * checked

    parts = np.array_split(np.arange(len(people)), -(-len(people) // _CHUNK))
    jobs = [(people[who], (budget - spent) * len(who) / len(people)) for who in parts]
    run = partial(_settle_chunk, structure, solver, space, scorer, boundary)
    results = in_parallel("Searching", run, jobs, [len(who) for who in parts], effort)
    columns = zip(*(vars(standing).values() for standing, _, _ in results), strict=True)
    standing = Standing(*map(np.concatenate, columns))
    reasons = np.concatenate([words for _, words, _ in results])
    spent += sum(rows for _, _, rows in results)

    reason = f"the model's {structure.name} was read"
    if len(unsettled := standing.unsettled(space, people)) and spent < budget:
        who: IntArray = (
            unsettled if len(unsettled) < _MANY_OPEN * len(people) else np.arange(len(people))
        )
        other = fallback(
            replace(request, people=people[who], groups=None, effort=effort.after(spent))
        )
        standing.improve(space, solver, people, who, other.recourse)
        spent += other.model_rows
        reason += (
            f", and the batched search went on for {np.isin(inverse, unsettled).sum():,} left open"
        )
    recourse = standing.recourse(space, people)
    reasons[recourse.proven & ~recourse.found & (reasons == "")] = joint_obstacles(space)
    words = tuple(reasons[inverse])
    return Found(
        recourse.take(inverse), people[:0], spent, boundary, "exact", reason, obstacles=words
    )


def _single(read: general.Structure, space: FeatureSpace, people: FloatArray) -> Structure:
    hurdle, *more = read.hurdles
    score, *others = hurdle.scores
    if more or others or score.curve is not None or read.knockouts:
        raise Unreadable("it has several scores, or knock-outs")
    sources = Sources.of(space, people)
    inputs = tuple(
        one if (j := sources.source_of(one.column)) == one.column else unordered(Input(j))
        for one in read.inputs
    )
    return Structure(
        read.name,
        score.terms,
        score.bias,
        hurdle.low,
        hurdle.high,
        False,
        score.precision,
        hurdle.tolerance,
        inputs,
        sources.parts,
        lambda points, at: read.numbers(sources.worked_out(points), at),
        lambda points, least, most: read.agrees(points, least[:, None], most[:, None]),
    )


def _thinned(training: FloatArray) -> FloatArray:
    """Enough complete rows for the survey, chosen whatever their order, and quickly."""
    rows: FloatArray = training[(training != MISSING).all(axis=1)]
    key: FloatArray = (rows * np.sqrt(2 + np.arange(rows.shape[1]))).sum(axis=1)
    return rows[np.argsort(key)[:: len(rows) // (2 * _SURVEY_ROWS) + 1]]


def _settle_chunk(
    structure: Structure,
    solver: Solver,
    space: FeatureSpace,
    scorer: Scorer,
    boundary: Boundary,
    people: FloatArray,
    budget: float,
    heartbeat: Callable[[float], object] | None,
) -> tuple[Standing, np.ndarray, int]:
    meter, done = Meter(scorer, budget, boundary), count(1)

    def tick() -> None:
        if heartbeat is not None:
            heartbeat(next(done) / len(people))

    standing = settle(structure, solver, Gate(space, meter), people, tick)
    words = np.full(len(people), "", dtype=object)
    if (impossible := standing.accepted_bound == np.inf).any():
        words[impossible] = obstacles(structure, space, people[impossible])
    return standing, words, meter.spent
