"""Conditions that a counterfactual must meet: `rules.require`, and a derived column's own rules."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray
from cf_fairness_plugin._rules.cost import Interval
from cf_fairness_plugin._rules.expression import (
    Apply,
    Column,
    Expression,
    Node,
    columns_in,
    evaluate,
)
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.words import Rule

_TURNED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
"""Each comparison with its sides swapped."""


class Requirement(Protocol):
    """A condition on a point and its person. Rows are paired, with derived columns complete."""

    @property
    def words(self) -> str:
        """The rule, to name it as an obstacle."""

    @property
    def features(self) -> tuple[int, ...]:
        """Those that a search moves to meet it. No proof rests on this."""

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
    def words(self) -> str:
        return Rule(None, "require", self.expression.words).obstacle

    def obeyed(self, people: FloatArray, points: FloatArray) -> BoolArray:
        truth = self.expression.values(points, people)
        met: BoolArray = truth != 0
        if self.expression.tree is not None and (unknown := np.isnan(truth)).any():
            # Advice may not get round a rule by making it undefined, as with 0 / 0.
            own = people[unknown]
            lacks = (own[:, self.expression.reads] == MISSING).any(axis=1)
            met[unknown] = lacks | np.isnan(self.expression.values(own, own))
        return met

    def gap(self, people: FloatArray, points: FloatArray) -> FloatArray | None:
        tree = self.expression.tree
        if not isinstance(tree, Apply) or tree.operation not in (*_TURNED, "=="):
            return None
        gap = evaluate(Apply("-", tree.operands), points, people)
        return np.where(np.isfinite(gap), gap, np.nan)

    def caps(self, features: Sequence[Feature]) -> Iterator[Cap]:
        """Its comparisons that set one number against something that the person cannot change."""

        def is_fixed(column: Column) -> bool:
            feature = features[column.feature]
            return column.before or not (feature.mutable or feature.derived)

        tree = self.expression.tree
        for part in (
            tree.operands if isinstance(tree, Apply) and tree.operation == "and" else [tree]
        ):
            if not isinstance(part, Apply) or part.operation not in _TURNED:
                continue
            left, right = part.operands
            turns = (left, part.operation, right), (right, _TURNED[part.operation], left)
            for named, test, limit in turns:
                if not isinstance(named, Column) or named.before:
                    continue
                if features[named.feature].mutable and all(map(is_fixed, columns_in(limit))):
                    yield Cap(self.words, named.feature, test, limit)


@dataclass(frozen=True)
class Cap:
    """A requirement that only limits one number, such as `loan <= 5 * @before.income`."""

    words: str
    feature: int
    comparison: str
    limit: Node

    def interval(self, people: FloatArray) -> Interval:
        """Each person's lowest and highest value that meets it."""
        end = evaluate(self.limit, people, people)
        outward = np.inf if "<" in self.comparison else -np.inf
        if "=" not in self.comparison:
            end = np.nextafter(end, -outward)
        end = np.where(np.isnan(end) | (people[:, self.feature] == MISSING), outward, end)
        other = np.full(len(people), -outward)
        return (other, end) if outward > 0 else (end, other)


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
    def words(self) -> str:
        return f"{self.feature.name} has {'an upper' if self.side > 0 else 'a lower'} limit"

    def obeyed(self, people: FloatArray, points: FloatArray) -> BoolArray:
        return ~(self.gap(people, points) > 0)

    def gap(self, people: FloatArray, points: FloatArray) -> FloatArray:
        own, new, end = people[:, self.at], points[:, self.at], int(self.side > 0)
        beyond = [
            self.side * (new - limit[end])
            for limit in (self.feature.furthest(own), self.feature.required)
        ]
        exempt = (own == MISSING) | self.feature.is_special(new)
        return np.where(exempt, np.nan, np.maximum(*beyond))


@dataclass(frozen=True)
class DerivedValues:
    """The derived column at position `at` changes only to an allowed value, and to no code."""

    at: int
    feature: Feature
    features: tuple[int, ...]

    @property
    def words(self) -> str:
        return Rule(self.feature.name, "allowed_values").obstacle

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
