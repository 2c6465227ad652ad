"""Propose points that many people could share.

A point that suits one person seldom suits many, so it is not enough to select among people's own.
A point's customers are those for whom it costs less than their dual. A cluster is some people who
might share a point.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray, IntArray, members_of, slices
from cf_fairness_plugin._rules.similarity import distance_matrix
from cf_fairness_plugin._search.batched.descent import improve
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._search.holding import probe_rows
from cf_fairness_plugin._search.regions import Incumbents, Regions
from cf_fairness_plugin._selection.facility import ALONE, Pairs
from cf_fairness_plugin._selection.master import Demand, RestrictedMaster
from cf_fairness_plugin._selection.points.pricing import Pricer

# A round draws these numbers of each. A small audit gets as many as a large one, since its time
# goes to calls of the model and not to rows.
_CLUSTERS = 100
_FAVOURITES = 80
_VARIATIONS = 1_000
_WHOLE_SUBGROUP = 0.7
"""The chance that a neighbour who joins a cluster brings their subgroup along."""
_SELDOM = 0.1
"""A cluster that is unlikely to pay is drawn this often, relative to the others."""

_ANOTHER_CHANGE = 0.4
"""After each change, a variation makes one more with this chance."""
_FROM_ADVICE = 0.4
"""This share of the variations takes values from customers' own points, and not from their rows."""
_SPREADS = 0.05, 0.15, 0.4
"""A variation draws its values around the customers' median, with one of these deviations."""

_DESCENTS = 150
"""The descent takes this many clusters at once."""
_DESCENT_VALUES = 12
"""It measures this many values of each number."""
_ROWS_A_DESCENT = 50
"""It holds about this many rows for each cluster, beside those of the members."""
_DESCENT_STARTS = 0.7, 0.15, 0.15
"""Its chances to start from the cluster's centre, a member's own point and a member's shared one.

Only the centre leads to accepted regions in which nobody's advice lies yet.
"""


