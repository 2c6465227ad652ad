"""The paper's cloud of points (Kuratomi et al. 2025, Algorithm 1, steps 1 to 3)."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import (
    MISSING,
    FloatArray,
    distinct_rows,
    members_of,
    runs,
    slices,
    unique_rows,
)
from cf_fairness_plugin._core.checks import check_number, check_whole
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._search.parallel import progress_bar
from cf_fairness_plugin._search.recourse import Found, Recourse, Request
from cf_fairness_plugin._search.regions import Regions

MAX_CELLS = 100_000_000
"""The most numbers that the cloud may hold: 800 MB."""


@dataclass(frozen=True, kw_only=True)
class Cloud:
    """Settings for the paper's search. ``search="paper"`` stands for ``Cloud()``.

    Parameters
    ----------
    omega
        The share of each group's neighbours to keep, nearest to its centroid first.
    bins
        The number of equal-frequency bins for each numeric feature.

    Examples
    --------
    >>> Cloud(omega=0.3, bins=5)
    Cloud(omega=0.3, bins=5)
    """

    omega: float = 1.0
    bins: int = 10

    def __post_init__(self) -> None:
        check_number("omega", self.omega, 1e-6, 1)
        check_whole("bins", self.bins, 1, 1_000)

    def __call__(self, request: Request) -> Found:
        return _search_cloud(self, request)


def _search_cloud(cloud: Cloud, request: Request) -> Found:
    """Combine people with their groups' neighbours among the positive training rows.

    A sensitive feature that the model never sees is not in the training rows, so its groups
    draw on them all.
    """
    space, scorer, people, effort = request.space, request.scorer, request.people, request.effort
    groups, training = request.groups, request.training
    if request.positive is None or groups is None:
        raise InputError(
            "search='paper' needs training rows, but data holds only metadata. "
            "Use the default search, or give dice_ml.Data a dataframe."
        )
    rows = unique_rows(training[request.positive])
    rows = rows[(rows != MISSING).all(axis=1)]
    true_positives = rows[scorer.accepts(rows)]
    known = space.filled(people)
    names = [feature.name for feature in space.features]
    pairings, means = [], []
    for (name, _), members in zip(groups.keys, groups.masks(), strict=True):
        who = np.flatnonzero(members)
        own = true_positives
        if len(who) and name in names:
            own = own[own[:, names.index(name)] == people[who[0], names.index(name)]]
        if len(who) and len(own):
            neighbours, mean = _neighbours(space, known[who], own, cloud.omega)
            pairings.append((who[distinct_rows(people[who])[0]], neighbours))
            means.append(mean)
    critical = max(means, default=0.0)

    edges = [
        bin_edges(column[~feature.is_special(column)], cloud.bins)
        for feature, column in zip(space.features, training.T, strict=True)
    ]
    points, held = [people[:0]], 0
    total = sum(len(who) for who, _ in pairings)
    with progress_bar("Building the cloud", total, "people", effort.progress) as bar:
        for who, neighbours in pairings:
            regions = Regions.alone(space, people[who])
            for at in range(len(who)):
                points.append(
                    _combinations(regions.take(np.array([at])), neighbours, edges, critical)
                )
                held += points[-1].size
                if held > MAX_CELLS:
                    points = [unique_rows(np.vstack(points))]
                    held = points[0].size
                    _check_size(2 * held)
                bar.update(1)
    tried = unique_rows(np.vstack(points))
    if effort.budget is not None and len(tried) + len(rows) > effort.budget:
        raise InputError(
            f"budget={effort.budget:,} is below the {len(tried) + len(rows):,} model rows that "
            "search='paper' needs here. Raise it, or use cfp.Cloud with lower omega or bins."
        )
    pool = tried[scorer.accepts(tried)]
    return Found(
        recourse_among(space, people, pool, Gate(space, Meter(scorer))),
        pool,
        len(rows) + len(tried),
        search=str(cloud),
        closed=True,
    )


def _neighbours(
    space: FeatureSpace, people: FloatArray, rows: FloatArray, omega: float
) -> tuple[FloatArray, float]:
    """The people's nearest rows, cut to the share `omega`, and the mean distance to them."""
    nearest = np.zeros(len(people), dtype=np.intp)
    for part in slices(len(people), len(rows)):
        nearest[part] = space.cost_matrix(people[part], rows).argmin(axis=1)
    neighbours = rows[np.unique(nearest)]
    centroid = Regions.together(space, people, np.ones(len(people)), np.array([len(people)])).start
    centroid = np.where(space.categorical, centroid, np.sort(people, axis=0).mean(axis=0))
    order = np.argsort(space.burden(centroid, neighbours), kind="stable")
    neighbours = neighbours[order[: int(np.ceil(omega * len(order)))]]
    total = sum(
        space.cost_matrix(people[part], neighbours).sum()
        for part in slices(len(people), len(neighbours))
    )
    return neighbours, float(total) / (len(people) * len(neighbours))


