"""A lender's policy: any function that scores a frame, a cut-off, and knock-out rules."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cf_fairness_adapters.errors import InputError, ModelError, plain
from cf_fairness_adapters.function import FunctionModel
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray
from cf_fairness_plugin._rules.expression import (
    COMPARISONS,
    Apply,
    Expression,
    Node,
    columns_in,
    evaluate,
)
from cf_fairness_plugin._rules.parsing import check_syntax, parse_condition
from cf_fairness_plugin._table.codec import Codec, codec_of
from cf_fairness_plugin._table.labels import position_of
from cf_fairness_plugin._table.tables import read_table

MAX_KNOCKOUTS = 200
_LEAST_DEPTH = 0.1
"""The depth of a point on the very edge of a knock-out, so that leaving it is always a gain."""


def as_model(
    function: Callable[[pd.DataFrame], Any],
    cutoff: float = 0.5,
    *,
    classes: Sequence[Any] | None = None,
    decline_if: Mapping[str, str] | None = None,
    declined: Any = None,
) -> Policy:
    """Make a two-class model of a function that scores a frame, and of any knock-out rules.

    Parameters
    ----------
    function : callable
        Takes a frame of the features, and returns a score for each row or two columns of
        probabilities. It may be a fitted model's own `predict_proba`, `decision_function` or
        `predict`, or a scorecard's `score`. Such a method gets its own columns in its own order,
        with a `DMatrix` or a constant if it needs one, and the exact search can read its model.
    cutoff : float, default 0.5
        A row whose score is at least this gets the second class. With a cutoff between 0 and 1,
        the scores count as probabilities, unless they are a regressor's or a `decision_function`.
    classes : pair of labels, optional
        The class of low scores, then that of high scores. By default, the two training labels in
        sorted order, or else 0 and 1.
    decline_if : dict of str to str, optional
        Knock-out rules by name, each a condition in the grammar of `Rules.require`. A row is
        declined, whatever its score, where any is true. One that a missing value leaves
        undecided does not apply.
    declined : label, optional
        The class that a knock-out gives. By default, it is the one that is not the call's
        `favorable_label` or `desired_class`. A call that names neither, such as the model's own
        `predict`, needs `declined`.

    Returns
    -------
    model
        Give it wherever a `dice_ml.Model` goes, or to `dice_ml.Model` as its estimator.

    Examples
    --------
    >>> model = as_model(lambda rows: 600 + rows.income / 1_000, 650,
    ...                  decline_if={"Arrears": "late > 0"}, declined=0)
    >>> model.predict(pd.DataFrame({"income": [40_000, 50_000, 90_000], "late": [0, 0, 1]}))
    array([0, 1, 0])
    """
    if not callable(function):
        raise InputError(
            f"function is a {type(function).__name__}, which cannot be called. Give a function "
            "that scores a frame, such as booster.predict."
        )
    cutoff = plain(cutoff)
    if isinstance(cutoff, bool) or not isinstance(cutoff, Real) or not math.isfinite(cutoff):
        raise InputError(f"cutoff={cutoff!r} cannot be used. Give a finite number.")
    pair = None if classes is None else _checked_classes(classes)
    policy = Policy(function, float(cutoff), pair)
    policy.decline_if = {} if decline_if is None else _checked_knockouts(decline_if)
    if declined is not None:
        known = "one of classes, which is [0, 1] unless it is given"
        policy.declined = position_of("declined", declined, pair or (0, 1), known)
    return policy


def _checked_classes(classes: Any) -> tuple[Any, ...]:
    listed = pd.api.types.is_list_like(classes, allow_sets=False)
    pair = tuple(map(plain, classes)) if listed else ()
    if len(pair) != 2 or pair[0] == pair[1]:
        raise InputError(
            f"classes={classes!r} cannot be used. Give two different labels: that of low scores, "
            "then that of high scores."
        )
    return pair


def _checked_knockouts(decline_if: Any) -> dict[str, str]:
    example = "such as {'Debt too high': 'debt / income > 0.43'}"
    if not isinstance(decline_if, Mapping):
        raise InputError(
            f"decline_if is a {type(decline_if).__name__}. Give a dict from each rule's name to "
            f"its condition, {example}."
        )
    if len(decline_if) > MAX_KNOCKOUTS:
        raise InputError(
            f"decline_if has {len(decline_if):,} rules, and the limit is {MAX_KNOCKOUTS}. "
            "Join some with `or`."
        )
    for name, text in decline_if.items():
        if not (isinstance(name, str) and name.strip() and isinstance(text, str)):
            raise InputError(
                f"decline_if has {name!r}: {text!r}. Give each rule's name and its condition as "
                f"text, {example}."
            )
        check_syntax(f"decline_if[{name!r}]", text)
    return dict(decline_if)


class Policy(FunctionModel):
    """What `as_model` returns. Its own methods apply the knock-outs to any frame."""

    decline_if: dict[str, str]
    declined: int | None = None
    """The position of the class that a knock-out gives, if the user named it."""

    def with_scores(self, function: Callable[[pd.DataFrame], Any], cutoff: float) -> Policy:
        """The same classes and knock-outs, with another function and cut-off."""
        other = copy.copy(self)
        other.model, other.function, other.cutoff = other, function, cutoff
        return other

    def declining(self, declined: int) -> Policy:
        """The same policy, whose knock-outs give the class at this position."""
        other = self.with_scores(self.function, self.cutoff)
        other.declined = declined
        return other

    def without_knockouts(self) -> FunctionModel:
        return FunctionModel(self.function, self.cutoff, self.classes)

    def predict(self, rows: pd.DataFrame) -> NDArray[Any]:
        """Each row's class."""
        labels = super().predict(rows)
        labels[self._knocked_out(rows)] = self.classes_[self._decline]
        return labels

    def decision_function(self, rows: pd.DataFrame) -> FloatArray:
        """How far each score is above the cut-off. A knock-out puts it on the declined side."""
        lead = super().decision_function(rows)
        declining = (np.abs(lead) + 1) * (1 if self._decline else -1)
        return np.where(self._knocked_out(rows), declining, lead)

    def _probabilities(self, rows: pd.DataFrame) -> FloatArray:
        certain = np.eye(2)[self._decline]
        return np.where(self._knocked_out(rows)[:, None], certain, super()._probabilities(rows))

    @property
    def _decline(self) -> int:
        """The position of the class that a knock-out gives. Without knock-outs, either will do."""
        check_declined_is_named(self, "The policy's own prediction")
        return self.declined or 0

    def _knocked_out(self, rows: pd.DataFrame) -> BoolArray:
        if not self.decline_if or not len(rows):
            return np.zeros(len(rows), dtype=bool)
        rows = read_table("rows", rows)
        conditions = parse_knockouts(self.decline_if, codec_of(rows), trained=False)
        points = np.zeros((len(rows), rows.shape[1]))
        for condition in conditions.values():
            for j in condition.reads:
                points[:, j] = condition.codec.fields[j].encode("rows", rows, strict=True)
        knocked: BoolArray = applying(conditions, points).any(axis=1)
        return knocked


