"""The tables that compare groups: `by_group` and `gaps`."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._core.groups import MIN_GROUP_SIZE
from cf_fairness_plugin._core.metrics import accuracy_weighted_burden, ratio
from cf_fairness_plugin._core.uncertainty import Sample, holm, interval, p_value, resample, wilson
from cf_fairness_plugin._inputs.population import Population
from cf_fairness_plugin._results.tables import key_index


@dataclass(frozen=True)
class Evidence:
    """How sure a finding must be."""

    confidence: float = 0.95
    min_group_size: int = MIN_GROUP_SIZE


def group_tables(
    population: Population,
    evidence: Evidence,
    charged: FloatArray,
    served: BoolArray,
    added: FloatArray,
    reach: FloatArray,
    subgroup: IntArray,
    seed: int,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`by_group` and `gaps`, from one value of each kind for every affected person."""
    groups, sizes = population.groups.take(population.affected), population.sizes
    members = groups.masks()
    samples = [Sample(charged[m], served[m], int(n)) for m, n in zip(members, sizes, strict=True)]
    typical = float(np.sort(charged).mean()) if len(charged) else 0.0
    replicates = [
        resample(s, typical, np.random.default_rng([seed, 5, at])) for at, s in enumerate(samples)
    ]
    bounds = np.array([[interval(r, evidence.confidence) for r in pair] for pair in replicates])

    helped, measure = groups.take(served), population.measure
    unserved = groups.sizes - helped.sizes
    level = accuracy_weighted_burden(charged, groups, sizes)
    unserved_low, unserved_high = wilson(unserved, groups.sizes, evidence.confidence)
    columns = {
        "n_people": population.groups.sizes,
        **({"n_positives": sizes} if population.labelled else {}),
        "n_affected": groups.sizes,
        "fnr" if population.labelled else "rejection_rate": ratio(groups.sizes, sizes),
        "n_no_recourse": unserved,
        "mean_burden": ratio(helped.total(charged[served]), helped.sizes),
        measure: level,
        f"{measure}_low": bounds[:, 0, 0],
        f"{measure}_high": bounds[:, 0, 1],
        "mean_burden_low": bounds[:, 1, 0],
        "mean_burden_high": bounds[:, 1, 1],
        "no_recourse_rate": ratio(unserved, groups.sizes),
        "no_recourse_rate_low": unserved_low,
        "no_recourse_rate_high": unserved_high,
        "added_burden": ratio(helped.total(added[served]), helped.sizes),
        "effectiveness": ratio(helped.total(reach[served]), helped.sizes),
        "n_counterfactuals": [len(np.unique(subgroup[m & served])) for m in members],
        "small": sizes < evidence.min_group_size,
    }
    by_group = pd.DataFrame(columns, index=key_index(groups.keys, ["feature", "group"]))
    return by_group, _gaps(population, evidence, level, samples, [pair[0] for pair in replicates])


def _gaps(
    population: Population,
    evidence: Evidence,
    level: FloatArray,
    samples: list[Sample],
    replicates: list[FloatArray],
) -> pd.DataFrame:
    keys, sizes = population.groups.keys, population.sizes
    pairs = [
        pair
        for column in population.groups.member.T
        for pair in combinations(np.unique(column).tolist(), 2)
    ]
    one, other = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
    small = np.minimum(sizes[one], sizes[other]) < evidence.min_group_size
    tested = zip(pairs, small, strict=True)
    p = holm(
        np.array([np.nan if skip else p_value(samples[a], samples[b]) for (a, b), skip in tested])
    )
    bounds = [interval(replicates[a] - replicates[b], evidence.confidence) for a, b in pairs]
    low, high = np.array(bounds).reshape(-1, 2).T
    affected = np.array([len(sample.charged) for sample in samples])
    columns = {
        "difference": level[one] - level[other],
        "low": low,
        "high": high,
        "p_value": p,
        "significant": (p < 1 - evidence.confidence) & ((low > 0) | (high < 0)),
        "n_group": sizes[one],
        "n_other": sizes[other],
        "n_affected_group": affected[one],
        "n_affected_other": affected[other],
        "small": small,
    }
    labels = [(*keys[a], keys[b][1]) for a, b in pairs]
    return pd.DataFrame(columns, index=key_index(labels, ["feature", "group", "other"]))
