"""Restate derived columns, requirements and knock-outs as steps that the kernel bounds on a box."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray
from cf_fairness_plugin._rules.derived import Derived
from cf_fairness_plugin._rules.expression import (
    Apply,
    Column,
    Constant,
    Expression,
    Lookup,
    Node,
    columns_in,
    evaluate,
)
from cf_fairness_plugin._rules.requirements import (
    Condition,
    DerivedLimit,
    DerivedValues,
    Requirement,
)
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._rules.words import Rule
from cf_fairness_plugin._search.exact.cells import every_value, example_row
from cf_fairness_plugin._search.exact.kernel import ranges
from cf_fairness_plugin._search.exact.kernel.arrays import STEP, Records

_DIRECT = {
    "+": ranges.ADD,
    "*": ranges.MULTIPLY,
    "/": ranges.DIVIDE,
    "//": ranges.FLOOR_DIVIDE,
    "%": ranges.MODULO,
    "**": ranges.POWER,
    "min": ranges.MINIMUM,
    "<": ranges.LESS,
    "and": ranges.AND,
    "neg": ranges.NEGATE,
    "not": ranges.NOT,
    "isna": ranges.IS_UNKNOWN,
    "floor": ranges.FLOOR,
    "sqrt": ranges.SQRT,
    "exp": ranges.EXP,
    "log": ranges.LOG,
    "log10": ranges.LOG10,
    "log1p": ranges.LOG1P,
}


def _of(operation: str, *operands: Node) -> Apply:
    return Apply(operation, operands)


_RESTATED: dict[str, Callable[..., Node]] = {
    "-": lambda a, b: _of("+", a, _of("neg", b)),
    "max": lambda a, b: _of("neg", _of("min", _of("neg", a), _of("neg", b))),
    "abs": lambda a: _of("max", a, _of("neg", a), Constant(0.0)),
    "ceil": lambda a: _of("neg", _of("floor", _of("neg", a))),
    "or": lambda a, b: _of("not", _of("and", _of("not", a), _of("not", b))),
    ">": lambda a, b: _of("<", b, a),
    "<=": lambda a, b: _of("not", _of("<", b, a)),
    ">=": lambda a, b: _of("not", _of("<", a, b)),
    "==": lambda a, b: _of("and", _of("<=", a, b), _of(">=", a, b)),
    "!=": lambda a, b: _of("not", _of("==", a, b)),
}
"""Operations in terms of others, with the very same results. Any other may give anything."""


@dataclass(frozen=True)
class Barrier:
    """A knock-out or a requirement."""

    rule: Rule
    steps: tuple[int, ...]
    """The conditions that it comes to. There are none if it is a function."""


class Program:
    """The steps for one space and its knock-outs. It is not changed once it is built."""

    def __init__(self, space: FeatureSpace, knockouts: Mapping[str, Expression]) -> None:
        self._space, self._moving = space, set(space.movable)
        self._steps: list[dict[str, Any]] = []
        self._known: dict[Node, int] = {}
        self._lookups: list[tuple[float, float]] = []
        self._personal: list[tuple[int, str, Callable[[FloatArray], Any]]] = []
        self._unbounded: set[int] = set()
        self.derived: dict[int, FloatArray | None] = {}
        """The derived columns that can change, each with its values if they are few."""
        self.free: set[int] = set()
        """Those of them that cannot be bounded, and so are taken to have any value at no cost."""
        for rule in space.derivations:
            self._derive(rule)
        self.barriers = [
            Barrier(Rule(None, "knockout", name), tuple(self._knockout(expression)))
            for name, expression in knockouts.items()
        ]
        self.knows_the_model = not self.free and not any(
            not barrier.steps or self._unbounded & set(barrier.steps) for barrier in self.barriers
        )
        """Whether the kernel sees all that the model decides by."""
        for requirement in space.requirements:
            self.barriers.append(Barrier(requirement.rule, tuple(self._require(requirement))))
        self.knows_all = not self._unbounded and all(barrier.steps for barrier in self.barriers)
        """Whether it also sees every requirement."""
        self.lookups = np.array(self._lookups, dtype=float).reshape(-1, 2)
        self.steps: Records = np.zeros(len(self._steps), STEP)
        for step, fields in zip(self.steps, self._steps, strict=True):
            for name, value in fields.items():
                step[name] = value

    def steps_for(self, people: FloatArray) -> Records:
        """(people, steps): the steps with each person's own constants."""
        steps = np.repeat(self.steps[None], len(people), axis=0)
        for at, field, function in self._personal:
            values, step = function(people), steps[:, at]
            if field == "low":
                step["may_be_unknown"] = unknown = np.isnan(values)
                step["high"], values = (
                    np.where(unknown, -np.inf, values),
                    np.where(unknown, np.inf, values),
                )
            step[field] = values
        return steps

    def divisors(self) -> set[int]:
        """The features that something is divided by."""
        below = set(self.steps["right"][self.steps["operation"] == ranges.DIVIDE].tolist())
        return {self._steps[at]["feature"] for at in below if "feature" in self._steps[at]}

    def _add(self, operation: int, *operands: int, **fields: Any) -> int:
        left, right = (operands[0], operands[-1]) if operands else (0, 0)
        self._steps.append({"operation": operation, "left": left, "right": right, **fields})
        if operation == ranges.ANYTHING or self._unbounded & set(operands):
            self._unbounded.add(len(self._steps) - 1)
        return len(self._steps) - 1

    def _fixed(self, function: Callable[[FloatArray], FloatArray]) -> int:
        self._personal.append((at := self._add(ranges.FIXED), "low", function))
        return at

    def _moves(self, node: Node) -> bool:
        return any(not one.before and one.feature in self._moving for one in columns_in(node))

    def _step(self, node: Node) -> int:
        if node not in self._known:
            self._known[node] = self._new_step(node)
        return self._known[node]

    def _new_step(self, node: Node) -> int:
        match node:
            case Constant(value) if not np.isnan(value):
                return self._add(ranges.FIXED, low=value, high=value)
            case Column(feature) if self._moves(node):
                return self._add(ranges.COLUMN, feature=feature)
            case Lookup(operand, keys, values) if self._moves(node):
                given, start = self._step(operand), len(self._lookups)
                self._lookups += [
                    pair for pair in zip(keys, values, strict=True) if pair[1] == pair[1]
                ]
                is_coded = (
                    isinstance(operand, Column) and self._space.features[operand.feature].coded
                )
                rows = {"lookups_from": start, "lookups_to": len(self._lookups)}
                return self._add(ranges.LOOKUP, given, is_coded=is_coded, **rows)
            case Apply("**", (base, Constant(2.0))) if self._moves(node):
                return self._step(_of("*", _of("abs", base), _of("abs", base)))
            case Apply(operation, operands) if self._moves(node):
                if len(operands) > 2:
                    result = operands[0]
                    for operand in operands[1:]:
                        result = self._stand_in(self._step(_of(operation, result, operand)))
                    return self._step(result)
                if operation in _RESTATED:
                    return self._step(_RESTATED[operation](*operands))
                if operation in _DIRECT:
                    return self._add(_DIRECT[operation], *map(self._step, operands))
                return self._add(ranges.ANYTHING)
        return self._fixed(partial(evaluate, node))

    def _stand_in(self, step: int) -> Node:
        """A node that stands for a step that exists already."""
        node = Column(-1 - step)
        self._moving.add(node.feature)
        self._known[node] = step
        return node

    def _derive(self, rule: Derived) -> None:
        j, tree = rule.feature, rule.expression.tree
        if not (bool(self._space.movable) if tree is None else self._moves(tree)):
            return
        given = self._add(ranges.ANYTHING) if tree is None else self._step(tree)
        grid = (
            (0.0, 1.0)
            if rule.decimals is None
            else (10.0 ** max(-rule.decimals, 0), 10.0 ** max(rule.decimals, 0))
        )
        at = self._add(ranges.DERIVED, given, feature=j, numerator=grid[0], denominator=grid[1])
        self._personal += [(at, "due", rule.values), (at, "own", partial(_column, j))]
        self._known[Column(j)], self.derived[j] = at, self._values_of(rule)
        self._moving.add(j)
        if at in self._unbounded:
            self.free.add(j)

    def _values_of(self, rule: Derived) -> FloatArray | None:
        """Every value of a column of labels, or of one that follows a single feature with few."""
        features, reads = self._space.features, rule.expression.reads
        if features[rule.feature].coded:
            return np.arange(float(len(rule.expression.codec.fields[rule.feature].labels)))  # type: ignore[union-attr]
        if rule.expression.tree is None or len(reads) > 1 or features[reads[0]].derived:
            return None
        if (values := every_value(features[reads[0]])) is None:
            return None
        points = np.tile(example_row(self._space), (len(values), 1))
        points[:, reads[0]] = values
        return np.setdiff1d(rule.values(points), [MISSING])

    def _knockout(self, expression: Expression) -> Iterator[int]:
        if expression.tree is not None:
            for part in _conjuncts(_of("not", expression.tree)):
                yield self._condition(part, kind=ranges.KNOCKOUT, unknown_is_met=True)

    def _require(self, rule: Requirement) -> Iterator[int]:
        fields = {"kind": ranges.REQUIREMENT, "unknown_is_met": True}
        if isinstance(rule, Condition) and rule.expression.tree is not None:
            for part in _conjuncts(rule.expression.tree):
                yield (at := self._condition(part, **fields))
                self._personal.append((at, "unknown_is_met", rule.waived))
        elif isinstance(rule, DerivedLimit):
            column, limit = Column(rule.at), self._stand_in(self._fixed(rule.limit))
            within = _of("<=" if rule.side > 0 else ">=", column, limit)
            if rule.feature.special:
                within = _of("or", within, _of("not", _lacks(column, rule.feature.special)))
            yield self._condition(within, **fields)
        elif isinstance(rule, DerivedValues):
            column, feature = Column(rule.at), rule.feature
            listed: Node = _lacks(column, feature.special)
            if feature.values is not None:
                listed = _of("and", listed, _of("not", _lacks(column, feature.values)))
            stays = _of("==", column, self._stand_in(self._fixed(partial(_kept_value, rule))))
            yield self._condition(_of("or", listed, stays), **fields)

    def _condition(self, node: Node, **fields: Any) -> int:
        truth = self._step(node)
        if not (isinstance(node, Apply) and node.operation in _OPPOSITE and self._moves(node)):
            return self._add(ranges.CONDITION, truth, **fields)
        sign, (left, right) = 1.0 if ">" in node.operation else -1.0, map(self._step, node.operands)
        if self._steps[left]["operation"] == ranges.FIXED:
            sign, left, right = -sign, right, left
        elif self._steps[right]["operation"] != ranges.FIXED:
            left, right = self._step(_of("-", *node.operands)), self._step(Constant(0.0))
        return self._add(ranges.CONDITION, truth, left, sign=sign, limit=right, **fields)


