"""Turn the rules that link features into functions of encoded rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray, unique_rows
from cf_fairness_plugin._rules.conditions import Condition
from cf_fairness_plugin._rules.derived import Derived
from cf_fairness_plugin._rules.expression import Expression
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.linked import Requirement
from cf_fairness_plugin._rules.rules import Rules, expression_words
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._table.codec import Codec

_ROWS_PROBED = 300


def with_joint_rules(
    space: FeatureSpace, codec: Codec, rules: Rules, tables: Mapping[str, FloatArray]
) -> FeatureSpace:
    """The space with `rules.derived` and `rules.require`, both checked on the encoded `tables`."""
    if not rules.derived and not rules.require:
        return space
    sample = unique_rows(np.vstack(list(tables.values())))
    sample = sample[:: len(sample) // _ROWS_PROBED + 1]

    def expression(argument: str, given: Any) -> Expression:
        words = repr(given) if isinstance(given, str) else expression_words(given)
        return Expression(f"{argument} ({words})", given, codec, tuple(rules.ordinal))

    derived, reads = {}, {}
    for name, given in rules.derived.items():
        j, formula = (
            codec.field_of("rules.derived", name),
            expression(f"rules.derived[{name!r}]", given),
        )
        derived[j] = Derived.of(j, space.features[j], formula, tables)
        reads[j] = _depends_on(space, formula, derived[j].values, sample)
    try:
        order = [j for j in TopologicalSorter(reads).static_order() if j in derived]
    except CycleError as error:
        names = list(dict.fromkeys(space.features[j].name for j in error.args[1]))
        raise InputError(
            f"rules.derived works out {names} from themselves. Use other columns."
        ) from None

    def with_parts(features: list[int]) -> tuple[int, ...]:
        return tuple(
            sorted({k for j in features for k in (with_parts(reads[j]) if j in reads else [j])})
        )

    requirements = [rule for j in order for rule in _limits(j, space.features[j], with_parts([j]))]
    caps = []
    for at, given in enumerate(rules.require):
        rule = Condition.of(expression(f"rules.require[{at}]", given), sample)
        people = np.resize(sample, (len(sample) + _ROWS_PROBED, sample.shape[1]))
        used = _depends_on(space, rule.condition, partial(rule.obeyed, people), sample)
        requirements.append(replace(rule, features=with_parts(used)))
        caps += rule.caps(space)
    return replace(
        space,
        derivations=tuple(derived[j] for j in order),
        requirements=tuple(requirements),
        caps=tuple(caps),
    )


def _depends_on(
    space: FeatureSpace,
    expression: Expression,
    answer: Callable[[FloatArray], Any],
    sample: FloatArray,
) -> list[int]:
    """The fields that a text names, or that change a function's answer on mixtures of rows."""
    if isinstance(expression.given, str):
        return expression.reads
    rng = np.random.default_rng(0)
    mixed, other = (
        np.column_stack([rng.choice(f.trained, _ROWS_PROBED) for f in space.features])
        for _ in range(2)
    )
    rows, used = np.vstack([sample, mixed]), []
    before = answer(rows)
    for j in range(len(space.features)):
        changed = rows.copy()
        changed[:, j] = np.resize(other[:, j], len(rows))
        used += [j] * bool((answer(changed) != before).any())
    return used


def _limits(j: int, feature: Feature, parts: tuple[int, ...]) -> Iterator[Requirement]:
    """A derived column's own rules, which are met by moving its parts."""
    for side, bound in zip((-1, 1), feature.required, strict=True):
        if np.isfinite(bound) or feature.is_limited or feature.direction == -side:
            yield _End(j, feature, side, parts)
    if feature.values is not None or feature.special:
        yield _Listed(j, feature, parts)


@dataclass(frozen=True)
class _End:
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
        return np.where(own == MISSING, np.nan, np.maximum(*beyond))


@dataclass(frozen=True)
class _Listed:
    at: int
    feature: Feature
    features: tuple[int, ...]

    @property
    def words(self) -> str:
        return f"{self.feature.name} must take one of its allowed values"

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
