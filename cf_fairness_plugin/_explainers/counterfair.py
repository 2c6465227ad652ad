"""``method="counterfair"``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cf_fairness_plugin._explainers.base import Explainer
from cf_fairness_plugin._inputs.options import Goal, Objective, ParityBy, checked_effort
from cf_fairness_plugin._inputs.rules import Rules
from cf_fairness_plugin._search.methods import Search, searcher_for


class CounterFairExplainer(Explainer):
    """Least-burden or shared counterfactuals, as ``dice_ml.Dice(..., method="counterfair")``.

    The options are those of `audit` and `Audit.select`. Queries carry no labels, so each
    group's burden is weighted by its number of queries.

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
            Goal(alpha, objective, parity_by, parity_tolerance, solver),
            checked_effort(budget, random_state, n_jobs, progress),
        )
