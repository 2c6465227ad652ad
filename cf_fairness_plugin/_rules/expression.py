"""A rule's expression, as a function of encoded rows.

Text is a tree of four kinds of node, and every node gives numbers. NaN stands for unknown, and a
truth is 1, 0 or NaN, as in SQL. `parsing.py` builds the tree.
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import MISSING, FloatArray
from cf_fairness_plugin._core.checks import suggestion
from cf_fairness_plugin._rules.words import expression_words
from cf_fairness_plugin._table.categories import Category
from cf_fairness_plugin._table.codec import Codec
from cf_fairness_plugin._table.fields import Number
from cf_fairness_plugin._table.labels import positions


@dataclass(frozen=True)
class Constant:
    value: float


@dataclass(frozen=True)
class Column:
    """A feature's encoded value, in the point or, if `before`, in the person's own row."""

    feature: int
    before: bool = False


@dataclass(frozen=True)
class Lookup:
    """The value that goes with each of the sorted `keys`, and unknown for anything else."""

    operand: Node
    keys: tuple[float, ...]
    values: tuple[float, ...]


@dataclass(frozen=True)
class Apply:
    """One of `OPERATIONS`. With more than two operands, it is applied from the left."""

    operation: str
    operands: tuple[Node, ...]


Node = Constant | Column | Lookup | Apply


def _compare(test: Callable[..., Any], left: FloatArray, right: FloatArray) -> FloatArray:
    return np.where(np.isnan(left) | np.isnan(right), np.nan, test(left, right))


def _both(left: FloatArray, right: FloatArray) -> FloatArray:
    return np.where((left == 0) | (right == 0), 0.0, left * right)


def _either(left: FloatArray, right: FloatArray) -> FloatArray:
    return np.where((left == 1) | (right == 1), 1.0, left + right)


COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
FUNCTIONS_OF_ONE = (
    "abs ceil floor sqrt exp expm1 log log10 log1p sin cos tan sinh cosh tanh "
    "arcsin arccos arctan arcsinh arccosh arctanh"
).split()
OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.mod,
    "**": np.power,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "arctan2": np.arctan2,
    "and": _both,
    "or": _either,
    "not": lambda truth: 1 - truth,
    "isna": lambda values: 1.0 * np.isnan(values),
    **{name: partial(_compare, test) for name, test in COMPARISONS.items()},
    **{name: getattr(np, name) for name in FUNCTIONS_OF_ONE},
}


def evaluate(node: Node, points: FloatArray, people: FloatArray | None = None) -> FloatArray:
    """The node's value for each point. `people` are their own rows, for `Column.before`."""
    with np.errstate(all="ignore"):
        values: FloatArray = np.zeros(len(points)) + _value(node, points, people)
    return values


def _value(node: Node, points: FloatArray, people: FloatArray | None) -> Any:
    match node:
        case Constant(value):
            return np.float64(value)
        case Column(feature, before):
            cells = (people if before and people is not None else points)[:, feature]
            return np.where(cells == MISSING, np.nan, cells)
        case Lookup(operand, keys, values):
            given = _value(operand, points, people)
            at = np.searchsorted(keys, given)
            known = np.array([*keys, np.nan])[at] == given
            return np.where(known, np.array([*values, np.nan])[at], np.nan)
        case Apply(operation, operands):
            parts = [_value(operand, points, people) for operand in operands]
            function = OPERATIONS[operation]
            return function(parts[0]) if len(parts) == 1 else reduce(function, parts)


def columns_in(node: Node) -> Iterator[Column]:
    """Every column that the node reads."""
    if isinstance(node, Column):
        yield node
    elif isinstance(node, Lookup):
        yield from columns_in(node.operand)
    elif isinstance(node, Apply):
        for operand in node.operands:
            yield from columns_in(operand)


@dataclass(frozen=True)
class Expression:
    """A rule given as text, with its `tree`, or as a function of frames, with none."""

    argument: str
    """Names the rule in errors."""
    given: str | Callable[..., Any]
    codec: Codec
    tree: Node | None
    gives: int | None = None
    """The feature whose encoded values it gives, or None if it gives truths."""

    @property
    def words(self) -> str:
        return expression_words(self.given)

    @cached_property
    def reads(self) -> list[int]:
        """The features that the text names. A function may read any of them."""
        if self.tree is None:
            return list(range(len(self.codec.fields)))
        return sorted({column.feature for column in columns_in(self.tree)})

    def values(self, points: FloatArray, people: FloatArray | None = None) -> FloatArray:
        """One number for each point, or NaN where it is unknown."""
        if self.tree is not None:
            return evaluate(self.tree, points, people)
        result = self._call(points, people)
        field = None if self.gives is None else self.codec.fields[self.gives]
        if field is not None and not isinstance(field, Number):
            codes = positions(result, field.labels)
            return np.where(codes < 0, np.nan, codes)
        # Mapping an ordinal column to numbers gives categories.
        plain = result if result.dtype.kind in "biuf" else result.astype(object)
        known = plain.dropna().infer_objects()
        if len(known) and known.dtype.kind not in ("b" if field is None else "biuf"):
            wanted = "true or false" if field is None else "numbers, as the column has"
            raise InputError(
                f"{self.argument} gives {known.dtype} values, and not {wanted}. Return those."
            )
        numbers: FloatArray = plain.to_numpy(np.float64, na_value=np.nan)
        return numbers

    def _call(self, points: FloatArray, people: FloatArray | None) -> pd.Series:
        assert callable(self.given)
        frames = [self._frame(points)]
        if people is not None and self._before_at is not None:
            frames.insert(self._before_at, self._frame(people))
        try:
            with (
                np.errstate(all="ignore"),
                warnings.catch_warnings(action="ignore", category=RuntimeWarning),
            ):
                result = self.given(*frames)
        except Exception as error:
            name = error.name if isinstance(error, AttributeError) else error
            advice = "It must take a frame of the features."
            if isinstance(error, AttributeError | KeyError):
                advice = suggestion(name, self.codec.columns)
            raise InputError(
                f"{self.argument} cannot be worked out: {type(error).__name__}: {error}. {advice}"
            ) from error
        if isinstance(result, pd.DataFrame) or np.shape(result) != (len(points),):
            raise InputError(
                f"{self.argument} does not give one value for each row. Return a column."
            )
        return pd.Series(result)

    @cached_property
    def _before_at(self) -> int | None:
        """A function gets people's own rows as its parameter `before`, or else as its second."""
        assert callable(self.given)
        parameters = inspect.signature(self.given).parameters.values()
        names = [p.name for p in parameters if p.default is p.empty or p.name == "before"]
        return None if len(names) < 2 else int(names[0] != "before")

    def _frame(self, rows: FloatArray) -> pd.DataFrame:
        """Numbers are floats here, so that a difference of short integers cannot wrap around."""
        columns: dict[str, Any] = {}
        for j in self.codec.as_given:
            field, values = self.codec.fields[j], rows[:, j]
            if isinstance(field, Number):
                columns[field.name] = np.where(values == MISSING, np.nan, values)
            elif isinstance(field, Category) and field.ranked and not field.is_flag:
                codes, labels = np.maximum(values, -1).astype(np.intp), pd.Index(field.labels)
                columns[field.name] = pd.Categorical.from_codes(codes, labels, ordered=True)
                if labels.dtype.kind in "iuf":
                    columns[field.name] = np.asarray(columns[field.name], dtype=np.float64)
            else:
                columns |= field.decode(values)
        return pd.DataFrame(columns, index=pd.RangeIndex(len(rows)), copy=False)
