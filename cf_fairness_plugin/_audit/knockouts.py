"""Whom a policy's knock-out rules decline, in each group."""

from __future__ import annotations

import numpy as np
import pandas as pd

from cf_fairness_plugin._core.groups import Groups, key_index
from cf_fairness_plugin._prepare import Problem


def count_knockouts(problem: Problem, groups: Groups) -> pd.DataFrame:
    """By (rule, feature, group): how many rows a rule declines, and how many it alone declines."""
    model = problem.model
    if not model.knockouts:
        return no_knockouts()
    applies = model.knocked_out(problem.rows)
    has_the_score = model.is_favorable(model.without_knockouts().predict(problem.rows))
    alone = applies & (has_the_score & (applies.sum(axis=1) == 1))[:, None]
    declined, only = (
        np.concatenate([groups.take(rows).sizes for rows in flags.T]) for flags in (applies, alone)
    )
    keys = [(rule, *key) for rule in model.knockouts for key in groups.keys]
    share = np.concatenate([groups.mean(1.0 * rows) for rows in applies.T])
    index = key_index(keys, ["rule", "feature", "group"])
    return pd.DataFrame({"n_declined": declined, "share": share, "n_only": only}, index)


def no_knockouts() -> pd.DataFrame:
    """The table of a model that has no knock-out rules."""
    index = pd.MultiIndex.from_tuples([], names=["rule", "feature", "group"])
    counts = np.zeros(0, dtype=np.int64)
    return pd.DataFrame({"n_declined": counts, "share": np.zeros(0), "n_only": counts}, index)
