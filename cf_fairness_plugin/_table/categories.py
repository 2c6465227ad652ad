"""How a categorical or ordinal feature goes between its labels and their codes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray
from cf_fairness_plugin._core.checks import suggestion
from cf_fairness_plugin._table.labels import (
    ABSENT,
    UNKNOWN,
    are_flags,
    cell,
    in_order,
    meaning,
    misspelt,
    positions,
)
from cf_fairness_plugin._table.tables import cast

_FREE_TEXT_VALUES = 100
"""A column that may not change and has more values than this is not checked for misspellings."""


@dataclass(frozen=True)
class Category:
    """A categorical or ordinal feature, coded by its position in `labels`."""

    name: str
    labels: tuple[Any, ...]
    typed: pd.Series
    """The labels that the training data has, in its dtype, indexed by their codes."""
    gap: Any = np.nan
    """How the user writes a missing value: encoders tell None from NaN."""
    order: tuple[Any, ...] = ()
    """The labels that have a rank, lowest first, from `rules.ordinal` or from the column's type."""
    ranked: bool = False
    """Whether it is measured by rank. `labels` then begin with `order`, trained or not."""
    like_identifier: bool = False
    """Whether nearly every training row has a value of its own, as with free text."""
    declared: tuple[Any, ...] = ()
    """The categories of the training column's dtype, which may be more than its rows have."""
    unseen: tuple[int, ...] = ()
    """The codes that only the user's tables have. People may keep these, and never move to one."""

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def is_flag(self) -> bool:
        return are_flags(self.labels)

    def encode(self, argument: str, frame: pd.DataFrame, *, strict: bool) -> FloatArray:
        column, known = frame[self.name], self._known
        found = positions(column, [self.labels[code] for code in known])
        codes = np.array([*known, UNKNOWN, ABSENT])[found]
        if strict and (codes == UNKNOWN).any():
            raise self.refusal(argument, column, codes == UNKNOWN)
        values: FloatArray = np.where(codes == ABSENT, MISSING, codes)
        return values

    def decode(self, values: FloatArray) -> dict[str, Any]:
        codes = np.maximum(values, ABSENT).astype(np.intp)
        if self._by_code is not None and ((codes >= 0) & (codes < len(self._by_code))).all():
            return {self.name: self._by_code.take(codes)}
        typed, at = self.typed, self.typed.index.get_indexer(codes)
        if (at[codes != ABSENT] < 0).any():
            typed, at = self._with_unseen, self._with_unseen.index.get_indexer(codes)
        if typed.dtype == object:
            cells = typed.to_numpy()[at] if len(typed) else np.empty(len(at), dtype=object)
            cells[at < 0] = self.gap
            return {self.name: pd.Series(cells, dtype=object)}
        return {self.name: typed.array.take(at, allow_fill=bool((at < 0).any()))}

    def including(self, argument: str, frame: pd.DataFrame, *, mutable: bool) -> Category:
        """The same codes, and one for each of the frame's values that has none."""
        column = frame[self.name]
        unknown = self.encode(argument, frame, strict=False) == UNKNOWN
        if not unknown.any():
            return self
        new = pd.Series(in_order(column[unknown].unique()), dtype=object)
        rank = positions(new, self.labels)
        unlisted, declared = list(new[rank < 0]), set(self.declared)
        undeclared = [label for label in unlisted if label not in declared]
        if mistakes := self._mistakes(undeclared, mutable=mutable):
            error = self.refusal(argument, column, column.isin(mistakes).to_numpy(dtype=bool))
            raise InputError(
                f"{error} If it is a category of its own, give the training column a "
                "CategoricalDtype that lists it."
            )
        if unlisted and self.ranked and mutable:
            raise InputError(
                f"{argument} has {cell(column, column.isin(unlisted).to_numpy(dtype=bool))}, which "
                f"the training data never has. Give it a rank in rules.ordinal[{self.name!r}]."
            )
        labels = (*self.labels, *dict.fromkeys(map(self._as_trained, unlisted)))
        added = {*rank[rank >= 0].tolist(), *range(len(self.labels), len(labels))}
        return replace(self, labels=labels, unseen=(*self.unseen, *sorted(added)))

    def refusal(self, argument: str, column: pd.Series, flagged: BoolArray) -> InputError:
        """The error for the first flagged cell, which the training data lacks."""
        return InputError(
            f"{argument} has {cell(column, flagged)}, which the training data never has. "
            f"{suggestion(column.iloc[int(np.argmax(flagged))], self.typed)}"
        )

    def _mistakes(self, new: Sequence[Any], *, mutable: bool) -> list[Any]:
        """The misspellings, and any text among numbers or number among words."""
        if self._kind is Real:
            return [label for label in new if isinstance(meaning(label), str)]
        free_text = not mutable and len(self.typed) > _FREE_TEXT_VALUES
        if free_text or self.like_identifier or not len(self.typed):
            return []
        wrong: list[Any] = misspelt(new, self.labels[: self._listed])
        if all(isinstance(meaning(label), str) for label in self.typed):
            wrong += [label for label in new if isinstance(label, Real)]
        return wrong

    def _as_trained(self, label: Any) -> Any:
        """A number or text as the training data would have it: 7, 7.0 or "7"."""
        if self._kind is None or (self._kind is str and not isinstance(label, Real)):
            return label
        said = label if isinstance(label, int) else meaning(label)
        said = int(said) if isinstance(said, float) and said.is_integer() else said
        if self._kind is str:
            return str(said)
        own = type(self.labels[self.typed.index[0]])
        return own(said) if own in (bool, float) and own(said) == said else said

    @property
    def _listed(self) -> int:
        """How many labels come from the training data or from `rules.ordinal`."""
        return len(self.labels) if self.ranked else len(self.typed)

    @cached_property
    def _known(self) -> list[int]:
        """The codes that a table's cell may have."""
        return [*self.typed.index, *self.unseen]

    @cached_property
    def _kind(self) -> type | None:
        """`Real` or `str`, if every training label is one."""
        trained = [self.labels[code] for code in self.typed.index]
        kinds = (kind for kind in (Real, str) if all(isinstance(one, kind) for one in trained))
        return next(kinds, None) if trained else None

    @cached_property
    def _by_code(self) -> Any:
        """`typed` as an array that codes index, unless it lacks a code or holds objects."""
        dtype, codes = self.typed.dtype, self.typed.index
        if dtype == np.dtype(object) or list(codes) != [*range(len(codes))]:
            return None
        return self.typed.to_numpy() if isinstance(dtype, np.dtype) else self.typed.array

    @cached_property
    def _with_unseen(self) -> pd.Series:
        """`typed` and the unseen labels, in the training dtype if that can hold them."""
        new = [self._as_trained(self.labels[code]) for code in self.unseen]
        cells = pd.Series([*self.typed, *new], [*self.typed.index, *self.unseen], dtype=object)
        with suppress(TypeError, ValueError, OverflowError):
            typed = cast(cells, self.typed.dtype)
            if typed.dtype.kind not in "biu" or typed.tolist() == cells.tolist():
                return typed
        return cells.infer_objects()
