"""Monotone functions from a model's raw score to its outputs, with their rounding errors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cf_fairness_adapters.reading.forms import Floats, Unreadable

_FAR = 1e30
"""No raw score is this large."""
_SECTIONS = 512


@dataclass(frozen=True)
class Stage:
    """One thing that a model does to a score, such as applying its link or its calibration."""

    function: Callable[[Floats], Floats]
    """It never falls, or it never rises."""
    error: float = 0.0
    """How far the model's own result may lie from the function's."""
    relative_error: float = 0.0
    """A further error, as a share of the result."""
    steepest_at: Any = 0.0
    """Where an error in its argument moves its result the most: one number or an array."""
    plateaus: tuple[float, ...] = ()
    """The results that have no error, since the function is flat there."""


@dataclass(frozen=True)
class Curve:
    """Stages that follow one another. With none, it gives the score itself."""

    stages: tuple[Stage, ...] = ()

    def __call__(self, scores: Floats) -> Floats:
        with np.errstate(all="ignore"):
            for stage in self.stages:
                scores = stage.function(scores)
        return scores

    def then(self, stage: Stage) -> Curve:
        return Curve((*self.stages, stage))

    def times(self, factor: float) -> Curve:
        return self.then(Stage(lambda x: factor * x))

    def complement(self) -> Curve:
        """The other class's probability, or its position."""
        return self.then(Stage(lambda x: 1 - x))

    def passing(self, cutoff: float, *, inclusive: bool) -> Curve:
        """One where the output is above the cut-off or, if `inclusive`, on it. Otherwise zero."""
        passes = np.greater_equal if inclusive else np.greater
        return self.then(Stage(lambda x: 1.0 * passes(x, cutoff), steepest_at=cutoff))

    @property
    def sign(self) -> int:
        """-1 for a curve that falls, and otherwise 1."""
        first, last = self(np.array([-_FAR, _FAR]))
        return -1 if first > last else 1

    def error(self, largest: float) -> float:
        """The most that the stages' absolute errors add up to, for scores up to this size."""
        error, ends = 0.0, np.array([-1.0, 1.0]) * min(largest, _FAR)
        for stage in self.stages:
            at = np.clip(np.append(stage.steepest_at, ends), ends.min(), ends.max())
            moved = np.abs(stage.function(at + error) - stage.function(at - error))
            error, ends = float(moved.max()) + stage.error, stage.function(ends)
        return error

    def bounds(self, least: Floats, most: Floats) -> tuple[Floats, Floats]:
        """The model's lowest and highest output for scores from `least` to `most`."""
        with np.errstate(all="ignore"):
            for stage in self.stages:
                one, other = stage.function(least), stage.function(most)
                least, most = np.minimum(one, other), np.maximum(one, other)
                if stage.error or stage.relative_error:
                    least, most = least - _error(stage, least), most + _error(stage, most)
        return least, most

    def threshold(self, level: float) -> tuple[float, float]:
        """The least value of `sign` times the score whose output reaches `level`, and its error.

        It is minus infinity if every score reaches the level, and beyond any score if none does.
        """
        sign = self.sign
        rejected, _ = _crossing(lambda x: self.bounds(sign * x, sign * x)[1] >= level)
        _, accepted = _crossing(lambda x: self.bounds(sign * x, sign * x)[0] >= level)
        if rejected == accepted:
            return (-np.inf if accepted < 0 else accepted), 0.0
        if _FAR in (-rejected, accepted):
            raise Unreadable("its cut-off is within rounding of its lowest or highest output")
        # The number in between with the fewest digits is the true one, such as 600 points.
        middle = (rejected + accepted) / 2
        plain = (round(middle, digits) for digits in range(18))
        threshold = next((one for one in plain if rejected <= one <= accepted), middle) + 0.0
        return threshold, max(threshold - rejected, accepted - threshold)


def _error(stage: Stage, results: Floats) -> Floats:
    errors = stage.error + stage.relative_error * np.abs(results)
    return np.where((results[..., None] == stage.plateaus).any(axis=-1), 0, errors)


def _crossing(passes: Callable[[Floats], NDArray[np.bool_]]) -> tuple[float, float]:
    """The last number that fails a test and the first that passes, or else twice the same end."""

    def numbers(ranks: NDArray[np.int64]) -> Floats:
        # Doubles are searched in the order of their bits, so a few rounds cover every size.
        values: Floats = np.sign(ranks) * np.abs(ranks).view(np.float64)
        return values

    high = int(np.float64(_FAR).view(np.int64))
    low = -high
    while high - low > 1:
        stride = -((low - high) // _SECTIONS)
        ranks = np.array([*range(low, high, stride), high])
        passed = passes(numbers(ranks))
        if passed[0] or not passed[-1]:
            return (-_FAR, -_FAR) if passed[0] else (_FAR, _FAR)
        low, high = ranks[np.argmax(passed) - 1 :][:2].tolist()
    last, first = numbers(np.array([low, high])).tolist()
    return last, first
