"""Why people were rejected, which change does the work, and what carries the gap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from dice_ml.counterfactual_explanations import CounterfactualExplanations

from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.shapley import explanation
from cf_fairness_plugin._advice.counterfactuals import read_dice_result
from cf_fairness_plugin._advice.tables import readable
from cf_fairness_plugin._audit.labels import feature_labels
from cf_fairness_plugin._audit.record import Origin, origin_of
from cf_fairness_plugin._audit.result import Audit
from cf_fairness_plugin._audit.shap_tables import gap_name
from cf_fairness_plugin._core.arrays import FloatArray, IntArray
from cf_fairness_plugin._core.checks import check_choice, check_flag, check_whole
from cf_fairness_plugin._core.groups import MIN_GROUP_SIZE, Groups
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._rules.rules import Rules, as_values
from cf_fairness_plugin._search.parallel import progress_bar
from cf_fairness_plugin._search.recourse import Recourse
from cf_fairness_plugin._search.seeds import sample_rows
from cf_fairness_plugin._selection.options import checked_seed
from cf_fairness_plugin._shap.attribution import ROWS_A_QUESTION, Attributor, representative
from cf_fairness_plugin._shap.result import ShapContext
from cf_fairness_plugin._shap.scales import scale_of
from cf_fairness_plugin._table.sensitive import read_groups, sensitive_names

# Spread by score, so few rows have nearly the mean score of all. Many people get the fewest.
_FEWEST_BACKGROUND, _BACKGROUND = 4, 32
# Training rows scored to choose those from.
_MOST_SCORED = 50_000
_FEWEST_OF_A_GROUP = 50
_MOST_PEOPLE = 20_000
_MOST_GAPS = 40


@dataclass(frozen=True)
class _Subject:
    problem: Problem
    scorer: Model
    who: IntArray
    recourse: Recourse
    subgroup: Any
    groups: Groups | None
    min_group_size: int = MIN_GROUP_SIZE
    origin: Origin | None = None
    labels: dict[Any, str] = field(default_factory=dict)


def shap_context(
    result: Audit | CounterfactualExplanations,
    *,
    data: Any = None,
    model: Any = None,
    sensitive_features: Sequence[str] | None = None,
    rules: Rules | None = None,
    people: Sequence[Any] | None = None,
    max_people: int = 500,
    output: Literal["probability", "log_odds"] = "probability",
    random_state: int | None = 0,
    progress: bool = True,
) -> ShapContext:
    """Explain an audit, or any DiCE result, in the user's own feature names.

    Parameters
    ----------
    result
        An `Audit`, or a result of any DiCE method. Each query's first counterfactual is used.
    data, model, sensitive_features, rules
        For a DiCE result only. Gaps are then between the groups among its queries.
    people, max_people
        The index labels to explain. By default everyone affected, or a sample of `max_people`.
    output
        The favourable class's probability, or its log-odds. A model without probabilities gives
        its decision function, and a regressor its value.
    random_state
        The seed of all sampling.
    progress
        Show a bar if the work takes more than a moment.

    Returns
    -------
    ShapContext
        Why people were rejected, which change does the work, and what carries each gap.

    Examples
    --------
    >>> import cf_fairness_plugin as cfp
    >>> lending = cfp.datasets.make_lending(600, bias=2)
    >>> audit = cfp.audit(*lending.fit(hidden=["sex"]), sensitive_features=["sex"],
    ...                   favorable_label="yes", rules=lending.rules)
    >>> cfp.shap_context(audit).table.index[0]
    'income'
    """
    check_choice("output", output, ("probability", "log_odds"))
    check_whole("max_people", max_people, 1, _MOST_PEOPLE)
    check_flag("progress", progress)
    seed = checked_seed("random_state", random_state)
    if isinstance(result, Audit):
        if any(given is not None for given in (data, model, sensitive_features, rules)):
            raise InputError("An audit has its data, model, groups and rules. Leave them out.")
        run, recourse = result._live("shap_context")
        run.searched.verify(recourse)
        subject = _Subject(
            run.population,
            run.population.model,
            run.searched.who,
            recourse,
            result.people["subgroup"].array,
            run.population.groups,
            result.info.min_group_size,
            origin_of(result.info),
            feature_labels(result._record),
        )
    else:
        subject = _dice_subject(result, data, model, sensitive_features, rules)
    if not len(subject.who):
        raise InputError("result has no affected people, so there is nothing to explain.")
    score, scale = scale_of(subject.scorer, output, subject.problem)
    chosen = _chosen(subject, score, people, max_people)
    questions = 1 + bool(subject.recourse.found[chosen].any()) + (subject.groups is not None)
    with progress_bar("SHAP", 100, "%", progress) as bar:

        def heartbeat(answered: float) -> None:
            bar.update(round(100 * answered / questions) - bar.n)

        return _explain(subject, Attributor(score, seed, heartbeat), chosen, scale, people is None)


def _explain(
    subject: _Subject, attributor: Attributor, chosen: IntArray, scale: str, is_sample: bool
) -> ShapContext:
    problem, recourse = subject.problem, subject.recourse.take(chosen)
    names = [field.name for field in problem.codec.fields]
    people, index = problem.rows[subject.who[chosen]], problem.table.index[subject.who[chosen]]
    known = problem.training_rows if len(problem.training_rows) else problem.rows
    rng = np.random.default_rng(attributor.seed)
    known = known if len(known) <= _MOST_SCORED else sample_rows(known, _MOST_SCORED, rng)
    afforded = ROWS_A_QUESTION / len(people) / (2 * len(names) + 1)
    size = int(np.clip(afforded, _FEWEST_BACKGROUND, _BACKGROUND))
    background = known[representative(known, attributor.score(known), size)]

    def shown(rows: FloatArray) -> Any:
        frame = readable(problem, rows, pd.RangeIndex(len(rows)))
        return frame.to_numpy()

    why, found = attributor.against_background(people, background), recourse.found
    work = attributor.of_changes(problem.space, people[found], recourse.points[found])
    sizes, gaps, bases, sampled = _gaps(subject, attributor)
    labels = [gap_name(*pair) for pair in sizes]
    everyone = problem.space.feature_burden(problem.rows[subject.who], subject.recourse.points)
    table = pd.DataFrame(
        {
            "rejection": why[0].mean(axis=0),
            "recourse": work[0].sum(axis=0) / max(int(found.sum()), 1),
            **dict(zip(labels, gaps, strict=True)),
            "burden_share": everyone.sum(axis=0) / (everyone.sum() or 1),
        },
        index=pd.Index(names, name="feature"),
    )
    behind = [len(people), found.sum(), *sizes.values(), subject.recourse.found.sum()]
    counts = pd.DataFrame({"n": behind}, index=table.columns)
    counts["small"] = counts["n"] < subject.min_group_size
    large = ~counts.loc[labels, "small"].to_numpy()
    weight = np.abs(gaps[large]).max(axis=0) if large.any() else np.abs(why[0]).mean(axis=0)

    notes = [
        f"The score is the model's {scale}.",
        f"Rejection is measured against {len(background)} background rows, spread by score.",
    ]
    if len(chosen) < len(subject.who):
        part = f"{len(chosen):,} of the {len(subject.who):,} people"
        notes.append(
            f"A sample of {part} is explained." if is_sample else f"Explained by name: {part}."
        )
    if labels:
        notes.append(f"Gaps are between all rows of each group, accepted or not.{sampled}")
    if not large.all():
        notes.append(
            f"Gaps of groups with fewer than {subject.min_group_size} rows do not bear on the "
            "order of the features."
        )
    if problem.space.derived.any():
        notes.append("In recourse, a derived column's effect goes to the changes that moved it.")
    if not attributor.exact:
        notes.append("Values are estimated from sampled orders of features. They still add up.")
    return ShapContext(
        rejection=explanation(*why, shown(people), names, index),
        recourse=explanation(*work, shown(recourse.points[found]), names, index[found]),
        gap=explanation(gaps, bases, None, names, labels),
        score_gaps=pd.Series(gaps.sum(axis=1), index=labels, name="score_gap"),
        table=table.iloc[np.argsort(-weight, kind="stable")],
        counts=counts,
        people=pd.DataFrame({"found": found, "subgroup": subject.subgroup[chosen]}, index=index),
        notes=tuple(notes),
        origin=subject.origin,
        pairs=tuple(sizes),
        labels=subject.labels,
    )


def _chosen(
    subject: _Subject, score: Callable[[FloatArray], FloatArray], labels: Any, most: int
) -> IntArray:
    rows, index = subject.problem.rows[subject.who], subject.problem.table.index[subject.who]
    if labels is None:
        return np.sort(representative(rows, score(rows), most))
    labels = as_values("people", labels)
    if len(labels) > _MOST_PEOPLE:
        raise InputError(f"people names {len(labels):,} rows. Name at most {_MOST_PEOPLE:,}.")
    for label in labels:
        if label not in index:
            raise InputError(
                f"people names {label!r}, who is not among the affected. "
                "Take labels from the index of audit.people."
            )
    return np.flatnonzero(index.isin(labels))


def _gaps(
    subject: _Subject, attributor: Attributor
) -> tuple[dict[tuple[Any, ...], int], FloatArray, FloatArray, str]:
    """Each group against the largest of its feature, with its size, and a note on sampling."""
    rows, groups = subject.problem.rows, subject.groups
    if groups is None:
        return {}, rows[:0], np.zeros(0), ""
    pairs = [
        (column, group, np.bincount(column).argmax())
        for column in groups.member.T
        for group in np.unique(column)
        if group != np.bincount(column).argmax()
    ]
    note = f" Only the {_MOST_GAPS} largest groups are compared." * (len(pairs) > _MOST_GAPS)
    pairs = sorted(pairs, key=lambda pair: -groups.sizes[pair[1]])[:_MOST_GAPS]
    most = max(
        _FEWEST_OF_A_GROUP, ROWS_A_QUESTION // (2 * max(len(pairs), 1) * (2 * rows.shape[1] + 1))
    )
    scores, sizes, values, bases = attributor.score(rows), {}, [rows[:0]], [np.zeros(0)]
    small = groups.sizes < subject.min_group_size
    for column, *two in sorted(pairs, key=lambda pair: (small[pair[1]], pair[1])):
        one, other = (
            rows[own][representative(rows[own], scores[own], most)]
            for own in (column == group for group in two)
        )
        value, base = attributor.between_groups(one, other, 1 / len(pairs))
        (feature, first), (_, second) = (groups.keys[group] for group in two)
        sizes[feature, first, second] = int(groups.sizes[two[0]])
        values.append(value)
        bases.append(base)
    if sizes and groups.sizes.max() > most:
        note += f" Larger groups are represented by a sample of {most:,} rows, spread by score."
    return sizes, np.vstack(values), np.concatenate(bases), note


def _dice_subject(
    result: Any, data: Any, model: Any, sensitive: Any, rules: Rules | None
) -> _Subject:
    if not isinstance(result, CounterfactualExplanations) or not result.cf_examples_list:
        raise InputError(
            f"result is a {type(result).__name__}. Give an Audit, or a DiCE result with queries."
        )
    if data is None or model is None:
        raise InputError("A DiCE result does not hold the model. Pass data= and model= as well.")
    names = sensitive_names(sensitive, required=False)
    queries, problem, scorer, recourse = read_dice_result(result, data, model, rules)
    return _Subject(
        problem,
        scorer,
        np.arange(len(queries)),
        recourse,
        pd.array([pd.NA] * len(queries), dtype="Int64"),
        read_groups(problem.codec, problem.argument, queries, names) if names else None,
    )
