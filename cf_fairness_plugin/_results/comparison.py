"""What `compare` returns."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from cf_fairness_plugin._results.notebook import notebook_html
from cf_fairness_plugin._results.words import measure_name


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Every method's output, re-scored with the user's model and rules.

    Attributes
    ----------
    table
        One row for each method. `valid`, `feasible` and `usable` (both) are shares of the people
        `attempted`. The other figures are over usable counterfactuals, and `common_burden` over
        the `n_common` people whom every method served, leaving out methods that served no one.
    by_group
        AWB by method and group, charging for anything unusable as for no recourse. NaN where a
        method failed, or a time limit kept it from some people.
    burdens
        Each affected person's burden under each method, or NaN where nothing was usable.
    counterfactuals
        Each method's usable counterfactuals.
    rules, subgroups
        The rules of FACTS and AReS, and the subgroups that FACTS ranks, by method.
    """

    table: pd.DataFrame
    by_group: pd.DataFrame
    measure: str
    burdens: pd.DataFrame
    counterfactuals: dict[str, pd.DataFrame]
    rules: dict[str, pd.DataFrame]
    subgroups: dict[str, pd.DataFrame]

    def __repr__(self) -> str:
        show = "{:.3g}".format
        notes = [f"{name}: {note}" for name, note in self.table["note"].items() if note]
        parts = self.table.drop(columns="note"), self.by_group
        table, groups = (part.to_string(float_format=show) for part in parts)
        return "\n".join([table, *notes, "", f"{self.measure} by group", groups])

    def _repr_html_(self) -> str:
        notes = [f"{name}: {note}" for name, note in self.table["note"].items() if note]
        tables = {
            "Methods": self.table.drop(columns="note"),
            f"{measure_name(self.measure)} by group": self.by_group,
        }
        return notebook_html(tables, notes=notes)
