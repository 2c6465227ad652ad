"""Retrain a model on its own fragile decisions (Stefanache and Visovan, 2022)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import FloatArray, IntArray, distinct_rows, sorted_order
from cf_fairness_plugin._core.checks import check_choice, check_whole
from cf_fairness_plugin._debias.flips import (
    counted_in_changes,
    sensitive_values,
    with_sensitive_free,
)
from cf_fairness_plugin._debias.holdout import Holdout, held_out, without_holdout
from cf_fairness_plugin._debias.rounds import Debiasing, FlipSearch, Rounds
from cf_fairness_plugin._debias.twins import TwinRule, Twins
from cf_fairness_plugin._prepare import Problem, prepare
from cf_fairness_plugin._refit.checks import check_refit_is_alike, check_refit_learns_from_twins
from cf_fairness_plugin._refit.trainer import Recipe, Refit, Trainer
from cf_fairness_plugin._rules.counting import nominal_steps
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._search.effort import checked_effort
from cf_fairness_plugin._search.methods import Method, searcher_for
from cf_fairness_plugin._search.parallel import progress_bar
from cf_fairness_plugin._table.sensitive import sensitive_names
from cf_fairness_plugin._table.tables import check_table, read_table

_PROXIES = (
    "Other features can still carry bias. Audit the model, and look for a fairer one with "
    "cfp.find_fairer_model or cfp.compare_models (see docs/fairer-model.md)."
)


def debias(
    estimator: Any,
    data: Any,
    *,
    pool: pd.DataFrame,
    holdout: pd.DataFrame,
    sensitive_features: Sequence[str],
    favorable_label: Any,
    rounds: int = 7,
    batch_size: int = 1_000,
    rule: Literal["twins", "paper"] = "twins",
    max_changes: int = 2,
    rules: Rules | None = None,
    steps: Mapping[str, float] | None = None,
    refit: Refit | None = None,
    method: Method = "counterfair",
    random_state: int | None = 0,
    progress: bool = True,
) -> Debiasing:
    """Make a model's decisions depend less on sensitive features, by adding rows and refitting.

    Parameters
    ----------
    estimator
        A scikit-learn classifier or pipeline. It is copied, and fitted first if it is not yet.
        With `refit`, anything that has ``predict``, or a ``dice_ml.Model``.
    data
        The ``dice_ml.Data`` with its training rows. Any that are held out are left out.
    pool, holdout
        Unseen rows to learn from, which need no labels, and labelled rows to measure on.
    sensitive_features, favorable_label
        The features that decisions should not turn on, and the outcome that people want.
    rounds, batch_size
        Each round takes up to `batch_size` new rows of `pool`.
    rule
        ``"twins"`` adds rows in every sensitive group under one label. ``"paper"`` adds each row
        that flips within `max_changes` under the flipped label, which can ruin accuracy.
    refit
        ``refit(X, y)`` trains and returns a new model on any rows. Give it where that takes more
        than ``fit(X, y)``, such as sample weights or early stopping. A model that differs from
        its refit on the unchanged rows, or whose refit cannot learn, is refused.
    max_changes, rules, steps, method, random_state, progress
        As in `fragility`.

    Returns
    -------
    Debiasing
        The retrained `estimator`, the `added` rows, and the `history` on the held-out rows.

    Examples
    --------
    >>> import cf_fairness_plugin as cfp
    >>> data, model, test = cfp.datasets.make_lending(900, bias=3).fit()
    >>> run = cfp.debias(model.model, data, pool=test[:100], holdout=test[100:], rounds=1,
    ...                  sensitive_features=["sex"], favorable_label="yes")
    >>> run.history.index.tolist()
    [0, 1]
    """
    check_choice("rule", rule, ("twins", "paper"))
    check_whole("rounds", rounds, 1, 100)
    check_whole("batch_size", batch_size, 1, 100_000)
    check_whole("max_changes", max_changes, 1, 1_000)
    recipe, searcher = Recipe(estimator, refit), searcher_for(method)
    effort = checked_effort(None, random_state, None, False)
    sensitive = sensitive_names(sensitive_features, required=True)
    rng = np.random.default_rng(effort.seed)
    notes: list[str] = []

    holdout = read_table("holdout", holdout, levels=sensitive)
    given, held_rows = _encode(data, pool, holdout, rules, sensitive)
    problem = without_holdout(given, holdout, held_rows, notes)
    if rule == "twins" and (assumed := nominal_steps(problem.space, steps)):
        steps = {**assumed, **(steps or {})}
        notes.append(f"Changes are counted with steps={assumed}, which bears on no added row.")
    problem = counted_in_changes(problem, steps)
    values = sensitive_values(problem, sensitive)
    batches = _batches(problem, holdout, held_rows, rounds, batch_size, rng, notes)

    trainer = Trainer.of(recipe, data, problem, favorable_label, effort.seed)
    target, *others = trainer.problem.model.favorable
    if others:
        raise InputError(
            f"favorable_label={favorable_label!r} names several classes, and debias holds the "
            "approval rate of one. Name the class whose rate matters most."
        )
    twins = Twins.of(problem.space, values, problem.training_rows)
    run = Rounds(trainer, Holdout.of(trainer.problem, holdout, sensitive, twins, target))
    twin_rule = TwinRule(trainer, twins, target, np.concatenate(batches), rng)
    if not _has_work(problem, sensitive, twin_rule, notes):
        return run.result([*notes, _PROXIES])

    # The checks draw from their own stream, so that passing them early or late changes nothing.
    check_rng = np.random.default_rng([effort.seed, 1])
    if recipe.is_fitted:
        kept = len(problem.training_rows) / len(given.training_rows)
        group = distinct_rows(twin_rule.rows[:, twins.features])[1]
        check_refit_is_alike(
            trainer, trainer.fit_part, twin_rule.rows, group, target, check_rng, kept
        )
    check_refit_learns_from_twins(trainer, twins.of_rows, twin_rule.rows, target, check_rng)

    if rule == "twins" and not twin_rule.counts_pool:
        notes.append(
            "The pool is short of a group or a decision, so the approval rate that is held is that "
            "of the training rows."
        )
    search = FlipSearch(values, max_changes, searcher, effort)
    with progress_bar("Debiasing", rounds, "rounds", progress) as bar:
        for batch in batches:
            if rule == "paper":
                run.add_fragile_rows(batch, search)
            else:
                run.add_twins(batch, search, twin_rule)
            bar.update(1)
    return run.result(
        [*notes, "Fewer flips do not remove bias that proxies carry. An audit measures that."]
    )


def _encode(
    data: Any,
    pool: pd.DataFrame,
    holdout: pd.DataFrame,
    rules: Rules | None,
    sensitive: Sequence[str],
) -> tuple[Problem, FloatArray]:
    """The pool in a space where sensitive features may change, and the held-out rows."""
    problem = prepare(data, pool, rules, argument="pool").read("pool", pool)
    # These rows serve only to find copies. Their unseen values are checked once there is a model.
    held_rows = problem.codec.encode("holdout", holdout, strict=False)
    check_table("holdout", holdout, [problem.training.outcome])
    # The pool need not have the sensitive columns, so their dummies may show only in the holdout.
    return with_sensitive_free(problem, holdout, sensitive), held_rows


def _has_work(
    problem: Problem, sensitive: Sequence[str], twin_rule: TwinRule, notes: list[str]
) -> bool:
    """Whether any decision turns on a sensitive feature. The notes say what is left alone."""
    inputs = [name for name in sensitive if problem.fields_of(name)]
    notes += [
        f"{name} is not an input of the model, so it was not tested or changed. If it holds bands "
        "of an input, give the model the bands in its place."
        for name in sensitive
        if name not in inputs
    ]
    if inputs and twin_rule.is_needed():
        return True
    notes.append(
        f"No decision on the training or pool rows changes with {', '.join(inputs)} alone, "
        "so there is nothing to remove and the model is returned as it was."
        if inputs
        else "The model is returned as it was."
    )
    return False


def _batches(
    problem: Problem,
    holdout: pd.DataFrame,
    held: FloatArray,
    rounds: int,
    size: int,
    rng: np.random.Generator,
    notes: list[str],
) -> list[IntArray]:
    """Random batches of the pool's rows, less any that are held out."""
    shared = held_out(problem.rows, problem.table.index, held, holdout.index)
    if shared.any():
        notes.append(
            f"{shared.sum():,} rows of pool are also in holdout, judging by their values, and were "
            "not used."
        )
    usable = np.flatnonzero(~shared)
    if len(usable) < rounds:
        raise InputError(
            f"pool has {len(usable):,} rows that are not in holdout, too few for rounds={rounds}. "
            "Give other unseen rows."
        )
    in_order = usable[sorted_order(problem.rows[usable])]
    return np.array_split(rng.permutation(in_order)[: rounds * size], rounds)
