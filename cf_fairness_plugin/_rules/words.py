"""A rule as data, and the one table of its words."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from cf_fairness_plugin._core.words import listed


class Rule(NamedTuple):
    """One rule, in values that can be saved as JSON."""

    feature: str | None
    """None for a rule on the advice as a whole."""
    kind: str
    """An argument of `Rules`, or else ``permitted_range``, ``permitted_values`` or ``discrete``."""
    value: Any = None

    @property
    def words(self) -> str:
        """What a feature does, as in "only increases", or else a whole sentence."""
        return _WORDS[self.kind](self.value)

    @property
    def obstacle(self) -> str:
        """The rule as the reason that someone has no recourse."""
        words = _AS_OBSTACLE[self.kind](self.value)
        return words if self.feature is None else f"{self.feature} {words}"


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


def _either(values: Sequence[Any]) -> str:
    *first, last = map(str, values)
    return f"{', '.join(first)} or {last}" if first else last


def _between(ends: Sequence[Any]) -> str:
    low, high = ends
    if low is None:
        return "any value" if high is None else f"at most {high}"
    return f"at least {low}" if high is None else f"from {low} to {high}"


def _overshoot(times: float) -> str:
    if not times:
        return "Advice need not hold beyond the change."
    return f"Advice must hold up to {1 + times:g} times each change."


_WORDS: dict[str, Callable[[Any], str]] = {
    "immutable": lambda _: "never changes",
    "increase_only": lambda _: "only increases",
    "decrease_only": lambda _: "only decreases",
    "ordinal": lambda order: f"ordered {' < '.join(map(str, order))}",
    "bounds": _between,
    "allowed_values": lambda values: f"changes only to {_either(values)}",
    "max_change": lambda far: f"moves by at most {far}",
    "max_relative_change": lambda share: f"moves by at most {100 * share:g}% of its value",
    "steps": lambda step: f"changes to a multiple of {step}",
    "special_values": lambda codes: f"never changes to {_either(codes)}",
    "derived": lambda formula: f"follows {formula}",
    "one_hot": lambda _: "one category",
    "weights": lambda weight: f"weight {weight}",
    "permitted_range": lambda ends: f"changes to values from {ends[0]} to {ends[-1]}",
    "permitted_values": lambda values: f"changes only to one of {listed(values)}",
    "discrete": lambda count: f"changes only to one of its {count:,} training values",
    "require": lambda condition: f"Required: {condition}",
    "max_features": lambda most: f"At most {most} of the features may change at once.",
    "min_probability": lambda p: f"The desired outcome needs a probability of at least {p:g}.",
    "cost": lambda _: "Burden is measured by each feature's range.",
    "max_burden": lambda most: f"AWB counts each burden up to {most:g}.",
    "overshoot": _overshoot,
}
_AS_OBSTACLE: dict[str, Callable[[Any], str]] = {
    "immutable": lambda _: "may not change",
    "increase_only": lambda _: "may only increase",
    "decrease_only": lambda _: "may only decrease",
    "bounds": lambda _: "must lie within its bounds",
    "allowed_values": lambda _: "must take one of its allowed values",
    "max_change": lambda far: f"may change by at most {far:,g}",
    "max_relative_change": lambda share: f"may change by at most {100 * share:g}%",
    "steps": lambda step: f"must be a multiple of {step:,g}",
    "require": lambda condition: f"{condition} is required",
    "max_features": lambda most: f"max_features is {most}",
}
