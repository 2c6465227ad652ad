"""What the plots share. Series differ by shape or hatching as well as by colour."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which stays distinct without colour vision.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#777777")
_MARKERS = "osD^vP*X"
_DASHES = ("-", "--", ":", "-.")
_HATCHES = ("", "///", "...", "xxx", "\\\\\\", "ooo", "---", "+++")


def check_result(argument: str, value: Any, kind: type, source: str) -> None:
    """Refuse anything but a result of this class, and name the call that gives one."""
    if not isinstance(value, kind):
        raise InputError(f"{argument} is a {type(value).__name__}. Give the result of {source}.")


def check_frame(argument: str, value: Any, names: set[str], source: str) -> None:
    """Refuse anything but a frame with these columns or index levels, as `source` gives."""
    if not isinstance(value, pd.DataFrame):
        raise InputError(f"{argument} is a {type(value).__name__}. Give {source}.")
    if value.empty or not names <= {*value.columns, *value.index.names}:
        raise InputError(f"{argument} is empty or has other columns or levels. Give {source}.")


def axes(ax: Axes | None, height: float = 4.0) -> Axes:
    """The given axes, or new ones."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(8, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def rows_height(rows: int) -> float:
    """The height of a figure with this many horizontal bars."""
    return min(1.3 + 0.3 * rows, 60)


def line(series: int) -> dict[str, Any]:
    """The look of the line with this number."""
    return {
        "color": _COLOURS[series % len(_COLOURS)],
        "marker": _MARKERS[series % len(_MARKERS)],
        "linestyle": _DASHES[series % len(_DASHES)],
    }


def bar(series: int) -> dict[str, Any]:
    """The look of the bars with this number."""
    return {
        "color": _COLOURS[series % len(_COLOURS)],
        "hatch": _HATCHES[series % len(_HATCHES)],
        "edgecolor": "white",
        "linewidth": 0,
    }


def name_rows(ax: Axes, labels: Iterable[Any]) -> None:
    """Label horizontal bars from the top down, with users' text taken literally."""
    names = [printable(label) for label in labels]
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    ax.grid(axis="x", color="#dddddd")


def name_columns(ax: Axes, labels: Iterable[Any]) -> None:
    """Label upright bars, with users' text taken literally."""
    names = [printable(label) for label in labels]
    slanted: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, names)) > 45 else {}
    ax.set_xticks(range(len(names)), names, parse_math=False, **slanted)
    ax.grid(axis="y", color="#dddddd")


def legend(ax: Axes, handles: list[Any], labels: Iterable[Any], beside: float = 1.02) -> None:
    """Put a legend to the right of the axes."""
    if handles:
        # The labels are set afterwards, since Matplotlib drops any that start with an underscore.
        box = ax.legend(
            handles,
            ["-"] * len(handles),
            loc="upper left",
            bbox_to_anchor=(beside, 1),
            frameon=False,
        )
        for text, label in zip(box.get_texts(), labels, strict=True):
            text.set(text=printable(label), parse_math=False)


def clustered(ax: Axes, values: Any, *, horizontal: bool = False) -> tuple[list[Any], Any]:
    """Bars for a table with a column for each series. Returns them, and their positions."""
    values = np.asarray(values, dtype=float)
    width = 0.8 / max(values.shape[1], 1)
    at = np.arange(len(values))[:, None] - 0.4 + width * (np.arange(values.shape[1]) + 0.5)
    draw = ax.barh if horizontal else ax.bar
    return [draw(at[:, s], values[:, s], width, **bar(s)) for s in range(values.shape[1])], at


def printable(label: Any, longest: int = 56) -> str:
    """Text on one line, cut to fit."""
    text = "".join(c if c.isprintable() else " " for c in str(label))
    return text if len(text) <= longest else text[: longest - 1] + "…"
