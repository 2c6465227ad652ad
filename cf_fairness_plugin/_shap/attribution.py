"""The three games behind SHAP context. Each mixes two rows' features and scores the mixture."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from cf_fairness_adapters.shapley import coalitions_played, is_exact, shapley_values
from cf_fairness_plugin._core.arrays import (
    MISSING,
    BoolArray,
    FloatArray,
    IntArray,
    distinct_rows,
    members_of,
    slices,
)
from cf_fairness_plugin._rules.space import FeatureSpace

ROWS_A_QUESTION = 1_500_000
"""About how many rows each of the three questions may show to the model."""
# Enough for ten features exactly. More would cost far more than they add.
_MOST_COALITIONS = 1_024

Completion = Callable[[FloatArray, FloatArray], FloatArray]
"""From people and their points to the points with their derived columns worked out."""


@dataclass
class Attributor:
    """Shapley values of `score`. `exact` stays true until something has to be estimated."""

    score: Callable[[FloatArray], FloatArray]
    seed: int
    heartbeat: Callable[[float], object]
    """Told how many questions have been answered, in fractions."""
    exact: bool = True
    _answered: float = field(default=0.0, init=False)

    def against_background(
        self, people: FloatArray, background: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Each person's score less the background's mean score, by feature."""
        first, inverse = distinct_rows(people)
        count = len(background)
        present, absent = np.repeat(people[first], count, 0), np.tile(background, (len(first), 1))
        values, base = self._explain(present, absent, lambda s: s.reshape(-1, count).mean(axis=1))
        return values[inverse], base[inverse]

    def of_changes(
        self, space: FeatureSpace, people: FloatArray, points: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Each point's score less its person's, by feature.

        Only changed features play. A derived column follows them and leaves them its effect,
        unless the point came from a method that moved it freely.
        """
        follows = (space.complete(people, points) == points).all(axis=1)
        changed = (people != points) & ~(space.derived & follows[:, None])
        values, kinds = np.zeros(people.shape), np.column_stack([changed.sum(axis=1), follows])
        for who in members_of(distinct_rows(kinds)[1]):
            count, complete = kinds[who[0], 0], space.complete if follows[who[0]] else None
            player = np.maximum(np.cumsum(changed[who], axis=1) - 1, 0)
            if count:
                own, _ = self._explain(
                    points[who], people[who], None, player, len(who) / len(people), complete
                )
                values[who] = np.take_along_axis(own, player, axis=1) * changed[who]
        return values, self.score(people)

    def between_groups(
        self, one: FloatArray, other: FloatArray, share: float
    ) -> tuple[FloatArray, FloatArray]:
        """One group's mean score less the other's, by feature."""
        # Pair the rows at random, with weights under which every row of a group counts alike.
        cuts = np.union1d(
            np.arange(len(one) + 1) * len(other), np.arange(len(other) + 1) * len(one)
        )
        weight, rng = np.diff(cuts) / cuts[-1], np.random.default_rng(self.seed)
        present = rng.permutation(one)[cuts[:-1] // len(other)]
        absent = rng.permutation(other)[cuts[:-1] // len(one)]
        return self._explain(present, absent, lambda s: (s * weight).sum()[None], None, share)

    def _explain(
        self,
        present: FloatArray,
        absent: FloatArray,
        summary: Callable[[FloatArray], FloatArray] | None,
        player: IntArray | None = None,
        share: float = 1.0,
        complete: Completion | None = None,
    ) -> tuple[FloatArray, FloatArray]:
        """Play this `share` of a question. `player` gives each cell's, by default its feature."""
        of_cell = np.arange(present.shape[1]) if player is None else player
        players = int(of_cell.max()) + 1
        allowed = min(int(ROWS_A_QUESTION * share / len(present)), _MOST_COALITIONS)
        each, end = share / coalitions_played(players, allowed), self._answered + share

        def game(coalitions: BoolArray) -> FloatArray:
            scores = []
            for part in slices(len(coalitions), present.size):
                playing = coalitions[part]
                taken = playing[:, of_cell].reshape(len(playing), -1, present.shape[1])
                mixed = np.where(taken, present, absent).reshape(-1, present.shape[1])
                if complete is not None:
                    whole = complete(np.tile(absent, (len(taken), 1)), mixed)
                    mixed = np.where(whole == MISSING, mixed, whole)
                scores += list(self.score(mixed).reshape(len(taken), -1))
                self._advance(min(self._answered + each * len(taken), end))
            return np.array(scores if summary is None else [summary(row) for row in scores])

        self.exact &= is_exact(players, allowed)
        values = shapley_values(game, players, allowed, self.seed)
        self._advance(end)
        return values

    def _advance(self, answered: float) -> None:
        self._answered = answered
        self.heartbeat(answered)


def representative(rows: FloatArray, scores: FloatArray, size: int) -> IntArray:
    """Up to `size` rows, evenly spread by score, so that their mean score is nearly everyone's."""
    order = np.lexsort((distinct_rows(rows)[1], scores.round(12)))
    size = min(size, len(rows))
    return order[((np.arange(size) + 0.5) * len(rows) / max(size, 1)).astype(np.intp)]
