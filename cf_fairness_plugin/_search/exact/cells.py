"""Cut each feature's values into cells, within which the model's inputs change nothing.

The cuts are found by pushing values through the model's own transformers, so they take in
every rounding on the way.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from cf_fairness_adapters.reading.forms import Unreadable
from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray, IntArray
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.exact.single import Structure

MOST_LISTED = 50_000
"""An input that follows no order of a number is tried on every value, up to this many."""
MOST_ENTRIES = 50_000_000
"""The size of any one feature's table, which keeps it under 400 MB."""
_ANY_NUMBER = 1e30
"""A derived column may lie anywhere. This is beyond any threshold, and fits 32 bits."""
_FIRST_VALUES = 64
_MOST_ROUNDS = 70
"""Each round at least halves every gap, and a float has 64 bits."""


@dataclass(frozen=True)
class Cells:
    """One feature's cells in order, each from `first` to `last`. Cell 0 is for a missing value."""

    first: FloatArray
    last: FloatArray
    inputs: IntArray
    """The model's inputs that depend on this feature."""
    numbers: FloatArray
    """Their values at the start of each cell."""

    def __len__(self) -> int:
        return len(self.first)

    def of(self, values: FloatArray) -> IntArray:
        """The cell of each value."""
        return np.searchsorted(self.first, values, side="right") - 1

    def spans(self, feature: Feature) -> tuple[FloatArray, FloatArray]:
        """Each cell's lowest and highest possible value. They cross where it has none."""
        low, high = np.maximum(self.first, feature.low), np.minimum(self.last, feature.high)
        some = low <= high
        if not feature.unrounded:
            first, last = feature.index_span(low, high)
            some &= first <= last
            low, high = feature.value_at(first), feature.value_at(last)
        some &= feature.possible(low)
        return np.where(some, low, np.inf), np.where(some, high, -np.inf)

    def nearest(
        self, feature: Feature, own: FloatArray, low: FloatArray, high: FloatArray, stay: BoolArray
    ) -> FloatArray:
        """For each own value and each cell, the nearest value within these limits, or NaN."""
        first, last = self.spans(feature)
        low, high = np.maximum(first, low[:, None]), np.minimum(last, high[:, None])
        nearest = np.where(low <= high, np.minimum(np.maximum(own[:, None], low), high), np.nan)
        stays = np.flatnonzero(stay)
        nearest[stays, self.of(own[stays])] = own[stays]
        return nearest


def every_value(feature: Feature) -> FloatArray | None:
    """All values that advice, or going further than it, can lead to. None if they are too many."""
    if feature.values is not None:
        return feature.values
    grid = feature.without_step
    first, last = grid.index_span(np.array(grid.low), np.array(grid.high))
    if _leaves_its_grid(feature) or last - first >= MOST_LISTED:
        return None
    return grid.value_at(np.arange(float(first), float(last) + 1))


def _leaves_its_grid(feature: Feature) -> bool:
    return feature.unrounded or bool((feature.step or 0) * Fraction(10) ** feature.decimals % 1)


def find_cells(
    structure: Structure,
    space: FeatureSpace,
    people: FloatArray,
    cuts: Mapping[int, FloatArray | None],
) -> list[Cells]:
    """Cells that cover these people's own values and all that they may change to.

    `cuts` has each input that matters: its thresholds, or None where its every value counts.
    """
    inputs: list[list[int]] = [[] for _ in space.features]
    for at in cuts:
        inputs[structure.inputs[at].column].append(at)
    probes = [
        _Probe(
            space.features[j], structure, {at: cuts[at] for at in inputs[j]}, people[:, j], loose
        )
        for j, loose in enumerate(structure.loose(space).tolist())
    ]
    for turn in range(_MOST_ROUNDS):
        wanted = {j: probe.wanted for j, probe in enumerate(probes) if len(probe.wanted)}
        if not wanted:
            return [probe.cells() for probe in probes]
        for j, numbers in push(structure, people[0], wanted, inputs).items():
            probes[j].learn(numbers, turn)
    raise Unreadable("its thresholds could not be traced back to the features")


