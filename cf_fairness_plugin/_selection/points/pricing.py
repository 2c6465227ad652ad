"""Move points to where they are worth most, by an additive stand-in for the model.

This is the pricing step of column generation. A point is worth what its customers save by it, but
only those count for whom it holds. Asking the model about every customer at every move would take
too long. So each feature's average effect is measured once, and the moves are judged by the sum of
those effects. The results are only proposals, which the model then checks.
"""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, FloatArray, IntArray, slices
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._search.holding import probe_rows
from cf_fairness_plugin._selection.master import Demand

_SAMPLE = 16
"""Effects are averaged over this many points, or over fewer to keep within `_SAMPLE_CELLS`."""
_SAMPLE_CELLS = 2_000
_MOST_KNOTS = 24
"""Knots are the values at which an effect is measured. With more than this, they are quantiles."""
_PEOPLES_QUANTILES = np.linspace(0, 1, 12)
_TRAINING_QUANTILES = 0, 0.03, 0.2, 0.5, 0.8, 0.97, 1

# Each point assumes its own error of the stand-in, between these shares of the largest effect. So
# some results are bold and cheap, and others are safe and dear.
_LEAST_ERROR = 0.005
_MOST_ERROR = 0.1

_CUSTOMERS_FACTOR = 1.3
"""A point is priced for this many times the people who now want a popular point, and a few more."""
_SPARE_CUSTOMERS = 6
_MOST_PAIRS = 10_000
"""One call moves a random choice of the points, with about this many customers in all."""
_FEWEST_POINTS = 16

# A move tries these numbers of values: of customers, of their own points, of knots, and nearby.
_FROM_PEOPLE = 4
_FROM_ADVICE = 2
_FROM_KNOTS = 1
_NEARBY = 3
_FORBIDDEN = 1e3
"""The cost of a value that a person's rules forbid. It is finite, so that it can be taken back."""


