"""Turn the rules that link features into functions of encoded rows."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray, unique_rows
from cf_fairness_plugin._core.feature import Feature
from cf_fairness_plugin._core.joint import Requirement
from cf_fairness_plugin._core.space import FeatureSpace
from cf_fairness_plugin._inputs.codec import Codec
from cf_fairness_plugin._inputs.derived import Derived
from cf_fairness_plugin._inputs.expression import Expression
from cf_fairness_plugin._inputs.rules import Rules, expression_words

_ROWS_PROBED = 300
_ENCLOSED = re.compile(r"`[^`]*`|'[^']*'|\"[^\"]*\"|\([^()]*\)|\[[^][]*\]")
_OPERATOR = re.compile(r"[<>=]=|[<>]|!=|[&|~]|\b(?:and|or|not|in)\b")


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
    for at, given in enumerate(rules.require):
        rule = _Condition.of(expression(f"rules.require[{at}]", given), sample)
        people = np.resize(sample, (len(sample) + _ROWS_PROBED, sample.shape[1]))
        used = _depends_on(space, rule.condition, partial(rule.obeyed, people), sample)
        requirements.append(replace(rule, features=with_parts(used)))
    return replace(
        space, derivations=tuple(derived[j] for j in order), requirements=tuple(requirements)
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


@dataclass(frozen=True)
class _Condition:
    """One of `rules.require`. As in SQL, text that reads a missing cell is met."""

    condition: Expression
    difference: Expression | None
    features: tuple[int, ...] = ()

    @classmethod
    def of(cls, condition: Expression, sample: FloatArray) -> _Condition:
        answer = condition(sample, sample)
        if not pd.api.types.is_bool_dtype(answer.dropna().infer_objects()):
            raise InputError(
                f"{condition.argument} gives {answer.dtype} values, and not true or false. "
                "Write a comparison, such as 'loan <= price'."
            )
        if not isinstance(condition.given, str) or not (sides := _sides(condition.given)):
            return cls(condition, None)
        difference = replace(condition, given="({}) - ({})".format(*sides))
        try:
            is_number = difference(sample, sample).dtype.kind in "iuf"
        except InputError:
            is_number = False
        return cls(condition, difference if is_number else None)

    def obeyed(self, people: FloatArray, points: FloatArray) -> BoolArray:
        met: BoolArray = self.condition(points, people).to_numpy(
            dtype=bool, na_value=True, copy=True
        )
        if isinstance(self.condition.given, str):
            met |= (people[:, self.condition.reads] == MISSING).any(axis=1)
        return met

    def gap(self, people: FloatArray, points: FloatArray) -> FloatArray | None:
        if self.difference is None:
            return None
        gap: FloatArray = self.difference(points, people).to_numpy(np.float64, na_value=np.nan)
        return np.where(np.isfinite(gap), gap, np.nan)


def _sides(text: str) -> tuple[str, str] | None:
    """The two sides of a text that is one comparison."""
    bare, count = text, 1
    while count:
        bare, count = _ENCLOSED.subn(lambda match: "_" * len(match[0]), bare)
    found = list(_OPERATOR.finditer(bare))
    if len(found) != 1 or found[0][0][0] not in "<>=":
        return None
    return text[: found[0].start()], text[found[0].end() :]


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
