"""A column that follows others, checked against the user's tables."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray, IntArray
from cf_fairness_plugin._rules.expression import Expression
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._table.fields import LARGEST, Number

_FLOAT32 = 2.0**-23
"""The relative error of a number that once was a float32."""


@dataclass(frozen=True)
class Derived:
    """The expression's value, rounded to `decimals` where the tables have it rounded."""

    feature: int
    expression: Expression
    decimals: int | None = None
    tolerance: float = 0.0
    """How far a cell may lie from `values` through rounding."""

    def checked_on(self, feature: Feature, argument: str, rows: FloatArray) -> Derived:
        """The rule, rounded if these rows are. Rows that disagree with it are an error."""
        if not len(rows):
            return self
        exact, unit = Derived(self.feature, self.expression), 10.0**-feature.decimals
        unit = 0 if feature.coded else unit
        given, due = rows[:, self.feature], exact.values(rows)
        known = (given != MISSING) & (due != MISSING) & ~feature.is_special(given)
        if feature.coded:
            known = (given != MISSING) & (rows[:, self.expression.reads] != MISSING).all(axis=1)
        wrong = np.flatnonzero(known & ~agrees(given, due, unit / 2))
        if len(wrong) and not feature.coded:
            noise = exact._noise(rows[wrong])
            wrong = wrong[~agrees(given[wrong], due[wrong], unit / 2 + noise)]
        if len(wrong):
            raise exact._disagreement(feature.name, argument, rows, wrong)
        if (given == due)[known].all() or feature.unrounded:
            return self
        # A half may have been rounded either way.
        return replace(self, decimals=feature.decimals, tolerance=unit)

    def values(self, points: FloatArray) -> FloatArray:
        """What each point should hold, or MISSING where that is not defined."""
        values = self.expression.values(points)
        values = np.where(np.abs(values) < LARGEST, values, np.nan)
        rounded = values if self.decimals is None else np.round(values, self.decimals)
        return np.where(np.isnan(values), MISSING, rounded + 0.0)

    def _noise(self, rows: FloatArray) -> FloatArray:
        """How far the value may be off if its parts once were float32, as a difference can be."""
        due, noise = self.expression.values(rows), np.zeros(len(rows))
        for j in self.expression.reads:
            if isinstance(self.expression.codec.fields[j], Number):
                nudged = rows.copy()
                nudged[(rows[:, j] % 1 != 0), j] *= 1 + _FLOAT32
                noise += np.nan_to_num(np.abs(self.expression.values(nudged) - due))
        return noise

    def _disagreement(
        self, name: str, argument: str, rows: FloatArray, wrong: IntArray
    ) -> InputError:
        pair = rows[wrong[[0, 0]]]
        pair[1, self.feature] = self.values(pair)[1]
        frame = self.expression.codec.decode(pair)
        given, due = frame[name].tolist()
        fields = [self.expression.codec.fields[j] for j in self.expression.reads]
        parts = [] if self.expression.tree is None else [c for f in fields for c in f.columns]
        shown = "".join(f"{part!r} is {frame[part].tolist()[0]!r}, " for part in parts)
        return InputError(
            f"{self.expression.argument} disagrees with {argument} in {len(wrong):,} of its "
            f"{len(rows):,} rows. At position {wrong[0]}, {shown}{name!r} is {given!r} and the "
            f"rule gives {due!r}. Correct the column, or write the rule as the column was made."
        )


def agrees(given: FloatArray, due: FloatArray, tolerance: FloatArray | float) -> BoolArray:
    """Whether a derived column's cells are what is due, up to `tolerance` and 32-bit rounding."""
    near: BoolArray = np.abs(given - due) <= tolerance + 1e-6 * (np.abs(due) + tolerance)
    near &= due != MISSING
    return near
