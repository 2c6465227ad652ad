"""Conditions that a counterfactual must meet: `rules.require`, and a derived column's own rules."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray
from cf_fairness_plugin._rules.expression import Apply, Expression, evaluate
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.words import Rule


class Requirement(Protocol):
    """A condition on a point and its person. Rows are paired, with derived columns complete."""

    @property
    def rule(self) -> Rule:
        """What to name as an obstacle."""

    @property
    def features(self) -> tuple[int, ...]:
        """The features that a search moves to meet it. No proof relies on this list."""

    def obeyed(self, people: FloatArray, points: FloatArray) -> BoolArray:
        """Whether each point meets it."""

    def gap(self, people: FloatArray, points: FloatArray) -> FloatArray | None:
        """For a comparison of numbers, one side less the other. It only guides a search."""


@dataclass(frozen=True)
class Condition:
    """One of `rules.require`."""

    expression: Expression
    features: tuple[int, ...] = ()

    @property
    def rule(self) -> Rule:
        return Rule(None, "require", self.expression.words)

    def obeyed(self, people: FloatArray, points: FloatArray) -> BoolArray:
        truth = self.expression.values(points, people)
        met: BoolArray = truth != 0
        if self.expression.tree is not None and (unknown := np.isnan(truth)).any():
            # Advice may not get round a rule by making it undefined, as with 0 / 0.
            met[unknown] = self.waived(people[unknown])
        return met

    def waived(self, people: FloatArray) -> BoolArray:
        """Who may leave it unknown: people who lack a cell that it reads, or start so."""
        lacks: BoolArray = (people[:, self.expression.reads] == MISSING).any(axis=1)
        return lacks | np.isnan(self.expression.values(people, people))

    def gap(self, people: FloatArray, points: FloatArray) -> FloatArray | None:
        tree = self.expression.tree
        if not isinstance(tree, Apply) or tree.operation not in ("<", "<=", ">", ">=", "=="):
            return None
        gap = evaluate(Apply("-", tree.operands), points, people)
        return np.where(np.isfinite(gap), gap, np.nan)


def limits_of_derived(j: int, feature: Feature, parts: tuple[int, ...]) -> Iterator[Requirement]:
    """A derived column's own rules, which are met by moving its parts."""
    for side, bound in zip((-1, 1), feature.required, strict=True):
        if np.isfinite(bound) or feature.is_limited or feature.direction == -side:
            yield DerivedLimit(j, feature, side, parts)
    if feature.values is not None or feature.special:
        yield DerivedValues(j, feature, parts)


@dataclass(frozen=True)
class DerivedLimit:
    """The lower (`side` -1) or upper (1) limit of the derived column at position `at`."""

    at: int
    feature: Feature
    side: int
    features: tuple[int, ...]

    @property
    def rule(self) -> Rule:
        return Rule(self.feature.name, "derived_limit", "upper" if self.side > 0 else "lower")

    def obeyed(self, people: FloatArray, points: FloatArray) -> BoolArray:
        return ~(self.gap(people, points) > 0)

    def gap(self, people: FloatArray, points: FloatArray) -> FloatArray:
        new = points[:, self.at]
        return np.where(
            self.feature.is_special(new), np.nan, self.side * (new - self.limit(people))
        )

    def limit(self, people: FloatArray) -> FloatArray:
        """The furthest value that each person may have, or NaN where their own is missing."""
        own, end = people[:, self.at], int(self.side > 0)
        nearer = np.minimum if self.side > 0 else np.maximum
        limit = nearer(self.feature.furthest(own)[end], self.feature.required[end])
        return np.where(own == MISSING, np.nan, limit)


@dataclass(frozen=True)
class DerivedValues:
    """The derived column at position `at` changes only to an allowed value, and to no code."""

    at: int
    feature: Feature
    features: tuple[int, ...]

    @property
    def rule(self) -> Rule:
        return Rule(self.feature.name, "allowed_values")

    def obeyed(self, people: FloatArray, points: FloatArray) -> BoolArray:
        new, feature = points[:, self.at], self.feature
        listed = ~np.isin(new, feature.special) & (
            feature.values is None or np.isin(new, feature.values)
        )
        stays = new == people[:, self.at]
        if feature.required_values is not None:
            stays &= np.isin(new, feature.required_values) | (new == MISSING)
        obeyed: BoolArray = listed | stays
        return obeyed

    def gap(self, people: FloatArray, points: FloatArray) -> None:
        return None
