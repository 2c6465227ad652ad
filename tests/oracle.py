"""The definitions, written again in plain pandas. Nothing here uses the product's code."""

from itertools import product

import numpy as np
import pandas as pd


class Oracle:
    """Judges counterfactuals under `rules`, a dict of the arguments of `Rules`."""

    def __init__(self, train, numbers, rules=None, meanings=None):
        """`meanings` gives a requirement's text as a function of (after, before), if need be."""
        self.train, self.rules = train.drop(columns="y"), rules or {}
        self.order, self.meanings = self.rules.get("ordinal", {}), meanings or {}
        self.numbers = [name for name in self.train if name in numbers or name in self.order]
        self.parts = [name for name in self.train if name not in self.rules.get("derived", {})]

    def value(self, name, values):
        if name in self.order:
            return pd.Index(self.order[name]).get_indexer(values).astype(float)
        return np.asarray(values, dtype=float if name in self.numbers else object)

    def is_code(self, name, values):
        codes = self.rules.get("special_values", {}).get(name, [])
        return np.isin(np.asarray(values, object), codes) if codes else np.zeros(len(values), bool)

    def seen(self, name):
        """The training values that are no codes."""
        return self.value(name, self.train[name])[~self.is_code(name, self.train[name])]

    def position(self, name, values):
        known = np.sort(self.seen(name))
        low = np.quantile(known, 0.01, method="higher")
        high = np.quantile(known, 0.99, method="lower")
        shares = np.mean(known < known[:, None], 1) + np.mean(known == known[:, None], 1) / 2
        beyond = np.maximum(values - high, 0) - np.maximum(low - values, 0)
        return np.interp(values, known, shares) + beyond / (high - low or np.ptp(known) or 1)

    def burden(self, person, points):
        total, count = np.zeros(len(points)), self.train.shape[1]
        by_range = self.rules.get("cost") == "range"
        for name in self.parts:
            old, new = self.value(name, [person[name]]), self.value(name, points[name])
            if name not in self.numbers or self.is_code(name, [person[name]])[0]:
                part = (new != old) * (
                    max(count - len(self.numbers), 1) / count if by_range else 0.5
                )
            elif by_range:
                part = (
                    np.abs(new - old) / (np.ptp(self.seen(name)) or 1) * len(self.numbers) / count
                )
            else:
                at = self.position(name, np.append(old, new))
                part = np.abs(at[1:] - at[0])
            total += part * self.rules.get("weights", {}).get(name, 1)
        return total

    def changed(self, person, points):
        """For each point, whether it changes each of `parts`."""
        return points[self.parts].to_numpy(object) != person[self.parts].to_numpy(object)

    def feasible(self, person, points):
        obeys, derived = self.within_limits(person, points), self.rules.get("derived", {})
        own = pd.DataFrame({name: person[name] for name in self.train}, index=points.index)
        obeys &= self.changed(person, points).sum(axis=1) <= (
            self.rules.get("max_features") or np.inf
        )
        for name, text in derived.items():
            obeys &= np.isclose(points[name], points.eval(text))
        for text in self.rules.get("require", []):
            if text in self.meanings:
                obeys &= np.asarray(self.meanings[text](points, own))
            else:
                obeys &= points.eval(text, local_dict={"before": own}).to_numpy()
        return obeys

    def within_limits(self, person, points, steps=True):
        obeys = np.ones(len(points), dtype=bool)
        for name in self.parts:
            old, new = self.value(name, [person[name]]), self.value(name, points[name])
            seen, same, is_code = self.seen(name), new == old, self.is_code(name, points[name])
            if name in self.rules.get("immutable", []):
                obeys &= same
                continue
            if name in self.numbers:
                low, high = self.rules.get("bounds", {}).get(name, (seen.min(), seen.max()))
                possible = (new >= low) & (new <= high)
                if name in self.rules.get("bounds", {}):
                    obeys &= possible | (same & is_code)
                places = next((n for n in range(7) if (seen.round(n) == seen).all()), None)
                possible &= places is None or new.round(places) == new
                if step := steps and self.rules.get("steps", {}).get(name):
                    possible &= np.isclose(new / step, np.rint(new / step))
                if not self.is_code(name, [person[name]])[0]:
                    obeys &= self.within_reach(name, old, new)
            else:
                possible = np.isin(new, list(set(seen)))
            if name in self.rules.get("allowed_values", {}):
                possible = np.isin(new, self.rules["allowed_values"][name])
            obeys &= same | (possible & ~is_code)
        return obeys

    def within_reach(self, name, old, new):
        """Directions and limits of change, which do not apply to the holder of a code."""
        obeys = np.abs(new - old) <= self.rules.get("max_change", {}).get(name, np.inf) + 1e-9
        if share := self.rules.get("max_relative_change", {}).get(name):
            obeys &= np.abs(new - old) <= share * np.abs(old) + 1e-9
        obeys &= (new >= old) | (name not in self.rules.get("increase_only", []))
        return obeys & ((new <= old) | (name not in self.rules.get("decrease_only", [])))

    def grid(self):
        """Every point of a table whose numbers are whole."""
        axes = {
            name: range(column.min(), column.max() + 1)
            if column.dtype.kind == "i"
            else column.unique()
            for name, column in self.train[self.parts].items()
        }
        return self.completed(pd.DataFrame(product(*axes.values()), columns=list(axes)))

    def completed(self, points):
        derived = self.rules.get("derived", {})
        return points.assign(**{n: points.eval(e) for n, e in derived.items()})[self.train.columns]

    def holds(self, person, points, rejected):
        """Whether none of the `rejected` points lies where the person may go beyond each point."""
        rejected = rejected[self.within_limits(person, rejected, steps=False)]
        inside = np.ones((len(points), len(rejected)), dtype=bool)
        for name in self.parts:
            new, other = self.value(name, points[name])[:, None], self.value(name, rejected[name])
            if name in self.numbers and not self.is_code(name, [person[name]])[0]:
                far = new + self.rules.get("overshoot", 1) * (
                    new - self.value(name, [person[name]])
                )
                inside &= (other >= np.minimum(new, far)) & (other <= np.maximum(new, far))
            else:
                inside &= other == new
        return ~inside.any(axis=1)

    def advice(self, person, accepted, rejected=None):
        """The accepted points that the person can reach: only those that hold, if any does."""
        usable = accepted[self.feasible(person, accepted)]
        if rejected is not None and (holding := self.holds(person, usable, rejected)).any():
            return usable[holding]
        return usable

    def least_burden(self, person, accepted, rejected=None):
        """By brute force. It is infinite where there is no `advice`."""
        return self.burden(person, self.advice(person, accepted, rejected)).min(initial=np.inf)


