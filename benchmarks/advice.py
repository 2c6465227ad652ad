"""Whether advice holds, and what bends it, on real tables under each search."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import dice_ml
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.neural_network import MLPClassifier

import cf_fairness_plugin as cfp
from benchmarks.exact import credit
from benchmarks.measure import Rows, cpu_timed

PEOPLE, MARGIN, DRAWS, REFITS = 150, 0.62, 20, 4
MODELS = {
    "LightGBM": LGBMClassifier(verbose=-1, n_jobs=1),
    "MLP": MLPClassifier((32,), max_iter=40),
}
SEARCHES: dict[str, dict[str, Any]] = {
    "exact": {"search": "exact"},
    "batched": {"search": "batched"},
    "pymoo": {"method": "pymoo"},
}


class Lender:
    """A model behind a one-hot pipeline that never sees sex, and people whom it wrongly rejects.

    Only the data set's immutable features are ruled out, so that nothing shields the advice.
    """

    def __init__(self, name: str, model: str, folder: str | None) -> None:
        self.dataset = dataset = cfp.datasets.load(name, folder=folder)
        data, self.model, test = dataset.fit(MODELS[model], hidden=["sex"])
        self.features, self.label = data.feature_names, dataset.favorable_label
        self.numbers = data.continuous_feature_names
        self.train = dataset.table.loc[data.data_df.index, [*self.features, dataset.outcome]]
        positive = test[dataset.outcome] == self.label
        self.rows = test[positive & ~self.accepted(test)][:PEOPLE]
        self.fixed = [name for name in dataset.rules.immutable if name in self.features]

    def accepted(self, rows: pd.DataFrame, model: Any = None) -> Any:
        return (model or self.model.model).predict(rows[self.features]) == self.label

    def audit(self, search: str, train: pd.DataFrame | None = None, **rules: Any) -> cfp.Audit:
        data = dice_ml.Data(
            dataframe=self.train if train is None else train,
            continuous_features=self.numbers,
            outcome_name=self.dataset.outcome,
        )
        return cfp.audit(
            data,
            self.model,
            self.rows,
            sensitive_features=["sex"],
            favorable_label=self.label,
            rules=cfp.Rules(immutable=self.fixed, **rules),
            progress=False,
            **SEARCHES[search],
        )

    def overshoots_accepted(self, new: pd.DataFrame) -> float:
        """When each changed number moves once to twice as far, at random."""
        rng, ends = np.random.default_rng(0), self.train[self.numbers]
        old, told = self.rows.loc[new.index, self.numbers], new[self.numbers]
        low, high = np.minimum(told, ends.min().to_numpy()), np.maximum(told, ends.max().to_numpy())
        draws = (old + (told - old) * rng.uniform(1, 2, old.shape) for _ in range(DRAWS))
        return float(
            np.mean([self.accepted(new.assign(**d.round().clip(low, high))) for d in draws])
        )

    def refits(self) -> Iterator[Any]:
        for seed in range(REFITS):
            rows = self.train.sample(frac=0.9, random_state=seed)
            yield clone(self.model.model).fit(rows[self.features], rows[self.dataset.outcome])

    def with_outlier(self, new: pd.DataFrame) -> pd.DataFrame:
        """The training rows, with a billion in one cell of the number that changes most often."""
        changed = (new[self.numbers] != self.rows.loc[new.index, self.numbers]).sum()
        spoilt = self.train.astype({changed.idxmax(): "int64"})
        spoilt.loc[spoilt.index[0], changed.idxmax()] = 999_999_999
        return spoilt


def holding(folder: str | None) -> Rows:
    """Each search under the defaults, with an outlier, with a margin, and as published."""
    for name, model in (("taiwan", "LightGBM"), ("adult_raw", "LightGBM"), ("taiwan", "MLP")):
        lender = Lender(name, model, folder)
        refits, best = list(lender.refits()), None
        for search in list(SEARCHES)[model == "MLP" :]:
            audit, seconds = cpu_timed(lender.audit, search)
            new, burden = audit.counterfactuals, audit.people["burden"].mean()
            best = best or burden
            spoilt = lender.audit(search, lender.with_outlier(new)).people["burden"].mean()
            safer = lender.audit(search, min_probability=MARGIN).counterfactuals
            authors, plain = cpu_timed(lender.audit, search, cost="range", overshoot=0)
            yield {
                "case": f"{name}, {model}",
                "search": search,
                "served": f"{len(new)} of {len(audit.people)}",
                "burden above the first": f"{burden / best - 1:+.1%}",
                "overshoots accepted": f"{lender.overshoots_accepted(new):.1%}",
                "the same, authors'": f"{lender.overshoots_accepted(authors.counterfactuals):.0%}",
                "one outlier": f"{spoilt / burden - 1:+.1%}",
                "survive a refit": f"{np.mean([lender.accepted(new, m) for m in refits]):.0%}",
                "with a margin": f"{np.mean([lender.accepted(safer, m) for m in refits]):.0%}",
                "time over authors'": seconds / plain,
            }


def price_of_holding(folder: str | None) -> Rows:
    """The batched search's processor time, under the default burden and under the authors'."""
    for model in ("LightGBM", "XGBoost"):
        case = credit(folder, model)
        options, rules = case.options | {"search": "batched"}, case.options["rules"]
        (audit, ours), (_, theirs) = (
            cpu_timed(cfp.audit, *case.inputs, **options | {"rules": own})
            for own in (rules, replace(rules, cost="range", overshoot=0))
        )
        yield {"model": model, "people": len(audit.people), "time over authors'": ours / theirs}
