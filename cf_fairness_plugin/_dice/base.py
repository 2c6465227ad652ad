"""What both of the plugin's explainers do with DiCE's call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from dice_ml.counterfactual_explanations import CounterfactualExplanations

from cf_fairness_adapters.data import check_data
from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.model import check_model
from cf_fairness_adapters.reading.forms import Unreadable
from cf_fairness_plugin._core.arrays import IntArray
from cf_fairness_plugin._core.checks import check_number, check_whole
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._core.memo import Memo
from cf_fairness_plugin._dice.importance import ImportanceExplainer
from cf_fairness_plugin._dice.kept import Kept
from cf_fairness_plugin._dice.options import check_options, read_range, read_targets, weighted
from cf_fairness_plugin._dice.results import build_result, report_unserved
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._model.policy import check_declined_is_named
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._rules.constraints import varied_names
from cf_fairness_plugin._rules.rules import Rules, checked_rules
from cf_fairness_plugin._search.effort import Effort, checked_seed
from cf_fairness_plugin._search.follow_up import FollowUp
from cf_fairness_plugin._search.methods import as_black_box
from cf_fairness_plugin._search.recourse import Recourse, Searcher
from cf_fairness_plugin._search.ways import counterfactuals
from cf_fairness_plugin._selection.options import Goal
from cf_fairness_plugin._solve import search
from cf_fairness_plugin._table.sensitive import read_groups, sensitive_names
from cf_fairness_plugin._table.tables import read_table

MAX_TOTAL_CFS = 1_000


class Explainer(ImportanceExplainer):
    """A DiCE explainer that answers all queries together.

    It prepares once and keeps that work, but no call bears on a later result.
    """

    def __init__(
        self,
        data_interface: Any,
        model_interface: Any,
        sensitive_features: Sequence[str] | None,
        rules: Rules | None,
        searcher: Searcher,
        goal: Goal,
        effort: Effort,
    ) -> None:
        check_data(data_interface)
        check_model(model_interface)
        super().__init__(data_interface, model_interface)
        self.sensitive_features = sensitive_names(sensitive_features, required=False)
        self.rules, self._warned = checked_rules(rules), set[str]()
        self._searcher, self._goal, self._effort = searcher, goal, effort
        self._kept = Kept()
        if goal.objective == "parity" and not self.sensitive_features:
            raise InputError("objective='parity' needs groups. Name them in sensitive_features.")

    def generate_counterfactuals(
        self,
        query_instances: pd.DataFrame | Sequence[pd.DataFrame],
        total_CFs: int,
        desired_class: Any = "opposite",
        desired_range: Sequence[float | None] | None = None,
        permitted_range: dict[str, Any] | None = None,
        features_to_vary: Any = "all",
        stopping_threshold: float | None = None,
        posthoc_sparsity_param: float | None = 0.1,
        posthoc_sparsity_algorithm: str = "linear",
        verbose: bool = False,
        *,
        random_seed: int | None = None,
        **options: Any,
    ) -> CounterfactualExplanations:
        """Find the `total_CFs` cheapest different ways for each query to get the desired outcome.

        Each way is the cheapest whose changed features do not include all those of an earlier
        way. When ways run out, points further along them follow, as far as any exist.

        Parameters
        ----------
        query_instances, total_CFs, desired_class, desired_range, permitted_range, features_to_vary
            As in DiCE. The model's `predict` decides what is accepted.
        stopping_threshold
            If given, the least probability of the desired class as well.
        random_seed
            A seed in place of the explainer's `random_state`.
        posthoc_sparsity_param, posthoc_sparsity_algorithm, verbose, **options
            Options of DiCE's other methods. A dict of ``feature_weights`` multiplies the weights
            in the rules. The others have no effect, and setting them warns once.

        Returns
        -------
        CounterfactualExplanations
            Each query's examples also have a `status`, and the lists `holds` and `proven_minimal`
            with a flag for each counterfactual. A query with none gets an empty frame.

        Examples
        --------
        >>> import dice_ml
        >>> import cf_fairness_plugin as cfp
        >>> data, model, test = cfp.datasets.make_lending(600).fit()
        >>> explainer = dice_ml.Dice(data, model, method="counterfair")
        >>> explainer.generate_counterfactuals(test[:1], total_CFs=1).cf_examples_list[0].holds
        [True]
        """
        options |= {
            "posthoc_sparsity_param": posthoc_sparsity_param,
            "posthoc_sparsity_algorithm": posthoc_sparsity_algorithm,
            "verbose": verbose,
        }
        check_options(options, self._warned)
        if isinstance(desired_class, str) and desired_class == "opposite":
            check_declined_is_named(self.model, "desired_class='opposite'")
        features_to_vary = varied_names(features_to_vary)
        self._validate_counterfactual_configuration(
            None,
            total_CFs,
            desired_range=desired_range,
            features_to_vary=features_to_vary,
            stopping_threshold=stopping_threshold,
            posthoc_sparsity_param=posthoc_sparsity_param,
            posthoc_sparsity_algorithm=posthoc_sparsity_algorithm,
        )
        effort = self._effort
        if random_seed is not None:
            effort = replace(effort, seed=checked_seed("random_seed", random_seed))
        table = self._one_table(query_instances)
        problem, kept = self._kept.read(
            self.data_interface,
            self.model,
            table,
            weighted(self.rules, options.get("feature_weights"), self.data_interface.feature_names),
            self.sensitive_features,
            features_to_vary=features_to_vary,
            permitted_range=permitted_range,
        )
        groups = read_groups(problem.codec, problem.argument, table, self.sensitive_features)
        problem = self._measured(problem)
        problem, targets = read_targets(problem, desired_class, desired_range, stopping_threshold)
        if (ends := targets[0][0].desired_range) and np.isfinite(ends).all():
            # Going further than told would overshoot the range itself.
            problem = replace(problem, space=replace(problem.space, overshoot=0))

        status, desired = np.empty((2, len(table)), dtype=object)
        owners, results = [], []
        for scorer, who in targets:
            aim = scorer.favorable, scorer.desired_range, scorer.threshold, scorer.declined
            ask = partial(self._answer, problem, scorer, who, groups, total_CFs, effort)
            try:
                status[who], owner, found = ask(None if kept is None else kept.get(aim, Memo))
            except Unreadable as doubt:
                # A further way showed that the model was misread, so no proof about it stands.
                status[who], owner, found = ask(as_black_box(doubt))
            owners.append(owner)
            results.append(found)
            for row in who:
                desired[row] = scorer.desired
        report_unserved(table.index, status)
        order = np.argsort(owner := np.concatenate(owners), kind="stable")
        found = Recourse.joined(results).take(order)
        return build_result(problem, owner[order], found, list(status), list(desired), total_CFs)

    def _answer(
        self,
        problem: Problem,
        scorer: Model,
        who: IntArray,
        groups: Groups,
        count: int,
        effort: Effort,
        kept: Memo | None,
    ) -> tuple[list[str], IntArray, Recourse]:
        """The status of each of the rows `who`, the row of each counterfactual, and those points.

        `kept` is None for a model that runs the user's own code.
        """
        space, people = problem.space, problem.rows[who]
        # Someone who has the desired outcome, within any bounds, needs to change nothing.
        satisfied = scorer.is_favorable(problem.predicted[who]) | scorer.is_regressor
        satisfied[satisfied] = space.feasible(people[satisfied], people[satisfied])
        satisfied[satisfied] = scorer.accepts(people[satisfied])
        searched = search(
            problem, scorer, who[~satisfied], groups, groups.sizes, self._searcher, effort, kept
        )
        is_shared = not self._goal.is_least_burden
        first = Recourse.of(space, people, people, satisfied, satisfied).updated(
            np.flatnonzero(~satisfied),
            searched.select(self._goal)[0] if is_shared else searched.least,
        )
        served = np.flatnonzero(first.found)
        owner, found = who[served], first.take(served)
        if count > 1 and len(served):
            again = FollowUp(searched.request, searched.found)
            at, found = counterfactuals(again, people[served], found, count, is_shared=is_shared)
            owner = owner[at]
        searched.verify_answers(who, owner, found, runs_users_code=kept is None)
        return first.status, owner, found

    def _measured(self, problem: Problem) -> Problem:
        """The same input, in the measure of effort that this explainer minimises."""
        return problem

    def _one_table(self, queries: Any) -> pd.DataFrame:
        if not isinstance(queries, list | tuple) or not queries:
            return read_table("query_instances", queries)
        names = self.data_interface.feature_names
        return pd.concat(read_table("An item of query_instances", one, names) for one in queries)

    def _validate_counterfactual_configuration(
        self, query_instances: Any, total_CFs: int, **options: Any
    ) -> None:
        """DiCE's checks, less its refusal of missing values, which the model may well accept."""
        check_whole("total_CFs", total_CFs, 1, MAX_TOTAL_CFS)
        if options.get("stopping_threshold") is None:
            options["stopping_threshold"] = 0.5
        check_number("stopping_threshold", options["stopping_threshold"], 0, 1)
        options["features_to_vary"] = varied_names(options.get("features_to_vary", "all"))
        if (wanted := options.get("desired_range")) is not None:
            if self.model.model_type != "regressor":
                raise InputError(
                    f"desired_range={wanted!r} needs a regressor. Give dice_ml.Model "
                    "model_type='regressor', or use desired_class."
                )
            options["desired_range"] = read_range(wanted)
        super()._validate_counterfactual_configuration(None, total_CFs, **options)

    def _generate_counterfactuals(self, query_instance: Any, *args: Any, **options: Any) -> Any:
        return self.generate_counterfactuals(query_instance, *args, **options).cf_examples_list[0]