def push(
    structure: Structure,
    row: FloatArray,
    values: Mapping[int, FloatArray],
    inputs: Sequence[Sequence[int] | IntArray],
) -> dict[int, FloatArray]:
    """Each feature's `inputs` at its `values`. One row tries a value of every feature at once."""
    parts = {
        j: [np.zeros((0 if len(inputs[j]) else len(values[j]), len(inputs[j])))] for j in values
    }
    used = [j for j in values if len(inputs[j])]
    if max((len(values[j]) * len(inputs[j]) for j in used), default=0) > MOST_ENTRIES:
        raise Unreadable("one of its features has too many values and inputs")
    step = max(200, 4_000_000 // (len(row) + len(structure.inputs)))
    for start in range(0, max((len(values[j]) for j in used), default=0), step):
        now = {j: values[j][start : start + step] for j in used if len(values[j]) > start}
        points = np.tile(row, (max(map(len, now.values())), 1))
        for j, some in now.items():
            points[: len(some), j] = some
        numbers = structure.numbers(points, np.concatenate([inputs[j] for j in now]))
        blocks = np.split(numbers, np.cumsum([len(inputs[j]) for j in now])[:-1], axis=1)
        for (j, some), block in zip(now.items(), blocks, strict=True):
            parts[j].append(block[: len(some)].copy())
    return {j: np.vstack(some) for j, some in parts.items()}


class _Probe:
    """The values of one feature tried so far, narrowing in on each place where a cut is crossed.

    Two neighbours on the same side of every cut have only such values between them.
    """

    def __init__(
        self,
        feature: Feature,
        structure: Structure,
        cuts: Mapping[int, FloatArray | None],
        own: FloatArray,
        loose: bool,
    ) -> None:
        self.feature, self.grid, self.cuts = feature, feature.without_step, cuts
        self.loose, self.any_float = loose, loose or _leaves_its_grid(feature)
        self.ranges = (feature.mutable or loose) and not feature.coded
        self.values, self.numbers = np.zeros(0), np.zeros((0, len(cuts)))
        self.wanted = np.unique(np.concatenate([own, self._seeds(structure)]))

    def learn(self, numbers: FloatArray, turn: int) -> None:
        """Take in the inputs at the values wanted, and choose the next."""
        values = np.concatenate([self.values, self.wanted])
        order = np.argsort(values)
        self.values, self.numbers = values[order], np.vstack([self.numbers, numbers])[order]
        self.wanted = self.wanted[:0]
        if not (self.ranges and self.cuts):
            return
        at = np.flatnonzero(self._differ() & (self.values[:-1] != MISSING))
        low, high = self._beside(self.values[at], 1), self._beside(self.values[at + 1], -1)
        apart = (low > self.values[at]) & (high < self.values[at + 1]) & (low <= high)
        at, low, high = at[apart], low[apart], high[apart]
        if len(at):
            # Interpolation nearly always lands on the cut. Sections make sure of progress.
            guesses = self._crossings(at)
            shares = np.linspace(0, 1, 3 if turn < 2 else 17)[1:-1, None]
            tries = [self._beside(guesses, 1), self._beside(guesses, -1), self._onto(guesses)]
            tries.append(self._sections(low, high, shares).ravel())
            self.wanted = np.setdiff1d(np.concatenate(tries), self.values)
            self.wanted = self.wanted[self.wanted > self.values[at[0]]]

    def cells(self) -> Cells:
        values, numbers, feature = self.values, self.numbers, self.feature
        starts = np.append(True, self._differ() | (values[:-1] == MISSING))
        if feature.mutable:
            alone = np.isin(values, feature.special) | feature.coded
            starts |= alone | np.append(False, alone[:-1])
        at = np.flatnonzero(starts)
        first, last, numbers = values[at], values[np.append(at[1:], len(values)) - 1], numbers[at]
        if first[0] != MISSING:
            first, last = np.append(MISSING, first), np.append(MISSING, last)
            numbers = np.vstack([numbers[:1], numbers])
        return Cells(first, last, np.array(list(self.cuts), dtype=np.intp), numbers)

    def _seeds(self, structure: Structure) -> FloatArray:
        feature, grid = self.feature, self.grid
        inputs = [structure.inputs[at] for at in self.cuts]
        if self.loose:
            ends = [] if feature.coded else [-_ANY_NUMBER, _ANY_NUMBER]
            if inputs and (feature.coded or not all(one.monotone for one in inputs)):
                raise Unreadable(f"it treats the derived column {feature.name!r} as a category")
            return np.concatenate([feature.trained, ends])
        if not feature.mutable:
            return np.zeros(0)
        if feature.values is not None:
            return feature.values
        if any(not one.monotone and one.knots is None for one in inputs):
            if (values := every_value(feature)) is None:
                raise Unreadable(f"its use of the number {feature.name!r} follows no order")
            return values
        knots = [one.knots for one in inputs if one.knots is not None]
        marks = np.unique(np.concatenate([feature.special, [grid.low, grid.high], *knots]))
        marks = np.concatenate([marks, (marks[1:] + marks[:-1]) / 2])
        trained = feature.trained[:: len(feature.trained) // _FIRST_VALUES + 1]
        near = self._beside(marks, -1), self._onto(marks), self._beside(marks, 1)
        seeds: FloatArray = np.concatenate([*near, self._onto(trained)])
        return np.clip(seeds, grid.low, grid.high)

    def _differ(self) -> BoolArray:
        """Whether each value and the next lie on different sides of some cut."""
        sides = self.numbers.copy()
        for column, cuts in zip(sides.T, self.cuts.values(), strict=True):
            if cuts is not None:
                column[:] = np.where(np.isnan(column), np.nan, np.searchsorted(cuts, column))
        absent = np.isnan(sides)
        differ: BoolArray = ((sides[1:] != sides[:-1]) & ~(absent[1:] & absent[:-1])).any(axis=1)
        return differ

    def _crossings(self, at: IntArray) -> FloatArray:
        """Where a straight line from each of these values to the next would cross each cut."""
        found = [np.zeros(0)]
        for column, cuts in zip(self.numbers.T, self.cuts.values(), strict=True):
            known = at[np.isfinite(column[at]) & np.isfinite(column[at + 1])]
            if cuts is None or not len(known):
                continue
            ends = np.union1d(known, known + 1)
            ends = ends if column[ends[0]] <= column[ends[-1]] else ends[::-1]
            guesses = np.interp(cuts, column[ends], self.values[ends], np.nan, np.nan)
            guesses = guesses[np.isfinite(guesses)]
            found.append(guesses[np.isin(np.searchsorted(self.values, guesses) - 1, known)])
            # A cut that a value lies on is crossed just after it.
            found.append(self.values[ends[np.isin(column[ends], cuts)]])
        return np.concatenate(found)

    def _onto(self, values: FloatArray) -> FloatArray:
        return values if self.any_float else self.grid.value_at(self.grid.nearest_index(values))

    def _beside(self, values: FloatArray, way: int) -> FloatArray:
        """The next value that the feature can have, upwards or downwards."""
        beyond: FloatArray = np.nextafter(values, way * np.inf)
        if self.any_float:
            return beyond if self.loose else np.clip(beyond, self.grid.low, self.grid.high)
        return self._onto(self.grid.value_at(self.grid.index_span(beyond, beyond)[way < 0]))

    def _sections(self, low: FloatArray, high: FloatArray, shares: FloatArray) -> FloatArray:
        if not self.any_float:
            return self._onto(low + (high - low) * shares)
        # In the order of their bits, floats of any size are 64 halvings apart.
        first, last = (np.sign(x).astype(np.int64) * np.abs(x).view(np.int64) for x in (low, high))
        rank = first + 2 * ((last // 2 - first // 2) * shares).astype(np.int64)
        rank = np.clip(rank, first, last)
        sections: FloatArray = np.sign(rank) * np.abs(rank).view(np.float64)
        return sections