def _combinations(
    person: Regions, neighbours: FloatArray, edges: list[FloatArray], critical: float
) -> FloatArray:
    """All feasible mixtures of one person and each neighbour, within the critical distance."""
    space, start = person.space, person.start[0]
    ends = person.snap(np.zeros(len(neighbours), dtype=np.intp), neighbours)
    exact = (neighbours >= person.low) & (neighbours <= person.high)
    for j, feature in enumerate(space.features):
        exact[:, j] &= feature.unrounded & ~feature.is_special(neighbours[:, j])
    ends = unique_rows(np.where(exact, neighbours, ends))
    points: FloatArray = start[None]
    spent = space.burden(person.members, person.start)
    # Which neighbours each partial point can still come from. Each point is thus built once.
    sources = np.packbits(np.ones((1, len(ends)), dtype=bool), axis=1)
    for j in space.movable:
        feature, end = space.features[j], ends[:, j]
        between = edges[j][feature.possible(edges[j]) & (not feature.categorical)]
        values = np.unique([start[j], *end, *between])[:, None]
        offered = (values == start[j]) | (values == end)
        inside = (values > np.minimum(start[j], end)) & (values < np.maximum(start[j], end))
        offered |= inside & np.isin(values, between)
        cost = person.feature_cost(j, values.T)[0]
        order = np.flatnonzero(offered.any(axis=1))
        order = order[np.argsort(cost[order], kind="stable")]
        counts = np.searchsorted(cost[order], critical * (1 + 1e-9) - spent, side="right")
        _check_size(int(counts.sum()) * (len(start) + sources.shape[1] // 8))
        parent, place = runs(counts)
        sources = sources[parent] & np.packbits(offered, axis=1)[order[place]]
        alive = sources.any(axis=1)
        parent, option, sources = parent[alive], order[place[alive]], sources[alive]
        points, spent = points[parent], spent[parent] + cost[option]
        points[:, j] = values[option, 0]
    everyone = np.zeros(len(points), dtype=np.intp)
    points = person.complete(everyone, points)
    return points[person.feasible(everyone, points)] if space.has_joint_rules else points


def _check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(
            f"search='paper' would need more than {MAX_CELLS * 8 // 10**6} MB for its cloud of "
            "points. Use the default search, or search=cfp.Cloud(omega=0.3, bins=5) or lower."
        )


def recourse_among(
    space: FeatureSpace, people: FloatArray, accepted: FloatArray, gate: Gate | None = None
) -> Recourse:
    """Each person's cheapest feasible point of these. With a `gate`, one that holds if any."""
    first, inverse = distinct_rows(people)
    people = people[first]
    points, found, holds = people.copy(), *np.zeros((2, len(people)), dtype=bool)
    for rows in members_of(space.blocks(np.vstack([people, accepted]))):
        everyone, own = rows[rows < len(people)], accepted[rows[rows >= len(people)] - len(people)]
        for part in slices(len(everyone) if len(own) else 0, len(own)):
            who = everyone[part]
            burden = space.burden_matrix(people[who], own)
            cheapest = holding = burden.argmin(axis=1)
            if gate is not None and space.overshoot:
                holding = gate.first_holding(people[who], own, burden)
            points[who] = own[np.where(holding < 0, cheapest, holding)]
            holds[who] = holding >= 0
            found[who] = np.isfinite(burden.min(axis=1))
    return replace(Recourse.unproven(people, points, found), holds=holds & found).take(inverse)


def bin_edges(column: FloatArray, bins: int) -> FloatArray:
    """Training values that cut a column into about equal parts, with both ends; or all, if few."""
    known = column[column != MISSING]
    edges: FloatArray = np.unique(known)
    if len(edges) > bins + 1:
        edges = np.unique(np.quantile(known, np.linspace(0, 1, bins + 1), method="nearest"))
    return edges
