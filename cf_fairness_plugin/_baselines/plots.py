"""The plot of a comparison of methods."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cf_fairness_plugin._audit.words import group_name, measure_name
from cf_fairness_plugin._baselines.result import Comparison
from cf_fairness_plugin._core import plotting as style
from cf_fairness_plugin._core.checks import check_choice
from cf_fairness_plugin._core.words import percent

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
