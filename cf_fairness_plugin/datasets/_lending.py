"""A synthetic lending table with a planted bias."""

from __future__ import annotations

import numpy as np
import pandas as pd

from cf_fairness_plugin._core.checks import check_number, check_whole
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin.datasets._dataset import Dataset

_EDUCATION = ["school", "college", "master"]
_JOBS = {"temporary": -0.7, "self-employed": -0.2, "salaried": 0.3, "public sector": 0.5}
_AGES = ["under 30", "30 to 49", "50 or over"]
_TERMS = [12, 24, 36, 48, 60]


def make_lending(n_rows: int = 5_000, *, bias: float = 1.0, random_state: int = 0) -> Dataset:
    """Loan applications and past decisions, made up from a seed.

    Parameters
    ----------
    n_rows
        The number of applicants.
    bias
        From 0 to 3. At 1, women are paid about a third less for the same work, which makes
        `income` a proxy, and past decisions also held their sex against them. At 0, sex has no
        bearing on anything. `origin` never has any.
    random_state
        The seed.

    Returns
    -------
    Dataset
        Under its rules, people may study, earn or save more, owe or borrow less, and change
        their job or the term.

    Examples
    --------
    >>> make_lending(100).table.columns.tolist()  # doctest: +NORMALIZE_WHITESPACE
    ['sex', 'origin', 'age', 'education', 'job', 'income', 'savings', 'debt', 'loan_amount',
     'term', 'approved']
    """
    check_whole("n_rows", n_rows, 20, 5_000_000)
    check_number("bias", bias, 0, 3)
    check_whole("random_state", random_state, 0)
    rng = np.random.default_rng(random_state)
    female, age = rng.random(n_rows) < 0.5, rng.integers(20, 70, n_rows)
    education = rng.choice(3, n_rows, p=[0.45, 0.4, 0.15])
    job = rng.integers(len(_JOBS), size=n_rows)
    pay = 0.2 * education + 0.006 * (age - 45) - 0.4 * bias * female
    income = 46_000 * np.exp(pay + rng.normal(0, 0.25, n_rows))
    savings, debt = rng.gamma(1.5, 6_000, n_rows), rng.gamma(1.5, 5_000, n_rows)
    amount, term = rng.uniform(2_000, 40_000, n_rows), rng.choice(_TERMS, n_rows)
    merit = (
        0.7
        + 3.5 * np.log(income / 46_000)
        + (savings - 9_000) / 12_000
        - (debt - 7_500) / 9_000
        - (amount - 21_000) / 16_000
        + (term - 36) / 60
        + np.array(list(_JOBS.values()))[job]
        - 0.4 * bias * female
    )
    table = pd.DataFrame(
        {
            "sex": np.where(female, "female", "male"),
            "origin": np.where(rng.random(n_rows) < 0.25, "migrant", "local"),
            "age": np.array(_AGES)[np.digitize(age, [30, 50])],
            "education": np.array(_EDUCATION)[education],
            "job": np.array(list(_JOBS))[job],
            "income": income.round().astype(np.int64),
            "savings": savings.round().astype(np.int64),
            "debt": debt.round().astype(np.int64),
            "loan_amount": amount.round().astype(np.int64),
            "term": term,
            "approved": np.where(merit + rng.logistic(size=n_rows) > 0, "yes", "no"),
        }
    )
    rules = Rules(
        immutable=["sex", "origin", "age"],
        increase_only=["education", "income", "savings"],
        decrease_only=["debt", "loan_amount"],
        ordinal={"education": _EDUCATION},
        allowed_values={"term": _TERMS},
        max_change={"income": 15_000},
        steps=dict.fromkeys(["income", "savings", "debt", "loan_amount"], 100),
    )
    numbers = ["income", "savings", "debt", "loan_amount", "term"]
    return Dataset(table, "approved", "yes", numbers, ["sex", "origin"], rules)
