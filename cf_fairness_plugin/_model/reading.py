"""Read the user's model as a function of the encoded features, for the exact search."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cf_fairness_adapters.reading.fitted import Reading
from cf_fairness_adapters.reading.forms import SINGLE, Trees, Unreadable, any_doubt
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._model.structure import Hurdle, Score, Structure


def read_structure(model: Model) -> Structure:
    """The model and its desired outcome as a `Structure`, or `Unreadable` with the reason."""
    reading, codec, example = model.reading, model.codec, model.estimator_frame(model.example)
    columns = list(example)
    with any_doubt():
        numbers = reading.numbers(example)
    estimator, terms = reading.estimator, reading.estimator.terms
    if model.is_regressor != (estimator.link in ("identity", "exp")):
        raise Unreadable(f"its {reading.name} has an objective that is not of its model_type")
    # A linear model works in the precision of its inputs.
    short = not isinstance(terms, Trees) and (
        numbers.dtype == np.float32 or "float32" in set(map(str, example.dtypes))
    )
    precision = SINGLE if short else estimator.precision
    sign, low, high, blur = _wanted(reading, model, precision)
    view = _View(reading, model, sign, precision)
    features = [codec.field_of("model", name) for name in columns]
    terms = replace(terms, value=sign * terms.value) if isinstance(terms, Trees) else sign * terms
    hurdle = Hurdle((Score(terms, sign * estimator.bias, precision),), low, high, blur)
    inputs = tuple(replace(one, column=features[one.column]) for one in reading.inputs)
    return Structure(reading.name, ((hurdle,),), inputs, view.numbers, view.agrees)


def _wanted(reading: Reading, model: Model, precision: float) -> tuple[int, float, float, float]:
    """The sign that turns the raw score towards the target, and the range for `Structure`."""
    if isinstance(model.target, tuple):
        low, high = map(reading.raw, model.target)
        blur = max(_blur(reading, end, precision) for end in (low, high))
        return (1, low, high, blur) if low > -np.inf else (-1, -high, np.inf, blur)
    sign = 1 if model.target else -1
    low = sign * reading.cut
    if model.threshold is not None:
        if reading.estimator.link == "sign":
            raise Unreadable(f"the probabilities of its {reading.name} are not known")
        # A rounded probability reaches 1 where the true one does not.
        asked = reading.raw(min(model.threshold, 1 - 2 * precision))
        low = max(low, asked)
    return sign, low, np.inf, _blur(reading, low, precision)


def _blur(reading: Reading, raw: float, precision: float) -> float:
    """How far from `raw` a score may lie whose output is the same once it is rounded."""
    if not np.isfinite(raw):
        return 0.0
    output = float(
        reading.output(np.array(abs(raw) if reading.estimator.link == "logistic" else raw))
    )
    scale = 1.0 if reading.estimator.link == "vote" else abs(output)
    return abs(reading.raw(output) - reading.raw(output - 4 * precision * scale))


@dataclass(frozen=True)
class _View:
    """The reading, as functions of encoded points."""

    reading: Reading
    model: Model
    sign: int
    precision: float

    def numbers(self, points: FloatArray, inputs: IntArray) -> FloatArray:
        frame = self.model.estimator_frame(points)
        with any_doubt():
            numbers = self.reading.numbers(frame)[:, inputs]
            dense = numbers if isinstance(numbers, np.ndarray) else numbers.toarray()
            return np.asarray(dense, dtype=np.float64)

    def agrees(self, points: FloatArray, least: FloatArray, most: FloatArray) -> BoolArray:
        model, reading, least, most = self.model, self.reading, least[:, 0], most[:, 0]
        if reading.estimator.link == "sign":
            given = model.margin(points)
        elif model.is_regressor or model.has_probabilities:
            given = model.score(points)
            # Probabilities are symmetric in the score, so only a regressor's is turned back.
            turn = self.sign if model.is_regressor else 1
            least, most = np.sort([reading.output(turn * end) for end in (least, most)], axis=0)
        else:
            raise Unreadable(f"its {reading.name} gives no probabilities to check a reading by")
        noise = 8 * self.precision * np.maximum(np.abs(given), 1)
        agrees: BoolArray = (given >= least - noise) & (given <= most + noise)
        return agrees