def check_declined_is_named(model: Any, call: str) -> None:
    """Refuse knock-outs whose class is not known, in a `call` that is told no favourable class.

    `model` is any `dice_ml.Model`. High scores may be good or bad, so the class is never guessed.
    """
    policy = model.model
    if isinstance(policy, Policy) and policy.decline_if and policy.declined is None:
        low, high = policy.classes or (0, 1)
        raise ModelError(
            f"{call} needs to know which class a knock-out gives, but as_model was given "
            f"decline_if without declined. Add declined={low!r} if low scores are the bad ones, or "
            f"declined={high!r} if high scores are."
        )


def parse_knockouts(
    decline_if: Mapping[str, str], codec: Codec, *, trained: bool = True
) -> dict[str, Expression]:
    """Each knock-out's condition, as a function of encoded points."""
    parsed = {}
    for name, text in decline_if.items():
        argument = f"decline_if[{name!r}]"
        parsed[name] = condition = parse_condition(argument, text, codec, trained=trained)
        assert condition.tree is not None
        if any(column.before for column in columns_in(condition.tree)):
            raise InputError(
                f"{condition.argument} has @before, but a knock-out sees only the row that is "
                "decided. Use rules.require to limit advice by the person's own row."
            )
    return parsed


def applying(conditions: Mapping[str, Expression], points: FloatArray) -> BoolArray:
    """For each point, whether each knock-out applies."""
    applies = [condition.values(points) == 1 for condition in conditions.values()]
    return np.array(applies, dtype=bool).reshape(len(conditions), len(points)).T


def depth_within(conditions: Mapping[str, Expression], points: FloatArray) -> FloatArray:
    """How far each point lies inside the knock-outs, as a guide for a search. It is 0 outside."""
    trees = (condition.tree for condition in conditions.values())
    return sum((_depth(tree, points, 1) for tree in trees if tree), np.zeros(len(points)))


def _depth(node: Node, points: FloatArray, truth: int) -> FloatArray:
    """How far each point is from where the node does not have this truth value."""
    depth: Any = _LEAST_DEPTH
    match node:
        case Apply("not", (operand,)):
            return _depth(operand, points, 1 - truth)
        case Apply("and" | "or" as operation, operands):
            depths = [_depth(operand, points, truth) for operand in operands]
            one_is_enough = (operation == "and") == (truth == 1)
            depth = np.min(depths, axis=0) if one_is_enough else np.sum(depths, axis=0)
        case Apply(operation, (left, right)) if operation in COMPARISONS:
            one, other = evaluate(left, points), evaluate(right, points)
            # The logarithm of a relative gap puts money and counts on much the same scale.
            with np.errstate(all="ignore"):
                gap = np.abs(one - other) / np.where(other == 0, 1, np.abs(other))
            depth = depth + np.log1p(np.nan_to_num(gap, posinf=1e12))
    return np.where(evaluate(node, points) == truth, depth, 0.0)
