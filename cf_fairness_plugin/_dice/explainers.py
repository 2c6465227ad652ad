"""The two explainers: ``method="counterfair"`` and ``method="pymoo"``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.checks import check_choice
from cf_fairness_plugin._dice.base import Explainer
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._rules.counting import counting_changes
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._search.effort import checked_effort
from cf_fairness_plugin._search.methods import Search, searcher_for
from cf_fairness_plugin._selection.options import Goal, Objective, ParityBy, Share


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


class PymooExplainer(Explainer):
    """Counterfactuals from a genetic search, as ``dice_ml.Dice(..., method="pymoo")``.

    Parameters
    ----------
    data_interface, model_interface, sensitive_features, rules
        As in `CounterFairExplainer`.
    minimize
        ``"burden"``, or ``"changes"``: one for each category and each step of a number.
    steps
        The size of one change of a numeric feature. It is 1 for whole numbers unless given.
    alpha, objective, budget, random_state, n_jobs, progress
        As in `CounterFairExplainer`.

    Examples
    --------
    >>> import dice_ml
    >>> import cf_fairness_plugin as cfp
    >>> lending = cfp.datasets.make_lending(600)
    >>> data, model, test = lending.fit()
    >>> explainer = dice_ml.Dice(data, model, method="pymoo", rules=lending.rules)
    >>> result = explainer.generate_counterfactuals(test[:1], total_CFs=3)
    >>> len(result.cf_examples_list[0].final_cfs_df)
    3
    """

    def __init__(
        self,
        data_interface: Any,
        model_interface: Any,
        *,
        sensitive_features: Sequence[str] | None = None,
        rules: Rules | None = None,
        minimize: Literal["burden", "changes"] = "burden",
        steps: Mapping[str, float] | None = None,
        alpha: float = 1.0,
        objective: Objective = "burden",
        budget: int | None = None,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> None:
        check_choice("minimize", minimize, ("burden", "changes"))
        goal = Goal(alpha, objective)
        if minimize == "changes" and goal != Goal():
            raise InputError(
                f"alpha={alpha} and objective={objective!r} select by burden, so they cannot go "
                "with minimize='changes'. Leave them out."
            )
        if minimize == "burden" and steps is not None:
            raise InputError(f"steps={steps!r} has no part in burden. Add minimize='changes'.")
        effort = checked_effort(budget, random_state, n_jobs, progress)
        super().__init__(
            data_interface,
            model_interface,
            sensitive_features,
            rules,
            searcher_for("pymoo"),
            goal,
            effort,
        )
        self.minimize, self.steps = minimize, steps

    def _measured(self, problem: Problem) -> Problem:
        if self.minimize == "burden":
            return problem
        return replace(problem, space=counting_changes(problem.space, problem.codec, self.steps))
