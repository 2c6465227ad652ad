"""A rule as data, and its words."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from cf_fairness_plugin._core.words import listed
from cf_fairness_plugin._rules.kinds import KINDS


class Rule(NamedTuple):
    """One rule, in values that can be saved as JSON."""

    feature: str | None
    """None for a rule on the advice as a whole."""
    kind: str
    """A key of `KINDS`, of `_WORDS` or, if it only ever stands in the way, of `_AS_OBSTACLE`."""
    value: Any = None

    @classmethod
    def of(cls, feature: str | None, kind: str, value: Any) -> Rule:
        """From a checked value, which may be a function or hold labels of any type."""
        if isinstance(value, tuple):
            return cls(feature, kind, [_in_json(one) for one in value])
        is_expression = isinstance(value, str) or callable(value)
        return cls(feature, kind, expression_words(value) if is_expression else value)

    @property
    def words(self) -> str:
        """What a feature does, as in "only increases", or else a whole sentence."""
        return (KINDS[self.kind].words if self.kind in KINDS else _WORDS[self.kind])(self.value)

    @property
    def obstacle(self) -> str:
        """The rule as the reason that someone has no recourse."""
        if self.kind in KINDS:
            words = KINDS[self.kind].obstacle or KINDS[self.kind].words
        else:
            words = _AS_OBSTACLE[self.kind]
        return words(self.value) if self.feature is None else f"{self.feature} {words(self.value)}"


Obstacles = tuple[Rule, ...]
"""The rules that leave one person with no recourse."""


def obstacle_words(rules: Iterable[Rule]) -> str:
    return "; ".join(rule.obstacle for rule in rules)


def by_feature(rules: Iterable[Rule]) -> dict[str, str]:
    """Each feature's rules, in words."""
    said: dict[str, list[str]] = {}
    for rule in rules:
        if rule.feature is not None:
            said.setdefault(rule.feature, []).append(rule.words)
    return {feature: "; ".join(words) for feature, words in said.items()}


def as_text(rules: Sequence[Rule]) -> str:
    """A line for each feature, and then a sentence for each other rule."""
    lines = [f"{feature}: {words}" for feature, words in by_feature(rules).items()]
    if not lines and not any(rule.kind in ("require", "max_features") for rule in rules):
        lines = ["Any feature may change, within the training data's range."]
    return "\n".join([*lines, *(rule.words for rule in rules if rule.feature is None)])


def expression_words(expression: str | Callable[..., Any]) -> str:
    """A rule's text, or the name of its function."""
    if isinstance(expression, str):
        return " ".join(expression.split())
    name = getattr(expression, "__name__", "<lambda>")
    return "a function without a name" if name == "<lambda>" else f"the function {name}"


def _in_json(value: Any) -> Any:
    is_plain = value is None or (isinstance(value, int | float) and math.isfinite(value))
    return value if is_plain else str(value)


def _overshoot(times: float) -> str:
    if not times:
        return "Advice need not hold beyond the change."
    return f"Advice must hold up to {1 + times:g} times each change."


def _nothing_accepted(frozen: Sequence[str], has_missing: bool, has_special: bool) -> str:
    kept = [f"{name} stays as it is" for name in frozen]
    if has_missing:
        kept.append("the missing ones stay missing")
    kind = "ordinary values" if has_special else "values"
    unless = f" while {listed(kept)}" if kept else ""
    return f"the model accepts no {kind} within the training data's range{unless}"


_WORDS: dict[str, Callable[[Any], str]] = {
    "one_hot": lambda _: "one category",
    "discrete": lambda count: f"changes only to one of its {count:,} training values",
    "require": lambda condition: f"Required: {condition}",
    "max_features": lambda most: f"At most {most} of the features may change at once.",
    "min_probability": lambda p: f"The desired outcome needs a probability of at least {p:g}.",
    "cost": lambda _: "Burden is measured by each feature's range.",
    "max_burden": lambda most: f"AWB counts each burden up to {most:g}.",
    "overshoot": _overshoot,
}
"""The words of the rules that are not among `KINDS`."""
_AS_OBSTACLE: dict[str, Callable[[Any], str]] = {
    "require": lambda condition: f"{condition} is required",
    "max_features": lambda most: f"max_features is {most}",
    "knockout": lambda name: f"the knock-out {name!r} applies",
    "derived_limit": lambda side: f"may not pass its {side} limit",
    "together": lambda _: "the rules taken together",
    "nothing_accepted": lambda value: _nothing_accepted(**value),
}
"""Their words as obstacles, and those of obstacles that are no argument of `Rules`."""
