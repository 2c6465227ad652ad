"""Plots of fragility and debiasing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cf_fairness_plugin._core import plotting as style
from cf_fairness_plugin._core.checks import check_flag, check_whole
from cf_fairness_plugin._debias.rounds import Debiasing

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


def changed_features(features: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """How often each feature changes in generated and accepted solutions (the paper's figure 5).

    Parameters
    ----------
    features
        `Fragility.features`, or one round of `Debiasing.changed_features`.
    ax
        The axes to draw on, or new ones.
    """
    source = "Fragility.features, or one round of Debiasing.changed_features"
    style.check_frame("features", features, {"generated", "accepted"}, source)
    table = features.sort_values("generated", ascending=False, kind="stable")
    ax = style.axes(ax, style.rows_height(len(table)) * 1.2)
    bars, _ = style.clustered(ax, table[["generated", "accepted"]], horizontal=True)
    style.legend(ax, bars, ["generated", "accepted"])
    style.name_rows(ax, table.index)
    ax.set_xlabel("solutions that change the feature")
    return ax


def correlation_matrix(run: Debiasing, *, after: bool = False, ax: Axes | None = None) -> Axes:
    """The training rows' correlations, before or `after` debiasing (the paper's figure 4).

    Parameters
    ----------
    run
        What `debias` returned.
    after
        Include the rows that it added.
    ax
        The axes to draw on, or new ones.
    """
    style.check_result("run", run, Debiasing, "cfp.debias(...)")
    check_flag("after", after)
    table = run.correlations_after if after else run.correlations_before
    ax = style.axes(ax, 6)
    ax.imshow(table.abs().fillna(0), cmap="Blues", vmin=0, vmax=1.6, aspect="auto")
    if len(table) <= 16:
        for (y, x), value in np.ndenumerate(table.to_numpy()):
            ax.text(
                x, y, "-" if np.isnan(value) else f"{value:.2f}", ha="center", va="center", size=8
            )
    style.name_rows(ax, table.index)
    style.name_columns(ax, table.columns)
    ax.grid(visible=False)
    return ax


def accepted_by_round(run: Debiasing, *, ax: Axes | None = None) -> Axes:
    """Generated and accepted solutions in each round (the paper's figure 6).

    Parameters
    ----------
    run
        What `debias` returned.
    ax
        The axes to draw on, or new ones.
    """
    style.check_result("run", run, Debiasing, "cfp.debias(...)")
    ax, table = style.axes(ax), run.history[["generated", "accepted"]][1:]
    style.legend(ax, style.clustered(ax, table)[0], table.columns)
    ax.set_xticks(range(len(table)), table.index)
    ax.set(xlabel="round", ylabel="rows of the batch")
    return ax


def correlations_by_round(run: Debiasing, *, features: int = 8, ax: Axes | None = None) -> Axes:
    """Each feature's correlation with the label, round by round (the paper's figure 7).

    Parameters
    ----------
    run
        What `debias` returned.
    features
        How many to show, of those most correlated at the start.
    ax
        The axes to draw on, or new ones.
    """
    style.check_result("run", run, Debiasing, "cfp.debias(...)")
    check_whole("features", features, 1)
    table = run.history.filter(regex="^correlation: ")
    table = table[table.iloc[0].abs().nlargest(features).index]
    labels = [name.removeprefix("correlation: ") for name in table]
    return _by_round(ax, table, labels, "correlation with the label")


def quality_by_round(run: Debiasing, *, ax: Axes | None = None) -> Axes:
    """Flips, accuracy and approvals on the held-out rows, round by round.

    Parameters
    ----------
    run
        What `debias` returned.
    ax
        The axes to draw on, or new ones.
    """
    style.check_result("run", run, Debiasing, "cfp.debias(...)")
    table = run.history[["flips", "accuracy", "balanced_accuracy", "approval_rate"]]
    ax = _by_round(ax, table, [name.replace("_", " ") for name in table], "share of held-out rows")
    ax.set_ylim(0, 1)
    return ax


def _by_round(ax: Axes | None, table: Any, labels: list[str], what: str) -> Axes:
    ax = style.axes(ax)
    lines = [ax.plot(table[name], **style.line(series))[0] for series, name in enumerate(table)]
    style.legend(ax, list(lines), labels)
    ax.set(xlabel="round", ylabel=what, xticks=table.index)
    ax.grid(axis="y", color="#dddddd")
    return ax
