"""The plots of a comparison of models, and of a search for a fairer one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from cf_fairness_plugin._alternatives.candidates import SearchTables, gap_heading
from cf_fairness_plugin._alternatives.figures import (
    ACCURACY,
    AUC,
    IMPACT_RATIO,
    gap_in,
)
from cf_fairness_plugin._alternatives.findings import ModelTables, Tolerances
from cf_fairness_plugin._core import plotting as style
from cf_fairness_plugin._core.checks import check_choice
from cf_fairness_plugin._stats.measures import MEASURES

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def accuracy_and_disparity(
    result: ModelTables,
    *,
    disparity: Literal["approval", "burden"] = "approval",
    ax: Axes | None = None,
) -> Axes:
    """Each model's accuracy against its disparity. Better models lie higher and to the right.

    Bars are paired intervals on the difference from the first model, which the grey lines cross.
    The band is the loss of accuracy that is tolerated. Models that are fairer at no real cost are
    filled in.

    Parameters
    ----------
    result
        From `compare_models`.
    disparity
        ``"approval"`` for the adverse impact ratio, or ``"burden"`` for the gap in AWB.
    ax
        The axes to draw on. New ones are made by default.
    """
    from matplotlib.ticker import PercentFormatter

    style.check_result("result", result, ModelTables, "cfp.compare_models(...)")
    check_choice("disparity", disparity, ("approval", "burden"))
    figure = IMPACT_RATIO if disparity == "approval" else gap_in(result.measure)
    table, ax = result.table, style.axes(ax, max(4.0, 0.45 * len(result.table)))
    x, y = table[figure.name].to_numpy(), table["accuracy"].to_numpy()
    across, up = (
        [0, *(rows["high"] - rows["difference"])]
        for rows in (result.differences.xs(one.name, level="measure") for one in (figure, ACCURACY))
    )
    ax.axhspan(y[0] - result.accuracy_tolerance, y[0], color="#eeeeee", zorder=0)
    ax.axhline(y[0], color="#999999", linewidth=0.8)
    ax.axvline(x[0], color="#999999", linewidth=0.8)
    points = []
    for at, marked in enumerate(table["fairer_at_no_cost"]):
        look = style.line(at)
        look.update(linestyle="none", markersize=8, markeredgewidth=1.5)
        ax.errorbar(x[at], y[at], up[at], across[at], "none", ecolor=look["color"], elinewidth=1)
        face = look["color"] if marked else "white"
        points += ax.plot(x[at], y[at], markerfacecolor=face, zorder=3, **look)
    labels = (f"{style.printable(name, 28)}: {said}" for name, said in table["verdict"].items())
    style.legend(ax, points, labels)
    ax.xaxis.set_inverted(disparity == "burden")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel=f"{figure.words} (fairer to the right)", ylabel="accuracy")
    return ax


def candidates(
    search: SearchTables,
    *,
    quality: Literal["accuracy", "auc"] = "accuracy",
    ax: Axes | None = None,
) -> Axes:
    """Each candidate's quality against its gap. Better models lie higher and to the right.

    The figures are of the rows set aside from training, where a plain refit stands for the
    champion. The band is the loss that is tolerated.

    Parameters
    ----------
    search
        From `find_fairer_model`.
    quality
        ``"accuracy"`` or ``"auc"``.
    ax
        The axes to draw on. New ones are made by default.
    """
    from matplotlib.ticker import PercentFormatter

    style.check_result("search", search, SearchTables, "cfp.find_fairer_model(...)")
    check_choice("quality", quality, Tolerances._fields)
    table, ax = search.candidates, style.axes(ax)
    x, y = table["gap"] * (100 if MEASURES[search.narrow].is_rate else 1), table[quality]
    tolerance = getattr(search.comparison, f"{quality}_tolerance")
    ax.axhspan(y[0] - tolerance, y[0], color="#eeeeee", zorder=0)
    is_candidate, chosen = table.index > 0, f"chosen: candidate {table['chosen'].argmax()}"
    series: dict[str, tuple[Any, dict[str, Any]]] = {
        "champion, refitted": (~is_candidate, {"marker": "D", "color": "black"}),
        "trained with weights": (table["strength"] > 0, style.line(0)),
        "trained without weights": (is_candidate & (table["strength"] == 0), style.line(1)),
        chosen: (table["chosen"], {"marker": "o", "color": "black", "ms": 14, "mfc": "none"}),
    }
    points = {}
    for label, (rows, look) in series.items():
        if rows.any():
            look.update(linestyle="none")
            points[label] = ax.plot(x[rows], y[rows], **look)[0]
    style.legend(ax, list(points.values()), points)
    ax.xaxis.set_inverted(True)
    if quality == "accuracy":
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    across = f"{gap_heading(search)} (fairer to the right)"
    ax.set(xlabel=across, ylabel=(ACCURACY if quality == "accuracy" else AUC).words)
    return ax
