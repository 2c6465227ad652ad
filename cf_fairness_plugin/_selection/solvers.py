"""Mixed-integer programs as sparse arrays, solved by HiGHS or by any PuLP solver."""

from __future__ import annotations

from dataclasses import dataclass, replace
from threading import Event, Thread
from typing import Any

import numpy as np
from scipy import sparse

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray

# A node's time grows with about the square of the variables, so this is a few seconds' work.
_NODES_TIMES_SQUARED_VARIABLES = 2e7
_FEWEST_NODES = 60
_MOST_NODES = 5_000
# This is ten times the tolerance that solvers work to by default.
_FEASIBLE_WITHIN = 1e-5
# After Ctrl-C, HiGHS gets this many seconds to stop. A nested search does not hear the
# interrupt, so the caller may have to go on without it.
_SECONDS_TO_STOP = 1.0


@dataclass(frozen=True)
class Program:
    """Minimise ``cost @ x`` with ``row_low <= matrix @ x <= row_high`` and ``0 <= x <= high``."""

    cost: FloatArray
    high: FloatArray
    integer: BoolArray
    matrix: sparse.csr_array
    row_low: FloatArray
    row_high: FloatArray
    start: FloatArray
    """A feasible solution, so that a solver stopped by a limit still has one."""
    tolerance: float = 1e-7
    """The relative gap at which HiGHS may stop."""
    nested_searches: bool = False
    """Whether HiGHS may solve smaller programs to find solutions. They pay if `start` is poor."""


@dataclass(frozen=True)
class Solution:
    """The best solution known, and a value that none is below (minus infinity if unknown)."""

    values: FloatArray
    bound: float


def assignment_rows(
    person: IntArray, point: IntArray, people: int, points: int
) -> tuple[sparse.csr_array, FloatArray, FloatArray]:
    """The paper's constraints 12 and 13, on one variable a pair and then one a point.

    Only feasible pairs are listed, which is constraint 11. A point of -1 needs no opening.
    """
    pairs, linked = np.arange(len(person)), np.flatnonzero(point >= 0)
    links = people + np.arange(len(linked))
    rows = np.concatenate([person, links, links])
    columns = np.concatenate([pairs, linked, len(pairs) + point[linked]])
    entries = np.concatenate([np.ones(len(pairs) + len(linked)), -np.ones(len(linked))])
    shape = people + len(linked), len(pairs) + points
    low = np.concatenate([np.ones(people), np.full(len(linked), -np.inf)])
    high = np.concatenate([np.ones(people), np.zeros(len(linked))])
    return sparse.csr_array((entries, (rows, columns)), shape=shape), low, high


def check_solver(solver: Any) -> None:
    """Refuse anything but None or a PuLP solver that can run here."""
    if solver is None:
        return
    import pulp

    if not isinstance(solver, pulp.LpSolver) or not solver.available() or not solver.mip:
        raise InputError(
            f"solver={solver!r} is not an installed PuLP solver for integer programs. Leave it "
            f"out for HiGHS, or give pulp.getSolver(name) for one of {pulp.listSolvers(True)}."
        )


def solve(program: Program, solver: Any = None) -> Solution:
    """The solver's best solution, or the program's start where that is better.

    The bound is always HiGHS's, since PuLP also says "Optimal" of a solver that stopped early.
    """
    if solver is None:
        found, bound = _with_highs(program)
        values = _or_start(program, found)
    else:
        values = _or_start(program, _with_pulp(program, solver))
        _, bound = _with_highs(replace(program, start=values))
    return Solution(values, min(bound, float(program.cost @ values)))


def _or_start(program: Program, values: FloatArray | None) -> FloatArray:
    if values is None or program.cost @ values > program.cost @ program.start:
        return program.start
    return values


