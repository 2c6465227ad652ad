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
            return np.array([self.order[name].index(v) for v in values], dtype=float)
        return np.asarray(values, dtype=float if name in self.numbers else object)

    def burden(self, person, points):
        l1 = l0 = np.zeros(len(points))
        for name in self.train:
            old, new = self.value(name, [person[name]]), self.value(name, points[name])
            if name in self.numbers:
                l1 = l1 + np.abs(new - old) / (np.ptp(self.value(name, self.train[name])) or 1)
            else:
                l0 = l0 + (new != old)
        count = self.train.shape[1]
        return (len(self.numbers) * l1 + (count - len(self.numbers)) * l0) / count

    def feasible(self, person, points):
        obeys = np.ones(len(points), dtype=bool)
        for name in self.train:
            old, new = self.value(name, [person[name]]), self.value(name, points[name])
            seen, same = self.value(name, self.train[name]), new == old
            if name in self.rules.get("immutable", []):
                obeys &= same
                continue
            if name in self.numbers:
                low, high = self.rules.get("bounds", {}).get(name, (seen.min(), seen.max()))
                possible = (new >= low) & (new <= high)
                if name in self.rules.get("bounds", {}):
                    obeys &= possible
                places = next((n for n in range(7) if (seen.round(n) == seen).all()), None)
                possible &= places is None or new.round(places) == new
                obeys &= (
                    np.abs(new - old) <= self.rules.get("max_change", {}).get(name, np.inf) + 1e-9
                )
                obeys &= (new >= old) | (name not in self.rules.get("increase_only", []))
                obeys &= (new <= old) | (name not in self.rules.get("decrease_only", []))
            else:
                possible = np.array([value in set(seen) for value in new], dtype=bool)
            if name in self.rules.get("allowed_values", {}):
                possible = np.isin(new, self.rules["allowed_values"][name])
            obeys &= same | possible
        return obeys

    def grid(self):
        """Every point of a table whose numbers are whole."""
        axes = [
            range(column.min(), column.max() + 1) if column.dtype.kind == "i" else column.unique()
            for _, column in self.train.items()
        ]
        return pd.DataFrame(product(*axes), columns=self.train.columns)

    def least_burden(self, person, accepted):
        """By brute force over the accepted points. Infinite where there is none."""
        return self.burden(person, accepted)[self.feasible(person, accepted)].min(initial=np.inf)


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
