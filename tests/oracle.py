"""The definitions, written again in plain pandas. Nothing here uses the product's code."""

from itertools import product

import numpy as np
import pandas as pd


class Oracle:
    """Judges counterfactuals under `rules`, a dict of the arguments of `Rules`."""

    def __init__(self, train, numbers, rules=None):
        self.train, self.rules = train.drop(columns="y"), rules or {}
        self.order = self.rules.get("ordinal", {})
        self.numbers = [name for name in self.train if name in numbers or name in self.order]

    def value(self, name, values):
        if name in self.order:
            return pd.Index(self.order[name]).get_indexer(values).astype(float)
        return np.asarray(values, dtype=float if name in self.numbers else object)

    def position(self, name, values):
        known = np.sort(self.value(name, self.train[name]))
        low = np.quantile(known, 0.01, method="higher")
        high = np.quantile(known, 0.99, method="lower")
        shares = np.mean(known < known[:, None], 1) + np.mean(known == known[:, None], 1) / 2
        beyond = np.maximum(values - high, 0) - np.maximum(low - values, 0)
        return np.interp(values, known, shares) + beyond / (high - low or np.ptp(known) or 1)

    def burden(self, person, points):
        total, count = np.zeros(len(points)), self.train.shape[1]
        for name in self.train.columns.difference(list(self.rules.get("derived", {}))):
            old, new = self.value(name, [person[name]]), self.value(name, points[name])
            if self.rules.get("cost") != "range":
                part = 0.5 * (new != old)
                if name in self.numbers:
                    at = self.position(name, np.append(old, new))
                    part = np.abs(at[1:] - at[0])
            elif name in self.numbers:
                span = np.ptp(self.value(name, self.train[name])) or 1
                part = np.abs(new - old) / span * len(self.numbers) / count
            else:
                part = (new != old) * (count - len(self.numbers)) / count
            total += part * self.rules.get("weights", {}).get(name, 1)
        return total

    def feasible(self, person, points):
        obeys, derived = self.within_limits(person, points), self.rules.get("derived", {})
        own = pd.DataFrame({name: person[name] for name in self.train}, index=points.index)
        parts = self.train.columns.difference(list(derived))
        obeys &= (points[parts] != own[parts]).sum(axis=1).to_numpy() <= (
            self.rules.get("max_features") or np.inf
        )
        for name, text in derived.items():
            obeys &= np.isclose(points[name], points.eval(text))
        for text in self.rules.get("require", []):
            obeys &= points.eval(text, local_dict={"before": own}).to_numpy()
        return obeys

    def within_limits(self, person, points, steps=True):
        obeys = np.ones(len(points), dtype=bool)
        for name in self.train.columns.difference(list(self.rules.get("derived", {}))):
            old, new = self.value(name, [person[name]]), self.value(name, points[name])
            seen, same = self.value(name, self.train[name]), new == old
            is_code = np.isin(new, self.rules.get("special_values", {}).get(name, []))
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
                obeys &= (
                    np.abs(new - old) <= self.rules.get("max_change", {}).get(name, np.inf) + 1e-9
                )
                if share := self.rules.get("max_relative_change", {}).get(name):
                    obeys &= np.abs(new - old) <= share * np.abs(old) + 1e-9
                if step := steps and self.rules.get("steps", {}).get(name):
                    possible &= np.isclose(new / step, np.rint(new / step))
                obeys &= (new >= old) | (name not in self.rules.get("increase_only", []))
                obeys &= (new <= old) | (name not in self.rules.get("decrease_only", []))
            else:
                possible = np.isin(new, list(set(seen)))
            if name in self.rules.get("allowed_values", {}):
                possible = np.isin(new, self.rules["allowed_values"][name])
            obeys &= same | (possible & ~is_code)
        return obeys

    def grid(self):
        """Every point of a table whose numbers are whole."""
        derived = self.rules.get("derived", {})
        axes = {
            name: range(column.min(), column.max() + 1)
            if column.dtype.kind == "i"
            else column.unique()
            for name, column in self.train.items()
            if name not in derived
        }
        grid = pd.DataFrame(product(*axes.values()), columns=list(axes))
        return grid.assign(**{n: grid.eval(e) for n, e in derived.items()})[self.train.columns]

    def holds(self, person, points, rejected):
        """Whether none of the `rejected` points lies where the person may go beyond each point."""
        rejected = rejected[self.within_limits(person, rejected, steps=False)]
        inside = np.ones((len(points), len(rejected)), dtype=bool)
        for name in self.train.columns.difference(list(self.rules.get("derived", {}))):
            new, other = self.value(name, points[name])[:, None], self.value(name, rejected[name])
            if name in self.numbers:
                far = new + self.rules.get("overshoot", 1) * (
                    new - self.value(name, [person[name]])
                )
                inside &= (other >= np.minimum(new, far)) & (other <= np.maximum(new, far))
            else:
                inside &= other == new
        return ~inside.any(axis=1)

    def least_burden(self, person, accepted, rejected=None):
        """By brute force over the accepted points. Infinite where there is none.

        Given the `rejected` points too, it is the least that holds, if any does.
        """
        usable = accepted[self.feasible(person, accepted)]
        if rejected is not None and (firm := self.holds(person, usable, rejected)).any():
            usable = usable[firm]
        return self.burden(person, usable).min(initial=np.inf)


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
