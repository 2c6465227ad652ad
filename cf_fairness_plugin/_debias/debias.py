"""Retrain a model on its own fragile decisions (Stefanache and Visovan, 2022)."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import FloatArray, IntArray, sorted_order
from cf_fairness_plugin._core.checks import check_choice, check_whole
from cf_fairness_plugin._debias.flips import (
    find_flips,
    flips_alone,
    sensitive_values,
    set_free,
)
from cf_fairness_plugin._debias.history import Holdout, correlations
from cf_fairness_plugin._debias.leaks import held_out, without_holdout
from cf_fairness_plugin._debias.trainer import Trainer
from cf_fairness_plugin._debias.twins import TwinRule, Twins
from cf_fairness_plugin._inputs.changes import counting_changes, nominal_steps
from cf_fairness_plugin._inputs.dummies import find_dummies
from cf_fairness_plugin._inputs.options import checked_effort
from cf_fairness_plugin._inputs.outcomes import read_labels
from cf_fairness_plugin._inputs.problem import Encoded, Problem, encode
from cf_fairness_plugin._inputs.rules import Rules
from cf_fairness_plugin._inputs.scorer import in_batches
from cf_fairness_plugin._inputs.sensitive import read_groups, sensitive_names
from cf_fairness_plugin._inputs.tables import check_table
from cf_fairness_plugin._results.debiasing import Debiasing
from cf_fairness_plugin._search.methods import Method, searcher_for
from cf_fairness_plugin._search.progress import progress_bar

_SEARCH_ROWS_A_PERSON = 500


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
    method: Method = "counterfair",
    random_state: int | None = 0,
    progress: bool = True,
) -> Debiasing:
    """Make a model's decisions depend less on sensitive features, by adding rows and refitting.

    Parameters
    ----------
    estimator
        A scikit-learn classifier or pipeline. It is copied, and fitted first if it is not yet.
    data
        The ``dice_ml.Data`` with its training rows. Any that are held out are left out.
    pool, holdout
        Unseen rows to learn from, which need no labels, and labelled rows to measure on.
    rounds, batch_size
        Each round takes up to `batch_size` new rows of `pool`.
    rule
        ``"twins"`` adds rows in every sensitive group under one label. ``"paper"`` adds each row
        that flips within `max_changes` under the flipped label, which can ruin accuracy.

    The other arguments are those of `fragility`.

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
    searcher, effort = (
        searcher_for(method),
        checked_effort(None, random_state, None, False),
    )
    sensitive = sensitive_names(sensitive_features, required=True)
    notes: list[str] = []
    encoded = encode(data, pool, rules, argument="pool")
    codec, outcome = encoded.codec, encoded.training.outcome
    held_rows = codec.encode("holdout", holdout)
    check_table("holdout", holdout, [outcome])
    # The pool need not have the sensitive columns, so their dummies may show only in the holdout.
    encoded = replace(
        encoded, dummies={**find_dummies(encoded.training, holdout), **encoded.dummies}
    )
    encoded = without_holdout(set_free(encoded, sensitive), holdout, held_rows, notes)
    if rule == "twins" and (assumed := nominal_steps(encoded, steps)):
        steps = {**assumed, **(steps or {})}
        notes.append(f"Changes are counted with steps={assumed}, which bears on no added row.")
    encoded = counting_changes(encoded, steps)
    training = encoded.training_rows
    trainer = Trainer.of(estimator, data, encoded, effort.seed)
    problem = Problem.of(encoded, trainer.first)
    target, values = (
        problem.class_of("favorable_label", favorable_label),
        sensitive_values(encoded, sensitive),
    )

    held = Holdout(
        codec,
        held_rows,
        read_labels("holdout", holdout[outcome], problem.model.classes),
        read_groups(replace(encoded, argument="holdout"), holdout, sensitive),
        Twins.of(values, training),
        target,
    )
    rng = np.random.default_rng(effort.seed)
    batches = _batches(encoded, holdout, held.rows, rounds, batch_size, rng, notes)
    twin_rule = TwinRule(trainer, problem, held.twins, target, np.concatenate(batches), rng)
    model, fitted, rows, labels = problem.model, trainer.first.model, training, trainer.labels

    def measured() -> tuple[dict[str, float], pd.DataFrame]:
        matrix = correlations(encoded.space, rows, labels == target, outcome)
        with_label = matrix[outcome].iloc[:-1].add_prefix("correlation: ")
        return held.measure(model) | with_label.to_dict(), matrix

    first, before = measured()
    history, after, changed = [{"generated": 0, "accepted": 0, "added": 0} | first], before, {}
    inputs = [name for name in sensitive if encoded.fields_of(name)]
    notes += [
        f"{name} is not an input of the model, so it was not tested or changed. If it holds bands "
        "of an input, give the model the bands in its place."
        for name in sensitive
        if name not in inputs
    ]
    if not inputs:
        batches = []
        notes.append("The model is returned as it was.")
    elif not twin_rule.is_needed():
        batches = []
        notes.append(
            f"No decision on the training or pool rows changes with {', '.join(inputs)} alone, "
            "so there is nothing to remove and the model is returned as it was."
        )
    elif rule == "twins" and twin_rule.trust < 0.5:
        notes.append(
            "The pool is small, or far from the training rows in its approvals or groups, so the "
            "approval rate is held mostly on the training rows."
        )
    with progress_bar("Debiasing", len(batches), "rounds", progress) as bar:
        for number, batch in enumerate(batches, 1):
            part = replace(encoded, table=encoded.table.iloc[batch], rows=encoded.rows[batch])
            now = Problem(
                **vars(part), model=model, predicted=in_batches(model.predict, codec, part.rows)
            )
            alone = {j: flips_alone(now, j, own) for j, own in values.items()}
            budget = replace(effort, budget=_SEARCH_ROWS_A_PERSON * max(len(batch), 100))
            flips = find_flips(now, alone, max_changes, searcher, budget)
            if rule == "paper":
                new = part.rows[flips.fragile]
                taught = in_batches(model.predict, codec, flips.recourse.points[flips.fragile])
            else:
                new, taught = twin_rule.lesson(model, len(batch))
            if len(new):
                rows, labels = np.vstack([rows, new]), np.append(labels, taught).astype(np.intp)
                fitted, model = trainer.fit(rows, labels)
            latest, after = measured()
            counts = {
                "generated": int(flips.recourse.found.sum()),
                "accepted": int(flips.fragile.sum()),
            }
            history.append(counts | {"added": len(new)} | latest)
            changed[number] = flips.by_feature(part)
            bar.update(1)

    table = pd.DataFrame(history).rename_axis("round")
    in_round = pd.Index(np.repeat(table.index, table["added"]), name="round")
    added = codec.restore(rows[len(training) :], encoded.training.frame, in_round)
    added[outcome] = trainer.spelt(labels[len(training) :]).array
    return Debiasing(
        estimator=copy.deepcopy(fitted) if fitted is estimator else fitted,
        added=added,
        history=table,
        changed_features=pd.concat(changed, names=["round"]) if changed else pd.DataFrame(),
        correlations_before=before,
        correlations_after=after,
        notes=(*notes, *_verdict(table)),
    )


