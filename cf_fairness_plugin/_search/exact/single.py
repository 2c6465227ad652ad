"""What the exact search is told about a model, and what its two solvers give back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cf_fairness_adapters.reading.forms import Input, Trees
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._rules.space import FeatureSpace


@dataclass(frozen=True)
class Structure:
    """The model accepts where `bias` plus the sum of its terms lies from `low` to `high`."""

    name: str
    terms: Trees | FloatArray
    """Trees over the inputs, or a weight for each input."""
    bias: float
    low: float
    high: float
    strict: bool
    """Whether a score of exactly `low` is known to be rejected."""
    precision: float
    """The relative error of one of the model's additions."""
    blur: float
    """How far the model's rounding of probabilities may move `low` and `high`."""
    inputs: tuple[Input, ...]
    """Each one's `column` is a position in the feature space."""
    parts: Mapping[int, tuple[int, ...]]
    """The features that each derived column may follow."""
    numbers: Callable[[FloatArray, IntArray], FloatArray]
    """For points and positions in `inputs`, the values of those inputs."""
    agrees: Callable[[FloatArray, FloatArray, FloatArray], BoolArray]
    """For points, whether the model's own output is that of a score between two others."""

    def loose(self, space: FeatureSpace) -> BoolArray:
        """The derived columns that can change. To keep bounds true, they may take any value."""
        loose = np.zeros(len(space.features), dtype=bool)
        for j, parts in self.parts.items():
            loose[j] = any(space.features[part].mutable for part in parts)
        return loose


@dataclass(frozen=True)
class Solved:
    """Each person's cheapest point by the structure, under all rules that a solver can see."""

    points: FloatArray
    found: BoolArray
    bound: FloatArray
    """Nothing cheaper exists. It is infinite where nothing exists at all."""


class Solver(Protocol):
    """The search for one form of model, set up for some people's values."""

    @property
    def follows(self) -> bool:
        """Whether the model uses a derived column, which the solver takes for free to move."""

    @property
    def slack(self) -> float:
        """How far rounding may move the model's score from `scores`."""

    def samples(self, people: FloatArray, rng: np.random.Generator) -> FloatArray:
        """These people with random changes, on which a misreading of the model would show."""

    def scores(self, points: FloatArray) -> FloatArray:
        """The score of each point, as the search sees it."""

    def surely_holds(
        self, space: FeatureSpace, people: FloatArray, points: FloatArray
    ) -> BoolArray:
        """True where the structure shows that all points that go further are accepted."""

    def may_hold(self, space: FeatureSpace, people: FloatArray, points: FloatArray) -> BoolArray:
        """False where the structure shows a rejected point among those that go further."""

    def solve(
        self,
        space: FeatureSpace,
        people: FloatArray,
        refused: Mapping[int, Sequence[FloatArray]],
        tick: Callable[[], object],
    ) -> Solved:
        """`refused` has, by person, points that the model rejected by rounding.

        `tick` is called about once for each person.
        """
