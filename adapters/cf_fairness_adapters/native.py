"""Run DiCE's own methods on encoded rows, fairly and with bounded work.

DiCE gets categories as text and numbers as floats, the types that it handles on every pandas.
Its model turns those back into encoded rows, so the user's model sees the user's types.
"""

from __future__ import annotations

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import dice_ml
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from raiutils.exceptions import UserConfigValidationException
from scipy.special import expit

from cf_fairness_adapters.results import read_explanations
from cf_fairness_adapters.seeding import borrowed_global_state

METHODS = ("random", "genetic", "kdtree")

CALLS_A_PERSON = 400
"""DiCE's genetic method can call the model for ever, one row at a time."""


class WorkLimit(Exception):
    """DiCE called the model too often for one person."""


class _Model:
    """A two-class model for DiCE, in which class 1 is the desired outcome."""

    classes_ = np.array([0, 1])

    def __init__(self) -> None:
        self.margin: Callable[[NDArray[np.float64]], NDArray[np.float64]] = np.sign
        self.calls = 0

    def predict_proba(self, frame: pd.DataFrame) -> NDArray[np.float64]:
        self.calls += 1
        if self.calls > CALLS_A_PERSON:
            raise WorkLimit(f"no answer within {CALLS_A_PERSON} model calls")
        desired = expit(self.margin(_numbers(frame)) - 1e-12)
        return np.column_stack([1 - desired, desired])

    def predict(self, frame: pd.DataFrame) -> Any:
        return self.predict_proba(frame).argmax(axis=1)


class NativeMethod:
    """One of DiCE's methods. `decimals` has an entry for each numeric feature, by position."""

    def __init__(
        self, method: str, training: NDArray[np.float64], decimals: Mapping[int, int]
    ) -> None:
        self._method, self._numeric, self._model = method, set(decimals), _Model()
        with _quiet():
            data = dice_ml.Data(
                dataframe=self._frame(training).assign(outcome=np.arange(len(training)) % 2),
                continuous_features=[f"f{j}" for j in decimals],
                continuous_features_precision={f"f{j}": max(n, 0) for j, n in decimals.items()},
                outcome_name="outcome",
            )
            model = dice_ml.Model(model=self._model, backend="sklearn")
            self._explainer = dice_ml.Dice(data, model, method=method)

    def explain(
        self,
        person: NDArray[np.float64],
        permitted: Mapping[int, Sequence[float]],
        margin: Callable[[NDArray[np.float64]], NDArray[np.float64]],
        seed: int,
    ) -> NDArray[np.float64] | None:
        """DiCE's counterfactual, if it finds one. Only the features in `permitted` may vary."""
        self._model.margin, self._model.calls = margin, 0
        ranges = {
            f"f{j}": [float(v) if j in self._numeric else str(int(v)) for v in values]
            for j, values in permitted.items()
        }
        with borrowed_global_state(seed), _quiet():
            try:
                result = self._explainer.generate_counterfactuals(
                    self._frame(person[None]),
                    total_CFs=1,
                    desired_class=1,
                    features_to_vary=list(ranges),
                    permitted_range=ranges,
                    # The linear one takes a model call for each step of a wide feature.
                    posthoc_sparsity_algorithm="binary",
                )
            except UserConfigValidationException as error:
                if "No counterfactuals found" in str(error):
                    return None
                raise
        point: NDArray[np.float64] = _numbers(read_explanations(result)[1][0])[0]
        return point

    def _frame(self, rows: NDArray[np.float64]) -> pd.DataFrame:
        return pd.DataFrame(
            {
                f"f{j}": own
                if j in self._numeric
                else pd.Series(own.astype(int).astype(str), dtype=object)
                for j, own in enumerate(rows.T)
            }
        )


def _numbers(frame: pd.DataFrame) -> NDArray[np.float64]:
    count = frame.shape[1] - ("outcome" in frame)
    return np.column_stack([np.asarray(frame[f"f{j}"], dtype=np.float64) for j in range(count)])


@contextmanager
def _quiet() -> Iterator[None]:
    """DiCE prints, logs, warns and draws a bar for every query."""
    root, handler = logging.getLogger(), logging.NullHandler()
    root.addHandler(handler)
    try:
        with (
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        root.removeHandler(handler)
