"""One of `rules.require`, as a function of encoded rows."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray
from cf_fairness_plugin._rules.cost import Interval
from cf_fairness_plugin._rules.expression import Expression
from cf_fairness_plugin._rules.rules import expression_words
from cf_fairness_plugin._rules.space import FeatureSpace

_ENCLOSED = re.compile(r"`[^`]*`|'[^']*'|\"[^\"]*\"|\([^()]*\)|\[[^][]*\]")
_OPERATOR = re.compile(r"[<>=]=|[<>]|!=|[&|~]|\b(?:and|or|not|in)\b")
_OWN_CELL = re.compile(r"@before\.(?:`[^`]*`|\w+)")


@dataclass(frozen=True)
class Condition:
    """As in SQL, text that reads a missing cell is met."""

    condition: Expression
    difference: Expression | None
    features: tuple[int, ...] = ()

    @classmethod
    def of(cls, condition: Expression, sample: FloatArray) -> Condition:
        answer = condition(sample, sample)
        if not pd.api.types.is_bool_dtype(answer.dropna().infer_objects()):
            raise InputError(
                f"{condition.argument} gives {answer.dtype} values, and not true or false. "
                "Write a comparison, such as 'loan <= price'."
            )
        if not isinstance(condition.given, str) or not (parts := _comparison(condition.given)):
            return cls(condition, None)
        difference = replace(condition, given="({}) - ({})".format(*parts[::2]))
        try:
            is_number = difference(sample, sample).dtype.kind in "iuf"
        except InputError:
            is_number = False
        return cls(condition, difference if is_number else None)

    @property
    def words(self) -> str:
        return f"{expression_words(self.condition.given)} is required"

    def caps(self, space: FeatureSpace) -> list[_Cap]:
        """One, if it sets a number by name against something that the person cannot change."""
        text = self.condition.given
        parts = _comparison(text) if isinstance(text, str) and self.difference else None
        if parts is None or parts[1] == "==":
            return []
        left, operator, right = parts
        numbers = {space.features[j].name: j for j in space.movable if not space.features[j].coded}
        for sign, named, other in ((1, left, right), (-1, right, left)):
            bare = re.fullmatch(r"`([^`]*)`|([^\W\d]\w*)", named.strip())
            j = numbers.get(bare[1] or bare[2]) if bare else None
            reads = replace(self.condition, given=_OWN_CELL.sub("", other)).reads
            if j is not None and not any(
                space.features[k].mutable or space.derived[k] for k in reads
            ):
                return [_Cap(self, j, sign, (sign > 0) == ("<" in operator), "=" not in operator)]
        return []

    def obeyed(self, people: FloatArray, points: FloatArray) -> BoolArray:
        met: BoolArray = self.condition(points, people).to_numpy(
            dtype=bool, na_value=True, copy=True
        )
        if isinstance(self.condition.given, str):
            met |= self.reads_missing(people)
        return met

    def reads_missing(self, people: FloatArray) -> BoolArray:
        """Whether each person lacks a cell that the condition names."""
        lacks: BoolArray = (people[:, self.condition.reads] == MISSING).any(axis=1)
        return lacks

    def gap(self, people: FloatArray, points: FloatArray) -> FloatArray | None:
        if self.difference is None:
            return None
        gap: FloatArray = self.difference(points, people).to_numpy(np.float64, na_value=np.nan)
        return np.where(np.isfinite(gap), gap, np.nan)


@dataclass(frozen=True)
class _Cap:
    rule: Condition
    feature: int
    sign: int
    """1 if the feature stands on the left, and otherwise -1."""
    from_above: bool
    strict: bool

    @property
    def words(self) -> str:
        return self.rule.words

    def interval(self, people: FloatArray) -> Interval:
        at_zero = people.copy()
        at_zero[:, self.feature] = 0
        gap, outward = self.rule.gap(people, at_zero), np.inf if self.from_above else -np.inf
        assert gap is not None
        end = np.nextafter(-self.sign * gap, -outward) if self.strict else -self.sign * gap
        unknown = np.isnan(end) | self.rule.reads_missing(people)
        end, other = np.where(unknown, outward, end), np.full(len(people), -outward)
        return (other, end) if self.from_above else (end, other)


def _comparison(text: str) -> tuple[str, str, str] | None:
    """The left side, the operator and the right side of a text that is one comparison."""
    bare, count = text, 1
    while count:
        bare, count = _ENCLOSED.subn(lambda match: "_" * len(match[0]), bare)
    found = list(_OPERATOR.finditer(bare))
    if len(found) != 1 or found[0][0][0] not in "<>=":
        return None
    return text[: found[0].start()], found[0][0], text[found[0].end() :]
