"""What a person may be asked to change."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

from cf_fairness_adapters.errors import InputError, plain
from cf_fairness_plugin._core.checks import as_names, check_choice, check_number, check_whole
from cf_fairness_plugin._rules.kinds import (
    ARGUMENTS,
    FeatureArguments,
    as_expression,
    as_values,
    is_list,
)
from cf_fairness_plugin._rules.words import Rule, as_text

_SETTINGS = "max_features min_probability cost max_burden overshoot".split()


@dataclass(frozen=True, kw_only=True, repr=False)
class Rules(FeatureArguments):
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
        Advice must hold when a person goes beyond it by up to this many times each change.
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

    one_hot: Sequence[Sequence[str]] = ()
    require: Sequence[str | Callable[..., Any]] = ()
    max_features: int | None = None
    min_probability: float | None = None
    cost: Literal["percentile", "range"] = "percentile"
    overshoot: float = 1
    max_burden: float = 2

    def __post_init__(self) -> None:
        copies = {name: _checked(name, getattr(self, name)) for name in ARGUMENTS}
        if not is_list(self.one_hot):
            raise InputError(
                f"rules.one_hot={self.one_hot!r} cannot be used. "
                "Give a list of groups of columns, or leave it out."
            )
        copies["one_hot"] = tuple(as_values("A group of rules.one_hot", g) for g in self.one_hot)
        conditions = self.require if is_list(self.require) else [self.require]
        copies["require"] = tuple(as_expression("rules.require", one) for one in conditions)
        copies |= {name: plain(getattr(self, name)) for name in _SETTINGS}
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
        dummies = [name for group in self.one_hot for name in group]
        for name in dummies:
            if name in self.derived:
                raise InputError(f"rules lists {name!r} in both derived and one_hot. Keep one.")
            if dummies.count(name) > 1 or name in self.ordinal:
                raise InputError(
                    f"rules.one_hot lists {name!r} twice, or rules.ordinal lists it too. Keep one."
                )

    def on_features(self) -> Iterator[tuple[str, str, Any]]:
        """Each rule on one feature: the feature's name, the argument, and the value if any."""
        for kind in ARGUMENTS:
            given = getattr(self, kind)
            for name in given:
                yield name, kind, given[name] if isinstance(given, Mapping) else None

    def listed(self) -> list[Rule]:
        """Each rule as data, without the settings that are at their defaults."""
        listed = [Rule.of(str(name), kind, value) for name, kind, value in self.on_features()]
        listed += [Rule(", ".join(map(str, group)), "one_hot") for group in self.one_hot]
        listed += [Rule.of(None, "require", given) for given in self.require]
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


def _checked(kind: str, given: Any) -> Any:
    """A copy of an argument that names features, in plain Python values."""
    argument, check = f"rules.{kind}", ARGUMENTS[kind].check
    if check is None:
        return as_names(argument, given)
    if not isinstance(given, Mapping):
        raise InputError(f"{argument}={given!r} cannot be used. Give a dict keyed by feature.")
    return {name: check(f"{argument}[{name!r}]", plain(value)) for name, value in given.items()}
