"""What both of the plugin's explainers do with DiCE's call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from dice_ml.counterfactual_explanations import CounterfactualExplanations

from cf_fairness_adapters.data import check_data
from cf_fairness_adapters.errors import InputError, suggestion
from cf_fairness_adapters.model import check_model
from cf_fairness_plugin._core.arrays import FloatArray, IntArray, distinct_rows, slices
from cf_fairness_plugin._core.checks import check_number, check_whole
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._core.space import FeatureSpace
from cf_fairness_plugin._explainers.importance import ImportanceExplainer
from cf_fairness_plugin._explainers.results import build_result, report_unserved
from cf_fairness_plugin._inputs.constraints import varied_names
from cf_fairness_plugin._inputs.options import Goal, checked_seed
from cf_fairness_plugin._inputs.problem import Encoded, Problem, checked_rules, encode
from cf_fairness_plugin._inputs.rules import Rules
from cf_fairness_plugin._inputs.scorer import ModelScorer
from cf_fairness_plugin._inputs.sensitive import read_groups, sensitive_names
from cf_fairness_plugin._inputs.tables import check_table
from cf_fairness_plugin._inputs.targets import read_range, read_targets
from cf_fairness_plugin._pipeline import search, verify
from cf_fairness_plugin._search.diverse import alternatives, most_varied
from cf_fairness_plugin._search.meter import Meter
from cf_fairness_plugin._search.progress import progress_bar
from cf_fairness_plugin._search.request import Effort, Searcher
from cf_fairness_plugin._search.survey import survey

_REAL_ROWS = 600
MAX_TOTAL_CFS = 1_000

IGNORED_OPTIONS = (
    "algorithm categorical_penalty diversity_loss_type diversity_weight feature_weights "
    "init_near_query_instance initialization learning_rate limit_steps_ls loss_converge_maxiter "
    "loss_diff_thres max_iter maxiterations min_iter optimizer project_iter proximity_weight "
    "sample_size sparsity_weight thresh tie_random yloss_type"
).split()
"""Options of DiCE's other methods. They are accepted so that existing calls keep working."""


class Explainer(ImportanceExplainer):
    """A DiCE explainer that answers all queries together. It keeps no state between calls."""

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
        self.rules, self._searcher, self._goal, self._effort = (
            checked_rules(rules),
            searcher,
            goal,
            effort,
        )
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
        """Find `total_CFs` counterfactuals for each query, the selected one first.

        The arguments are DiCE's. The model's `predict` decides what is accepted, and a
        `stopping_threshold` that is given is the least probability of the desired class as well.
        A query with no counterfactual gets an empty frame, and a `status` that says why.
        """
        for name in options:
            if name not in IGNORED_OPTIONS:
                known = ["random_seed", "desired_class", "desired_range", "permitted_range"]
                known += ["features_to_vary", "stopping_threshold", *IGNORED_OPTIONS]
                raise InputError(
                    f"generate_counterfactuals has no option {name!r}. {suggestion(name, known)} "
                    "The plugin's own options, such as rules and alpha, go to dice_ml.Dice."
                )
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
        encoded = encode(
            self.data_interface,
            table,
            self.rules,
            argument="query_instances",
            sensitive=self.sensitive_features,
            features_to_vary=features_to_vary,
            permitted_range=permitted_range,
        )
        groups = read_groups(encoded, table, self.sensitive_features)
        problem = Problem.of(self._measured(encoded), self.model)

        chosen, status = [encoded.rows[:0]] * len(table), np.full(len(table), "found", dtype=object)
        desired: list[Any] = [None] * len(table)
        for scorer, who in read_targets(problem, desired_class, desired_range, stopping_threshold):
            first, status[who] = self._first(problem, scorer, who, groups, effort)
            served = status[who] == "found"
            varied = self._varied(problem, scorer, who[served], first[served], total_CFs, effort)
            for row, points in zip(who[served], varied, strict=True):
                chosen[row] = points
            target = scorer.target
            for row in who:
                desired[row] = (
                    target if isinstance(target, tuple) else problem.model.classes[target]
                )
        report_unserved(table.index, status)
        return build_result(problem, chosen, list(status), desired)

    def _first(
        self, problem: Problem, scorer: ModelScorer, who: IntArray, groups: Groups, effort: Effort
    ) -> tuple[FloatArray, Any]:
        """The selected counterfactual and the status of each of these rows."""
        points, status = problem.rows[who], np.full(len(who), "found", dtype=object)
        # Someone who has the desired outcome, within any bounds, needs to change nothing.
        content = problem.space.feasible(points, points)
        if isinstance(scorer.target, int):
            content &= problem.predicted[who] == scorer.target
        content[content] = scorer.accepts(points[content])
        searched = search(
            problem, scorer, who[~content], groups, groups.sizes, self._searcher, effort
        )
        recourse, _ = searched.select(self._goal)
        points[~content], status[~content] = recourse.points, recourse.status
        return points, status

    def _varied(
        self,
        problem: Problem,
        scorer: ModelScorer,
        who: IntArray,
        first: FloatArray,
        count: int,
        effort: Effort,
    ) -> list[FloatArray]:
        """`first`, followed by other counterfactuals up to `count`, for each of these rows."""
        if count == 1 or not len(who):
            return list(first[:, None])
        space, rows = problem.space, problem.rows
        once, inverse = distinct_rows(np.hstack([rows[who], first]))
        people, first = rows[who[once]], first[once]
        rng, chosen = np.random.default_rng([effort.seed, 4]), []
        with progress_bar("Varying", len(people), "people", effort.progress) as bar:
            meter = Meter(scorer, heartbeat=lambda: bar.update(0))
            known = survey(space, meter, problem.training_rows, people, _REAL_ROWS, rng)
            meter.edge, real = known.edge, known.accepted
            for part in slices(len(people), 100 * count * people.shape[1], 4_000_000):
                found = self._others(space, meter, people[part], first[part], real, count, rng)
                chosen += most_varied(space, people[part], first[part], *found, count)
                bar.update(len(people[part]))
        owner = np.repeat(who[once], [len(points) for points in chosen])
        verify(problem, scorer, who, owner, np.vstack(chosen))
        return [chosen[at] for at in inverse]

    def _others(
        self,
        space: FeatureSpace,
        meter: Meter,
        people: FloatArray,
        first: FloatArray,
        real: FloatArray,
        count: int,
        rng: np.random.Generator,
    ) -> tuple[IntArray, FloatArray]:
        """Accepted points to choose further counterfactuals from, and their owners.

        `real` are accepted training rows.
        """
        return alternatives(space, meter, people, first, count, rng)

    def _measured(self, encoded: Encoded) -> Encoded:
        """The same input, in the measure of effort that this explainer minimises."""
        return encoded

    def _one_table(self, queries: Any) -> pd.DataFrame:
        if not isinstance(queries, list | tuple) or not queries:
            return queries
        for frame in queries:
            check_table("An item of query_instances", frame, self.data_interface.feature_names)
        return pd.concat(queries)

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
