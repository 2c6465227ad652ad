"""Restate a model that has been read, and its desired outcome, as hurdles for the exact search."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cf_fairness_adapters.reading.curves import Curve
from cf_fairness_adapters.reading.fitted import POSITION, Reading
from cf_fairness_adapters.reading.forms import Trees, Unreadable, any_doubt
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._model.policy import applying
from cf_fairness_plugin._model.structure import Hurdle, Score, Structure
from cf_fairness_plugin._rules.expression import Expression

_NOISE = 8
"""The roundings by which a model's output may differ from ours, for the same raw score."""
_LEAST_PROBABILITY = 1e-30
"""A smaller probability may have underflowed, and then its logarithm says nothing."""
_LARGEST_EXPONENT = 300
_MOST_SHARE_ERROR = 0.01
"""If a curve can blow a rounding error up to this much probability, little could be proven."""


def read_structure(model: Model) -> Structure:
    """The model and its desired outcome as a `Structure`, or `Unreadable` with the reason."""
    reading = model.reading
    if model.conditions and model.declined in model.favorable:
        raise Unreadable("its knock-outs give the desired class")
    features = [model.codec.field_of("model", name) for name in model.columns(model.codec.columns)]
    inputs = [one for member in reading.members for one in member.inputs]
    if len(reading.members[0].estimator.sums) > 1:
        outcomes, agrees = _class_hurdles(model, reading), partial(_classes_agree, model, reading)
    else:
        hurdle, sign = _hurdle(model, reading)
        outcomes, agrees = ((hurdle,),), partial(_output_agrees, model, reading, sign)
    return Structure(
        reading.name,
        outcomes,
        tuple(replace(one, column=features[one.column]) for one in inputs),
        partial(_numbers, model, reading),
        agrees,
        model.conditions,
    )


@dataclass(frozen=True)
class KnockoutsAlone:
    """A model that accepts whomever no knock-out declines.

    It can be read even where the score cannot, and whom it bars is barred under any score.
    """

    conditions: Mapping[str, Expression]

    def accepts(self, points: FloatArray) -> BoolArray:
        return np.asarray(~applying(self.conditions, points).any(axis=1))

    def margin(self, points: FloatArray) -> FloatArray:
        return np.where(self.accepts(points), 1.0, -1.0)

    @property
    def structure(self) -> Structure:
        """Its one hurdle is always cleared."""
        return Structure(
            "knock-outs",
            ((Hurdle((Score(np.zeros(0), bias=1.0),), low=0.0),),),
            (),
            lambda points, _: np.zeros((len(points), 0)),
            lambda points, *_: np.ones(len(points), dtype=bool),
            self.conditions,
        )


def _numbers(model: Model, reading: Reading, points: FloatArray, inputs: IntArray) -> FloatArray:
    frame, start = model.estimator_frame(points), 0
    numbers, inputs = np.empty((len(points), len(inputs))), np.asarray(inputs)
    with any_doubt():
        for member in reading.members:
            own = (inputs >= start) & (inputs < start + len(member.inputs))
            if own.any():
                some = member.numbers(frame)[:, inputs[own] - start]
                numbers[:, own] = some if isinstance(some, np.ndarray) else some.toarray()
            start += len(member.inputs)
    return numbers


def _times(score: Score, factor: float) -> Score:
    terms = score.terms
    terms = (
        replace(terms, value=factor * terms.value) if isinstance(terms, Trees) else factor * terms
    )
    return replace(score, terms=terms, bias=factor * score.bias)


def _hurdle(model: Model, reading: Reading) -> tuple[Hurdle, int]:
    """The one hurdle of a regressor or a two-class model, and the sign that it gives the total."""
    limits = [(curve.sign, *curve.threshold(level)) for curve, level in _wanted(model, reading)]
    sign = next((way for way, threshold, _ in limits if threshold > -np.inf), 1)
    low = max((threshold for way, threshold, _ in limits if way == sign), default=-np.inf)
    high = min((-threshold for way, threshold, _ in limits if way != sign), default=np.inf)
    tolerance = max(error for _, _, error in limits)

    scores, start, count = [], 0, sum(len(member.inputs) for member in reading.members)
    for member in reading.members:
        (raw,) = member.estimator.sums
        if isinstance(raw.terms, Trees):
            terms: Trees | FloatArray = raw.terms.shifted(start)
        else:
            terms = np.pad(raw.terms, (start, count - start - len(raw.terms)))
        score = Score(terms, raw.bias, member.estimator.precision)
        if member.share is None:
            scores.append(_times(score, sign))
        else:
            share = member.share.times(sign)
            rising = Curve().times(share.sign).stages + share.stages
            scores.append(replace(_times(score, share.sign), curve=Curve(rising)))
            tolerance += (error := share.error(raw.largest))
            if error > _MOST_SHARE_ERROR:
                raise Unreadable(f"its {reading.name} has a curve that is too steep to bound")
        start += len(member.inputs)
    return Hurdle(tuple(scores), low, high, tolerance), sign


def _wanted(model: Model, reading: Reading) -> list[tuple[Curve, float]]:
    """Curves over the model's total, each with the level that it must reach."""
    if model.desired_range is not None:
        if "predict" not in reading.outputs:
            raise Unreadable(f"its {reading.name} has an objective that is not of its model_type")
        value, (low, high) = reading.output("predict"), model.desired_range
        return [(value, low), (value.times(-1), -high)]
    wanted = [(reading.output(POSITION), 1.0)]
    if model.threshold is not None:
        wanted.append((reading.output("predict_proba"), model.threshold))
    if model.favorable == (1,):
        return wanted
    return [(curve.complement(), level) for curve, level in wanted]


