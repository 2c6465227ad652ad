"""Decide which sets of people can have their figures published together.

A count, a rate or a mean is a sum over a set of people. A reader can add and subtract such sums,
so they learn the sum over every linear combination of the published sets. Sets are therefore
released one at a time, and one is refused if some combination would then give too much away.
"""

from __future__ import annotations

from bisect import bisect_left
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
        if rows.all():
            return self
        at = np.flatnonzero(rows)
        return replace(self, member=self.member[at], weight=self.weight[at], person=self.person[at])

    def with_columns(self, columns: Sequence[FloatArray | BoolArray]) -> Sets:
        """These sets, followed by one for each of the columns."""
        if not len(columns):
            return self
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
    - what the people in a set that is too small gave as one of the yes-or-no `answers`. That
      can follow even where subtraction alone fails, as when the sum over them and others is 0.
    """
    small = sets.too_small(fewest)
    kept = _safe_from_subtraction(sets, [at for at in order if not small[at]], small)
    for given in answers:
        # If everybody gives the same answer, any figure at all would tell it.
        if small.any() and given.any() and not given.all():
            kept = _safe_from_bounds(_Answers(sets.member, small, given), kept)
    return np.isin(np.arange(len(small)), kept)


def _safe_from_subtraction(sets: Sets, order: list[int], small: BoolArray) -> list[int]:
    """The sets that are left after refusing each one whose combinations would tell too much.

    The combinations are kept as a basis that is orthonormal under the weights. The most that a
    person can carry of any of them is their leverage, which is their sum of squares in that basis.
    """
    member, transposed, weight, kept = sets.member, sets.member.T, sets.weight, []
    basis = np.zeros((0, len(small)))
    squares, known_squares = (member * member).T @ weight, np.zeros(len(small))
    leverage = np.zeros(sets.person.max(initial=0) + 1)
    for candidate in order:
        # This is a step of Gram and Schmidt's method, made twice to remove its rounding errors.
        new_part = 1.0 * (np.arange(len(small)) == candidate)
        for _ in range(2):
            new_part -= basis.T @ (basis @ (transposed @ (weight * (member @ new_part))))
        values = member @ new_part
        if (np.abs(values) > _ROUNDING).any():
            length = np.sqrt(weight @ values**2)
            values /= length
            squares_then = known_squares + (transposed @ (weight * values)) ** 2
            leverage_then = leverage + np.bincount(sets.person, weight * values**2)
            tells_small_set = (squares_then >= squares * (1 - _ROUNDING))[small].any()
            if tells_small_set or sets.copies * leverage_then.max() >= _DOMINANT_SHARE - _ROUNDING:
                continue
            known_squares, leverage = squares_then, leverage_then
            basis = np.vstack([basis, new_part / length])
        kept.append(candidate)
    return kept


def _safe_from_bounds(answers: _Answers, order: list[int]) -> list[int]:
    """The sets that are left after refusing each one that would give some answers away."""
    kept, safe = list(order), 0
    while answers.follow_from(kept):
        # The first `safe` sets tell nothing. Bisection finds the first one that does.
        safe = bisect_left(
            range(len(kept)), True, safe, key=lambda last: answers.follow_from(kept[: last + 1])
        )
        del kept[safe]
    return kept


class _Answers:
    """Everybody's answer to one question, with rows that nothing tells apart taken together."""

    def __init__(self, member: sparse.csc_array, small: BoolArray, given: BoolArray) -> None:
        # Equal rows have equal sums under any coefficients, and other rows under hardly any.
        sums = member @ np.random.default_rng(0).random(member.shape[1]) + 1j * given
        first = np.unique(sums, return_index=True)[1]
        self._member, self._given = member[first], given[first]
        self._small = self._member[:, np.flatnonzero(small)].toarray()

    def follow_from(self, published: list[int]) -> bool:
        """Whether these sets' counts of yes fix a small set's count, or a member's answer."""
        if not published:
            return False
        known = self._member[:, published]
        free = self._could_differ(known)
        if (self._small[~free] > 0.5).any():
            return True
        # The reader knows the other rows, so subtraction only has to cancel the free ones.
        rest, small = known[np.flatnonzero(free)].toarray(), self._small[free]
        unexplained = small - rest @ np.linalg.lstsq(rest, small, rcond=None)[0]
        return bool((np.abs(unexplained).max(axis=0, initial=0) < _ROUNDING).any())

    def _could_differ(self, known: sparse.csc_array) -> BoolArray:
        """Whose answer could be another while all the known counts stay the same.

        A yes can only fall and a no can only rise. Each row's move is a part of at most 1 and a
        rest without limit, so making the first parts large moves every row that can move.
        """
        from scipy.optimize import linprog

        count, moves = len(self._given), known.T * np.where(self._given, -1.0, 1.0)
        best = linprog(
            np.repeat([-1.0, 0.0], count),
            A_eq=sparse.hstack([moves, moves]),
            b_eq=np.zeros(known.shape[1]),
            bounds=np.column_stack([np.zeros(2 * count), np.repeat([1, np.inf], count)]),
        )
        # If the solver fails, nobody is taken to be hidden.
        return np.asarray(best.x[:count] > 0.5) if best.success else np.zeros(count, dtype=bool)
