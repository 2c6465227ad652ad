"""A table's people, who among them is affected, and how their groups are to be compared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, distinct_rows
from cf_fairness_plugin._core.checks import (
    as_names,
    check_choice,
    check_flag,
    check_number,
    check_whole,
)
from cf_fairness_plugin._core.groups import MIN_GROUP_SIZE, Groups
from cf_fairness_plugin._core.words import checked_labels
from cf_fairness_plugin._prepare import Prepared, Problem, prepare
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._search.effort import Effort
from cf_fairness_plugin._search.metrics import charge
from cf_fairness_plugin._search.recourse import Recourse, Searcher
from cf_fairness_plugin._solve import Searched, search
from cf_fairness_plugin._stats.measures import gap_measure
from cf_fairness_plugin._stats.sample import Sample
from cf_fairness_plugin._table.labels import ABSENT, cell, positions
from cf_fairness_plugin._table.outcomes import read_labels
from cf_fairness_plugin._table.sensitive import (
    read_groups,
    read_references,
    sensitive_names,
    with_intersections,
)
from cf_fairness_plugin._table.tables import check_table, read_table
from cf_fairness_plugin._table.weights import Probabilities, checked_probabilities, read_weights

# Each pair of groups is compared in each stratum. This many take some seconds.
MAX_PAIRS_TIMES_STRATA = 5_000_000

Affected = Literal["auto", "rejected"]

_WITHOUT_LABELS = (
    "If those who were declined have no label, audit everyone whom the model rejects with "
    "cfp.audit(..., affected='rejected')."
)


@dataclass(frozen=True)
class Population(Problem):
    """A table, the model aimed at its favourable outcome, and the groups to compare.

    Arrays and groups have an entry for each row of the table, except for `affected`.
    """

    favorable_label: Any
    """One of the model's labels, or a list of several."""
    sensitive: tuple[str, ...]
    groups: Groups
    """Those of the sensitive features, which search and selection see."""
    compared: Groups
    """The same groups and then any intersections, which the tables show."""
    eligible: BoolArray
    """The actual positives, or everyone where there are no labels."""
    affected: IntArray
    labelled: bool
    """Whether the labels decide who is eligible."""
    true_class: IntArray
    """Positions in the model's classes, and negative where a row has no label."""
    named_references: tuple[int, ...]
    """Positions in `compared.keys`."""
    controls: tuple[str, ...]
    stratum: IntArray | None
    person_id: str | None
    person: IntArray | None
    sample_weight: str | None
    group_probabilities: Probabilities
    column_labels: dict[str, str]
    """The words to show in place of columns' names."""
    confidence: float
    min_group_size: int

    @property
    def measure(self) -> str:
        """The measure of `gaps`: "awb" if labels decide who counts, else "burden_per_person"."""
        return gap_measure(labelled=self.labelled).name

    @property
    def accepted(self) -> BoolArray:
        """Whom the model gives a favourable class as they are, with no margin asked."""
        return self.model.is_favorable(self.predicted)

    @property
    def sizes(self) -> NDArray[Any]:
        """The weight of each of `groups`' eligible people, by which AWB divides."""
        return self.groups.take(self.eligible).weights

    @property
    def fixed_columns(self) -> list[str]:
        return _fixed_columns(self.sensitive, self.group_probabilities)

    def sample(self, recourse: Recourse | None = None) -> Sample:
        """The rows as they are compared, given the recourse of the affected.

        Without it, only decisions can be compared.
        """
        who, burdens = self.affected, np.zeros(len(self.rows))
        burdens[who] = 0 if recourse is None else recourse.burden(self.space, self.rows[who])
        at_risk = self.rows[who] if len(who) else self.rows
        most_charged = charge(self.space, at_risk, np.full(len(at_risk), np.inf)).max(initial=0)
        return Sample(
            groups=self.compared,
            accepted=self.accepted,
            positive=self.eligible if self.labelled else None,
            burden=burdens,
            charged=self.charged(burdens[who]),
            most_charged=float(most_charged),
            person=self.person,
            stratum=self.stratum,
            confidence=self.confidence,
            min_group_size=self.min_group_size,
            named_references=self.named_references,
        )

    def charged(self, burden: FloatArray) -> FloatArray:
        """What AWB counts for each row, given each affected person's burden."""
        charged = np.zeros(len(self.rows))
        charged[self.affected] = charge(self.space, self.rows[self.affected], burden)
        return charged


def prepare_population(
    data: Any,
    table: pd.DataFrame,
    sensitive_features: Sequence[str],
    rules: Rules | None,
    group_probabilities: Probabilities | None,
    argument: str = "table",
) -> Prepared:
    """The slow part of `read_population`, which no model bears on."""
    sensitive = sensitive_names(sensitive_features, required=True)
    fixed = _fixed_columns(sensitive, checked_probabilities(group_probabilities, sensitive))
    return prepare(data, table, rules, argument=argument, sensitive=fixed)


