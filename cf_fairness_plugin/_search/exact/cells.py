"""Cut each feature's values into cells, in which trees do not change and linear terms are straight.

The cuts are found by pushing values through the model's own transformers, so they take in every
rounding on the way.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from cf_fairness_adapters.reading.forms import DOUBLE, Trees, Unreadable
from cf_fairness_plugin._core.arrays import (
    MISSING,
    BoolArray,
    FloatArray,
    IntArray,
    members_of,
    slices,
)
from cf_fairness_plugin._model.structure import Score, Structure
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.exact.curves import Polyline
from cf_fairness_plugin._table.fields import LARGEST

MOST_LISTED = 50_000
"""An input that follows no order of a number is tried on every value, up to this many."""
MOST_ENTRIES = 50_000_000
"""The size of any one feature's table, which keeps it under 400 MB."""
NEVER = -1e60
"""A linear term at a value of a derived column that the model cannot take."""
_ANY_NUMBER = 1e30
"""A derived column may lie anywhere. This is beyond any threshold, and fits 32 bits."""
_FIRST_VALUES = 64
_MOST_FIXED_ENTRIES = 1_000_000
"""A fixed feature with a larger table gets cells only for the values that people have."""
_MOST_ROUNDS = 70
"""Each round at least halves every gap, and a float has 64 bits."""
_CURVE_TOLERANCE = 2e-7, 2e-5
"""How closely a curved input is followed, as a share of its spread, in 64 bits and in 32."""


@dataclass(frozen=True)
class Cells:
    """One feature's cells in order, each from `first` to `last`. Cell 0 is for a missing value."""

    first: FloatArray
    last: FloatArray
    inputs: IntArray
    """The model's inputs that depend on this feature."""
    numbers: FloatArray
    """(cells, inputs): their values at the start of each cell."""
    gains: FloatArray
    """(cells, linear scores, 3): a term's height at the cell's anchor, its slope and its error."""
    size: FloatArray
    """(linear scores, 2): the size of what the model adds up, and its growth with the value's."""
    is_solid: bool
    """Whether a cell also stands for the values between those on the feature's grid."""
    knows_missing: bool = False
    """Whether cell 0 has been tried, which the model may not allow."""

    def __len__(self) -> int:
        return len(self.first)

    @property
    def anchors(self) -> FloatArray:
        """The value in each cell that is nearest to zero, where a line loses no digits."""
        anchors: FloatArray = np.clip(0.0, self.first, self.last)
        return anchors

    def of(self, values: FloatArray) -> IntArray:
        """The cell of each value."""
        return np.searchsorted(self.first, values, side="right") - 1

    def covers(self, feature: Feature, values: FloatArray) -> BoolArray:
        """Whether each value has a cell that stands for it."""
        at = self.of(values)
        inside: BoolArray = values <= self.last[at]
        if not self.is_solid:
            inside &= (values == self.first[at]) | feature.without_step.possible(values)
        return inside if self.knows_missing else inside & (at > 0)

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

    def including(self, values: FloatArray, numbers: FloatArray, weights: FloatArray) -> Cells:
        """The same, with a cell of its own for each of these sorted values."""
        if not np.isfinite(heights := _heights(numbers, weights)).all():
            raise Unreadable("its inputs are not finite for everyone's own values")
        at = self.of(values)
        inside = values < self.last[at]
        first = np.concatenate([values, np.nextafter(values[inside], np.inf), self.first])
        last = np.concatenate([values, self.last[at[inside]], self.last])
        rows = np.concatenate([len(self) + np.arange(len(values)), at[inside], range(len(self))])
        first, kept = np.unique(first, return_index=True)
        last = np.minimum(last[kept], np.append(np.nextafter(first[1:], -np.inf), np.inf))
        own = np.stack([heights, 0 * heights, 0 * heights], axis=2)
        gains = np.vstack([self.gains, own])[rows[kept]]
        moved = np.clip(0.0, first, last) - np.append(self.anchors, values)[rows[kept]]
        gains[:, :, 0] += gains[:, :, 1] * moved[:, None]
        return replace(
            self,
            first=first,
            last=last,
            numbers=np.vstack([self.numbers, numbers])[rows[kept]],
            gains=gains,
            knows_missing=self.knows_missing or values[0] == MISSING,
        )


