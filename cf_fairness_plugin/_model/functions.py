"""Make a model of any function that scores a frame."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import pandas as pd

from cf_fairness_adapters.errors import InputError, plain
from cf_fairness_adapters.function import FunctionModel


def as_model(
    function: Callable[[pd.DataFrame], Any],
    cutoff: float = 0.5,
    *,
    classes: Sequence[Any] | None = None,
) -> FunctionModel:
    """Make a two-class model of a function that scores a frame.

    Parameters
    ----------
    function : callable
        Takes a frame of the features, and returns a score for each row or two columns of
        probabilities. It may be the `predict` of a native Booster or of a statsmodels result,
        which gets its own columns in its own order, with a `DMatrix` or a constant if it needs one.
    cutoff : float, default 0.5
        A row whose score is at least this gets the second class. With a cutoff between 0 and 1,
        the scores count as probabilities.
    classes : pair of labels, optional
        The class of low scores, then that of high scores. By default, the two training labels in
        sorted order, or else 0 and 1.

    Returns
    -------
    model
        Give it wherever a `dice_ml.Model` goes, or to `dice_ml.Model` as its estimator.

    Examples
    --------
    >>> model = as_model(lambda rows: 600 + rows.income / 1_000, cutoff=650)
    >>> model.predict(pd.DataFrame({"income": [40_000, 50_000]})).tolist()
    [0, 1]
    """
    if not callable(function):
        raise InputError(
            f"function is a {type(function).__name__}, which cannot be called. Give a function "
            "that scores a frame, such as booster.predict."
        )
    cutoff = plain(cutoff)
    if isinstance(cutoff, bool) or not isinstance(cutoff, Real) or not math.isfinite(cutoff):
        raise InputError(f"cutoff={cutoff!r} cannot be used. Give a finite number.")
    if classes is None:
        return FunctionModel(function, float(cutoff), None)
    listed = pd.api.types.is_list_like(classes, allow_sets=False)
    pair = tuple(map(plain, classes)) if listed else ()
    if len(pair) != 2 or pair[0] == pair[1]:
        raise InputError(
            f"classes={classes!r} cannot be used. Give two different labels: that of low scores, "
            "then that of high scores."
        )
    return FunctionModel(function, float(cutoff), pair)
