"""Shapley values of any score, from the scores of rows that mix two others."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.special import beta

from cf_fairness_plugin._core.arrays import (
    MISSING,
    BoolArray,
    FloatArray,
    IntArray,
    merge_equal,
    slices,
)

Score = Callable[[FloatArray], FloatArray]
Completion = Callable[[FloatArray, FloatArray], FloatArray]
"""From people and their points to the points with their derived columns worked out."""


def is_exact(players: int, mixtures: int) -> bool:
    """Whether this many mixtures of a pair of rows are enough to try them all."""
    return bool(2**players <= max(mixtures, 2 * players))


def shuffled_players(rows: int, features: int) -> IntArray:
    """A fixed order of the features for each row, so that the errors of estimates cancel."""
    return np.argsort(np.random.default_rng(0).random((rows, features)), axis=1)


def mixed_values(
    score: Score,
    present: FloatArray,
    absent: FloatArray,
    player: IntArray,
    mixtures: int,
    complete: Completion | None = None,
) -> FloatArray:
    """For each pair of rows, each cell's part of `present`'s score less `absent`'s.

    `player` numbers each cell's player from zero, and a player's cells each get its whole value.
    With too few `mixtures` to be exact, fixed orders of the players are walked both ways. The
    values then still add up, and are still exact where features interact at most in pairs.
    """
    playing, factors = _design(int(player.max(initial=0)) + 1, mixtures)
    values, width = np.zeros((len(present), playing.shape[1])), present.shape[1]
    for part in slices(len(present), len(playing) * width):
        taken = playing[:, player[part]]
        mixed = np.where(taken, present[part], absent[part]).reshape(-1, width)
        if complete is not None:
            whole = complete(np.tile(absent[part], (len(playing), 1)), mixed)
            mixed = np.where(whole == MISSING, mixed, whole)
        # Wherever the two rows agree in a feature, their mixtures repeat.
        first, inverse = merge_equal(mixed)
        scores = score(mixed[first])[inverse].reshape(len(playing), -1)
        values[part] = (scores - scores[0]).T @ factors
    return np.take_along_axis(values, player, axis=1)


@cache
def _design(players: int, mixtures: int) -> tuple[BoolArray, FloatArray]:
    """Who plays in each mixture, and the factor of its score in each player's value."""
    if is_exact(players, mixtures):
        playing = (np.arange(2**players)[:, None] >> np.arange(players)) & 1 == 1
        others = playing.sum(axis=1, keepdims=True) - playing
        return playing, np.where(playing, 1, -1) * beta(others + 1, players - others)
    orders = shuffled_players(max(mixtures // (2 * players), 1), players)
    places = np.vstack([orders, players - 1 - orders])[:, None, :]
    count = np.arange(players + 1)[None, :, None]
    # A player gains the score just after joining, less the score just before.
    factors = ((places == count - 1) * 1.0 - (places == count)) / len(places)
    playing, inverse = np.unique((places < count).reshape(-1, players), axis=0, return_inverse=True)
    summed = np.zeros(playing.shape)
    np.add.at(summed, inverse.ravel(), factors.reshape(-1, players))
    return playing, summed