def _heights(numbers: FloatArray, weights: FloatArray) -> FloatArray:
    """Each linear score's term. An input that only trees use may be NaN."""
    used = weights.any(axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        heights: FloatArray = numbers[:, used] @ weights[used]
    return heights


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


def splits_by_input(trees: Trees) -> dict[int, IntArray]:
    """The nodes that split on each input that is used."""
    inner = np.flatnonzero(trees.left >= 0)
    groups = members_of(trees.input[inner])
    return {at: inner[members] for at, members in enumerate(groups) if len(members)}


def weights_of(structure: Structure, scores: Sequence[Score]) -> FloatArray:
    """(inputs, linear scores): the weight of each input in each of these scores that is linear."""
    lines = [score.terms for score in scores if not isinstance(score.terms, Trees)]
    return np.array(lines, dtype=float).reshape(len(lines), len(structure.inputs)).T


def find_cells(
    structure: Structure,
    scores: Sequence[Score],
    space: FeatureSpace,
    derived: Mapping[int, FloatArray | None],
) -> list[Cells]:
    """Cells that cover the training data's range, and all that anyone may change to.

    `derived` has the derived columns that can change, each with its values if they are few.
    """
    weights = weights_of(structure, scores)
    cuts: list[dict[int, FloatArray | None]] = [{} for _ in space.features]
    for at, some in _cuts(structure, scores, weights).items():
        cuts[structure.inputs[at].column][at] = some
    probes = [
        _Probe(feature, structure, cuts[j], j in derived, derived.get(j))
        for j, feature in enumerate(space.features)
    ]
    row, inputs = example_row(space), [list(some) for some in cuts]
    for turn in range(_MOST_ROUNDS):
        wanted = {j: probe.wanted for j, probe in enumerate(probes) if len(probe.wanted)}
        for j, numbers in push(structure, row, wanted, inputs).items():
            probes[j].learn(numbers, turn)
    if any(len(probe.wanted) for probe in probes):
        raise Unreadable("its thresholds could not be traced back to the features")

    is_short = any(
        score.precision > DOUBLE for score in scores if not isinstance(score.terms, Trees)
    )
    curves = {
        j: curve
        for j, probe in enumerate(probes)
        if (curve := probe.polyline(weights, _CURVE_TOLERANCE[is_short])) is not None
    }
    while wanted := {j: curve.wanted for j, curve in curves.items() if len(curve.wanted)}:
        curved = {j: probes[j].inputs[probes[j].curved(weights)] for j in wanted}
        for j, numbers in push(structure, row, wanted, curved).items():
            curves[j].learn(numbers)
    return [probe.cells(weights, curves.get(j)) for j, probe in enumerate(probes)]


def example_row(space: FeatureSpace) -> FloatArray:
    """A row that the model can take."""
    return np.array([feature.trained[0] for feature in space.features])


def _cuts(
    structure: Structure, scores: Sequence[Score], weights: FloatArray
) -> dict[int, FloatArray | None]:
    """Each input that matters: its thresholds, or None where its every value counts."""
    cuts: dict[int, FloatArray | None] = {}
    for at in np.flatnonzero(weights.any(axis=1)).tolist():
        one = structure.inputs[at]
        cuts[at] = np.zeros(0) if one.monotone and one.knots is None else None
    for trees in [score.terms for score in scores if isinstance(score.terms, Trees)]:
        listed = set(trees.input[list(trees.categories)].tolist())
        for at, nodes in splits_by_input(trees).items():
            known = None if at in listed else cuts.get(at, np.zeros(0))
            more = [trees.threshold[nodes], trees.blanks.get(at, ())]
            cuts[at] = None if known is None else np.unique(np.concatenate([known, *more]))
    return cuts


def push(
    structure: Structure,
    row: FloatArray,
    values: Mapping[int, FloatArray],
    inputs: Mapping[int, IntArray] | Sequence[Sequence[int] | IntArray],
) -> dict[int, FloatArray]:
    """Each feature's `inputs` at its `values`. One row tries a value of every feature at once."""
    parts = {
        j: [np.zeros((0 if len(inputs[j]) else len(values[j]), len(inputs[j])))] for j in values
    }
    used = [j for j in values if len(inputs[j])]
    if max((len(values[j]) * len(inputs[j]) for j in used), default=0) > MOST_ENTRIES:
        raise Unreadable("one of its features has too many values and inputs")
    longest = max((len(values[j]) for j in used), default=0)
    for part in slices(longest, len(row) + len(structure.inputs), 4_000_000, least=200):
        now = {j: values[j][part] for j in used if len(values[j]) > part.start}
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
        follows: bool,
        listed: FloatArray | None,
    ) -> None:
        self.feature, self.cuts, self.follows = feature, cuts, follows
        self.inputs = np.array(list(cuts), dtype=np.intp)
        self.forms = [structure.inputs[at] for at in cuts]
        self.is_ordered = all(one.monotone or one.knots is not None for one in self.forms)
        self.grid = grid = feature.without_step
        self.any_float = follows or _leaves_its_grid(feature)
        if not follows and (feature.mutable or feature.coded):
            listed = feature.values
        if listed is None and not (follows or feature.mutable) and not self.is_ordered:
            listed = feature.trained
        if listed is None and self.is_ordered:
            low, high = min(grid.low, feature.trained[0]), max(grid.high, feature.trained[-1])
            self.grid = replace(grid, low=low, high=high, values=None)
            self.any_float |= grid.values is not None
        self.ranges = listed is None
        self.values, self.numbers = np.zeros(0), np.zeros((0, len(cuts)))
        self.wanted = np.unique(self._seeds() if listed is None else self._listed(listed))

    def learn(self, numbers: FloatArray, turn: int) -> None:
        """Take in the inputs at the values wanted, and choose the next."""
        values = np.concatenate([self.values, self.wanted])
        order = np.argsort(values)
        self.values, self.numbers = values[order], np.vstack([self.numbers, numbers])[order]
        self.wanted = self.wanted[:0]
        if not (self.ranges and self.cuts):
            return
        at = np.flatnonzero(self._differ())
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

    def curved(self, weights: FloatArray) -> BoolArray:
        """Which inputs of a linear score change within cells, and not in a straight line."""
        bends = [
            one.line is None and cuts is not None
            for one, cuts in zip(self.forms, self.cuts.values(), strict=True)
        ]
        varies = (self.numbers != self.numbers[:1]).any(axis=0)
        curved: BoolArray = np.array(bends, bool) & varies & weights[self.inputs].any(axis=1)
        return curved & self.ranges

    def polyline(self, weights: FloatArray, tolerance: float) -> Polyline | None:
        """The start of a line through the curved inputs, if there are any."""
        if not (curved := self.curved(weights)).any():
            return None
        numbers, usual = self.numbers[:, curved], self._is_usual(self.values)
        typical = numbers[
            usual
            & (self.values >= self.feature.trained[0])
            & (self.values <= self.feature.trained[-1])
        ]
        spread = np.ptp(
            np.nan_to_num(typical if len(typical) else numbers, posinf=0, neginf=0), axis=0
        )
        refined = ~self._starts()[1:] & (usual[1:] | usual[:-1])
        return Polyline(self.values, numbers, refined, tolerance * spread, self._onto, tolerance)

    def cells(self, weights: FloatArray, curve: Polyline | None) -> Cells:
        at, own = np.flatnonzero(self._starts()), weights[self.inputs]
        first, last = self.values[at], self.values[np.append(at[1:], len(self.values)) - 1]
        numbers, curved = self.numbers[at], self.curved(weights)
        slopes = errors = np.zeros((len(at), own.shape[1]))
        if curve is not None:
            cell = np.searchsorted(first, curve.values, side="right") - 1
            first, numbers = curve.values, numbers[cell]
            last = np.clip(np.append(self._beside(first[1:], -1), np.inf), first, last[cell])
            is_wide = (first < last)[:, None]
            rates = np.where(is_wide, curve.slopes, 0)
            numbers[:, curved] = curve.heights + rates * (np.clip(0, first, last) - first)[:, None]
            slopes, errors = (
                rates @ own[curved],
                np.where(is_wide, curve.errors, 0) @ np.abs(own[curved]),
            )
        if self.follows and self.ranges:
            first, last = np.append(-LARGEST, first[1:]), np.append(last[:-1], LARGEST)
        # A straight input is worked out from its line, which is exact where its numbers are.
        lines = np.array([one.line or (0, 0) for one in self.forms], float).reshape(-1, 2)
        is_line = np.array([one.line is not None and one.monotone for one in self.forms], bool)
        is_line &= own.any(axis=1)
        is_wide, terms = (first < last)[:, None], numbers
        if is_line.any():
            on_line = np.clip(0, first, last)[:, None] * lines[:, 0] + lines[:, 1]
            terms = np.where(is_line & is_wide, on_line, numbers)
            slopes = slopes + is_wide * (lines[is_line, 0] @ own[is_line])
        gains = np.stack([_heights(terms, own), slopes, errors], axis=2)
        is_finite = np.isfinite(gains).all(axis=(1, 2))
        if not (self.follows or is_finite.all()):
            raise Unreadable("its inputs are not finite for every value that the rules allow")
        gains[~is_finite] = NEVER, 0, 0
        usual = is_finite & (self._is_usual(first) | self._is_usual(last) | (first * last < 0))
        size = _heights(np.abs(terms[usual] * ~is_line), np.abs(own)).max(axis=0, initial=0)
        # Scaling may cancel most digits of a value, and rounds before it does.
        growth, offset = np.abs(lines[is_line]).T @ np.abs(own[is_line])
        return Cells(
            np.append(MISSING, first),
            np.append(MISSING, last),
            self.inputs,
            np.vstack([numbers[:1], numbers]),
            np.vstack([0 * gains[:1], gains]),
            np.column_stack([size + offset, growth]),
            not self.ranges
            or (self.is_ordered and self.any_float)
            or (curve is None and all(one.monotone for one in self.forms)),
        )

    def _is_usual(self, values: FloatArray) -> BoolArray:
        """Whether each value is of a size that a derived column can be expected to have."""
        low, high = self.feature.trained[[0, -1]]
        usual: BoolArray = (values >= low - (high - low)) & (values <= high + 3 * (high - low))
        return usual | (not self.follows)

    def _starts(self) -> BoolArray:
        """Whether a cell starts at each value."""
        alone = self.feature.is_special(self.values) & (not self.follows) | (not self.ranges)
        starts: BoolArray = np.append(True, self._differ() | alone[:-1]) | alone
        return starts

    def _listed(self, values: FloatArray) -> FloatArray:
        feature = self.feature
        if (
            not (feature.mutable or self.follows)
            and len(values) * len(self.cuts) > _MOST_FIXED_ENTRIES
        ):
            return values[:1]
        trained = feature.trained if feature.discrete else feature.trained[:1]
        return np.concatenate([values, trained, feature.special])

    def _seeds(self) -> FloatArray:
        feature, grid = self.feature, self.grid
        if not self.is_ordered:
            if self.follows:
                raise Unreadable(f"it treats the derived column {feature.name!r} as a category")
            if (values := every_value(feature)) is None:
                raise Unreadable(f"its use of the number {feature.name!r} follows no order")
            return values
        knots = [one.knots for one in self.forms if one.knots is not None]
        marks = np.unique(np.concatenate([feature.special, [0, grid.low, grid.high], *knots]))
        marks = marks[np.abs(marks) < _ANY_NUMBER]
        marks = np.concatenate([marks, (marks[1:] + marks[:-1]) / 2])
        trained = feature.trained[:: len(feature.trained) // _FIRST_VALUES + 1]
        near = self._beside(marks, -1), self._onto(marks), self._beside(marks, 1)
        seeds: FloatArray = np.concatenate([*near, self._onto(trained)])
        if not self.follows:
            return np.clip(seeds, grid.low, grid.high)
        far = np.geomspace(np.abs(feature.trained).max() or 1, _ANY_NUMBER, _FIRST_VALUES)
        return np.concatenate([seeds, far, -far])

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
            return beyond if self.follows else np.clip(beyond, self.grid.low, self.grid.high)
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