class Pricer:
    """The features' effects on the model's margin, around these people's own points."""

    def __init__(self, gate: Gate, demand: Demand, rng: np.random.Generator) -> None:
        self._gate, self._space, self._demand, self._rng = gate, gate.space, demand, rng
        space, known = gate.space, np.vstack([demand.people, demand.own])
        self._low, self._high, _ = space.limits(demand.people)
        self._knots = {j: _knots(space.features[j], known[:, j]) for j in space.movable}
        count = int(np.clip(_SAMPLE_CELLS / len(space.features), 2, _SAMPLE))
        sample = demand.own[:: len(demand.own) // count + 1]
        feature = np.repeat(space.movable, [len(knots) for knots in self._knots.values()])
        value = np.concatenate(list(self._knots.values()))
        margin = np.zeros(len(value))
        for part in slices(len(value), sample.size):
            origin = np.tile(sample, (len(value[part]), 1))
            moved, (columns, values) = origin.copy(), (feature[part], value[part])
            moved[np.arange(len(moved)), columns.repeat(len(sample))] = values.repeat(len(sample))
            measured = gate.meter.margin(probe_rows(space, origin, moved))
            margin[part] = measured.reshape(-1, len(sample)).mean(axis=1)
        effects = {j: margin[feature == j] - margin[feature == j].min() for j in space.movable}
        self._scale = max(float(effect.max()) for effect in effects.values()) or 1.0
        self._effects = {j: effect / self._scale for j, effect in effects.items()}

    def improved(self, points: FloatArray, worth: FloatArray) -> FloatArray:
        """Some or all of the points, after one move in each feature in a random order.

        `worth` has a row for each point, which holds the most that each person would pay for it.
        """
        space, rng = self._space, self._rng
        if not len(points):
            return points
        who, surplus = self._customers(points, worth)
        kept = rng.permutation(len(points))[: max(_MOST_PAIRS // who.shape[1], _FEWEST_POINTS)]
        points, who, surplus = points[kept], who[kept], surplus[kept]
        # A customer's margin is the model's own at the point, less the harm of going further.
        margin = self._gate.meter.margin(points)[:, None] / self._scale
        margin = np.clip(margin, -_FORBIDDEN, _FORBIDDEN)
        for j in space.movable:
            cost, effect = self._terms(j, who, points[:, j, None])
            surplus = surplus - cost[..., 0]
            margin = margin + effect[..., 0] - self._effect(j, points[:, j, None])

        error = np.exp(rng.uniform(np.log(_LEAST_ERROR), np.log(_MOST_ERROR), (len(points), 1, 1)))
        moved, each = points.copy(), np.arange(len(points))
        for j in rng.permutation(space.movable).tolist():
            values = self._values(j, who, points[:, j, None])
            cost, effect = self._terms(j, who, values)
            # The first value is the present one. Its terms are taken back, and each value's added.
            surpluses = (surplus + cost[..., 0])[..., None] - cost
            margins = (margin - effect[..., 0])[..., None] + effect
            # The chance of holding has heavy tails, so that even a far point knows which way to go.
            chance = 1 + margins / np.sqrt(4 * error * error + margins * margins)
            best = np.einsum("pcv,pcv->pv", np.maximum(surpluses, 0), chance).argmax(axis=1)
            moved[:, j] = values[each, best]
            surplus, margin = surpluses[each, :, best], margins[each, :, best]
        return probe_rows(space, points, moved)

    def _customers(self, points: FloatArray, worth: FloatArray) -> tuple[IntArray, FloatArray]:
        """For each point, the people who gain most by it, and what they would gain at no burden.

        In a small block the row is filled up with repeats, who gain nothing.
        """
        demand, everyone = self._demand, np.arange(len(self._demand.people))
        block = self._space.blocks(np.vstack([demand.people, points]))
        together = block[len(everyone) :, None] == block[everyone]
        cost = demand.cost(everyone, self._space.cost_matrix(demand.people, points).T)
        gain = np.where(together, worth - cost, -np.inf)
        wanted = _CUSTOMERS_FACTOR * np.quantile((gain > 0).sum(axis=1), 0.8) + _SPARE_CUSTOMERS
        count = int(min(wanted, together.sum(axis=1).max()))
        who = np.argpartition(-gain, count - 1, axis=1)[:, :count]
        who = np.take_along_axis(who, np.argsort(-np.take_along_axis(gain, who, 1), 1), 1)
        real = np.take_along_axis(together, who, 1)
        free = np.take_along_axis(worth + demand.least * demand.weight, who, 1)
        repeats = np.take_along_axis(who, np.arange(count) % real.sum(axis=1, keepdims=True), 1)
        return repeats, np.where(real, free, -np.inf)

    def _values(self, j: int, who: IntArray, here: FloatArray) -> FloatArray:
        """For each point, its own value of feature `j` and then some others to try."""
        feature, demand, rng = self._space.features[j], self._demand, self._rng
        # Customers come keenest first, and the keenest are drawn most often.
        places = rng.random((len(who), _FROM_PEOPLE + _FROM_ADVICE)) ** 1.5 * who.shape[1]
        donors = np.take_along_axis(who, places.astype(np.intp), 1)
        values = np.hstack(
            [
                demand.people[donors[:, :_FROM_PEOPLE], j],
                demand.own[donors[:, _FROM_PEOPLE:], j],
                rng.choice(self._knots[j], (len(who), _FROM_KNOTS)),
            ]
        )
        if not feature.categorical:
            way = rng.uniform(-0.3, 0.5, (len(who), _NEARBY))
            nearby = feature.nearest_index(here + (values[:, -_NEARBY:] - here) * way)
            values = np.hstack([values, feature.value_at(nearby)])
        return np.hstack(
            [here, np.where(feature.possible(values) & (here != MISSING), values, here)]
        )

    def _terms(self, j: int, who: IntArray, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """By point, customer and value: its cost, and its effect if the customer goes further."""
        feature, demand = self._space.features[j], self._demand
        own, new = demand.people[who, j, None], values[:, None, :]
        cost = feature.cost(own, new) * demand.weight[who, None]
        cost = np.where(feature.allows(own, new), cost, _FORBIDDEN)
        effect = np.broadcast_to(self._effect(j, new), cost.shape)
        if feature.categorical or not self._space.overshoot:
            return cost, effect
        low, high = self._low[who, j, None], self._high[who, j, None]
        far = new + (new - own) * np.where(feature.is_special(own), 0, self._space.overshoot)
        far = np.clip(far, np.minimum(low, new), np.maximum(high, new))
        return cost, np.minimum(effect, self._effect(j, far))

    def _effect(self, j: int, values: FloatArray) -> FloatArray:
        effect: FloatArray = np.interp(values, self._knots[j], self._effects[j])
        return effect


def _knots(feature: Feature, known: FloatArray) -> FloatArray:
    """The values at which a feature's effect is measured."""
    known = np.append(known[(known != MISSING) & ~feature.is_special(known)], feature.trained[0])
    if len(values := np.union1d(known, feature.trained)) <= _MOST_KNOTS:
        return values
    return np.union1d(
        np.quantile(known, _PEOPLES_QUANTILES, method="nearest"),
        np.quantile(feature.trained, _TRAINING_QUANTILES, method="nearest"),
    )
