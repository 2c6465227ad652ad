"""Why people were rejected, which change does the work, and what carries the gap."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from dice_ml.counterfactual_explanations import CounterfactualExplanations

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._advice.advice import readable, row_hashes
from cf_fairness_plugin._advice.counterfactuals import read_dice_result
from cf_fairness_plugin._audit.labels import feature_labels
from cf_fairness_plugin._audit.record import Origin, origin_of
from cf_fairness_plugin._audit.result import Audit, live_parts
from cf_fairness_plugin._audit.shap_tables import gap_name
from cf_fairness_plugin._core.arrays import FloatArray, IntArray
from cf_fairness_plugin._core.checks import check_choice, check_flag, check_whole
from cf_fairness_plugin._core.groups import MIN_GROUP_SIZE, Groups, effective_size
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._rules.kinds import as_values
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._search.effort import checked_seed
from cf_fairness_plugin._search.parallel import progress_bar
from cf_fairness_plugin._search.recourse import Recourse
from cf_fairness_plugin._shap.result import Answer, ShapContext
from cf_fairness_plugin._shap.scales import scale_of
from cf_fairness_plugin._shapley.mixing import Score
from cf_fairness_plugin._shapley.values import ShapleyValues, Tick
from cf_fairness_plugin._table.sensitive import read_groups, sensitive_names

_ROWS_A_QUESTION = 1_500_000
"""About how many rows each of the three questions may show to a model that cannot be read."""
_MOST_MIXTURES = 1_024
"""Enough for ten features exactly. More would cost far more than they add."""
_BACKGROUND_ROWS = 32
"""They are spread by score, so a few have nearly the mean score of all."""
_FEWEST_BACKGROUND_ROWS = 4
"""A model that cannot be read gets fewer where there are many people, down to this."""
_MOST_SCORED = 10_000
"""The training rows that are scored to choose the background from."""
_FEWEST_OF_A_GROUP = 50
_MOST_PEOPLE = 20_000
_MOST_GAPS = 40


@dataclass(frozen=True)
class _Subject:
    """What is explained: the rows `who` of an audit or a DiCE result, and their recourse."""

    problem: Problem
    model: Model
    who: IntArray
    recourse: Recourse
    subgroup: Any
    groups: Groups | None
    references: Iterable[int]
    """The reference group of each sensitive feature."""
    has_knockouts: bool
    min_group_size: int = MIN_GROUP_SIZE
    origin: Origin | None = None
    labels: dict[Any, str] = field(default_factory=dict)

    @property
    def weight(self) -> FloatArray:
        """Each row's sample weight."""
        given = None if self.groups is None else self.groups.weight
        return np.ones(len(self.problem.rows)) if given is None else given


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
        The seed with which the rows of two groups are paired. It bears only on the gaps.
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
        subject = _audit_subject(result)
    else:
        subject = _dice_subject(result, data, model, sensitive_features, rules)
    if not len(subject.who):
        raise InputError("result has no affected people, so there is nothing to explain.")
    score, scale = scale_of(subject.model.with_quick_steps(), output, subject.problem)
    chosen = _chosen(subject, score, people, max_people)
    with progress_bar("SHAP", len(chosen) * 2, "steps", progress) as bar:
        return _explain(subject, score, scale, chosen, people is None, seed, bar.update)


