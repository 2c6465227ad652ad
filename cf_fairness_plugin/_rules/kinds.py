"""Each kind of rule on one feature, as one entry: its check, its words and the limits that it sets.

Checking `Rules`, building the feature space, the report's words and the names of obstacles all
read these entries.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from fractions import Fraction
from functools import partial
from numbers import Real
from typing import Any, Literal

import numpy as np

from cf_fairness_adapters.errors import InputError, plain
from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._core.checks import check_number
from cf_fairness_plugin._core.words import listed
from cf_fairness_plugin._rules.cost import Interval
from cf_fairness_plugin._rules.feature import Limits
from cf_fairness_plugin._table.fields import LARGEST, Field, Number, OneHot
from cf_fairness_plugin._table.labels import in_order, position_of


@dataclass(frozen=True, kw_only=True)
class Kind:
    """What a kind of rule means. Each function takes the value that the user gave one feature."""

    check: Callable[[str, Any], Any] | None = None
    """Returns the value to keep, or raises. None if the argument is only a list of names."""
    needs: Literal["order", "number"] | None = None
    """What the feature must have or be."""
    limits: Callable[[Any, Subject], Limits] = lambda *_: Limits()
    words: Callable[[Any], str]
    """What the feature does, for `print(rules)` and the report."""
    obstacle: Callable[[Any], str] | None = None
    """What the feature "may" or "must" do, where that leaves someone with no recourse."""

    def argument(self) -> Any:
        """The dataclass field that takes this kind of rule, and is empty by default."""
        if self.check is None:
            return field(default=(), metadata={"kind": self})
        return field(default_factory=dict, metadata={"kind": self})


@dataclass(frozen=True)
class Subject:
    """The feature that a rule names. It turns the rule's values into those of encoded rows."""

    argument: str
    """Names the rule in errors."""
    name: str
    """The feature's name, or one of its dummy columns."""
    field: Field

    def code(self, value: Any) -> float:
        if isinstance(self.field, Number):
            return self.number(value)
        source = "rules.ordinal" if self.field.ranked else "the training data"
        kind = f"a value of {self.field.name!r} in {source}"
        return float(position_of(self.argument, value, self.field.labels, kind))

    def codes(self, values: Sequence[Any]) -> FloatArray:
        """Sorted codes. A dummy column's 1 is its own category, and its 0 is every other."""
        if isinstance(self.field, OneHot) and self.name != self.field.name:
            flags = [position_of(self.argument, value, (0, 1), "0 or 1") for value in values]
            is_set = np.array(self.field.labels) == self.name
            return np.flatnonzero(np.isin(is_set, flags)).astype(np.float64)
        return np.unique([self.code(value) for value in values])

    def number(self, value: Any) -> float:
        if not isinstance(value, Real) or not abs(float(value)) < LARGEST:
            raise InputError(
                f"{self.argument} holds {value!r}. The feature is numeric: give numbers."
            )
        return float(value)


def is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)


def as_values(argument: str, value: Any) -> tuple[Any, ...]:
    """A list of values as a tuple of plain Python values."""
    if not is_list(value) or not (values := tuple(map(plain, value))):
        raise InputError(f"{argument} is {value!r}. Give a list of values.")
    return tuple(in_order(values)) if isinstance(value, set | frozenset) else values


def as_ends(argument: str, value: Any) -> tuple[Any, ...]:
    """The low and the high end of a range."""
    ends = _as_sequence(argument, value) if is_list(value) else ()
    if len(ends) != 2:
        raise InputError(f"{argument}={value!r} cannot be used. Give a list of two: [low, high].")
    return ends


def as_expression(argument: str, value: Any) -> Any:
    """A rule's text or function."""
    if not isinstance(value, str) and not callable(value):
        raise InputError(
            f"{argument} holds {value!r}. Give text in the features' names, "
            "or a function of frames."
        )
    return value


def _as_sequence(argument: str, value: Any) -> tuple[Any, ...]:
    if isinstance(value, set | frozenset):
        raise InputError(
            f"{argument}={value!r} is a set, with no order. Give a list, lowest first."
        )
    return as_values(argument, value)


def _as_order(argument: str, value: Any) -> tuple[Any, ...]:
    order = _as_sequence(argument, value)
    if len(set(order)) != len(order):
        raise InputError(f"{argument}={list(order)} repeats a value. List each once.")
    return order


def _as_size(argument: str, value: Any, least: float = 0) -> Any:
    check_number(argument, value, least, LARGEST)
    return value


def _between(ends: Sequence[Any]) -> str:
    low, high = ends
    if low is None:
        return "any value" if high is None else f"at most {high}"
    return f"at least {low}" if high is None else f"from {low} to {high}"


def _coded_ends(ends: Sequence[Any], code: Callable[[Any], float]) -> tuple[float, float]:
    """None, like infinity, leaves a side open."""
    low, high = (
        end if value is None or (isinstance(value, Real) and value == end) else code(value)
        for value, end in zip(ends, (-np.inf, np.inf), strict=True)
    )
    return low, high