def _output_agrees(
    model: Model,
    reading: Reading,
    sign: int,
    points: FloatArray,
    least: FloatArray,
    most: FloatArray,
) -> BoolArray:
    methods = ("scores", "predict_proba", "decision_function", "predict")
    method = next((one for one in methods if one in reading.outputs and model.gives(one)), None)
    if method is None:
        raise Unreadable(f"its {reading.name} gives no scores to check a reading by")
    low, high = reading.output(method).bounds(*np.sort(sign * np.hstack([least, most])).T)
    return _between(model.output(method, points)[:, -1], low, high, reading.precision)


def _between(given: FloatArray, low: FloatArray, high: FloatArray, precision: float) -> BoolArray:
    noise = _NOISE * precision * np.maximum(np.abs(given), 1)
    return (given >= low - noise) & (given <= high + noise)


def _class_hurdles(model: Model, reading: Reading) -> tuple[tuple[Hurdle, ...], ...]:
    """For each favourable class, its lead over each of the others, and then any probability."""
    (member,) = reading.members
    estimator, count = member.estimator, len(member.estimator.sums)
    if count != len(model.classes):
        raise Unreadable(f"its {reading.name} has {count} scores for {len(model.classes)} classes")
    scores = [Score(one.terms, one.bias, estimator.precision) for one in estimator.sums]
    # The model rounds each class's score on its own, at a size that their difference may hide.
    size = max(abs(score.bias) for score in scores)
    if isinstance(terms := scores[0].terms, Trees):
        size *= len(terms.roots)
    else:
        example = _numbers(model, reading, model.example, np.arange(len(terms)))
        weights = np.array([score.terms for score in scores])
        size = (size + (np.abs(example) @ np.abs(weights).T).max()) * len(terms)
    tolerance = estimator.precision * (size + _NOISE / estimator.scale)
    likely = [] if model.threshold is None else [_probability_hurdle(model, reading, scores)]
    rivals = [at for at in range(count) if at not in model.favorable]
    return tuple(
        (
            *(Hurdle((_lead(scores, own, rival),), 0.0, np.inf, tolerance) for rival in rivals),
            *(replace(hurdle, tolerance=tolerance) for hurdle in likely),
        )
        for own in model.favorable
    )


def _lead(scores: Sequence[Score], own: int, rival: int) -> Score:
    return _added([scores[own], _times(scores[rival], -1)])


def _added(scores: Sequence[Score]) -> Score:
    trees = [score.terms for score in scores if isinstance(score.terms, Trees)]
    terms = Trees.added(trees) if trees else np.sum([np.asarray(s.terms) for s in scores], axis=0)
    return replace(scores[0], terms=terms, bias=sum(score.bias for score in scores))


def _probability_hurdle(model: Model, reading: Reading, scores: Sequence[Score]) -> Hurdle:
    """The hurdle at which the favourable classes together have the probability that is asked."""
    assert model.threshold is not None
    estimator, least = reading.members[0].estimator, model.threshold
    if estimator.link == "vote":
        return Hurdle((_added([scores[at] for at in model.favorable]),), least / estimator.scale)
    if estimator.link != "softmax":
        raise Unreadable(f"the probabilities of its {reading.name} are not known")
    # The probability is enough where the sum of each weight times exp(score) is not negative.
    # Dividing by one class's exp(score) leaves only leads over that class.
    weights = model.is_favorable(np.arange(len(scores))) - least
    base = model.favorable[0] if len(model.favorable) == 1 else int(np.argmin(weights))
    terms = []
    for at, weight in enumerate(weights.tolist()):
        if at != base and weight:
            lead = _lead(scores, at, base) if weight > 0 else _lead(scores, base, at)
            terms.append(replace(lead, curve=partial(_weighted_odds, weight, estimator.scale)))
    return Hurdle(tuple(terms), -float(weights[base]))


def _weighted_odds(weight: float, scale: float, leads: FloatArray) -> FloatArray:
    odds: FloatArray = weight * np.exp(
        np.minimum(np.sign(weight) * scale * leads, _LARGEST_EXPONENT)
    )
    return odds


def _classes_agree(
    model: Model, reading: Reading, points: FloatArray, least: FloatArray, most: FloatArray
) -> BoolArray:
    """Each lead is compared with the model's. A hurdle on a probability follows from the leads."""
    estimator = reading.members[0].estimator
    if model.gives("decision_function"):
        raw = model.output("decision_function", points)
    elif model.gives("predict_proba") and estimator.link != "sign":
        raw = model.output("predict_proba", points)
        if estimator.link == "softmax":
            raw = np.log(np.where(raw > _LEAST_PROBABILITY, raw, np.nan))
        raw = raw / estimator.scale
    else:
        raise Unreadable(f"its {reading.name} gives no scores to check a reading by")
    rivals = np.delete(raw, model.favorable, axis=1)
    leads = raw[:, model.favorable, None] - rivals[:, None]
    low, high = (
        ends.reshape(len(points), len(model.favorable), -1)[:, :, : rivals.shape[1]]
        for ends in (least, most)
    )
    agrees = _between(leads, low, high, estimator.precision / estimator.scale) | np.isnan(leads)
    return np.asarray(agrees.all(axis=(1, 2)))
