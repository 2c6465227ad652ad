"""A mixed-integer program as sparse arrays, built once for any solver."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray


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
