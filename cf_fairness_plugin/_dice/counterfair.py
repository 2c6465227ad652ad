"""``method="counterfair"``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cf_fairness_plugin._dice.base import Explainer
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._search.methods import Search, searcher_for
from cf_fairness_plugin._selection.options import Goal, Objective, ParityBy, Share, checked_effort


class CounterFairExplainer(Explainer):
    """Least-burden or shared counterfactuals, as ``dice_ml.Dice(..., method="counterfair")``.

    Queries carry no labels, so each group's burden is weighted by its number of queries.

    Parameters
    ----------
    data_interface, model_interface
        A ``dice_ml.Data`` and a ``dice_ml.Model``.
    sensitive_features
        Columns of the queries that define groups. They never change.
    rules
        What people may change, and how burden is measured.
    alpha, objective, parity_by, parity_tolerance, share, max_subgroups, max_changes, solver
        What to select for, as in `Audit.select`. By default, each query's least burden.
    search, budget
        How points are found, and the most rows to show the model, as in `audit`.
    random_state, n_jobs, progress
        The seed, the number of joblib workers, and whether long work shows a bar.

    Examples
    --------
    >>> import dice_ml
    >>> import cf_fairness_plugin as cfp
    >>> lending = cfp.datasets.make_lending(600)
    >>> data, model, test = lending.fit()
    >>> explainer = dice_ml.Dice(data, model, method="counterfair", rules=lending.rules)
    >>> result = explainer.generate_counterfactuals(test[:3], total_CFs=1, desired_class="yes")
    >>> [one.status for one in result.cf_examples_list]
    ['found', 'found', 'found']
    """

    def __init__(
        self,
        data_interface: Any,
        model_interface: Any,
        *,
        sensitive_features: Sequence[str] | None = None,
        rules: Rules | None = None,
        alpha: float = 1.0,
        objective: Objective = "burden",
        parity_by: ParityBy = "awb",
        parity_tolerance: float = 0.01,
        share: Share = "points",
        max_subgroups: int | None = None,
        max_changes: int = 3,
        solver: Any = None,
        search: Search = "auto",
        budget: int | None = None,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> None:
        super().__init__(
            data_interface,
            model_interface,
            sensitive_features,
            rules,
            searcher_for("counterfair", search),
            Goal(
                alpha,
                objective,
                parity_by,
                parity_tolerance,
                solver,
                share=share,
                max_subgroups=max_subgroups,
                max_changes=max_changes,
            ),
            checked_effort(budget, random_state, n_jobs, progress),
        )