def _share_of_own(share: float, own: FloatArray) -> Interval:
    return share * np.abs(own), share * np.abs(own)


def _permitted_values(values: Sequence[Any], subject: Subject) -> Limits:
    codes = subject.codes(values)
    return Limits(values=codes, required_values=codes)


def _permitted_range(ends: Sequence[Any], subject: Subject) -> Limits:
    low, high = _coded_ends(ends, subject.number)
    if isinstance(subject.field, Number):
        return Limits(required=(low, high))
    # DiCE takes the column for continuous, but the rules make it an ordinal or a dummy.
    known = (0, 1) if isinstance(subject.field, OneHot) else subject.field.labels
    return _permitted_values([value for value in known if low <= float(value) <= high], subject)


@dataclass(frozen=True, kw_only=True, repr=False)
class FeatureArguments:
    """The arguments of `Rules` that name features. Rules are listed in this order."""

    # Three set no limits here. `prepare` applies `immutable`, which also covers dummies and columns
    # that the model lacks. `ordinal` shapes the encoding, and `weights` the cost.
    immutable: Sequence[str] = Kind(
        words=lambda _: "never changes", obstacle=lambda _: "may not change"
    ).argument()
    increase_only: Sequence[str] = Kind(
        needs="order",
        limits=lambda *_: Limits(direction=1),
        words=lambda _: "only increases",
        obstacle=lambda _: "may only increase",
    ).argument()
    decrease_only: Sequence[str] = Kind(
        needs="order",
        limits=lambda *_: Limits(direction=-1),
        words=lambda _: "only decreases",
        obstacle=lambda _: "may only decrease",
    ).argument()
    ordinal: Mapping[str, Sequence[Any]] = Kind(
        check=_as_order, words=lambda order: f"ordered {' < '.join(map(str, order))}"
    ).argument()
    bounds: Mapping[str, Sequence[Any]] = Kind(
        check=as_ends,
        needs="order",
        limits=lambda ends, subject: Limits(required=_coded_ends(ends, subject.code)),
        words=_between,
        obstacle=lambda _: "must lie within its bounds",
    ).argument()
    allowed_values: Mapping[str, Sequence[Any]] = Kind(
        check=as_values,
        limits=lambda values, subject: Limits(values=subject.codes(values)),
        words=lambda values: f"changes only to {listed(values, 'or')}",
        obstacle=lambda _: "must take one of its allowed values",
    ).argument()
    max_change: Mapping[str, float] = Kind(
        check=_as_size,
        needs="order",
        limits=lambda far, _: Limits(max_change=far),
        words=lambda far: f"moves by at most {far}",
        obstacle=lambda far: f"may change by at most {far:,.12g}",
    ).argument()
    max_relative_change: Mapping[str, float] = Kind(
        check=_as_size,
        needs="number",
        limits=lambda share, _: Limits(reaches=(partial(_share_of_own, share),)),
        words=lambda share: f"moves by at most {100 * share:g}% of its value",
        obstacle=lambda share: f"may change by at most {100 * share:g}%",
    ).argument()
    steps: Mapping[str, float] = Kind(
        check=partial(_as_size, least=1e-100),
        needs="number",
        limits=lambda step, _: Limits(step=Fraction(f"{step:.15g}")),
        words=lambda step: f"changes to a multiple of {step}",
        obstacle=lambda step: f"must be a multiple of {step:,.12g}",
    ).argument()
    special_values: Mapping[str, Sequence[Any]] = Kind(
        check=as_values,
        limits=lambda codes, subject: Limits(special=tuple(map(subject.code, codes))),
        words=lambda codes: f"never changes to {listed(codes, 'or')}",
    ).argument()
    derived: Mapping[str, str | Callable[..., Any]] = Kind(
        check=as_expression,
        limits=lambda *_: Limits(derived=True),
        words=lambda formula: f"follows {formula}",
    ).argument()
    weights: Mapping[str, float] = Kind(
        check=partial(_as_size, least=1e-9), words=lambda weight: f"weight {weight}"
    ).argument()


ARGUMENTS: dict[str, Kind] = {one.name: one.metadata["kind"] for one in fields(FeatureArguments)}
KINDS = ARGUMENTS | {
    # DiCE's `permitted_range` gives a continuous column two ends, and any other a list of values.
    "permitted_range": Kind(
        check=as_ends,
        limits=_permitted_range,
        words=lambda ends: f"changes to values {_between(ends)}",
        obstacle=lambda _: "must lie within its permitted range",
    ),
    "permitted_values": Kind(
        check=as_values,
        limits=_permitted_values,
        words=lambda values: f"changes only to {listed(values, 'or')}",
        obstacle=lambda _: "must take one of its permitted values",
    ),
}
