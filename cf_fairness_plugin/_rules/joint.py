"""Turn the rules that link features into functions of encoded rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import MISSING, FloatArray, unique_rows
from cf_fairness_plugin._rules.derived import Derived
from cf_fairness_plugin._rules.expression import Expression
from cf_fairness_plugin._rules.parsing import parse_condition, parse_formula, recoded
from cf_fairness_plugin._rules.requirements import Condition, limits_of_derived
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._table.codec import Codec

_ROWS_PROBED = 300


def with_joint_rules(
    space: FeatureSpace, codec: Codec, rules: Rules, training_rows: FloatArray
) -> FeatureSpace:
    """The space with `rules.derived` and `rules.require`, both tried on the training rows."""
    if not rules.derived and not rules.require:
        return space
    # Where `Data` holds only metadata, each feature's lowest value makes one row.
    nobody = np.full((1, len(space.features)), MISSING)
    sample = training_rows if len(training_rows) else space.filled(nobody)
    if any(map(callable, [*rules.derived.values(), *rules.require])):
        sample = unique_rows(sample)
    sample = sample[:: len(sample) // _ROWS_PROBED + 1]
    derived, reads = {}, {}
    for name, given in rules.derived.items():
        j = codec.field_of("rules.derived", name)
        formula = parse_formula(f"rules.derived[{name!r}]", given, codec, j)
        derived[j] = Derived(j, formula).checked_on(
            space.features[j], "data's dataframe", training_rows
        )
        reads[j] = _depends_on(space, formula, derived[j].values, sample)
    try:
        order = [j for j in TopologicalSorter(reads).static_order() if j in derived]
    except CycleError as error:
        names = list(dict.fromkeys(space.features[j].name for j in error.args[1]))
        raise InputError(
            f"rules.derived works out {names} from themselves. Use other columns."
        ) from None

    def with_parts(features: list[int]) -> tuple[int, ...]:
        return tuple(
            sorted({k for j in features for k in (with_parts(reads[j]) if j in reads else [j])})
        )

    requirements = [
        rule for j in order for rule in limits_of_derived(j, space.features[j], with_parts([j]))
    ]
    for at, given in enumerate(rules.require):
        rule = Condition(parse_condition(f"rules.require[{at}]", given, codec))
        people = np.resize(sample, (len(sample) + _ROWS_PROBED, sample.shape[1]))
        used = _depends_on(space, rule.expression, partial(rule.obeyed, people), sample)
        requirements.append(replace(rule, features=with_parts(used)))
    return replace(
        space,
        derivations=tuple(derived[j] for j in order),
        requirements=tuple(requirements),
    )


def checked_on(space: FeatureSpace, codec: Codec, argument: str, rows: FloatArray) -> FeatureSpace:
    """The space for a table of people, whose derived columns must agree with their rules.

    `codec` may have more categories than the space was made for.
    """
    if not space.derivations and not space.requirements:
        return space
    derivations = tuple(
        replace(rule, expression=recoded(rule.expression, codec)).checked_on(
            space.features[rule.feature], argument, rows
        )
        for rule in space.derivations
    )
    requirements = tuple(
        replace(rule, expression=recoded(rule.expression, codec))
        if isinstance(rule, Condition)
        else rule
        for rule in space.requirements
    )
    return replace(space, derivations=derivations, requirements=requirements)


def _depends_on(
    space: FeatureSpace,
    expression: Expression,
    answer: Callable[[FloatArray], Any],
    sample: FloatArray,
) -> list[int]:
    """The fields that a text names, or that change a function's answer on mixtures of rows.

    This only tells a search what to move. A function may read more, so no proof relies on it.
    """
    if expression.tree is not None:
        return expression.reads
    rng = np.random.default_rng(0)
    mixed, other = (
        np.column_stack([rng.choice(f.trained, _ROWS_PROBED) for f in space.features])
        for _ in range(2)
    )
    rows, used = np.vstack([sample, mixed]), []
    before = answer(rows)
    for j in range(len(space.features)):
        changed = rows.copy()
        changed[:, j] = np.resize(other[:, j], len(rows))
        if (answer(changed) != before).any():
            used.append(j)
    return used
