"""What people are asked to change, summed up in their own units."""

from __future__ import annotations

import numpy as np
import pandas as pd

from cf_fairness_plugin._advice.tables import Numeric
from cf_fairness_plugin._core.groups import key_index

RAISE, LOWER = "raise", "lower"


def common_changes(
    before: pd.DataFrame,
    after: pd.DataFrame,
    parts: pd.DataFrame,
    max_burden: float | None,
    numeric: Numeric,
) -> pd.DataFrame:
    """A row for each (feature, change), by falling share of the burden.

    The frames have a row for each person with recourse, and `parts` holds the features' burdens.
    A change is ``raise``, ``lower``, ``to <category>`` or ``from the code <special value>``. The
    `typical` size of the first two is the mean of the middle half, which no one person moves. That
    half lies from `low` to `high`. As in AWB, a person counts up to `max_burden`.
    """
    burden = parts.to_numpy(dtype=float)
    if max_burden is not None:
        burden = burden * max_burden / np.maximum(burden.sum(axis=1, keepdims=True), max_burden)
    keys, rows = [], []
    for name, own in zip(parts.columns, burden.T, strict=True):
        asked = own > 0
        old, new = before[name].to_numpy()[asked], after[name].to_numpy()[asked]
        if before[name].dtype.kind == "f":
            size = np.abs(new - old)
            change = np.select([new > old, new < old], [RAISE, LOWER], "to a value")
            for code in numeric.get(name, ()):
                change = np.where(old == code, f"from the code {code:.15g}", change)
        else:
            size, change = np.full(len(new), np.nan), np.array([f"to {label}" for label in new])
        for kind in np.unique(change).tolist():
            sizes, burdens = np.sort(size[change == kind]), np.sort(own[asked][change == kind])
            keys.append((name, kind))
            middle = [np.nan] * 3
            if kind in (RAISE, LOWER):
                half = sizes[len(sizes) // 4 : len(sizes) - len(sizes) // 4]
                middle = [half.mean(), half[0], half[-1]]
            rows.append((len(sizes), *middle, burdens.sum()))
    count, typical, low, high, total = np.array(rows, dtype=float).reshape(-1, 5).T
    table = pd.DataFrame(
        {
            "n_people": count.astype(np.int64),
            "typical": typical,
            "low": low,
            "high": high,
            "burden_share": total / (total.sum() or 1),
        },
        key_index(keys, ["feature", "change"]),
    )
    return table.sort_values("burden_share", ascending=False, kind="stable")


def feature_shares(changes: pd.DataFrame) -> pd.Series:
    """Each feature's share of the burden, largest first."""
    shares = changes["burden_share"].groupby(level="feature", sort=False).sum()
    return shares.sort_values(ascending=False, kind="stable")
