"""The one form in which the exact search takes a model, whatever its kind.

A person is accepted if no knock-out applies and, for some favourable outcome, every hurdle is
cleared. A hurdle is cleared where the sum of a few additive scores, each put through a rising
curve, lies in a range.

=========================================  ==========  ===================  ================
Model                                      Outcomes    Hurdles in each      Scores in each
=========================================  ==========  ===================  ================
Booster, scorecard, calibrated once        1           1                    1, with no curve
Calibrated over folds, soft voting         1           1                    1 for each member
Several classes                            favourable  1 for each rival     1, the difference
=========================================  ==========  ===================  ================
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from cf_fairness_adapters.reading.forms import DOUBLE, Input, Trees
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._rules.expression import Expression


@dataclass(frozen=True)
class Score:
    """`bias` plus a sum of trees, or plus a weighted sum of the model's inputs."""

    terms: Trees | FloatArray
    """Trees over `Structure.inputs`, or one weight for each of those inputs."""
    bias: float = 0.0
    precision: float = DOUBLE
    """The relative error of one of the model's additions."""
    curve: Callable[[FloatArray], FloatArray] | None = None
    """Turns scores into what they add to the hurdle's total, and never falls as they rise.

    It must take any finite numbers. Without it, the score itself is added.
    """


@dataclass(frozen=True)
class Hurdle:
    """It is cleared where the total of its scores lies from `low` to `high`.

    The reader need not know which way a tie goes, since the search asks the model.
    """

    scores: tuple[Score, ...]
    low: float
    high: float = np.inf
    """It is finite only for a regressor's desired range."""
    tolerance: float = 0.0
    """How far the model's rounding after the scores are summed may move `low` and `high`."""


@dataclass(frozen=True)
class Structure:
    """A model and its desired outcome, as a function of encoded points. It depends on no person."""

    name: str
    """What messages call the model."""
    outcomes: tuple[tuple[Hurdle, ...], ...]
    """For each favourable outcome, the hurdles that must all be cleared to get it."""
    inputs: tuple[Input, ...]
    """What the scores are sums over. Each one's `column` is a position in the feature space."""
    numbers: Callable[[FloatArray, IntArray], FloatArray]
    """For points and positions in `inputs`, the values of those inputs.

    An input depends on its own column alone. Derived columns are taken as they are given.
    """
    agrees: Callable[[FloatArray, FloatArray, FloatArray], BoolArray]
    """For points, whether the model's own output is that of totals between a least and a most.

    Those two have a row for each point and a column for each of `hurdles`. Knock-outs take no part.
    """
    knockouts: Mapping[str, Expression] = field(default_factory=dict)
    """By name, the conditions that decline a person where they are true."""

    @property
    def hurdles(self) -> tuple[Hurdle, ...]:
        """The hurdles of all outcomes, in order."""
        return tuple(hurdle for hurdles in self.outcomes for hurdle in hurdles)
