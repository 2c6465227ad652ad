"""What a person may be asked to change."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from cf_fairness_adapters.errors import InputError, plain
from cf_fairness_plugin._core.checks import as_names, check_choice, check_number, check_whole
from cf_fairness_plugin._rules.words import Rule, as_text, expression_words
from cf_fairness_plugin._table.labels import in_order

_LISTS = "immutable increase_only decrease_only".split()
_DICTS = (
    "ordinal bounds allowed_values max_change max_relative_change steps special_values derived "
    "weights"
).split()
_SETTINGS = "max_features min_probability cost max_burden overshoot".split()


@dataclass(frozen=True, kw_only=True, repr=False)
class Rules:
    """The rules that every counterfactual obeys, and the scale on which it is measured.

    Parameters
    ----------
    immutable
        Features that never change. Sensitive features are immutable without being listed.
    increase_only, decrease_only
        Features that move one way: numbers, ordinals, ordered categoricals or flags.
    ordinal
        A category's values, lowest first. It is then measured like a number, by rank.
    bounds
        ``(low, high)`` in place of the training range; None leaves that side as it is.
        Someone outside the bounds of a changeable feature must move inside them.
    allowed_values
        The only values that a feature may change to. A person's own value may stay.
    max_change
        How far a feature may move from each person's own value, in its units or in ranks.
    one_hot
        Groups of dummy columns. Each group is one categorical feature.
    weights
        Factors on features' parts of the burden. The default is 1.
    steps
        A changed number is a multiple of its step.
    special_values
        Codes, such as -7 for "never late". They may stay, and are never changed to. Leaving one,
        in any direction, costs what a changed category costs.
    max_relative_change
        How far a number may move, as a share of each person's own value.
    max_features
        The most features that may change at once. Derived columns do not count.
    derived
        Columns that follow others, and cost nothing themselves. Each is text, such as
        ``"debt / income"``, or a function of a frame.
    require
        Conditions that every counterfactual meets. Each is text, in which ``@before`` is the
        person's own row, or a function of the frames ``(after, before)``.
    min_probability
        The least probability of the desired outcome, as a margin beyond the model's cut-off.
    cost
        ``"percentile"`` measures a change by the share of training rows that it passes.
        ``"range"``, as CounterFair's authors do, measures it by the feature's range.
    overshoot
        Advice must hold when each change is made up to this many times over again.
    max_burden
        Under the percentile cost, the most that AWB counts for one person, and what it charges
        for no recourse.

    Examples
    --------
    >>> print(Rules(immutable=["race"], increase_only=["age"], bounds={"hours": (10, 60)}))
    race: never changes
    age: only increases
    hours: from 10 to 60
    """

    immutable: Sequence[str] = ()
    increase_only: Sequence[str] = ()
    decrease_only: Sequence[str] = ()
    ordinal: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    bounds: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    allowed_values: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    max_change: Mapping[str, float] = field(default_factory=dict)
    one_hot: Sequence[Sequence[str]] = ()
    weights: Mapping[str, float] = field(default_factory=dict)
    cost: Literal["percentile", "range"] = "percentile"
    overshoot: float = 1
    max_burden: float = 2
    min_probability: float | None = None
    steps: Mapping[str, float] = field(default_factory=dict)
    special_values: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    max_relative_change: Mapping[str, float] = field(default_factory=dict)
    max_features: int | None = None
    derived: Mapping[str, str | Callable[..., Any]] = field(default_factory=dict)
    require: Sequence[str | Callable[..., Any]] = ()

    def __post_init__(self) -> None:
        copies: dict[str, Any] = {}
        for name in _LISTS:
            copies[name] = as_names(f"rules.{name}", getattr(self, name))
        readers = {
            "ordinal": _as_order,
            "bounds": as_ends,
            "allowed_values": as_values,
            "special_values": as_values,
        }
        for name, read in readers.items():
            given = _mapping(name, getattr(self, name))
            copies[name] = {k: read(f"rules.{name}[{k!r}]", v) for k, v in given.items()}
        for name, least in (
            ("max_change", 0.0),
            ("max_relative_change", 0.0),
            ("weights", 1e-9),
            ("steps", 1e-100),
        ):
            copies[name] = _mapping(name, getattr(self, name))
            for feature, number in copies[name].items():
                check_number(f"rules.{name}[{feature!r}]", number, least, 1e100)
        if not _is_list(self.one_hot):
            raise InputError(
                f"rules.one_hot={self.one_hot!r} cannot be used. "
                "Give a list of groups of columns, or leave it out."
            )
        copies["one_hot"] = tuple(as_values("A group of rules.one_hot", g) for g in self.one_hot)
        copies["derived"] = _mapping("derived", self.derived)
        lone = isinstance(self.require, str) or not _is_list(self.require)
        copies["require"] = (self.require,) if lone else tuple(self.require)
        for name in ("overshoot", "max_burden", "min_probability", "max_features"):
            copies[name] = plain(getattr(self, name))
        for name, value in copies.items():
            object.__setattr__(self, name, value)
        self._check_options()
        self._check_contradictions()

    def _check_options(self) -> None:
        check_choice("rules.cost", self.cost, ("percentile", "range"))
        check_number("rules.overshoot", self.overshoot, 0, 100)
        check_number("rules.max_burden", self.max_burden, 1e-9, 1e9)
        if self.min_probability is not None:
            check_number("rules.min_probability", self.min_probability, 0, 1)
        if self.max_features is not None:
            check_whole("rules.max_features", self.max_features, 1)
        for name, given in (("derived", self.derived.values()), ("require", self.require)):
            for expression in given:
                if not isinstance(expression, str) and not callable(expression):
                    raise InputError(
                        f"rules.{name} holds {expression!r}. Give text in the features' names, "
                        "or a function of frames."
                    )

    def _check_contradictions(self) -> None:
        for name in self.increase_only:
            if name in self.decrease_only:
                raise InputError(
                    f"rules lists {name!r} in both increase_only and decrease_only. "
                    "Keep one, or list it in immutable."
                )
        if self.cost == "range" and self.max_burden != Rules.max_burden:
            raise InputError(
                f"rules.max_burden={self.max_burden} has no part in cost='range', which charges "
                "the largest possible burden for no recourse. Leave one out."
            )
        for name in self.derived:
            if name in self.steps or name in self.weights:
                raise InputError(
                    f"rules gives {name!r} a step or a weight, but it is derived, so it follows "
                    "its parts and costs nothing. Give those to its parts."
                )
        for name, order in self.ordinal.items():
            if len(set(order)) != len(order):
                raise InputError(
                    f"rules.ordinal[{name!r}]={list(order)} repeats a value. List each once."
                )
        dummies = [name for group in self.one_hot for name in group]
        for name in dummies:
            if dummies.count(name) > 1 or name in self.ordinal:
                raise InputError(
                    f"rules.one_hot lists {name!r} twice, or rules.ordinal lists it too. Keep one."
                )

    def listed(self) -> list[Rule]:
        """Each rule as data, without the settings that are at their defaults."""
        listed = [Rule(str(name), kind) for kind in _LISTS for name in getattr(self, kind)]
        for kind in _DICTS:
            for name, value in getattr(self, kind).items():
                said = expression_words(value) if kind == "derived" else value
                if isinstance(value, tuple):
                    said = [_in_json(one) for one in said]
                listed.append(Rule(str(name), kind, said))
        listed += [Rule(", ".join(map(str, group)), "one_hot") for group in self.one_hot]
        listed += [Rule(None, "require", expression_words(given)) for given in self.require]
        changed = (kind for kind in _SETTINGS if getattr(self, kind) != getattr(Rules, kind))
        return listed + [Rule(None, kind, getattr(self, kind)) for kind in changed]

    def __str__(self) -> str:
        return as_text(self.listed())

    def __repr__(self) -> str:
        default = Rules()
        given = (f.name for f in fields(self) if getattr(self, f.name) != getattr(default, f.name))
        return f"Rules({', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"


def checked_rules(rules: Rules | None) -> Rules:
    """The user's rules, or none."""
    if not isinstance(rules, Rules | None):
        raise InputError(f"rules={rules!r} cannot be used. Give cfp.Rules(immutable=[...], ...).")
    return rules or Rules()


def _in_json(value: Any) -> Any:
    is_plain = value is None or (isinstance(value, int | float) and math.isfinite(value))
    return value if is_plain else str(value)


def as_values(argument: str, value: Any) -> tuple[Any, ...]:
    """A list of values as a tuple of plain Python values."""
    if not _is_list(value) or not (values := tuple(map(plain, value))):
        raise InputError(f"{argument} is {value!r}. Give a list of values.")
    return tuple(in_order(values)) if isinstance(value, set | frozenset) else values


def as_ends(argument: str, value: Any) -> tuple[Any, ...]:
    """The low and the high end of a range."""
    ends = _as_order(argument, value) if _is_list(value) else ()
    if len(ends) != 2:
        raise InputError(f"{argument}={value!r} cannot be used. Give a list of two: [low, high].")
    return ends


def _as_order(argument: str, value: Any) -> tuple[Any, ...]:
    if isinstance(value, set | frozenset):
        raise InputError(
            f"{argument}={value!r} is a set, with no order. Give a list, lowest first."
        )
    return as_values(argument, value)


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)


def _mapping(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"rules.{name}={value!r} cannot be used. Give a dict keyed by feature.")
    return {feature: plain(entry) for feature, entry in value.items()}