def _batches(
    encoded: Encoded,
    holdout: pd.DataFrame,
    held: FloatArray,
    rounds: int,
    size: int,
    rng: np.random.Generator,
    notes: list[str],
) -> list[IntArray]:
    """Random batches of the pool's rows, less any that are held out."""
    shared = held_out(encoded.rows, encoded.table.index, held, holdout.index)
    if shared.any():
        notes.append(f"{shared.sum():,} rows of pool are also in holdout, and were not used.")
    usable = np.flatnonzero(~shared)
    if len(usable) < rounds:
        raise InputError(
            f"pool has {len(usable):,} rows that are not in holdout, too few for rounds={rounds}. "
            "Give other unseen rows."
        )
    in_order = usable[sorted_order(encoded.rows[usable])]
    return np.array_split(rng.permutation(in_order)[: rounds * size], rounds)


def _verdict(history: pd.DataFrame) -> list[str]:
    first, last = history.iloc[0], history.iloc[-1]
    moved = [
        f"{words} went from {first[name]:.1%} to {last[name]:.1%}"
        for name, words in (
            ("flips", "flips"),
            ("balanced_accuracy", "balanced accuracy"),
            ("approval_rate", "approvals"),
        )
    ]
    summary = [f"On held-out rows, {', '.join(moved)}."] if len(history) > 1 else []
    return [*summary, "Fewer flips do not remove bias that proxies carry. An audit measures that."]