def _explain(
    subject: _Subject,
    score: Score,
    scale: str,
    chosen: IntArray,
    is_sample: bool,
    seed: int,
    tick: Tick,
) -> ShapContext:
    problem, recourse = subject.problem, subject.recourse.take(chosen)
    names, found = [field.name for field in problem.codec.fields], recourse.found
    people, index = problem.rows[subject.who[chosen]], problem.table.index[subject.who[chosen]]
    known = problem.training_rows if len(problem.training_rows) else problem.rows
    known = known[np.argsort(row_hashes(problem, known))[:_MOST_SCORED]]
    known_scores = score(known)
    background = _representative(problem, known, known_scores, _BACKGROUND_ROWS)
    shapley = ShapleyValues(subject.model, known[background], score)
    if not shapley.is_read:
        afforded = _ROWS_A_QUESTION // (len(people) * 2 * len(names))
        count = int(np.clip(afforded, _FEWEST_BACKGROUND_ROWS, _BACKGROUND_ROWS))
        background = _representative(problem, known, known_scores, count)

    why = shapley.against(people, known[background], _mixtures(len(people) * len(background)), tick)
    points = recourse.points[found]
    work = shapley.of_changes(problem.space, people[found], points, _mixtures(len(points)))
    tick(len(people) // 2)
    sizes, gaps, bases, sampled = _gaps(subject, shapley, score, seed)
    tick(len(people) - len(people) // 2)

    labels, weight = [gap_name(*pair) for pair in sizes], subject.weight[subject.who]
    burden = problem.space.feature_burden(problem.rows[subject.who], subject.recourse.points)
    table = pd.DataFrame(
        {
            "rejection": _shares(weight[chosen]) @ why,
            "recourse": _shares(weight[chosen][found]) @ work,
            **dict(zip(labels, gaps, strict=True)),
            "burden_share": _shares(weight @ burden),
        },
        index=pd.Index(names, name="feature"),
    )
    served = weight[subject.recourse.found]
    behind = [weight[chosen], weight[chosen][found], served]
    *explained, helped = (int(effective_size(own)) for own in behind)
    counts = pd.DataFrame({"n": [*explained, *sizes.values(), helped]}, index=table.columns)
    counts["small"] = counts["n"] < subject.min_group_size
    large = ~counts.loc[labels, "small"].to_numpy()
    size = np.abs(gaps[large]).max(axis=0) if large.any() else np.abs(why).mean(axis=0)

    part = f"{len(chosen):,} of the {len(subject.who):,} people"
    notes = {
        f"The score is the model's {scale}.": True,
        "Knock-out rules have no part in the score, so what they decline is not explained here.": (
            subject.has_knockouts
        ),
        f"Rejection is measured against {len(background)} background rows, spread by score.": True,
        f"A sample of {part} is explained." if is_sample else f"Explained by name: {part}.": (
            len(chosen) < len(subject.who)
        ),
        f"Gaps are between all rows of each group, accepted or not.{sampled}": labels,
        f"Gaps of groups with fewer than {subject.min_group_size} rows do not bear on the order "
        "of the features.": not large.all(),
        "Means are weighted, and n is the effective number of people.": np.ptp(subject.weight),
        "In recourse, a derived column's effect goes to the changes that moved it.": (
            problem.space.derived.any()
        ),
        "Values are exact for the model's additive score, and are scaled to add up on this one.": (
            shapley.is_scaled
        ),
        "Values are estimated from fixed orders of the features. They still add up.": (
            shapley.is_estimated
        ),
    }

    def shown(rows: FloatArray) -> Any:
        return readable(problem, rows, pd.RangeIndex(len(rows))).to_numpy()

    order = problem.codec.as_given
    why, work, gaps, names = (
        why[:, order],
        work[:, order],
        gaps[:, order],
        [names[j] for j in order],
    )
    base = np.full(len(people), known_scores[background].mean())
    return ShapContext(
        answers={
            "rejection": Answer(why, base, shown(people), names, index),
            "recourse": Answer(work, score(people[found]), shown(points), names, index[found]),
            "gap": Answer(gaps, bases, None, names, labels),
        },
        score_gaps=pd.Series(gaps.sum(axis=1), index=labels, name="score_gap"),
        table=table.iloc[np.argsort(-size, kind="stable")],
        counts=counts,
        people=pd.DataFrame({"found": found, "subgroup": subject.subgroup[chosen]}, index=index),
        notes=tuple(note for note, applies in notes.items() if applies),
        origin=subject.origin,
        pairs=tuple(sizes),
        labels=subject.labels,
    )


def _mixtures(pairs: int) -> int:
    return min(_ROWS_A_QUESTION // max(pairs, 1), _MOST_MIXTURES)


def _shares(weights: FloatArray) -> FloatArray:
    shares: FloatArray = weights / (weights.sum() or 1)
    return shares


def _representative(
    problem: Problem,
    rows: FloatArray,
    scores: FloatArray,
    size: int,
    weights: FloatArray | None = None,
) -> IntArray:
    """Up to `size` rows, evenly spread by score, so that their mean score is nearly everyone's."""
    order = np.lexsort((row_hashes(problem, rows), scores.round(12)))
    if len(rows) <= size:
        return order
    ends = np.cumsum(np.ones(len(rows)) if weights is None else weights[order])
    chosen: IntArray = order[np.searchsorted(ends, (np.arange(size) + 0.5) * ends[-1] / size)]
    return chosen


def _chosen(subject: _Subject, score: Score, labels: Any, most: int) -> IntArray:
    rows, index = subject.problem.rows[subject.who], subject.problem.table.index[subject.who]
    if labels is None:
        return np.sort(_representative(subject.problem, rows, score(rows), most))
    labels = as_values("people", labels)
    if len(labels) > _MOST_PEOPLE:
        raise InputError(f"people names {len(labels):,} rows. Name at most {_MOST_PEOPLE:,}.")
    for label in labels:
        if not pd.api.types.is_hashable(label) or label not in index:
            raise InputError(
                f"people names {label!r}, who is not among the affected. "
                "Take labels from the index of audit.people."
            )
    return np.flatnonzero(index.isin(labels))


def _gaps(
    subject: _Subject, shapley: ShapleyValues, score: Score, seed: int
) -> tuple[dict[tuple[Any, ...], int], FloatArray, FloatArray, str]:
    """Each group against its reference: its size, values and base, and a note on sampling."""
    rows, groups = subject.problem.rows, subject.groups
    if groups is None:
        return {}, rows[:0], np.zeros(0), ""
    pairs = [
        (group, reference)
        for own, reference in zip(groups.features.values(), subject.references, strict=True)
        for group in own
        if group != reference and groups.weights[group] > 0
    ]
    note = f" Only the {_MOST_GAPS} largest groups are compared." if len(pairs) > _MOST_GAPS else ""
    pairs = sorted(pairs, key=lambda pair: -groups.sizes[pair[0]])[:_MOST_GAPS]
    most = max(_FEWEST_OF_A_GROUP, _ROWS_A_QUESTION // (4 * max(len(pairs), 1) * rows.shape[1]))
    scores, sizes, values, bases = score(rows), {}, [rows[:0]], []
    small, rng = groups.sizes < subject.min_group_size, np.random.default_rng(seed)

    def drawn(group: int) -> tuple[IntArray, FloatArray]:
        """The group's rows in a random order, and their running share of its weight."""
        weight = groups.column(group)
        own = np.flatnonzero(weight)
        who = rng.permutation(
            own[_representative(subject.problem, rows[own], scores[own], most, weight[own])]
        )
        ends = np.cumsum(weight[who] if len(own) <= most else np.ones(most))
        return who, ends / ends[-1]

    for group, reference in sorted(pairs, key=lambda pair: (small[pair[0]], pair[0])):
        (one, own_ends), (other, other_ends) = drawn(group), drawn(reference)
        # Pairs are cut so that each row's pairs together weigh what it does in its group.
        ends = np.union1d(own_ends, other_ends)
        weight = np.diff(ends, prepend=0)
        one, other = one[np.searchsorted(own_ends, ends)], other[np.searchsorted(other_ends, ends)]
        mixtures = _mixtures(len(weight) * len(pairs))
        values.append(
            weight @ shapley.paired(rows, scores, np.column_stack([one, other]), mixtures)
        )
        bases.append(weight @ scores[other])
        (feature, first), (_, second) = groups.keys[group], groups.keys[reference]
        size = int(min(effective_size(groups.column(group)), groups.sizes[group]))
        sizes[feature, first, second] = size
    if sizes and max(np.count_nonzero(groups.column(g)) for pair in pairs for g in pair) > most:
        note += f" Larger groups are represented by a sample of {most:,} rows, spread by score."
    if groups.probable:
        note += " A probable group weighs each row by its probability, which tends to shrink a gap."
    return sizes, np.vstack(values), np.array(bases), note


def _audit_subject(audit: Audit) -> _Subject:
    run, recourse, record = live_parts(audit, "shap_context")
    population = run.population
    return _Subject(
        population,
        population.model.without_knockouts(),
        run.searched.who,
        recourse,
        audit.people["subgroup"].array,
        population.groups,
        population.sample().references[[own[0] for own in population.groups.features.values()]],
        bool(population.model.knockouts),
        audit.info.min_group_size,
        origin_of(audit.info),
        feature_labels(record),
    )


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
    groups = read_groups(problem.codec, problem.argument, queries, names) if names else None
    largest = list(map(groups.largest, groups.features.values())) if groups else []
    subgroup = pd.array([pd.NA] * len(queries), dtype="Int64")
    everyone = np.arange(len(queries))
    scoring, has_knockouts = scorer.without_knockouts(), bool(scorer.knockouts)
    return _Subject(problem, scoring, everyone, recourse, subgroup, groups, largest, has_knockouts)
