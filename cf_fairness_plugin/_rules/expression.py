"""A rule given as text for `DataFrame.eval` or as a function, applied to encoded rows."""

from __future__ import annotations

import inspect
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import MISSING, FloatArray
from cf_fairness_plugin._core.checks import suggestion
from cf_fairness_plugin._table.categories import Category
from cf_fairness_plugin._table.codec import Codec
from cf_fairness_plugin._table.fields import Number

_NAME = re.compile(r"`([^`]*)`|'([^']*)'|\"([^\"]*)\"|(\w+)")
_QUOTED_BEFORE = re.compile(r"@before\.`([^`]*)`")
"""pandas reads backticks around a column, but not around an attribute."""


@dataclass(frozen=True)
class Expression:
    """`argument` names the rule in errors. `ordinal` are the columns that compare by rank."""

    argument: str
    given: str | Callable[..., Any]
    codec: Codec
    ordinal: tuple[str, ...]

    @cached_property
    def reads(self) -> list[int]:
        """The fields that the text names, or all of them for a function."""
        if not isinstance(self.given, str):
            return list(range(len(self.codec.fields)))
        words = {"".join(match) for match in _NAME.findall(self.given)}
        return [
            j for j, field in enumerate(self.codec.fields) if words & set(map(str, field.columns))
        ]

    def __call__(self, points: FloatArray, people: FloatArray | None = None) -> pd.Series:
        """One value for each point. Without `people`, the rule cannot speak of their own rows."""
        after = self._frame(points)
        try:
            with (
                np.errstate(all="ignore"),
                warnings.catch_warnings(action="ignore", category=RuntimeWarning),
            ):
                result = self._evaluate(after, people)
        except Exception as error:
            unknown = re.match(
                r"name '(?:BACKTICK_QUOTED_STRING_)?(.*)' is not defined|"
                r".* has no attribute '(.*)'",
                str(error),
            )
            advice = "Give text for DataFrame.eval in the features' names, or a function of frames."
            if unknown or isinstance(error, KeyError):
                advice = suggestion(
                    "".join(unknown.groups("")) if unknown else error, self.codec.columns
                )
            raise InputError(
                f"{self.argument} cannot be worked out: {type(error).__name__}: {error}. {advice}"
            ) from error
        if isinstance(result, pd.DataFrame) or np.shape(result) != (len(points),):
            raise InputError(
                f"{self.argument} does not give one value for each row. Give an expression of "
                "the columns, and write == to compare."
            )
        return pd.Series(result)

    def _evaluate(self, after: pd.DataFrame, people: FloatArray | None) -> Any:
        if isinstance(self.given, str):
            own = (
                {"before": self._frame(people)} if people is not None and "@" in self.given else {}
            )
            text = _QUOTED_BEFORE.sub(
                lambda match: f"@before[{match[1]!r}]", " ".join(self.given.splitlines())
            )
            return after.eval(text, engine="python", local_dict=own, global_dict={})
        if people is None or self._before_at is None:
            return self.given(after)
        frames = [after]
        frames.insert(self._before_at, self._frame(people))
        return self.given(*frames)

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
        for j in self.reads:
            field, values = self.codec.fields[j], rows[:, j]
            if isinstance(field, Number):
                columns[field.name] = np.where(values == MISSING, np.nan, values)
            elif isinstance(field, Category) and field.name in self.ordinal:
                codes, labels = np.maximum(values, -1).astype(np.intp), pd.Index(field.labels)
                columns[field.name] = pd.Categorical.from_codes(codes, labels, ordered=True)
                if labels.dtype.kind in "iuf":
                    columns[field.name] = np.asarray(columns[field.name], dtype=np.float64)
            else:
                columns |= field.decode(values)
        return pd.DataFrame(columns, index=pd.RangeIndex(len(rows)), copy=False)
