"""What people are asked to change, summed up in their own units."""

from __future__ import annotations

import numpy as np
import pandas as pd

from cf_fairness_plugin._advice.advice import Numeric
from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._core.groups import effective_size, key_index

RAISE, LOWER = "raise", "lower"


def common_changes(
    before: pd.DataFrame,
    after: pd.DataFrame,
    parts: pd.DataFrame,
    max_burden: float | None,
    numeric: Numeric,
    rows: pd.DataFrame,
) -> pd.DataFrame:
    """A row for each (feature, change), by falling share of the burden.

    The frames have a row for each person with recourse. `parts` holds the features' burdens, and
    `rows` each one's `weight` and `person`. A change is ``raise``, ``lower``, ``to <category>``
    or ``from the code <special value>``. The `typical` size of the first two is the mean of the
    middle half, which no one person moves. That half lies from `low` to `high`. As in AWB, a
    person counts up to `max_burden`.
    """
    burden = parts.to_numpy(dtype=float)
    if max_burden is not None:
        burden = burden * max_burden / np.maximum(burden.sum(axis=1, keepdims=True), max_burden)
    weight, person = rows["weight"].to_numpy(), rows["person"].to_numpy(dtype=np.intp)
    keys, figures = [], []
    for name, own in zip(parts.columns, burden.T, strict=True):
        asked = np.flatnonzero(own > 0)
        old, new = before[name].to_numpy()[asked], after[name].to_numpy()[asked]
        if before[name].dtype.kind == "f":
            change = np.select([new > old, new < old], [RAISE, LOWER], "to a value")
            for code in numeric.get(name, ()):
                change = np.where(old == code, f"from the code {code:.15g}", change)
        else:
            change = np.array([f"to {label}" for label in new])
        for kind in np.unique(change).tolist():
            here, middle = change == kind, [np.nan] * 3
            at = asked[here]
            if kind in (RAISE, LOWER) and weight[at].any():
                middle = _middle_half(np.abs(new[here] - old[here]), weight[at])
            # Sorting before adding up keeps the order of the rows from moving the last digit.
            total = np.sort(own[at] * weight[at]).sum()
            keys.append((name, kind))
            figures.append(
                (len(at), *middle, total, effective_size(np.bincount(person[at], weight[at])))
            )
    count, typical, low, high, total, effective = np.array(figures, dtype=float).reshape(-1, 6).T
    table = pd.DataFrame(
        {
            "n_people": count.astype(np.int64),
            "typical": typical,
            "low": low,
            "high": high,
            "burden_share": total / (total.sum() or 1),
            "n_effective": effective,
        },
        key_index(keys, ["feature", "change"]),
    )
    return table.sort_values("burden_share", ascending=False, kind="stable")


def _middle_half(sizes: FloatArray, weight: FloatArray) -> list[float]:
    """The mean and the ends of the sizes, less those wholly in the outer quarters of the weight."""
    order = np.lexsort((weight, sizes))
    sizes, weight = sizes[order], weight[order]
    quarter = weight.sum() / 4 * (1 + 1e-12)
    inside = (weight.cumsum() > quarter) & (weight[::-1].cumsum()[::-1] > quarter)
    return [np.average(sizes[inside], weights=weight[inside]), *sizes[inside][[0, -1]]]


def feature_shares(changes: pd.DataFrame) -> pd.Series:
    """Each feature's share of the burden, largest first."""
    shares = changes["burden_share"].groupby(level="feature", sort=False).sum()
    return shares.sort_values(ascending=False, kind="stable")
