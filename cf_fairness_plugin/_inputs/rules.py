"""What a person may be asked to change."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from cf_fairness_adapters.errors import InputError, plain
from cf_fairness_plugin._core.checks import as_names, check_number
from cf_fairness_plugin._inputs.labels import in_order


@dataclass(frozen=True, kw_only=True, repr=False)
class Rules:
    """The rules that every counterfactual obeys.

    Parameters
    ----------
    immutable
        Features that never change. Sensitive features are immutable without being listed.
    increase_only, decrease_only
        Numeric or ordinal features that move one way.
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
        Factors on features' shares of the burden. The default is 1.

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
    special_values: Mapping[str, Sequence[float]] = field(default_factory=dict)
    max_relative_change: Mapping[str, float] = field(default_factory=dict)
    max_features: int | None = None
    derived: Mapping[str, str | Callable[..., Any]] = field(default_factory=dict)
    require: Sequence[str | Callable[..., Any]] = ()

    def __post_init__(self) -> None:
        copies: dict[str, Any] = {}
        for name in ("immutable", "increase_only", "decrease_only"):
            copies[name] = as_names(f"rules.{name}", getattr(self, name))
        readers = {"ordinal": _as_order, "bounds": as_ends, "allowed_values": as_values}
        for name, read in readers.items():
            given = _mapping(name, getattr(self, name))
            copies[name] = {k: read(f"rules.{name}[{k!r}]", v) for k, v in given.items()}
        for name, least in (("max_change", 0.0), ("weights", 1e-9)):
            copies[name] = _mapping(name, getattr(self, name))
            for feature, number in copies[name].items():
                check_number(f"rules.{name}[{feature!r}]", number, least, 1e100)
        if not _is_list(self.one_hot):
            raise InputError(
                f"rules.one_hot={self.one_hot!r} cannot be used. "
                "Give a list of groups of columns, or leave it out."
            )
        copies["one_hot"] = tuple(as_values("A group of rules.one_hot", g) for g in self.one_hot)
        for name, value in copies.items():
            object.__setattr__(self, name, value)
        self._check_contradictions()

    def _check_contradictions(self) -> None:
        for name in self.increase_only:
            if name in self.decrease_only:
                raise InputError(
                    f"rules lists {name!r} in both increase_only and decrease_only. "
                    "Keep one, or list it in immutable."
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

    def __str__(self) -> str:
        said: list[tuple[str, str]] = []
        said += [(name, "never changes") for name in self.immutable]
        said += [(name, "only increases") for name in self.increase_only]
        said += [(name, "only decreases") for name in self.decrease_only]
        said += [(n, f"ordered {' < '.join(map(str, v))}") for n, v in self.ordinal.items()]
        said += [(name, _range_words(*pair)) for name, pair in self.bounds.items()]
        said += [(n, f"changes only to {list(v)}") for n, v in self.allowed_values.items()]
        said += [(name, f"moves by at most {far}") for name, far in self.max_change.items()]
        said += [(", ".join(group), "one category") for group in self.one_hot]
        said += [(name, f"weight {weight}") for name, weight in self.weights.items()]
        lines: dict[str, list[str]] = {}
        for name, words in said:
            lines.setdefault(name, []).append(words)
        text = "\n".join(f"{name}: {'; '.join(words)}" for name, words in lines.items())
        return text or "Any feature may change, within the training data's range."

    def __repr__(self) -> str:
        given = ((f.name, getattr(self, f.name)) for f in fields(self))
        return f"Rules({', '.join(f'{name}={value!r}' for name, value in given if value)})"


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


def _range_words(low: Any, high: Any) -> str:
    if low is None:
        return "any value" if high is None else f"at most {high}"
    return f"at least {low}" if high is None else f"from {low} to {high}"
