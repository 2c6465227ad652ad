"""A table with what an audit needs to know about it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dice_ml
import pandas as pd

from cf_fairness_adapters.refitting import fitted_copy
from cf_fairness_plugin._core.checks import as_names
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._table.tables import check_table


@dataclass(frozen=True, eq=False)
class Dataset:
    """A table, its outcome and favourable label, and sensible rules of recourse.

    Attributes
    ----------
    table
        The features and the `outcome`.
    outcome, continuous_features
        As `dice_ml.Data` takes them.
    favorable_label, sensitive_features, rules
        As `audit` takes them.
    credit
        Who published the data, where anyone did.
    """

    table: pd.DataFrame
    outcome: str
    favorable_label: Any
    continuous_features: list[str]
    sensitive_features: list[str]
    rules: Rules
    credit: str = ""

    def fit(
        self, estimator: Any = None, *, hidden: Sequence[str] = (), random_state: int = 0
    ) -> tuple[Any, Any, pd.DataFrame]:
        """Train a model on 70% of the rows.

        Parameters
        ----------
        estimator
            A scikit-learn classifier, logistic regression by default. A copy of it is fitted
            behind one-hot encoding and scaling.
        hidden
            Columns that the model never sees. They stay in the returned rows.
        random_state
            The seed of the split and of the estimator.

        Returns
        -------
        tuple
            DiCE's `Data` and `Model`, and the other rows: the first three arguments of `audit`.

        Examples
        --------
        >>> from cf_fairness_plugin.datasets import make_lending
        >>> data, model, test = make_lending(600).fit(hidden=["sex"])
        >>> "sex" in data.feature_names, "sex" in test
        (False, True)
        """
        from sklearn.compose import make_column_transformer
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import OneHotEncoder, StandardScaler

        hidden = list(as_names("hidden", hidden))
        check_table("The table", self.table, hidden)
        shuffled = self.table.sample(frac=1, random_state=random_state).drop(columns=hidden)
        # Each category's first row goes to training, so that the model learns every one.
        labels = shuffled.drop(columns=self.continuous_features, errors="ignore")
        repeats = labels.apply(pd.Series.duplicated).all(axis=1)
        train = shuffled.iloc[repeats.argsort(kind="stable")[: round(0.7 * len(shuffled))]]
        features = train.drop(columns=self.outcome)
        numbers = [name for name in features if name in self.continuous_features]
        categories = [name for name in features if name not in numbers]
        encoder = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categories),
            (StandardScaler(), numbers),
        )
        last = LogisticRegression(max_iter=2_000) if estimator is None else estimator
        pipeline = make_pipeline(encoder, last)
        pipeline = fitted_copy(pipeline, features, train[self.outcome], random_state)
        data = dice_ml.Data(dataframe=train, continuous_features=numbers, outcome_name=self.outcome)
        test = self.table.drop(index=train.index)
        return data, dice_ml.Model(model=pipeline, backend="sklearn"), test