_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def _conjuncts(node: Node) -> Iterator[Node]:
    """Conditions that together say the same, each a single comparison where that can be."""
    match node:
        case Apply("and", operands):
            parts = list(operands)
        case Apply("==", operands) | Apply("not", (Apply("!=", operands),)):
            parts = [Apply("<=", operands), Apply(">=", operands)]
        case Apply("not", (Apply("or", operands),)):
            parts = [_of("not", operand) for operand in operands]
        case Apply("not", (Apply("not", operands),)):
            parts = list(operands)
        case Apply("not", (Apply(operation, operands),)) if operation in _OPPOSITE:
            parts = [Apply(_OPPOSITE[operation], operands)]
        case _:
            yield node
            return
    for part in parts:
        yield from _conjuncts(part)


def _lacks(column: Column, values: Any) -> Node:
    keys = tuple(sorted(map(float, values)))
    return _of("isna", Lookup(column, keys, keys))


def _column(j: int, people: FloatArray) -> FloatArray:
    return people[:, j]


def _kept_value(rule: DerivedValues, people: FloatArray) -> FloatArray:
    """Each person's own value if it may stay, and otherwise one that nobody has."""
    stays: BoolArray = rule.obeyed(people, people)
    return np.where(stays, people[:, rule.at], np.inf)
