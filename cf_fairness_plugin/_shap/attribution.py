"""The three games behind SHAP context. Each mixes two rows' features and scores the mixture."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cf_fairness_adapters.shapley import is_exact, shapley_values
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, distinct_rows, slices

ROWS_A_QUESTION = 1_500_000
"""About how many rows each of the three questions may show to the model."""


@dataclass
class Attributor:
    """Shapley values of `score`. `exact` stays true until something has to be estimated."""

    score: Callable[[FloatArray], FloatArray]
    seed: int
    exact: bool = True

    def against_background(
        self, people: FloatArray, background: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Each person's score less the background's mean score, by feature."""
        first, inverse = distinct_rows(people)
        count = len(background)
        present, absent = np.repeat(people[first], count, 0), np.tile(background, (len(first), 1))
        values, base = self._explain(present, absent, lambda s: s.reshape(-1, count).mean(axis=1))
        return values[inverse], base[inverse]

    def of_changes(self, people: FloatArray, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each point's score less its person's, by feature. Only changed features play."""
        changed, values = people != points, np.zeros(people.shape)
        for count in np.unique(changed.sum(axis=1)):
            who = np.flatnonzero(changed.sum(axis=1) == count)
            player = np.maximum(np.cumsum(changed[who], axis=1) - 1, 0)
            if count:
                own, _ = self._explain(
                    points[who], people[who], None, player, len(who) / len(people)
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
    ) -> tuple[FloatArray, FloatArray]:
        """`player` gives each cell's player. By default, each feature is one."""
        of_cell = np.arange(present.shape[1]) if player is None else player
        players = int(of_cell.max()) + 1

        def game(coalitions: BoolArray) -> FloatArray:
            scores = []
            for part in slices(len(coalitions), present.size):
                taken = coalitions[part][:, of_cell].reshape(
                    len(coalitions[part]), -1, present.shape[1]
                )
                mixed = np.where(taken, present, absent)
                scores += list(
                    self.score(mixed.reshape(-1, present.shape[1])).reshape(len(mixed), -1)
                )
            return np.array(scores if summary is None else [summary(row) for row in scores])

        coalitions = min(int(ROWS_A_QUESTION * share / len(present)), 1_024)
        self.exact &= is_exact(players, coalitions)
        return shapley_values(game, players, coalitions, self.seed)


def representative(rows: FloatArray, scores: FloatArray, size: int) -> IntArray:
    """Up to `size` rows, evenly spread by score, so that their mean score is nearly everyone's."""
    order = np.lexsort((distinct_rows(rows)[1], scores.round(12)))
    size = min(size, len(rows))
    return order[((np.arange(size) + 0.5) * len(rows) / max(size, 1)).astype(np.intp)]
