"""Decide which sets of people can have their figures published together.

A count, a rate or a mean is a sum over a set of people. A reader can add and subtract such sums,
so they learn the sum over every linear combination of the published sets. Sets are therefore
released one at a time, and one is refused if some combination would then give too much away.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, ratio

# Nobody may carry this share of a figure's weight. Of any two people, one does.
_DOMINANT_SHARE = 0.5
# Anything smaller is rounding error, on a scale where belonging to a set is 1.
_ROUNDING = 1e-7


@dataclass(frozen=True)
class Sets:
    """Sets of people, each of which has some figures that could be published."""

    member: sparse.csc_array
    """A row for each row of the table and a column for each set. A cell is 1 for a member, or
    the probability of being one."""
    weight: FloatArray
    """Each row's sample weight, which is positive."""
    person: IntArray
    """Whose row each is."""
    copies: int = 1
    """Where it is not known whose rows they are, the most that one person may have."""

    def among(self, rows: BoolArray) -> Sets:
        """The same sets, holding only these rows."""
        at = np.flatnonzero(rows)
        return replace(self, member=self.member[at], weight=self.weight[at], person=self.person[at])

    def with_columns(self, columns: Sequence[FloatArray | BoolArray]) -> Sets:
        """These sets, followed by one for each of the columns."""
        more = [sparse.csc_array(column.astype(np.float64)[:, None]) for column in columns]
        return replace(self, member=sparse.hstack([self.member, *more], format="csc"))

    @cached_property
    def effective_sizes(self) -> FloatArray:
        """Each set's effective number of people, by Kish's formula. An empty set has 0."""
        rows = np.arange(len(self.person))
        shape = (self.person.max(initial=0) + 1, len(rows))
        by_person = sparse.csr_array((self.weight, (self.person, rows)), shape) @ self.member
        sizes = ratio(by_person.sum(axis=0) ** 2, (by_person * by_person).sum(axis=0))
        return np.nan_to_num(sizes / self.copies).round(6)

    def too_small(self, fewest: int | IntArray) -> BoolArray:
        """Which sets hold somebody, but fewer than this effective number of people."""
        return (self.effective_sizes > 0) & (self.effective_sizes < fewest)


def release(
    sets: Sets, order: Iterable[int], fewest: int | IntArray, answers: Sequence[BoolArray] = ()
) -> BoolArray:
    """Which sets may be published. They are tried in this `order`, and those left out never are.

    A set is too small, and so refused, if it has fewer than `fewest` people. A set is also refused
    if, with those released before it, a reader could work out any of these:

    - a figure of a set that is too small;
    - a figure in which one person carries half of the weight or more;
    - one of the yes-or-no `answers` of someone in a set that is too small, because everybody in
      some larger set gives the same answer.
    """
    member, weight = sets.member, sets.weight
    small = sets.too_small(fewest)
    is_protected = member @ small.astype(np.float64) > 0.5
    everybody = _Span(member, weight)
    # A person's answer is hidden only while it could be swapped with someone's opposite answer.
    opposites = [
        (_Span(member, weight * (given != answer)), is_protected & (given == answer))
        for given in answers
        for answer in (True, False)
        if (is_protected & (given == answer)).any() and (given != answer).any()
    ]
    squares = (member * member).T @ weight
    known_squares = np.zeros(len(small))
    # The most that each person can carry of any known figure is their leverage in the regression
    # of a value on the released sets.
    leverage = np.zeros(sets.person.max(initial=0) + 1)
    released = np.zeros(len(small), dtype=bool)
    for candidate in order:
        if small[candidate]:
            continue
        new = everybody.new_part(candidate)
        if new.is_new:
            squares_then = known_squares + (member.T @ (weight * new.values)) ** 2
            leverage_then = leverage + np.bincount(sets.person, weight * new.values**2)
            parts = [(span, span.new_part(candidate), own) for span, own in opposites]
            if (
                (squares_then >= squares * (1 - _ROUNDING))[small].any()
                or sets.copies * leverage_then.max() >= _DOMINANT_SHARE - _ROUNDING
                or any(part.gives_away(own) for _, part, own in parts)
            ):
                continue
            known_squares, leverage = squares_then, leverage_then
            everybody.add(new)
            for span, part, _ in parts:
                span.add(part)
        released[candidate] = True
    return released


@dataclass(frozen=True)
class _Part:
    """What one set adds to the combinations of those released before it."""

    coefficients: FloatArray
    """The combination of sets that it is."""
    values: FloatArray
    """Its value on each row."""
    is_new: bool
    """False if it is 0 on every row that has weight. Otherwise it has a weighted length of 1."""

    def gives_away(self, rows: BoolArray) -> bool:
        """Whether it covers one of these rows, and none of the rows that have weight."""
        return not self.is_new and bool((np.abs(self.values[rows]) > _ROUNDING).any())


class _Span:
    """The combinations of the released sets, as a basis that is orthonormal under a weight."""

    def __init__(self, member: sparse.csc_array, weight: FloatArray) -> None:
        self._member, self._weight = member, weight
        self._basis = np.zeros((0, member.shape[1]))

    def new_part(self, candidate: int) -> _Part:
        """One step of Gram and Schmidt's method, made twice to remove its rounding errors."""
        coefficients = np.zeros(self._member.shape[1])
        coefficients[candidate] = 1
        for _ in range(2):
            overlaps = self._member.T @ (self._weight * (self._member @ coefficients))
            coefficients -= self._basis.T @ (self._basis @ overlaps)
        values = self._member @ coefficients
        if not (np.abs(values[self._weight > 0]) > _ROUNDING).any():
            return _Part(coefficients, values, is_new=False)
        length = np.sqrt(self._weight @ values**2)
        return _Part(coefficients / length, values / length, is_new=True)

    def add(self, part: _Part) -> None:
        if part.is_new:
            self._basis = np.vstack([self._basis, part.coefficients])
