"""Search for a model that is as good as the user's and has a narrower gap between groups."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from sklearn.model_selection import ParameterGrid

from cf_fairness_adapters.data import check_data
from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.model import dice_model
from cf_fairness_plugin._alternatives import report
from cf_fairness_plugin._alternatives.candidates import SearchTables, candidates_table
from cf_fairness_plugin._alternatives.compare import (
    ModelComparison,
    Narrow,
    checked_tolerances,
    compared,
)
from cf_fairness_plugin._alternatives.trials import Trials, choose
from cf_fairness_plugin._alternatives.variants import Refitter, approving_as_many
from cf_fairness_plugin._audit.population import Population, prepare_population, read_population
from cf_fairness_plugin._core.checks import as_names, check_choice
from cf_fairness_plugin._core.groups import MIN_GROUP_SIZE
from cf_fairness_plugin._core.words import counted
from cf_fairness_plugin._refit.trainer import Refit
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._search.effort import checked_effort
from cf_fairness_plugin._search.methods import Method, Search, searcher_for
from cf_fairness_plugin._stats.measures import MEASURES
from cf_fairness_plugin._stats.overlap import copies_of
from cf_fairness_plugin._table.tables import read_table

Move = Literal["weights", "features", "settings"]

MAX_SETTINGS = 200
_LEAST_OF_A_CLASS = 30
"""With fewer, a fold has too few of a class to learn from or to measure an AUC on."""


@dataclass(frozen=True, eq=False, repr=False)
class FairerModelSearch(SearchTables):
    """What `find_fairer_model` returns. Print it for the findings.

    Attributes
    ----------
    estimator
        The chosen model, fitted on all of `train`, or None if `holdout` did not confirm it.
    candidates
        A row for each model tried, after a plain refit of the champion. It says how the model was
        `made`, with its `strength`, `shifts`, `left_out` and `settings`, and `group_in_training`.
        Its figures are of the rows set aside from `train`: `accuracy`, `auc`, `approval_rate`,
        `adverse_impact_ratio`, and the `gap` in the measure that was narrowed. Then come its
        `assessment`, and whether it was `chosen`.
    comparison
        The `ModelComparison` of ``"champion"`` and ``"chosen"`` on `holdout`.
    """

    comparison: ModelComparison
    estimator: Any

    def to_html(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        title: str = "Search for a fairer model",
        details: Mapping[str, Any] | None = None,
    ) -> str:
        """Make one self-contained page that documents the search, and shows no one's row.

        Parameters
        ----------
        path
            Where to write it, if anywhere.
        title, details
            Its heading, and lines to show beneath that, as in ``{"Period": "Third quarter"}``.

        Returns
        -------
        str
            The page.
        """
        return report.search_page(self, self.comparison._records, path, title, details)


def find_fairer_model(
    data: Any,
    model: Any,
    *,
    train: pd.DataFrame,
    holdout: pd.DataFrame,
    sensitive_features: Sequence[str],
    favorable_label: Any,
    rules: Rules | None = None,
    narrow: Narrow = "approval_rate",
    moves: Sequence[Move] = ("weights", "features", "settings"),
    param_grid: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Sequence[Any]]] | None = None,
    refit: Refit | None = None,
    accuracy_tolerance: float = 0.01,
    auc_tolerance: float = 0.01,
    reference: Mapping[str, Any] | None = None,
    sample_weight: str | None = None,
    group_probabilities: Mapping[str, Mapping[Any, str]] | None = None,
    controls: Sequence[str] = (),
    person_id: str | None = None,
    labels: Mapping[str, str] | None = None,
    method: Method = "counterfair",
    search: Search = "auto",
    budget: int | None = None,
    intersections: bool = False,
    min_group_size: int = MIN_GROUP_SIZE,
    confidence: float = 0.95,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: bool = True,
) -> FairerModelSearch:
    """Refit a model in many ways, choose the fairest that is as good, and test it on new people.

    Every candidate approves as many people as `model`, and none uses a sensitive column.

    Parameters
    ----------
    data, model
        A ``dice_ml.Data``, and the champion: a fitted two-class model, bare or in a
        ``dice_ml.Model``, or one from `as_model`, whose knock-outs are kept.
    train
        The rows that `model` was trained on, with their labels and the sensitive columns.
    holdout
        Other labelled people, with the same columns. The chosen candidate is tested on them once.
    narrow
        The measure whose gaps to narrow: ``"approval_rate"``, ``"fnr"`` or ``"awb"``.
    moves
        How candidates may differ from `model`: by sample ``"weights"``, by leaving out
        ``"features"``, and by the ``"settings"`` in `param_grid`. Only the weights use people's
        groups in training.
    param_grid
        Settings of the estimator to try, as for ``GridSearchCV``.
    refit
        ``refit(X, y, sample_weight)`` trains and returns a new model on any rows. Give it where
        that takes more than ``fit``, as early stopping does. It gets any settings as keywords,
        and no `sample_weight` if `moves` leaves out the weights.
    accuracy_tolerance, auc_tolerance
        The losses that are no real cost, as in `compare_models`.
    sensitive_features, favorable_label, rules, reference, sample_weight, group_probabilities
        As in `audit`. Both tables must have the columns that these name.
    controls, person_id, labels, intersections, min_group_size, confidence
        As in `compare_models`.
    method, search, budget, random_state, n_jobs, progress
        As in `audit`. Workers fit candidates side by side.

    Returns
    -------
    FairerModelSearch
        The `estimator` if one was confirmed, all the `candidates`, and the `comparison`.

    Examples
    --------
    >>> import cf_fairness_plugin as cfp
    >>> lending = cfp.datasets.make_lending(600)
    >>> data, model, test = lending.fit()
    >>> search = cfp.find_fairer_model(
    ...     data, model, train=lending.table.drop(index=test.index), holdout=test,
    ...     sensitive_features=["sex"], favorable_label="yes", moves=["settings"],
    ...     param_grid={"logisticregression__C": [0.1]}, budget=2_000)
    >>> search.candidates["made"].tolist()
    ['plain refit', 'without sex', 'without sex; logisticregression__C=0.1']
    """
    check_choice("narrow", narrow, get_args(Narrow))
    tolerances = checked_tolerances(accuracy_tolerance, auc_tolerance)
    moves, grid = _checked_moves(moves, param_grid)
    searcher = searcher_for(method, search)
    effort = checked_effort(budget, random_state, n_jobs, progress)
    check_data(data)
    model = dice_model("model", model)
    train = _labelled("train", train, data.outcome_name)
    holdout = _labelled("holdout", holdout, data.outcome_name)
    read = partial(
        read_population,
        data,
        sensitive_features=sensitive_features,
        favorable_label=favorable_label,
        rules=rules,
        reference=reference,
        sample_weight=sample_weight,
        group_probabilities=group_probabilities,
        controls=controls,
        person_id=person_id,
        labels=labels,
        intersections=intersections,
        min_group_size=min_group_size,
        confidence=confidence,
    )
    prepared = prepare_population(
        data, holdout, sensitive_features, rules, group_probabilities, "holdout"
    )
    read_holdout = partial(read, table=holdout, argument="holdout", prepared=prepared)
    held, people = read_holdout(model), read(model, train, argument="train")
    _check_classes(people)
    _check_apart(people, train, held, holdout)

    refitter = Refitter.of(
        data,
        model.model,
        people,
        refit,
        MEASURES[narrow],
        effort.seed,
        needs_weights="weights" in moves,
    )
    trials = Trials(refitter, tolerances, len(held.rows), searcher, effort)
    tried = trials.run(moves, grid)
    chosen = choose(tried)
    # The cut-off is set on the holdout's features, which the champion has not been fitted on.
    # Their labels and groups play no part in it.
    scorer = refitter.fit(tried[chosen].variant, refitter.order)
    cut = approving_as_many(scorer, held, np.arange(len(held.rows)), held.accepted)
    estimator = refitter.deciding(scorer, cut.cutoff)
    challenger = read_holdout(dice_model("estimator", estimator))
    comparison = compared(
        {"champion": held, "chosen": challenger}, narrow, tolerances, searcher, effort
    )
    confirmed = bool(comparison.table["fairer_at_no_cost"]["chosen"])
    return FairerModelSearch(
        candidates=candidates_table(refitter, tried, chosen),
        comparison=comparison,
        estimator=estimator if confirmed else None,
        narrow=narrow,
        moves=tuple(move for move in moves if move != "settings" or grid),
        n_train=len(people.rows),
        n_set_aside=len(trials.sample.accepted),
        n_holdout=len(held.rows),
    )


def _checked_moves(given: Any, param_grid: Any) -> tuple[tuple[Any, ...], list[dict[str, Any]]]:
    """The moves, and each combination of settings."""
    moves = as_names("moves", given)
    for move in moves:
        check_choice("moves", move, get_args(Move))
    if param_grid is None:
        if not set(moves) - {"settings"}:
            raise InputError(
                f"moves={list(moves)!r} leaves nothing to try. Add 'weights' or 'features', or "
                "'settings' with a param_grid."
            )
        return moves, []
    if "settings" not in moves:
        raise InputError(f"param_grid has no part in moves={list(moves)!r}. Add 'settings'.")
    try:
        grid = ParameterGrid(param_grid)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"param_grid cannot be used: {error} Give a dict such as {{'max_depth': [3, 5]}}."
        ) from error
    if len(grid) > MAX_SETTINGS:
        raise InputError(
            f"param_grid has {len(grid):,} combinations, and the limit is {MAX_SETTINGS}. "
            "List fewer values."
        )
    return moves, [settings for settings in grid if settings]


def _labelled(argument: str, table: Any, outcome: str) -> pd.DataFrame:
    frame = read_table(argument, table, [outcome])
    if missing := int(frame[outcome].isna().sum()):
        raise InputError(
            f"{argument} has {counted(missing, 'row')} with no label. A candidate can be neither "
            "trained nor confirmed on those, so drop them or fill them in. To compare models that "
            "you have on such a table, use cfp.compare_models(..., affected='rejected')."
        )
    return frame


def _check_classes(people: Population) -> None:
    classes = people.model.classes
    if len(classes) != 2:
        raise InputError(
            f"model has {len(classes)} classes, and the search needs one score with one cut-off. "
            "Train a model of the favourable outcomes against the rest, or compare models of your "
            "own with cfp.compare_models."
        )
    if len(np.unique(people.accepted)) < 2:
        raise InputError(
            f"model {'approves' if people.accepted[0] else 'rejects'} everyone in train, so there "
            "is no gap to narrow at its approval rate. Give it the cut-off that you use, with "
            "cfp.as_model(model.predict_proba, cutoff=...)."
        )
    counts = np.bincount(people.true_class, minlength=2)
    if counts.min() < _LEAST_OF_A_CLASS:
        raise InputError(
            f"train has {counted(int(counts.min()), 'row')} labelled {classes[counts.argmin()]!r}, "
            f"and the search needs at least {_LEAST_OF_A_CLASS} of each class. Give more rows."
        )


def _check_apart(
    people: Population, train: pd.DataFrame, held: Population, holdout: pd.DataFrame
) -> None:
    """Refuse people who are in both tables, since the holdout would flatter what has seen them."""
    way_out = "Split them so that each is in only one, and train model on train alone."
    if (name := people.person_id) is not None:
        ours, theirs = (read_table("", one, levels=[name])[name] for one in (train, holdout))
        if shared := theirs[theirs.isin(ours)].nunique():
            raise InputError(
                f"People are in both train and holdout: {shared:,} by person_id={name!r}. {way_out}"
            )
        return
    copies = copies_of(_comparable(people), _comparable(held))
    if copies.any():
        raise InputError(
            f"Rows are in both train and holdout: {copies.sum():,} have the same features, groups "
            f"and label, such as holdout's row {holdout.index[copies].tolist()[0]!r}. "
            f"{way_out} If they are other people, name the column that tells them apart as "
            "person_id."
        )


def _comparable(people: Population) -> pd.DataFrame:
    """Each row's features, groups and label, in types that do not depend on the table's."""
    frame, groups = people.codec.decode(people.rows), people.groups
    names = pd.util.hash_array(np.array(list(map(str, groups.keys)), dtype=object))
    parts = [
        frame.select_dtypes(exclude="number").astype(str),
        frame.select_dtypes("number").astype(np.float32),
        pd.DataFrame({"groups": names[groups.member].sum(axis=1), "label": people.true_class}),
    ]
    return pd.concat(parts, axis=1, ignore_index=True).set_axis(people.table.index)