def _with_highs(program: Program) -> tuple[FloatArray | None, float]:
    import highspy

    highs, matrix, integer = highspy.Highs(), program.matrix, bool(program.integer.any())
    options = {
        "output_flag": False,
        "mip_max_nodes": _node_limit(len(program.cost)),
        "mip_rel_gap": program.tolerance,
        "mip_abs_gap": 1e-9,
        # Strong branching, restarts and nested searches do work that the node limit does not count.
        "mip_pscost_minreliable": 0,
        "mip_allow_restart": False,
        "mip_heuristic_run_rins": program.nested_searches,
        "mip_heuristic_run_rens": program.nested_searches,
        "mip_heuristic_run_root_reduced_cost": program.nested_searches,
    }
    statuses = [highs.setOptionValue(name, value) for name, value in options.items()]
    model = highspy.HighsLp()
    model.num_row_, model.num_col_ = matrix.shape
    model.col_cost_, model.col_upper_ = program.cost, program.high
    model.col_lower_ = np.zeros(len(program.cost))
    model.row_lower_, model.row_upper_ = program.row_low, program.row_high
    model.a_matrix_.format_ = highspy.MatrixFormat.kRowwise
    model.a_matrix_.start_, model.a_matrix_.index_ = matrix.indptr, matrix.indices
    model.a_matrix_.value_ = matrix.data
    if integer:
        kinds = highspy.HighsVarType.kContinuous, highspy.HighsVarType.kInteger
        model.integrality_ = [kinds[flag] for flag in program.integer.tolist()]
    statuses.append(highs.passModel(model))
    if integer:
        start = highspy.HighsSolution()
        start.col_value = program.start
        statuses.append(highs.setSolution(start))
    statuses.append(_run(highs))
    if None in statuses or highspy.HighsStatus.kError in statuses:
        raise RuntimeError(f"HiGHS failed: {highs.modelStatusToString(highs.getModelStatus())}.")

    info = highs.getInfo()
    if info.primal_solution_status != highspy.SolutionStatus.kSolutionStatusFeasible:
        return None, -np.inf
    solved = highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    bound = info.mip_dual_bound if integer else info.objective_function_value if solved else -np.inf
    return np.array(highs.getSolution().col_value), bound


def _node_limit(variables: int) -> int:
    """Unlike a time limit, a node limit gives the same answer on every machine."""
    return int(np.clip(_NODES_TIMES_SQUARED_VARIABLES / variables**2, _FEWEST_NODES, _MOST_NODES))


def _run(highs: Any) -> Any:
    """Run in a thread, because Python hears no Ctrl-C while HiGHS has the main one."""
    stop, done, statuses = Event(), Event(), []
    for event in (highs.cbMipInterrupt, highs.cbSimplexInterrupt, highs.cbIpmInterrupt):
        event.subscribe(lambda call: call.interrupt(stop.is_set()))

    def run() -> None:
        try:
            statuses.append(highs.run())
        finally:
            done.set()

    Thread(target=run, daemon=True).start()
    try:
        # On Windows, a wait without a timeout cannot be interrupted.
        while not done.wait(_SECONDS_TO_STOP / 10):
            pass
    finally:
        stop.set()
        done.wait(_SECONDS_TO_STOP)
    return statuses[0] if statuses else None


def _with_pulp(program: Program, solver: Any) -> FloatArray | None:
    import pulp

    problem = pulp.LpProblem("counterfair")
    kinds = [pulp.LpInteger if flag else pulp.LpContinuous for flag in program.integer]
    variables = [
        problem.add_variable(f"x{at}", 0, None if high == np.inf else high, kind)
        for at, (high, kind) in enumerate(zip(program.high.tolist(), kinds, strict=True))
    ]

    def total(columns: Any, factors: Any) -> Any:
        return pulp.lpSum(f * variables[c] for c, f in zip(columns, factors.tolist(), strict=True))

    problem += total(range(len(variables)), program.cost)
    matrix = program.matrix
    for row, (low, high) in enumerate(zip(program.row_low, program.row_high, strict=True)):
        entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
        side = total(matrix.indices[entries], matrix.data[entries])
        if low == high:
            problem += side == float(low)
        if -np.inf < low < high:
            problem += side >= float(low)
        if low < high < np.inf:
            problem += side <= float(high)
    problem.solve(solver)

    # A solver's status is not trusted, so its values are checked instead.
    values = np.array([variable.value() or 0.0 for variable in variables])
    rows = matrix @ values
    breaches = (
        np.maximum(program.row_low - rows, rows - program.row_high),
        np.maximum(-values, values - program.high),
        np.abs(values - np.rint(values))[program.integer],
    )
    return values if np.concatenate(breaches).max(initial=0) <= _FEASIBLE_WITHIN else None
