"""An audit's findings in plain sentences, and its tables in plain columns."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._results.record import AuditInfo


def number(value: float, digits: int = 3) -> str:
    """A number to about this many significant digits, or a dash for none."""
    if pd.isna(value):
        return "-"
    if 1_000 <= abs(value) < 1e15:
        return f"{float(f'{value:.{digits}g}'):,.10f}".rstrip("0").rstrip(".")
    return f"{value + 0.0:.{digits}g}"


def percent(value: float) -> str:
    return "-" if pd.isna(value) else f"{value:.0%}"


def counted(count: int, one: str, many: str | None = None) -> str:
    """A count with its noun."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def measure_name(measure: str) -> str:
    return "AWB" if measure == "awb" else "burden per person"


def group_name(feature: Any, group: Any) -> str:
    """A group with its feature, since a label such as 2 or "not" means nothing alone."""
    return f"{feature} = {group}"


def group_table(info: AuditInfo, by_group: pd.DataFrame, added: bool = False) -> pd.DataFrame:
    """`by_group` for reading."""
    labelled, measure = info.measure == "awb", info.measure
    columns = {
        "group": [
            f"{feature}: {group}" + (" (small)" if small else "")
            for (feature, group), small in by_group["small"].items()
        ],
        "qualified" if labelled else "people": by_group["n_positives" if labelled else "n_people"],
        "rejected": [
            f"{count:,} ({percent(rate)})"
            for count, rate in by_group[
                ["n_affected", "fnr" if labelled else "rejection_rate"]
            ].itertuples(index=False)
        ],
        "no recourse": by_group["n_no_recourse"],
        "mean burden": map(number, by_group["mean_burden"]),
        **({"of it added": map(number, by_group["added_burden"])} if added else {}),
        measure_name(measure): map(number, by_group[measure]),
        f"{info.confidence * 100:g}% interval": spans(by_group, f"{measure}_"),
    }
    return pd.DataFrame({name: list(values) for name, values in columns.items()})


def gap_table(info: AuditInfo, gaps: pd.DataFrame) -> pd.DataFrame:
    """`gaps` for reading."""
    verdict = np.select([gaps["small"], gaps["significant"]], ["too small", "yes"], "no")
    columns = {
        "comparison": [f"{feature}: {one} less {other}" for feature, one, other in gaps.index],
        "sizes": [
            f"{a:,} and {b:,}" for a, b in zip(gaps["n_group"], gaps["n_other"], strict=True)
        ],
        f"gap in {measure_name(info.measure)}": map(number, gaps["difference"]),
        f"{info.confidence * 100:g}% interval": spans(gaps, ""),
        "corrected p": [number(p, 2) for p in gaps["p_value"]],
        "significant": verdict,
    }
    return pd.DataFrame({name: list(values) for name, values in columns.items()})


def spans(table: pd.DataFrame, prefix: str, show: Any = number) -> list[str]:
    """The intervals in a table's `low` and `high` columns."""
    pairs = zip(table[f"{prefix}low"], table[f"{prefix}high"], strict=True)
    return ["-" if pd.isna(low) else f"{show(low)} to {show(high)}" for low, high in pairs]


def legend(info: AuditInfo) -> str:
    """What the tables' words mean."""
    name, whom = "Burden per person", "people"
    if info.measure == "awb":
        name, whom = "Accuracy Weighted Burden (AWB)", "qualified people"
    return (
        "Burden is the size of the change that overturns a rejection, with each feature scaled "
        f"by its range. {name} "
        f"is a group's total burden divided by its number of {whom}, so it rises with both the "
        "number of rejections and their weight."
    )
