"""How often a finding is false or missed, and how often an interval covers the truth.

The tables are the audit's own. Burdens are drawn from known distributions in place of a search.
The targets are at most 5.5% false findings and at least 93% coverage.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

import cf_fairness_plugin as cfp
from benchmarks.measure import Rows, cpu_timed
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._stats.disparities import by_group, compare_groups
from cf_fairness_plugin._stats.measures import APPROVAL
from cf_fairness_plugin._stats.sample import Sample

RUNS = 1_000
TYPICAL_BURDEN = 0.1
POSITIVE = 0.8
MOST_FALSE_FINDINGS, LEAST_COVERAGE = 0.055, 0.93
PEOPLE_FOR_THE_TRUTH = 1_000_000


@dataclass(frozen=True)
class Scenario:
    """Groups in which the model rejects people at random, whatever their label."""

    sizes: tuple[int, ...] = (200, 200)
    """People, of whom `POSITIVE` are actual positives. For probable groups, the expected number."""
    rejected: float = 0.2
    no_recourse: float = 0.0
    sigma: float = 0.5
    """The spread of the burdens' logarithm."""
    cap: float = 2.0
    """What no recourse is charged."""
    rows: tuple[int, ...] = (1,)
    """How many times a person appears: one of these, at random."""
    confounded: bool = False
    """The first group is mostly in a band with four times the rejections and twice the burden."""
    first_rejected: float | None = None
    first_burden: float = 1.0
    weight_sigma: float = 0.0
    """The spread of the sample weights' logarithm."""
    first_sampled: float = 1.0
    """The chance that an accepted person of the first group is sampled. Their weight undoes it."""
    explained: float | None = None
    """With this, only probabilities are known, and they explain this share of the true groups."""
    follows_probability: bool = False
    """Whether a gap follows the chance of being in the first group, and not the true group."""

    def draw(self, rng: np.random.Generator) -> tuple[Sample, Groups]:
        """The sample as an audit sees it, and the true groups."""
        group, chance = self._groups(rng)
        size, first = len(group), chance[:, 0] if self.follows_probability else group == 0
        band = self.confounded & (rng.random(size) < np.where(group == 0, 0.75, 0.25))
        rate = self.rejected + first * ((self.first_rejected or self.rejected) - self.rejected)
        rejected = rng.random(size) < rate * np.where(band, 4, 1)
        positive = rng.random(size) < POSITIVE
        burden = TYPICAL_BURDEN * rng.lognormal(0, self.sigma, size)
        burden = np.where(rng.random(size) < self.no_recourse, np.inf, burden)
        burden *= (1 + first * (self.first_burden - 1)) * (1 + band)
        burden = np.where(rejected & positive, burden, 0)
        sampled = np.where((group == 0) & ~rejected, self.first_sampled, 1)
        copies = rng.choice(self.rows, size) * (rng.random(size) < sampled)
        person = np.repeat(np.arange(size), copies)
        weight = (rng.lognormal(0, self.weight_sigma, size) / sampled)[person]

        keys = tuple(("g", at) for at in range(len(self.sizes)))
        seen = true = Groups(keys, group[person, None], weight=weight if np.ptp(weight) else None)
        if chance is not None:
            member = np.tile(np.arange(len(keys)), (len(person), 1))
            seen = replace(true, member=member, chance=chance[person], probable=("g",))
        sample = Sample(
            seen,
            ~rejected[person],
            positive[person],
            burden[person],
            np.minimum(burden, self.cap)[person],
            self.cap,
            person=person if max(self.rows) > 1 else None,
            stratum=band[person].astype(np.intp) if self.confounded else None,
        )
        return sample, true

    def _groups(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None]:
        if self.explained is None:
            return np.repeat(range(len(self.sizes)), self.sizes), None
        size = sum(self.sizes)
        chance = rng.dirichlet(np.array(self.sizes) / size * (1 / self.explained - 1), size)
        return (rng.random((size, 1)) > chance.cumsum(axis=1)[:, :-1]).sum(axis=1), chance

    def truth(self) -> pd.DataFrame:
        """Each true group's value of each measure, from a very large draw."""
        times = PEOPLE_FOR_THE_TRUTH // sum(self.sizes)
        large = replace(self, sizes=tuple(times * n for n in self.sizes), rows=(1,), weight_sigma=0)
        sample, groups = large.draw(np.random.default_rng(0))
        table = pd.DataFrame(
            {one.name: groups.mean(sample.values(one).values) for one in sample.table_of_measures}
        )
        if self.first_rejected is None and self.first_burden == 1:
            table[:] = table.loc[np.argmax(self.sizes)].to_numpy()
        return table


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
WEIGHTED = {
    "skewed weights, 400 and 400": Scenario((400, 400), weight_sigma=1),
    "very skewed weights, 1,000 and 1,000": Scenario((1_000, 1_000), weight_sigma=1.5),
    "skewed weights, 150 and 3,000": replace(UNEQUAL, sizes=(150, 3_000), weight_sigma=1),
    "skewed weights and rare rejections": Scenario((300, 3_000), rejected=0.03, weight_sigma=1),
    "one group's accepted sampled 1 in 5": Scenario((1_000, 400), first_sampled=0.2),
    "skewed weights, a control and repeated people": Scenario(
        (600, 600), rejected=0.1, confounded=True, rows=(1, 1, 3), weight_sigma=1
    ),
}
FIVE = Scenario((600, 3_000, 800, 300, 100), no_recourse=0.02, explained=0.5)
RARE = Scenario((100, 4_900), no_recourse=0.02, explained=0.1)
PROBABLE = {
    "two probable groups": Scenario((500, 1_000), explained=0.4),
    "five probable groups": FIVE,
    "a group that is rarely likely": RARE,
    "the same, with rare rejections": replace(RARE, rejected=0.03, explained=0.4),
    "five probable groups, skewed weights, heavy tails": replace(FIVE, weight_sigma=1, sigma=1.5),
    "probable groups, a control and repeated people": Scenario(
        (1_000, 1_000), rejected=0.1, confounded=True, rows=(1, 1, 3), explained=0.4
    ),
}
PROBABLE_GAP = {
    f"{name}; the gap follows the {what}": replace(
        scenario, first_rejected=0.4, first_burden=1.5, follows_probability=what == "probability"
    )
    for name, scenario in {
        "two groups": Scenario((1_000, 2_000), explained=0.4),
        "five groups, skewed weights": replace(FIVE, weight_sigma=1),
        "a group that is rarely likely": RARE,
    }.items()
    for what in ("true group", "probability")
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
    return _without_a_gap(NO_GAP, runs)


def weighted_findings(folder: str | None, runs: int = RUNS) -> Rows:
    """`false_findings` with sample weights, and with groups known only as probabilities."""
    return _without_a_gap(WEIGHTED | PROBABLE, runs)


def probable_gaps(folder: str | None, runs: int = RUNS) -> Rows:
    """A true gap between probable groups: its estimates, beside those of the likeliest group."""
    for name, scenario in PROBABLE_GAP.items():
        truth, covered, rows = scenario.truth(), [], []
        true_gap = truth[APPROVAL.name][0] - truth[APPROVAL.name][1]
        for seed in range(runs):
            sample, true = scenario.draw(np.random.default_rng(seed))
            table = _comparisons(sample)
            covered.append(_covered(sample, table, truth))
            likeliest = replace(true, member=sample.groups.chance.argmax(axis=1)[:, None])
            ours, theirs = table.iloc[0], _comparisons(replace(sample, groups=likeliest)).iloc[0]
            rows.append(
                {
                    "weighted": ours["difference"],
                    "linear": ours["linear_difference"],
                    "covered": ours["low"] <= true_gap <= ours["high"],
                    "found": ours["significant"],
                    "likeliest group": theirs["difference"],
                    "covered by it": theirs["low"] <= true_gap <= theirs["high"],
                }
            )
        worst = min(_worst_coverage(covered).values())
        yield {
            "scenario": name,
            "runs": runs,
            "true gap in approvals": f"{true_gap:.1%}",
            **{figure: f"{mean:.1%}" for figure, mean in pd.DataFrame(rows).mean().items()},
            "worst coverage of any interval": f"{worst:.1%}",
            "meets the target": "yes" if worst >= LEAST_COVERAGE else "no",
        }


def true_findings(folder: str | None, runs: int = RUNS) -> Rows:
    """With 200 people a group: how often the first is found to be worse off."""
    for name, scenario in GAP.items():
        found = []
        for seed in range(runs):
            gaps, parts = compare_groups(scenario.draw(np.random.default_rng(seed))[0])
            table = pd.concat([parts.droplevel([0, 1, 2]), gaps.set_axis(["awb"])])
            found.append(table["significant"] & table["group_worse_off"])
        shares = {"any measure": np.any(found, axis=1).mean(), **pd.DataFrame(found).mean()}
        cells = {measure.replace("_", " "): f"{share:.1%}" for measure, share in shares.items()}
        yield {"scenario": name, "runs": runs, **cells}


def price_of_weights(folder: str | None, rows: int = 100_000) -> Rows:
    """How much longer a whole audit takes with weights and five probable groups."""
    lending, rng = cfp.datasets.make_lending(3_000), np.random.default_rng(0)
    data, model, _ = lending.fit()
    chance = rng.dirichlet([0.15, 0.6, 0.15, 0.07, 0.03], rows)
    table = cfp.datasets.make_lending(rows, random_state=1).table.assign(
        w=rng.lognormal(size=rows),
        g=chance.argmax(axis=1),
        **{f"p{at}": column for at, column in enumerate(chance.T)},
    )
    weights = {"sample_weight": "w"}
    probable = {"group_probabilities": {"g": {at: f"p{at}" for at in range(5)}}}
    options = {"sensitive_features": ["g"], "favorable_label": "yes", "rules": lending.rules}
    audit = partial(cfp.audit, data, model, progress=False, **options)
    audit(table[:1_000])
    plain = cpu_timed(audit, table)[1]
    for name, more in {
        "weights": weights,
        "probabilities": probable,
        "both": weights | probable,
    }.items():
        seconds = cpu_timed(audit, table, **more)[1]
        yield {
            "with": name,
            "rows": rows,
            "plain, s": plain,
            "s": seconds,
            "ratio": seconds / plain,
        }


def _without_a_gap(scenarios: dict[str, Scenario], runs: int) -> Rows:
    for name, scenario in scenarios.items():
        truth, found, covered = scenario.truth(), [], []
        for seed in range(runs):
            sample, _ = scenario.draw(np.random.default_rng(seed))
            table = _comparisons(sample)
            found.append(table["significant"].any())
            covered.append(_covered(sample, table, truth))
        worst = _worst_coverage(covered)
        meets = np.mean(found) <= MOST_FALSE_FINDINGS and min(worst.values()) >= LEAST_COVERAGE
        yield {
            "scenario": name,
            "runs": runs,
            "any finding": f"{np.mean(found):.1%}",
            **{
                kind.replace("_", " "): f"{worst[kind]:.1%}" if kind in worst else "-"
                for kind in (*truth, "differences", "ratios")
            },
            "meets the targets": "yes" if meets else "no",
        }


def _comparisons(sample: Sample) -> pd.DataFrame:
    """`disparities` and `gaps` in one table. Its first row is the first pair's approval rate."""
    gaps, parts = compare_groups(sample)
    return pd.concat([parts.reset_index(), gaps.reset_index().assign(measure=sample.gap_measure)])


def _covered(sample: Sample, table: pd.DataFrame, truth: pd.DataFrame) -> dict[str, np.ndarray]:
    """For each kind of interval, whether each one covers the truth."""
    column = truth.columns.get_indexer(table["measure"])
    one, other = (truth.to_numpy()[table[side].astype(int), column] for side in ("group", "other"))
    with np.errstate(invalid="ignore"):
        covered = {
            "differences": _covers(table["low"], one - other, table["high"]),
            "ratios": _covers(table["ratio_low"], one / other, table["ratio_high"]),
        }
    if sample.stratum is None:
        groups = by_group(sample)
        for measure in sample.table_of_measures:
            low, high = (groups[f"{measure.column}_{end}"] for end in ("low", "high"))
            covered[measure.name] = _covers(low, truth[measure.name].to_numpy(), high)
    return covered


def _worst_coverage(runs: list[dict[str, np.ndarray]]) -> dict[str, float]:
    return {kind: pd.DataFrame([run[kind] for run in runs]).mean().min() for kind in runs[0]}


def _covers(low: pd.Series, truth: np.ndarray, high: pd.Series) -> np.ndarray:
    """1 or 0 for each interval, and NaN where there is none or the truth is not a number."""
    return np.where(low.isna() | np.isnan(truth), np.nan, (low <= truth) & (truth <= high))
