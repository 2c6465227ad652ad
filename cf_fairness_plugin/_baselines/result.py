"""The result of `compare`, and its plot."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from cf_fairness_plugin._audit.words import group_name, measure_name
from cf_fairness_plugin._core import plotting as style
from cf_fairness_plugin._core.checks import check_choice
from cf_fairness_plugin._core.notebook import notebook_html
from cf_fairness_plugin._core.words import number, percent


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Every method's output, judged with the user's model and rules.

    Attributes
    ----------
    table
        One row for each method. `valid`, `feasible` and `usable` (which is both) are shares of
        the people `attempted`. `holds` and the other figures cover the usable counterfactuals.
        `common_burden` covers the `n_common` people whom every method served, where a method
        that served no one is left out.
    by_group
        AWB by method and group, in which anything unusable counts as no recourse. It is NaN
        where a method failed, or was stopped by the time limit.
    burdens
        Each affected person's burden under each method, or NaN where nothing was usable.
    counterfactuals
        Each method's usable counterfactuals.
    rules, subgroups
        The rules of FACTS and AReS, and the subgroups that FACTS ranks, by method.
    not_asked_to_hold
        The baselines that gave advice without having to meet the rules' `overshoot`.
    """

    table: pd.DataFrame
    by_group: pd.DataFrame
    measure: str
    burdens: pd.DataFrame
    counterfactuals: dict[str, pd.DataFrame]
    rules: dict[str, pd.DataFrame]
    subgroups: dict[str, pd.DataFrame]
    not_asked_to_hold: tuple[str, ...]

    @property
    def notes(self) -> tuple[str, ...]:
        """What to know before reading the tables: failures, limits, and who was asked to hold."""
        notes = [f"{name}: {note}" for name, note in self.table["note"].items() if note]
        if self.not_asked_to_hold:
            notes.append(
                f"Baselines were not asked to hold ({', '.join(self.not_asked_to_hold)}). Advice "
                "that the model rejects when a person goes further than told can cost less, and "
                "still counts as usable. To compare without that demand, use Rules(overshoot=0)."
            )
        return tuple(notes)

    def __repr__(self) -> str:
        tables = {
            title: one.to_string(float_format=number) for title, one in self._tables().items()
        }
        (_, methods), by_group = tables.items()
        notes = [textwrap.fill(note, 96, subsequent_indent="  ") for note in self.notes]
        return "\n".join([methods, *notes, "", *by_group])

    def _repr_html_(self) -> str:
        return notebook_html(self._tables(), notes=self.notes)

    def _tables(self) -> dict[str, pd.DataFrame]:
        by_group = f"{measure_name(self.measure)} by group"
        return {"Methods": self.table.drop(columns="note"), by_group: self.by_group}


if TYPE_CHECKING:
    from matplotlib.axes import Axes


def comparison(result: Comparison, *, column: str | None = None, ax: Axes | None = None) -> Axes:
    """Each method's AWB by group (the paper's figure 32), or one `column` of its table.

    Parameters
    ----------
    result
        What `compare` returned.
    column
        A column of `result.table`, such as ``"holds"``, to draw in place of AWB.
    ax
        The axes to draw on, or new ones.
    """
    style.check_result("result", result, Comparison, "cfp.compare(...)")
    ax = style.axes(ax)
    if column is None:
        bars, _ = style.clustered(ax, result.by_group)
        style.legend(ax, bars, (group_name(*key) for key in result.by_group.columns))
        ax.set_ylabel(measure_name(result.measure))
    else:
        check_choice("column", column, result.table.columns.drop("note"))
        style.clustered(ax, result.table[[column]].astype(float))
        ax.set_ylabel(column.replace("_", " "))
    usable = result.table["usable"].items()
    style.name_columns(ax, (f"{name} ({percent(share)})" for name, share in usable))
    ax.set_xlabel("method (share of people with usable advice)")
    return ax
