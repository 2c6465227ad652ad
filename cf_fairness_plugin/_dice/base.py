"""What both of the plugin's explainers do with DiCE's call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from dice_ml.counterfactual_explanations import CounterfactualExplanations

from cf_fairness_adapters.data import check_data
from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.model import check_model
from cf_fairness_plugin._core.arrays import FloatArray, IntArray, distinct_rows, slices
from cf_fairness_plugin._core.checks import check_number, check_whole
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._dice.importance import ImportanceExplainer
from cf_fairness_plugin._dice.options import check_options, read_range, read_targets, weighted
from cf_fairness_plugin._dice.results import build_result, report_unserved
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._prepare import Problem, prepare
from cf_fairness_plugin._rules.constraints import varied_names
from cf_fairness_plugin._rules.rules import Rules, checked_rules
from cf_fairness_plugin._search.diverse import alternatives, most_varied
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._search.holding import LowerBounds
from cf_fairness_plugin._search.parallel import progress_bar
from cf_fairness_plugin._search.recourse import Effort, Recourse, Searcher
from cf_fairness_plugin._search.seeds import survey
from cf_fairness_plugin._selection.options import Goal, checked_seed
from cf_fairness_plugin._solve import search, verify
from cf_fairness_plugin._table.sensitive import read_groups, sensitive_names
from cf_fairness_plugin._table.tables import read_table

_REAL_ROWS = 600
MAX_TOTAL_CFS = 1_000


class Explainer(ImportanceExplainer):
    """A DiCE explainer that answers all queries together. No call bears on a later result."""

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
            Each query's examples also have a `status`, and `holds` for each counterfactual.
            A query with no counterfactual gets an empty frame.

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
        prepared = prepare(
            self.data_interface,
            table,
            weighted(self.rules, options.get("feature_weights"), self.data_interface.feature_names),
            argument="query_instances",
            sensitive=self.sensitive_features,
            features_to_vary=features_to_vary,
            permitted_range=permitted_range,
        )
        problem = prepared.with_model(self.model, self.data_interface).read(
            "query_instances", table
        )
        groups = read_groups(problem.codec, problem.argument, table, self.sensitive_features)
        problem = self._measured(problem)

        chosen, status = [problem.rows[:0]] * len(table), np.full(len(table), "found", dtype=object)
        holds: list[list[bool]] = [[] for _ in chosen]
        desired: list[Any] = [None] * len(table)
        targets = read_targets(problem, desired_class, desired_range, stopping_threshold)
        if (ends := targets[0][0].desired_range) and np.isfinite(ends).all():
            # Going further than told would overshoot the range itself.
            problem = replace(problem, space=replace(problem.space, overshoot=0))
        for scorer, who in targets:
            first = self._first(problem, scorer, who, groups, effort)
            status[who] = first.status
            # Where the first does not hold, nothing was found that does, so the others need not.
            for firm in (True, False):
                at = np.flatnonzero(first.found & (first.holds == firm))
                varied = self._varied(
                    problem, scorer, who[at], first.take(at), firm, total_CFs, effort
                )
                for row, (points, held) in zip(who[at], varied, strict=True):
                    chosen[row], holds[row] = points, held
            for row in who:
                desired[row] = scorer.desired
        report_unserved(table.index, status)
        return build_result(problem, chosen, list(status), desired, holds)

    def _first(
        self, problem: Problem, scorer: Model, who: IntArray, groups: Groups, effort: Effort
    ) -> Recourse:
        """The selected counterfactual of each of these rows."""
        people = problem.rows[who]
        # Someone who has the desired outcome, within any bounds, needs to change nothing.
        content = problem.space.feasible(people, people)
        if not scorer.is_regressor:
            content &= scorer.is_favorable(problem.predicted[who])
        content[content] = scorer.accepts(people[content])
        searched = search(
            problem, scorer, who[~content], groups, groups.sizes, self._searcher, effort
        )
        as_they_are = Recourse.unproven(people[content], people[content], content[content])
        both = Recourse.joined([searched.select(self._goal)[0], as_they_are])
        return both.take(np.argsort(np.argsort(content, kind="stable")))

    def _varied(
        self,
        problem: Problem,
        scorer: Model,
        who: IntArray,
        selected: Recourse,
        firm: bool,
        count: int,
        effort: Effort,
    ) -> list[tuple[FloatArray, list[bool]]]:
        """For each of these rows: the selected point and others, and whether each holds."""
        first = selected.points
        if count == 1 or not len(who):
            return [(points, [firm]) for points in first[:, None]]
        space, rows = problem.space, problem.rows
        once, inverse = distinct_rows(np.hstack([rows[who], first]))
        people, first = rows[who[once]], first[once]
        rng, chosen = np.random.default_rng([effort.seed, 4]), []
        with progress_bar("Varying", len(people), "people", effort.progress) as bar:
            lower_bounds = LowerBounds.of(rows[who], selected.lower_bound)
            strict = Gate(space, Meter(scorer, heartbeat=lambda _: bar.update(0)), lower_bounds)
            known = survey(space, strict.meter, problem.training_rows, people, _REAL_ROWS, rng)
            strict.meter.boundary, gate = (
                known.boundary,
                strict if firm else strict.without_overshoot(),
            )
            for part in slices(len(people), 100 * count * people.shape[1], 4_000_000):
                found = self._others(gate, people[part], first[part], known.accepted, count, rng)
                chosen += most_varied(space, people[part], first[part], *found, count)
                bar.update(len(people[part]))
            sizes, points = [len(points) for points in chosen], np.vstack(chosen)
            owner = np.repeat(who[once], sizes)
            held = np.ones(len(owner), dtype=bool) if firm else strict.holds(rows[owner], points)
        verify(problem, scorer, who, owner, points)
        holds = np.split(held, np.cumsum(sizes)[:-1])
        return [(chosen[at], holds[at].tolist()) for at in inverse]

    def _others(
        self,
        gate: Gate,
        people: FloatArray,
        first: FloatArray,
        real: FloatArray,
        count: int,
        rng: np.random.Generator,
    ) -> tuple[IntArray, FloatArray]:
        """Accepted points to choose further counterfactuals from, and their owners.

        `real` are accepted training rows.
        """
        return alternatives(gate, people, first, count, rng)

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
