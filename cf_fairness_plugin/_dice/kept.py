"""What an explainer keeps between calls, and how it tells that this is still right.

Every call pickles the data, the options and the model, and compares the bytes with those of the
call that prepared them. Any edit or refit shows there, however small it is.
"""

from __future__ import annotations

import copy
import pickle
from collections.abc import Sequence
from dataclasses import replace
from types import FunctionType, SimpleNamespace
from typing import Any

import pandas as pd

from cf_fairness_plugin._core.memo import Memo
from cf_fairness_plugin._prepare import Problem, prepare, taken_from_table
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._table.categories import Category
from cf_fairness_plugin._table.fields import Number

_OPTION_SETS = 4
"""How many sets of a call's options stay prepared, since each holds a copy of the training rows."""
_LIBRARIES = frozenset(
    "builtins catboost cf_fairness_adapters cf_fairness_plugin collections copyreg dice_ml "
    "functools imblearn interpret lightgbm numpy optbinning pandas pyarrow scipy sklearn "
    "statsmodels xgboost".split()
)
"""Their models answer from their own attributes alone. Other code may read anything at all."""


class Kept:
    """Prepares once for each `Data`, set of options and fitted model."""

    def __init__(self) -> None:
        self._by_data, self._versions = Memo(1), Memo(1)

    def read(
        self,
        data: Any,
        model: Any,
        table: pd.DataFrame,
        rules: Rules,
        sensitive: Sequence[str],
        **options: Any,
    ) -> tuple[Problem, Memo | None]:
        """The queries in the prepared space, and a memo for what searches learn about the model.

        There is no memo for a model that runs the user's own code, or that cannot be pickled.
        """
        argument = "query_instances"
        contents = _state(data)
        by_options = self._by_data.get(contents and (data, contents), lambda: Memo(_OPTION_SETS))
        types = taken_from_table(data, table, [*rules.immutable, *sensitive])
        prepared, by_model = by_options.get(
            _state((rules, sensitive, options, types)),
            lambda: (
                prepare(data, table, rules, argument=argument, sensitive=sensitive, **options),
                Memo(1),
            ),
        )
        # DiCE loaded the file when the explainer was made, and it is not read again.
        model = copy.copy(model)
        model.model_path = ""
        state = _model_state(model, data)
        # A token stands for the model's pickle, so that only one copy of those bytes is held.
        version = state and self._versions.get(state, object)
        prepared, by_encoding = by_model.get(
            version, lambda: (prepared.with_model(model, data), Memo(_OPTION_SETS))
        )
        if version is None:
            return prepared.read(argument, table), None
        # Making the quick steps takes longer than one call of the model, but they are kept.
        quick = replace(prepared, optional_model=prepared.model.with_quick_steps())
        problem = quick.read(argument, table)
        problem = replace(problem, optional_model=problem.model.with_quick_steps(False))
        return problem, by_encoding.get(_added_by_queries(problem), Memo)


class _Pickler(pickle.Pickler):
    """Writes a placeholder for `skipped`, and for each class or function of the user's own."""

    def __init__(self, skipped: Any) -> None:
        self.pieces: list[bytes] = []
        """What was written. A file would copy a large table again each time that it grew."""
        super().__init__(SimpleNamespace(write=self.pieces.append), pickle.HIGHEST_PROTOCOL)
        self.skipped = skipped
        self.own_code: list[Any] = []

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, type | FunctionType):
            if str(thing.__module__).partition(".")[0] in _LIBRARIES:
                return NotImplemented
            self.own_code.append(thing)
        elif thing is not self.skipped:
            return NotImplemented
        return list, ()


def _state(thing: Any, skipped: Any = None) -> tuple[bytes, list[Any]] | None:
    """A key that changes whenever the thing does: its pickle, and the user's code in it."""
    pickler = _Pickler(skipped)
    try:
        pickler.dump(thing)
        return b"".join(pickler.pieces), pickler.own_code
    except Exception:
        # A lock, a session or a native handle can refuse with any kind of error.
        return None


def _model_state(model: Any, data: Any) -> tuple[int, bytes] | None:
    """The key of a `dice_ml.Model`, or None if its pickle does not settle its answers."""
    state = None if model.backend in ("PYT", "TF1", "TF2") else _state(model, skipped=data)
    # What is kept refers to this very estimator, so an equal copy of it gets another key.
    return None if state is None or state[1] else (id(model.model), state[0])


def _added_by_queries(problem: Problem) -> list[Any]:
    """All that the queries' values add to the prepared encoding and space."""
    fields = problem.codec.fields
    return [
        [(field.unseen, field.labels) for field in fields if isinstance(field, Category)],
        [field.dtype for field in fields if isinstance(field, Number)],
        [(rule.decimals, rule.tolerance) for rule in problem.space.derivations],
    ]