def read_population(
    data: Any,
    model: Any,
    table: pd.DataFrame,
    sensitive_features: Sequence[str],
    favorable_label: Any,
    rules: Rules | None,
    affected: Affected = "auto",
    *,
    reference: Mapping[str, Any] | None = None,
    sample_weight: str | None = None,
    group_probabilities: Probabilities | None = None,
    controls: Sequence[str] = (),
    person_id: str | None = None,
    labels: Mapping[str, str] | None = None,
    intersections: bool = False,
    min_group_size: int = MIN_GROUP_SIZE,
    confidence: float = 0.95,
    argument: str = "table",
    prepared: Prepared | None = None,
) -> Population:
    """Check these arguments of `audit`, and ask the model whom it rejects.

    Errors call the table `argument`. Several models can share one result of `prepare_population`.
    """
    check_choice("affected", affected, get_args(Affected))
    check_flag("intersections", intersections)
    check_whole("min_group_size", min_group_size, 2)
    check_number("confidence", confidence, 0.5, 0.999)
    sensitive = sensitive_names(sensitive_features, required=True)
    table = read_table(argument, table, levels=sensitive)
    probabilities = checked_probabilities(group_probabilities, sensitive)
    if prepared is None:
        prepared = prepare_population(data, table, sensitive, rules, group_probabilities, argument)
    outcome = prepared.training.outcome
    if outcome in sensitive:
        raise InputError(f"sensitive_features names the outcome {outcome!r}. Leave it out.")
    problem = prepared.with_model(model, data).read(argument, table)
    problem = problem.with_favorable_label(favorable_label)
    groups = read_groups(problem.codec, argument, table, sensitive, probabilities=probabilities)
    groups = replace(groups, weight=read_weights(table, sample_weight))
    compared = with_intersections(groups) if intersections else groups
    labelled, true_class = _true_labels(problem, table, affected)
    eligible = problem.model.is_favorable(true_class) | (not labelled)
    controls = () if controls is None else as_names("controls", controls)
    features = (field.name for field in problem.codec.fields)
    levels = (name for name in table.index.names if name is not None)
    population = Population(
        **vars(problem),
        favorable_label=problem.model.desired,
        sensitive=sensitive,
        groups=groups,
        compared=compared,
        eligible=eligible,
        affected=np.flatnonzero(eligible & ~problem.model.is_favorable(problem.predicted)),
        labelled=labelled,
        true_class=true_class,
        named_references=read_references(reference, compared, sensitive),
        controls=controls,
        stratum=None,
        person_id=person_id,
        person=None
        if person_id is None
        else _persons(argument, table, person_id, (*sensitive, outcome)),
        sample_weight=sample_weight,
        group_probabilities=probabilities,
        column_labels=checked_labels(labels, [*table, *levels, *features, *sensitive, outcome]),
        confidence=float(confidence),
        min_group_size=int(min_group_size),
    )
    return replace(population, stratum=_strata(population, table)) if controls else population


def _fixed_columns(sensitive: Sequence[str], probabilities: Probabilities) -> list[str]:
    """The columns that say which group a person is in, which no counterfactual may change."""
    return [*sensitive, *(name for own in probabilities.values() for name in own.values())]


def search_affected(population: Population, searcher: Searcher, effort: Effort) -> Searched:
    """Find the least burden of everyone affected."""
    who, groups = population.affected, population.groups
    return search(population, population.model, who, groups, population.sizes, searcher, effort)


def _true_labels(
    problem: Problem, table: pd.DataFrame, affected: Affected
) -> tuple[bool, IntArray]:
    """Whether the labels decide who is eligible, and each row's label."""
    outcome, classes = problem.training.outcome, problem.model.classes
    # A near miss such as "Approved " is a misspelt label column, not a table without labels.
    near = any(str(name).strip().casefold() == outcome.strip().casefold() for name in table)
    labelled = near and affected == "auto"
    if not labelled and outcome not in table:
        return False, np.full(len(table), ABSENT)
    check_table(problem.argument, table, [outcome])
    if not labelled:
        return False, positions(table[outcome], classes)
    return True, read_labels(problem.argument, table[outcome], classes, otherwise=_WITHOUT_LABELS)


def _strata(population: Population, table: pd.DataFrame) -> IntArray:
    """Each row's stratum. People are in the same one if they are alike in every control."""
    controls, probabilities = population.controls, population.group_probabilities
    if (outcome := population.training.outcome) in controls:
        raise InputError(
            f"controls names the outcome {outcome!r}. Leave it out: the false-negative rate "
            "already compares people with the same outcome."
        )
    if probable := set(controls) & set(_fixed_columns(list(probabilities), probabilities)):
        raise InputError(
            f"controls names {min(probable, key=str)!r}, which belongs to group_probabilities. "
            "Nobody is known to be alike in a probable group, so leave it out of controls."
        )
    if set(population.sensitive) <= set(controls):
        raise InputError(
            f"controls={list(controls)!r} names every sensitive feature, so nobody could be "
            "compared with another group. Leave those out of controls."
        )
    alike = read_groups(population.codec, population.argument, table, controls, "controls")
    first, stratum = distinct_rows(alike.member)
    pairs = len(population.sample().pairs[0])
    if pairs * len(first) > MAX_PAIRS_TIMES_STRATA:
        raise InputError(
            f"controls={list(controls)!r} gives {len(first):,} strata for each of {pairs:,} pairs "
            f"of groups, and the limit is {MAX_PAIRS_TIMES_STRATA:,} in all. Use fewer controls, "
            "wider bands or fewer groups."
        )
    return stratum


def _persons(argument: str, table: pd.DataFrame, name: Any, taken: Sequence[str]) -> IntArray:
    """A number for each row's person. The numbers do not depend on the order of the rows."""
    if not pd.api.types.is_scalar(name) or name in taken:
        raise InputError(
            f"person_id={name!r} cannot be used. Name the one column that tells people apart."
        )
    table = read_table(argument, table, levels=[name])
    check_table(f"{argument}, for person_id,", table, [name])
    person, identifiers = pd.factorize(table[name])
    if (person < 0).any():
        raise InputError(
            f"person_id={name!r} has a missing value: {cell(table[name], person < 0)}. "
            "Give each such row an identifier of its own."
        )
    hashes = pd.util.hash_pandas_object(identifiers.astype(str)).to_numpy()
    numbers: IntArray = np.argsort(np.argsort(hashes, kind="stable"))[person]
    return numbers
