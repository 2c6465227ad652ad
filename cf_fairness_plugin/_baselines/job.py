"""What every method of a comparison is given, and what it hands in."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._audit.population import Population
from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.effort import Effort
from cf_fairness_plugin._search.gate import Meter
from cf_fairness_plugin._search.recourse import Recourse

_ERROR_LENGTH = 300


@dataclass
class Clock:
    """A method's time limit, with notes on what that or any other limit cut short."""

    seconds: float
    started: float = field(default_factory=time.perf_counter)
    notes: list[str] = field(default_factory=list)
    ran_out: bool = False

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.started

    def over(self, share: float = 1.0) -> bool:
        """Tell whether this share of the time has gone, and note it if so."""
        late = self.elapsed >= share * self.seconds
        if late:
            self.ran_out = True
            self.note("stopped by the time limit")
        return late

    def note(self, words: str) -> None:
        if words not in self.notes:
            self.notes.append(words)


@dataclass(frozen=True)
class Job:
    """One method's run on the affected people. `meter` counts what it shows to the model."""

    name: str
    population: Population
    effort: Effort
    meter: Meter
    clock: Clock

    @property
    def people(self) -> FloatArray:
        return self.population.rows[self.population.affected]

    @property
    def training(self) -> FloatArray:
        if not len(self.population.training_rows):
            raise InputError("It needs training rows, but data holds only metadata.")
        return self.population.training_rows

    def accepted(self, rows: FloatArray) -> FloatArray:
        """Those of these rows that the model accepts."""
        return rows[self.meter.accepts(rows)]


@dataclass(frozen=True)
class Answer:
    """A method's point for each affected person, not yet judged."""

    recourse: Recourse
    model_rows: float = np.nan
    attempted: BoolArray | bool = True
    """Which of the people the method reached before it stopped."""
    asked_to_hold: bool = False
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """The rules and subgroups that the method mined, if any."""


Method = Callable[[Job], Answer]


def on_grid(feature: Feature, values: FloatArray) -> FloatArray:
    """Round numbers to the feature's precision or steps, since the baselines know neither.

    A number outside the feature's range stays as it is, so that the judge sees it.
    """
    if feature.coded or not feature.mutable:
        return values
    inside = (values >= feature.low) & (values <= feature.high)
    off = inside & ~feature.possible(values) & ~feature.is_special(values)
    return np.where(off, feature.value_at(feature.nearest_index(values)), values)


def is_defined(people: FloatArray, points: FloatArray) -> BoolArray:
    """Whether each point lacks only cells that its person lacks.

    A derived column can go missing through a change, as in a division by zero.
    """
    defined: BoolArray = ((points == MISSING) <= (people == MISSING)).all(axis=-1)
    return defined


def is_known(space: FeatureSpace, points: FloatArray) -> BoolArray:
    """Whether each point has only categories that can be decoded, and so shown to the model."""
    coded = np.array([feature.coded for feature in space.features])
    known: BoolArray = ~(coded & (points < 0) & (points != MISSING)).any(axis=1)
    return known


def failure_words(error: Exception) -> str:
    """An error on one short line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:_ERROR_LENGTH]}"
