"""The rows that an audit compares, and each measure of them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, ratio
from cf_fairness_plugin._core.groups import MIN_GROUP_SIZE, Groups, key_index
from cf_fairness_plugin._stats import uncertainty
from cf_fairness_plugin._stats.uncertainty import Estimate, Tally

# Tukey's fence for outliers, in interquartile ranges above the upper quartile.
_FENCE = 1.5
# A mean burden's interval allows for one this many times the largest seen. At 1, it covers the
# truth in only 90% of small samples with heavy tails.
_BEYOND_LARGEST = 2


class Measure(NamedTuple):
    """A value for each row of the table, or NaN for a row that it leaves out."""

    values: FloatArray
    top: float = 1.0
    """The largest value to allow for."""
    scores: FloatArray | None = None
    """What is tested in their place, so that no one row counts for much. Rates need none."""


@dataclass(frozen=True)
class Sample:
    """All that the tables of groups are made from. Arrays have an entry for each row."""

    groups: Groups
    accepted: BoolArray
    positive: BoolArray | None
    """Whose true outcome is the favourable one. None where labels play no part."""
    burden: FloatArray
    """0 for those not affected, and infinite for no recourse."""
    charged: FloatArray
    """What AWB counts."""
    most_charged: float
    """What it would count for no recourse."""
    person: IntArray | None = None
    stratum: IntArray | None = None
    confidence: float = 0.95
    min_group_size: int = MIN_GROUP_SIZE

    @property
    def level(self) -> str:
        """Without labels the figure is not AWB, so it has another name."""
        return "burden_per_person" if self.positive is None else "awb"

    @cached_property
    def eligible(self) -> BoolArray:
        return np.ones_like(self.accepted) if self.positive is None else self.positive

    @cached_property
    def affected(self) -> BoolArray:
        return self.eligible & ~self.accepted

    @cached_property
    def served(self) -> BoolArray:
        return self.affected & np.isfinite(self.burden)

    def measures(self, stratum: IntArray | None = None) -> dict[str, Measure]:
        """The measures of `disparities`, and then that of `gaps`. Ranks are within `stratum`."""

        def among(rows: BoolArray, values: FloatArray | BoolArray) -> FloatArray:
            return np.where(rows, values, np.nan)

        # Rounded, so that equal burdens tie whatever sum they came from.
        burden = pd.Series(among(self.affected, self.burden.round(12)))
        by_stratum = burden.groupby(np.zeros(len(burden)) if stratum is None else stratum)
        rank = ((by_stratum.rank() - 0.5) / by_stratum.transform("count")).to_numpy()
        charged = among(self.eligible, self.charged)
        measures = {
            "approval_rate": Measure(self.accepted.astype(float)),
            "fnr": Measure(among(self.eligible, self.affected)),
            "no_recourse_rate": Measure(among(self.affected, ~self.served)),
            "burden": Measure(
                among(self.served, self.burden),
                _BEYOND_LARGEST * self.burden[self.served].max(initial=0),
                rank,
            ),
            self.level: Measure(
                charged,
                max(self.most_charged, self.charged.max(initial=0)),
                np.minimum(charged, _fence(self.charged[self.affected])),
            ),
        }
        if self.positive is None:
            del measures["fnr"]
        return measures

    def tally(self, values: FloatArray, stratum: IntArray | None = None) -> Tally:
        """Each group's sums of the values that are not NaN."""
        rows = np.flatnonzero(~np.isnan(values))
        stratum = np.zeros(len(values), dtype=np.intp) if stratum is None else stratum
        person = rows if self.person is None else self.person[rows]
        strata = int(stratum.max(initial=0)) + 1
        return Tally.of(values[rows], self.groups.take(rows), stratum[rows], strata, person)

    def head_count(self, rows: BoolArray, stratum: IntArray | None = None) -> FloatArray:
        """The people among these rows, by group and stratum. A person counts once in a group."""
        stratum = np.zeros(len(rows), dtype=np.intp) if stratum is None else stratum
        strata, member = int(stratum.max(initial=0)) + 1, self.groups.member[rows]
        share = np.ones(member.shape)
        if self.person is not None:
            key = (member * len(rows) + self.person[rows, None]).ravel()
            _, owner, copies = np.unique(key, return_inverse=True, return_counts=True)
            share = 1 / copies[owner]
        cell, size = member * strata + stratum[rows, None], len(self.groups.keys) * strata
        return np.bincount(cell.ravel(), share.ravel(), size).astype(float).reshape(-1, strata)


def by_group(sample: Sample) -> pd.DataFrame:
    """Each group's counts, rates and burdens, with their intervals."""
    groups, level, labelled = sample.groups, sample.level, sample.positive is not None
    sizes, affected, served = (
        groups.take(rows).sizes for rows in (sample.eligible, sample.affected, sample.served)
    )
    means = {
        name: uncertainty.mean(sample.tally(measure.values), measure.top, sample.confidence)
        for name, measure in sample.measures().items()
    }

    def with_interval(name: str, estimate: Estimate) -> dict[str, FloatArray]:
        return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))

    # The plain sum, so that it equals `accuracy_weighted_burden` to the last digit.
    exact = ratio(groups.total(sample.charged), sizes)
    columns = {
        "n_people": groups.sizes,
        **({"n_positives": sizes} if labelled else {}),
        "n_affected": affected,
        **with_interval("approval_rate", means["approval_rate"]),
        **(
            with_interval("fnr", means["fnr"])
            if labelled
            else {"rejection_rate": ratio(affected, sizes)}
        ),
        "n_no_recourse": affected - served,
        **with_interval("no_recourse_rate", means["no_recourse_rate"]),
        **with_interval("mean_burden", means["burden"]),
        **with_interval(level, means[level]._replace(value=exact)),
        "small": sample.head_count(sample.eligible)[:, 0].round(6) < sample.min_group_size,
    }
    return pd.DataFrame(columns, index=key_index(groups.keys, ["feature", "group"]))


def _fence(values: FloatArray) -> float:
    if not len(values):
        return 0.0
    low, high = np.quantile(values, [0.25, 0.75], method="inverted_cdf")
    return float(high + _FENCE * (high - low))