def small_world(seed, rows=160):
    """A random table of a few thousand possible points, with random rules."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "a": rng.integers(0, 12, rows),
            "b": rng.integers(-3, 5, rows),
            "level": rng.choice(["low", "mid", "top"], rows),
            "kind": rng.choice(list("pqrs"), rows),
            "sex": rng.choice(["f", "m"], rows),
        }
    )
    score = rng.normal(size=2) @ [table.a / 3.5 - 1.6, table.b / 2.3] + np.sin(table.a * table.b)
    score += (table.level == "top") + (table.kind == "q") * rng.normal() + (table.sex == "m") * 0.7
    score += rng.normal(size=rows) * 1.2
    choices = {
        "increase_only": [["a"], ["level"], ["a", "level"], []],
        "decrease_only": [["b"], [], []],
        "immutable": [["sex"], ["sex", "kind"]],
        "max_change": [{}, {"a": 3}, {"a": 1, "b": 1}],
        "bounds": [{}, {}, {"b": (-1, 3)}],
        "allowed_values": [{}, {}, {"a": [0, 4, 7, 11]}, {"kind": ["p", "q"]}],
    }
    rules = {name: options[rng.integers(len(options))] for name, options in choices.items()}
    table["y"] = (score > np.quantile(score, 0.55)) * 1
    return table, rules | {"ordinal": {"level": ["low", "mid", "top"]}}
