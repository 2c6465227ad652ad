"""How often a finding is false or missed, and how often an interval covers the truth.

The tables are the audit's own. Burdens are drawn from known distributions in place of a search.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from benchmarks.measure import Rows
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._stats.disparities import by_group, compare_groups
from cf_fairness_plugin._stats.sample import Sample

RUNS = 400
TYPICAL_BURDEN = 0.1
POSITIVE = 0.8


@dataclass(frozen=True)
class Scenario:
    """Groups in which the model rejects people at random, whatever their label."""

    sizes: tuple[int, ...] = (200, 200)
    """People, of whom `POSITIVE` are actual positives."""
    rejected: float = 0.2
    no_recourse: float = 0.0
    sigma: float = 0.5
    """Of the burdens' logarithm."""
    cap: float = 2.0
    """What no recourse is charged."""
    rows: tuple[int, ...] = (1,)
    """How many times a person appears: one of these, at random."""
    confounded: bool = False
    """The first group is mostly in a band with four times the rejections and twice the burden."""
    first_rejected: float | None = None
    first_burden: float = 1.0

    def draw(self, rng: np.random.Generator) -> Sample:
        group = np.repeat(range(len(self.sizes)), self.sizes)
        size, first = len(group), group == 0
        band = self.confounded & (rng.random(size) < np.where(first, 0.75, 0.25))
        rate = np.where(first, self.first_rejected or self.rejected, self.rejected)
        rejected = rng.random(size) < rate * np.where(band, 4, 1)
        positive = rng.random(size) < POSITIVE
        burden = self.burdens(rng, size) * np.where(first, self.first_burden, 1) * (1 + band)
        burden = np.where(rejected & positive, burden, 0)
        person = np.repeat(np.arange(size), rng.choice(self.rows, size))
        return Sample(
            Groups(tuple(("g", at) for at in range(len(self.sizes))), group[person, None]),
            ~rejected[person],
            positive[person],
            burden[person],
            np.minimum(burden, self.cap)[person],
            self.cap,
            person=person if max(self.rows) > 1 else None,
            stratum=band[person].astype(np.intp) if self.confounded else None,
        )

    def burdens(self, rng: np.random.Generator, size: int) -> np.ndarray:
        burden = TYPICAL_BURDEN * rng.lognormal(0, self.sigma, size)
        return np.where(rng.random(size) < self.no_recourse, np.inf, burden)

    def truth(self) -> dict[str, float]:
        burdens = self.burdens(np.random.default_rng(0), 4_000_000)
        return {
            "approval_rate": 1 - self.rejected,
            "fnr": self.rejected,
            "no_recourse_rate": self.no_recourse,
            "mean_burden": TYPICAL_BURDEN * np.exp(self.sigma**2 / 2),
            "awb": self.rejected * np.minimum(burdens, self.cap).mean(),
        }


UNEQUAL = Scenario((50, 3_000), no_recourse=0.02)
NO_GAP = {
    "200 and 200": Scenario(),
    "50 and 3,000, 2% with no recourse": UNEQUAL,
    "the same, charged 200 typical burdens": replace(UNEQUAL, cap=20),
    "heavy tails, 200 and 200": Scenario(sigma=1.5),
    "heavy tails, 50 and 3,000": Scenario((50, 3_000), sigma=1.5),
    "heavy tails, 50 and 50": Scenario((50, 50), sigma=1.5),
    "rare no recourse, 500 and 500": Scenario((500, 500), no_recourse=0.01),
    "rare rejections, 50 and 3,000": Scenario((50, 3_000), rejected=0.03),
    "eight groups of 45 to 1,000": Scenario((45, 50, 80, 100, 200, 300, 500, 1_000)),
    "each person three times": Scenario(rows=(3,)),
    "people 1, 2 or 12 times": Scenario(rows=(1, 1, 2, 12)),
    "a gap that a control explains": Scenario((600, 600), rejected=0.1, confounded=True),
}
GAP = {
    f"{name}{', a few with no recourse' if few else ''}": replace(scenario, no_recourse=few)
    for name, scenario in {
        "40% rejected against 10%": Scenario(rejected=0.1, first_rejected=0.4),
        "20% rejected against 5%": Scenario(rejected=0.05, first_rejected=0.2),
        "twice the burden": Scenario(first_burden=2),
    }.items()
    for few in (0, 0.04)
}


def false_findings(folder: str | None, runs: int = RUNS) -> Rows:
    """Where no group is worse off: any finding, and the worst coverage of each kind of interval."""
    for name, scenario in NO_GAP.items():
        truth, found, covered = scenario.truth(), [], []
        for seed in range(runs):
            sample = scenario.draw(np.random.default_rng(seed))
            table = pd.concat(t.reset_index(drop=True) for t in compare_groups(sample))
            found.append(table["significant"].any())
            ends = {
                "differences": (table["low"], 0, table["high"]),
                "ratios": (table["ratio_low"], 1, table["ratio_high"]),
            }
            if not scenario.confounded:
                groups = by_group(sample)
                ends |= {m: (groups[f"{m}_low"], v, groups[f"{m}_high"]) for m, v in truth.items()}
            covered.append({kind: _covers(*interval) for kind, interval in ends.items()})
        worst = {
            kind.replace("_", " "): f"{np.nanmean([run[kind] for run in covered], 0).min():.1%}"
            if kind in covered[0]
            else "-"
            for kind in (*truth, "differences", "ratios")
        }
        yield {"scenario": name, "runs": runs, "any finding": f"{np.mean(found):.1%}", **worst}


def true_findings(folder: str | None, runs: int = RUNS) -> Rows:
    """With 200 people a group: how often the first is found to be worse off."""
    for name, scenario in GAP.items():
        found = []
        for seed in range(runs):
            gaps, parts = compare_groups(scenario.draw(np.random.default_rng(seed)))
            table = pd.concat([parts.droplevel([0, 1, 2]), gaps.set_axis(["awb"])])
            found.append(table["significant"] & table["group_worse_off"])
        shares = {"any measure": np.any(found, axis=1).mean(), **pd.DataFrame(found).mean()}
        cells = {measure.replace("_", " "): f"{share:.1%}" for measure, share in shares.items()}
        yield {"scenario": name, "runs": runs, **cells}


def _covers(low: pd.Series, truth: float, high: pd.Series) -> np.ndarray:
    """1 or 0 for each interval, and NaN where there is none."""
    return np.where(low.isna(), np.nan, (low <= truth) & (truth <= high))
