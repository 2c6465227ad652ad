"""Choose the solver for a structure, and check it against the model before it is trusted."""

from __future__ import annotations

import numpy as np

from cf_fairness_adapters.reading.forms import Trees, Unreadable
from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.exact.additive import AdditiveSolver
from cf_fairness_plugin._search.exact.single import Solver, Structure
from cf_fairness_plugin._search.exact.trees import TreeSolver
from cf_fairness_plugin._search.holding import probe_rows
from cf_fairness_plugin._search.recourse import Scorer


def solver_for(
    structure: Structure,
    space: FeatureSpace,
    people: FloatArray,
    clearance: float = 0.0,
    effort: float = 1.0,
) -> Solver:
    """The solver for these people. `effort` scales the work that each may take."""
    if isinstance(structure.terms, Trees):
        return TreeSolver(structure, space, people, effort)
    return AdditiveSolver(structure, space, people, clearance, effort)


def check_reading(
    structure: Structure,
    solver: Solver,
    space: FeatureSpace,
    scorer: Scorer,
    people: FloatArray,
    count: int,
    rng: np.random.Generator,
) -> None:
    """Raise `Unreadable` unless the model agrees on `count` points, each asked about twice."""
    owners = people[rng.integers(len(people), size=count)]
    points = probe_rows(space, owners, solver.samples(owners, rng))
    points[: count // 4] = owners[: count // 4]
    scores, slack = solver.scores(points), solver.slack
    beyond = np.minimum(scores - structure.low, structure.high - scores)
    agrees = (scorer.accepts(points) == (beyond >= 0)) | (np.abs(beyond) <= slack)
    if not (agrees & structure.agrees(points, scores - slack, scores + slack)).all():
        raise Unreadable(f"its {structure.name} does not predict what its parameters say")
