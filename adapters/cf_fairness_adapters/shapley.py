"""Shapley values from the shap library, for many games in one pass.

shap's explainers fail on frames with text, and call the model once for each person. So shap only
sees which players are present, and each person is one output of the game.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cf_fairness_adapters.seeding import borrowed_global_state

Game = Callable[[NDArray[np.bool_]], NDArray[np.float64]]
"""From one row of present players for each coalition, to one column of values for each game."""


def is_exact(players: int, coalitions: int) -> bool:
    """Whether this many coalitions are enough to try them all."""
    return bool(2**players <= max(coalitions, 2 * players + 1))


def coalitions_played(players: int, coalitions: int) -> int:
    """The most that `shapley_values` tries. It needs one order of the players, both ways."""
    return int(min(2**players, max(coalitions, 2 * players + 1)))


def shapley_values(
    game: Game, players: int, coalitions: int, seed: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each game's values for each player, and its value with none present.

    With too few `coalitions` to be exact, random orders are walked both ways. The values still
    add up, and are still exact where features interact at most in pairs.
    """
    import shap

    def play(rows: NDArray[np.float64]) -> NDArray[np.float64]:
        distinct, inverse = np.unique(rows > 0.5, axis=0, return_inverse=True)
        return game(distinct)[inverse.ravel()]

    masker = shap.maskers.Independent(np.zeros((1, players)))
    most = coalitions_played(players, coalitions)
    with borrowed_global_state(seed):
        if is_exact(players, coalitions):
            explainer = shap.explainers.Exact(play, masker)
        else:
            explainer = shap.explainers.Permutation(play, masker, seed=seed % 2**32)
        result = explainer(np.ones((1, players)), max_evals=most, batch_size=most, silent=True)
    return np.reshape(result.values, (players, -1)).T, np.ravel(result.base_values)


def explanation(
    values: NDArray[np.float64],
    base: NDArray[np.float64],
    data: Any,
    names: Sequence[str],
    rows: Sequence[Any],
) -> Any:
    """A `shap.Explanation` with one row for each of `rows`."""
    import shap

    return shap.Explanation(
        values,
        base_values=base,
        data=data,
        feature_names=list(names),
        instance_names=[str(row) for row in rows],
    )
