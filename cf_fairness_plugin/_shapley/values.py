"""Shapley values of the user's model: from its structure if it can be read, or else by mixing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from cf_fairness_adapters.reading.forms import Unreadable
from cf_fairness_plugin._core.arrays import FloatArray, IntArray, distinct_rows, members_of, slices
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._model.reading import read_structure
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._shapley.mixing import (
    Completion,
    Score,
    is_exact,
    mixed_values,
    shuffled_players,
)
from cf_fairness_plugin._shapley.structure import StructureGame, slopes

Tick = Callable[[int], object]
"""Is told how many more rows are done."""

_PAIRS_AT_ONCE = 64
"""Pairs go to a game as the diagonal of a square of weights, which is best kept small."""
_INPUTS_A_FEATURE = 100
"""Room is left for an encoder to make this many of the model's inputs from one feature."""
_FEW_FEATURES = 6
"""With no more than these, every mixture can be tried, which is exact on any scale."""
_STRAIGHT = 1e-3
"""Slopes that agree within this share of their size are one slope."""


class ShapleyValues:
    """Each feature's part of a difference in `score`. No value depends on a seed.

    Without a `score`, it is the model's own additive score, such as log-odds, points or a forest's
    probability, or else its margin. The reading of the model is checked on the rows `known`.
    `mixtures` is the most that may be tried of one pair of rows, where the model must be asked.
    """

    def __init__(self, model: Model, known: FloatArray, score: Score | None = None) -> None:
        self._score, self._is_own = score or model.margin, score is None
        self._game: StructureGame | None = None
        self._unit = 1.0
        self.is_estimated = False
        """Whether there were too few mixtures to try them all, in any call so far."""
        self.is_scaled = False
        """Whether values that are exact for an additive score were scaled to a curved one."""
        if not self._is_own and known.shape[1] <= _FEW_FEATURES:
            return
        with suppress(Unreadable):
            structure = read_structure(model)
            # With several classes, no one hurdle decides a probability.
            if self._is_own or len(structure.hurdles) == 1:
                game = StructureGame(structure, known.shape[1])
                totals, self._game = game.checked_totals(known), game
                if self._is_own and len(structure.hurdles) == 1:
                    self._unit = _unit(totals[:, 0], model, known)
                self.is_scaled = any(score.curve for score in structure.hurdles[0].scores)

    @property
    def is_read(self) -> bool:
        return self._game is not None

    def against(
        self, people: FloatArray, background: FloatArray, mixtures: int, tick: Tick
    ) -> FloatArray:
        """Each person's score less the background's mean score, by feature."""
        first, inverse = distinct_rows(people)
        values, alike = np.zeros((len(first), people.shape[1])), np.bincount(inverse)
        if self._game is None:
            pieces = self._mixed_against(people[first], background, mixtures)
        else:
            pieces = self._read_against(self._game, people[first], background)
        for part, own in pieces:
            values[part] = own
            tick(int(alike[part].sum()))
        return values[inverse]

    def paired(
        self, rows: FloatArray, scores: FloatArray, pairs: IntArray, mixtures: int
    ) -> FloatArray:
        """For each pair of positions in `rows`, the first's score less the second's, by feature."""
        values = np.zeros((len(pairs), rows.shape[1]))
        if self._game is None:
            present, absent = rows[pairs.T]
            return self._mixed(present, absent, shuffled_players(*values.shape), mixtures)
        for part in slices(len(pairs), _INPUTS_A_FEATURE * rows.shape[1]):
            used, place = np.unique(pairs[part], return_inverse=True)
            scored, place = self._game.scored(rows[used]), place.reshape(-1, 2)
            for block in slices(len(place), 1, _PAIRS_AT_ONCE):
                one, other = map(scored.take, place[block].T)
                scale = self._slopes(one.totals, other.totals, *scores[pairs[part][block].T])
                values[part][block] = self._game.values(one, other, np.diag(np.diag(scale)))
        return values

    def of_changes(
        self, space: FeatureSpace, people: FloatArray, points: FloatArray, mixtures: int
    ) -> FloatArray:
        """Each point's score less its person's, by feature.

        Only changed features play. A derived column follows them and leaves them its effect,
        unless the point came from a method that moved it freely.
        """
        follows = (space.complete(people, points) == points).all(axis=1)
        changed = (people != points) & ~(space.derived & follows[:, None])
        values, kinds = np.zeros(people.shape), np.column_stack([changed.sum(axis=1), follows])
        for who in members_of(distinct_rows(kinds)[1]):
            complete = space.complete if follows[who[0]] else None
            player = np.maximum(np.cumsum(changed[who], axis=1) - 1, 0)
            own = self._mixed(points[who], people[who], player, mixtures, complete)
            values[who] = own * changed[who]
        return values

    def _read_against(
        self, game: StructureGame, people: FloatArray, background: FloatArray
    ) -> Iterator[tuple[slice, FloatArray]]:
        others, (count, width) = game.scored(background), background.shape
        theirs = None if self._is_own else self._score(background)
        for part in slices(len(people), _INPUTS_A_FEATURE * (width + count)):
            rows = game.scored(people[part])
            weights = np.full((len(rows.totals), count), self._unit / count)
            if theirs is not None:
                shown = self._score(people[part])
                weights *= self._slopes(rows.totals, others.totals, shown, theirs)
            yield part, game.values(rows, others, weights)

    def _mixed_against(
        self, people: FloatArray, background: FloatArray, mixtures: int
    ) -> Iterator[tuple[slice, FloatArray]]:
        count, width = background.shape
        players = shuffled_players(count, width)
        for part in slices(len(people), count * width * mixtures):
            present, each = np.repeat(people[part], count, 0), (len(people[part]), 1)
            pairs = self._mixed(
                present, np.tile(background, each), np.tile(players, each), mixtures
            )
            yield part, pairs.reshape(-1, count, width).mean(axis=1)

    def _slopes(self, totals: FloatArray, others: FloatArray, *shown: FloatArray) -> FloatArray:
        scale = slopes(totals[:, 0], others[:, 0], *shown)
        self.is_scaled |= bool(np.ptp(scale) > _STRAIGHT * np.abs(scale).max())
        return scale

    def _mixed(
        self,
        present: FloatArray,
        absent: FloatArray,
        player: IntArray,
        mixtures: int,
        complete: Completion | None = None,
    ) -> FloatArray:
        self.is_estimated |= not is_exact(int(player.max(initial=0)) + 1, mixtures)
        return mixed_values(self._score, present, absent, player, mixtures, complete)


def _unit(totals: FloatArray, model: Model, rows: FloatArray) -> float:
    """The factor that turns a structure's total into an output that the user knows, if any does."""
    unit = 1.0
    # Both outputs fit a total that has only two values, as in a full-grown tree. The margin is then
    # the unit only if it is the total itself.
    for output in (model.margin, model.score) if np.ptp(totals) else ():
        shown = output(rows)
        slope = np.cov(totals, shown)[0, 1] / np.var(totals, ddof=1)
        if slope > 0 and np.ptp(shown - slope * totals) < _STRAIGHT * np.ptp(shown):
            if abs(slope - 1) < _STRAIGHT:
                return 1.0
            unit = float(slope)
    return unit