class Proposer:
    """The ways to find points for some people. They differ in cost and in what they can find."""

    def __init__(self, gate: Gate, demand: Demand, rng: np.random.Generator) -> None:
        self._gate, self._space, self._demand, self._rng = gate, gate.space, demand, rng
        self._block = gate.space.blocks(demand.people)
        self._pricer = Pricer(gate, demand, rng)
        self._descents: Counter[bytes] = Counter()

    def first(self, taken: IntArray, worth: FloatArray) -> FloatArray:
        """Points for each whole block, and for each subgroup of the assignment `taken`."""
        centres = self._centres([*members_of(self._block), *_subgroups(taken)])
        centres = np.vstack([centres, centres])
        return self._pricer.improved(centres, np.tile(worth, (len(centres), 1)))

    def for_round(self, master: RestrictedMaster, chance: FloatArray, idle: int) -> FloatArray:
        """The points to try after `idle` rounds without a gain.

        `chance` is that of drawing each point in play as a favourite, to build on. Pricing asks the
        model least, so the other ways are used only while it gains nothing.
        """
        if self._gate.meter.left <= 0:
            return self._demand.own[:0]
        points = [self._priced(master, chance)]
        if idle:
            points.append(self._varied(master, chance))
        if idle % 2:
            points.append(self._descended(master))
        return np.vstack(points)

    def polished(self, master: RestrictedMaster) -> FloatArray:
        """The batched search's best point for each subgroup, starting from the one that it has."""
        if not (subgroups := _subgroups(master.assignment.candidate)):
            return self._demand.own[:0]
        anchors = points_taken(master)[[who[0] for who in subgroups]]
        return self._descend(self._regions(subgroups), anchors)

    def _priced(self, master: RestrictedMaster, chance: FloatArray) -> FloatArray:
        """Favourite points, new clusters' centres and the open points, each moved to gain more."""
        favourites = self._rng.choice(len(chance), _FAVOURITES, p=chance)
        clusters = self._clusters(master, self._by_subgroup(master))
        new = np.vstack([master.candidates[favourites], self._centres(clusters)])
        # A point that replaces an open one is worth what its members would lose without that.
        opened, now = np.flatnonzero(master.opened), master.screened.assign(master.opened)
        replacing = np.where(now.candidate == opened[:, None], now.next_cost, now.cost)
        worth = np.vstack([np.tile(master.duals, (len(new), 1)), replacing])
        return self._pricer.improved(np.vstack([new, master.candidates[opened]]), worth)

    def _varied(self, master: RestrictedMaster, chance: FloatArray) -> FloatArray:
        """Favourite points with a few values from their customers, or from those people's points.

        They assume nothing of the model, so they find the pockets that an additive view misses.
        """
        space, demand, rng, willing = self._space, self._demand, self._rng, _customer_pairs(master)
        size = np.bincount(willing.candidate, minlength=len(chance))
        chance = chance * (size > 1)
        if not chance.any():
            return demand.own[:0]
        chosen = rng.choice(len(chance), _VARIATIONS, p=chance / chance.sum())
        points, values = master.candidates[chosen], master.candidates[chosen]
        # The cheapest value is the customers' median, so quantiles are drawn from around a half.
        spread = rng.choice(_SPREADS, (len(points), 1))
        quantile = np.clip(rng.normal(0.5, spread, points.shape), 0, 0.999)
        rank = (quantile * size[chosen, None]).astype(np.intp)
        at = (np.cumsum(size) - size)[chosen, None] + rank
        from_advice = rng.random(len(points)) < _FROM_ADVICE
        for j in space.movable:
            columns = demand.own[willing.person, j], demand.people[willing.person, j]
            ranked = [column[np.lexsort((column, willing.candidate))] for column in columns]
            drawn = np.where(from_advice, ranked[0][at[:, j]], ranked[1][at[:, j]])
            values[:, j] = np.where(space.features[j].possible(drawn), drawn, points[:, j])
        # Of the new values, a random few are taken.
        luck = np.where(points != values, rng.random(points.shape), np.inf)
        last = (rng.geometric(1 - _ANOTHER_CHANGE, len(points)) - 1) % luck.shape[1]
        changed = luck <= np.sort(luck, axis=1)[np.arange(len(points)), last, None]
        return probe_rows(space, points, np.where(changed, values, points))

    def _descended(self, master: RestrictedMaster) -> FloatArray:
        """The batched search's best point for those sets of people who could gain most.

        This takes many calls of the model, but it lands on the boundary and obeys joint rules.
        """
        demand, taken = self._demand, master.assignment.candidate
        willing = _customer_pairs(master)
        customers = [np.sort(willing.person[at]) for at in members_of(willing.candidate)]
        # A new point is most likely to help those who now pay most above their least burden.
        paid = np.where(taken == ALONE, 0, np.maximum(master.assignment.cost, 0))
        chance = paid + _SELDOM * demand.opening * self._by_subgroup(master)
        everything = *_subgroups(taken), *self._clusters(master, chance), *customers
        distinct = {who.tobytes(): who for who in everything if len(who) > 1}
        if not (clusters := list(distinct.values())):
            return demand.own[:0]
        regions, who = self._regions(clusters), np.concatenate(clusters)
        at_centre = self._space.burden(regions.members, regions.start.repeat(regions.size, axis=0))
        gain = master.duals[who] - np.maximum(demand.cost(who, at_centre), 0)
        hope = np.add.reduceat(gain, np.cumsum(regions.size) - regions.size) - demand.opening
        # The more often a cluster was searched, the less is hoped of it.
        hope /= [1 + self._descents[key] for key in distinct]
        best = np.argsort(-hope, kind="stable")[: min(_DESCENTS, int((hope > 0).sum()))]
        self._descents.update(clusters[at].tobytes() for at in best)

        someone = np.array([self._rng.choice(cluster) for cluster in clusters])
        starts = np.stack([regions.start, demand.own[someone], points_taken(master)[someone]])
        anchors = starts[self._rng.choice(len(starts), len(best), p=_DESCENT_STARTS), best]
        return self._descend(regions.take(best), anchors)

    def _descend(self, clusters: Regions, anchors: FloatArray) -> FloatArray:
        found = [anchors[:0]]
        for part in slices(len(clusters), (clusters.size + _ROWS_A_DESCENT) * anchors.shape[1]):
            regions = clusters.take(np.arange(len(clusters))[part])
            each, best = np.arange(len(regions)), Incumbents.none(regions)
            start = regions.snap(each, anchors[part])
            self._gate.offer(regions, best, np.tile(each, 2), np.vstack([regions.start, start]))
            improve(regions, self._gate, best, start, self._rng, width=_DESCENT_VALUES, rounds=2)
            found.append(regions.complete(each, best.points)[best.found])
        return np.vstack(found)

    def _by_subgroup(self, master: RestrictedMaster) -> FloatArray:
        """Chances that make each subgroup as likely as any other, unless it is its whole block."""
        label = _labels(master.assignment.candidate)
        size = np.bincount(label)[label]
        return np.where(size == np.bincount(self._block)[self._block], _SELDOM, 1) / size

    def _clusters(self, master: RestrictedMaster, chance: FloatArray) -> list[IntArray]:
        """Around people drawn by `chance`: their neighbours, or their subgroup and a near one."""
        rng, people, label = self._rng, self._demand.people, _labels(master.assignment.candidate)
        centres = rng.choice(len(people), _CLUSTERS, p=chance / chance.sum())
        distances, clusters = distance_matrix(self._space, people[centres], people), []
        for centre, distance in zip(centres, distances, strict=True):
            near = np.flatnonzero(self._block == self._block[centre])
            near = near[np.argsort(distance[near] * rng.uniform(1, 1.5, len(near)), kind="stable")]
            fellows = label == label[centre]
            others = near[~fellows[near]]
            if len(others) and rng.random() < 0.5:
                joined = (label == label[others[0]]) & (rng.random() < _WHOLE_SUBGROUP)
                joined[others[0]] = True
                clusters.append(np.flatnonzero(fellows | joined))
            else:
                clusters.append(np.sort(near[: 2 + int(rng.random() * fellows.sum())]))
        return clusters

    def _centres(self, clusters: list[IntArray]) -> FloatArray:
        """Each cluster's cheapest point within its members' limits, whatever the model says."""
        clusters = [who for who in clusters if len(who) > 1]
        if not clusters:
            return self._demand.own[:0]
        regions = self._regions(clusters)
        return probe_rows(self._space, regions.first_members, regions.start.copy())

    def _regions(self, clusters: list[IntArray]) -> Regions:
        who, sizes = np.concatenate(clusters), np.array([len(who) for who in clusters])
        demand = self._demand
        return Regions.together(self._space, demand.people[who], demand.weight[who], sizes)


def points_taken(master: RestrictedMaster) -> FloatArray:
    """Each person's cheapest open point, or their own where they go alone."""
    taken, points = master.assignment.candidate, master.demand.own.copy()
    points[taken != ALONE] = master.candidates[taken[taken != ALONE]]
    return points


def _labels(taken: IntArray) -> IntArray:
    """A number for each person's subgroup. Someone who goes alone has a number of their own."""
    return np.where(taken == ALONE, taken.max() + 1 + np.arange(len(taken)), taken)


def _subgroups(taken: IntArray) -> list[IntArray]:
    """The members of each point that more than one person takes."""
    return [who for who in members_of(taken + 1)[1:] if len(who) > 1]


def _customer_pairs(master: RestrictedMaster) -> Pairs:
    """The pairs in which the person is a customer, since the point costs less than their dual."""
    pairs = master.screened
    return pairs.only(pairs.cost < master.duals[pairs.person])
