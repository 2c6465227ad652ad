"""The user's model as a function of encoded points: its decisions, scores and structure."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from cf_fairness_adapters.errors import InputError, ModelError, plain, some
from cf_fairness_adapters.model import USE_AS_MODEL, HostModel
from cf_fairness_adapters.quick_steps import Coded, Columns, QuickPipeline
from cf_fairness_adapters.reading.fitted import Reading
from cf_fairness_adapters.reading.forms import Unreadable
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, slices
from cf_fairness_plugin._core.memo import Memo
from cf_fairness_plugin._model.policy import Policy, applying, depth_within, parse_knockouts
from cf_fairness_plugin._rules.expression import Expression
from cf_fairness_plugin._table.categories import Category
from cf_fairness_plugin._table.codec import Codec
from cf_fairness_plugin._table.labels import in_order, positions

Target = int | frozenset[int] | tuple[float, float]
"""One or several positions in the model's classes, or a regressor's (low, high)."""

_NO_VOTES = 0.004
"""Stands for a probability of zero, which in a forest means few votes, not impossibility."""
_CELLS_PER_CALL = 600_000
"""Small enough that Ctrl-C is soon heard, and large enough to hide the cost of a call."""
_NETWORK_NOISE = 1e-6
"""A float32 network's output moves by this much with the size of the batch."""


class Model(HostModel):
    """A `dice_ml.Model` that takes encoded points. Every failure, NaN included, is a `ModelError`.

    `labels` are the training labels, and `example` is a few complete encoded rows. `extremes` are
    the training rows on which any quicker way of asking the model must agree with it.
    """

    favorable: tuple[int, ...] = ()
    """The positions of the desired classes, in order. Only a model from `with_target` has any."""
    desired_range: tuple[float, float] | None = None
    """A regressor's desired values."""
    declined: int = 0
    """The position of the class that a knock-out gives."""
    _declined_is_named = False
    threshold: float | None = None
    """The least probability of the target, where the user asks for one."""

    def __init__(
        self,
        model: Any,
        data: Any,
        codec: Codec,
        labels: pd.Series | None,
        example: FloatArray,
        extremes: FloatArray,
    ) -> None:
        super().__init__(model, data)
        self.codec, self.example, self._extremes = codec, example, extremes
        self._shared = Memo(2)
        """The reading and the quick pipeline, which all copies of this model make once."""
        self._working: dict[str, bool] = {}
        self.knockouts: dict[str, str] = {}
        """The condition of each knock-out rule, by its name."""
        if isinstance(policy := self._function, Policy) and policy.decline_if and self.gets_frames:
            self._take_over_knockouts(policy)
        self.conditions: dict[str, Expression] = parse_knockouts(self.knockouts, codec)
        """The same rules, as functions of encoded points."""
        self._has_labels = self.has("predict")
        self.has_probabilities = self.is_network or self.gives("predict_proba")
        if not (self.is_direct or self.is_network or self.is_regressor):
            self._try_own_output()
        self.classes: tuple[Any, ...] = () if self.is_regressor else self._classes(labels)

    def with_target(self, target: Target, threshold: float | None = None) -> Model:
        """The same model with a desired outcome, which `accepts`, `margin` and `score` need."""
        aimed = copy.copy(self)
        aimed.threshold = threshold
        if isinstance(target, tuple):
            aimed.desired_range = target
        else:
            aimed.favorable = tuple(sorted(target)) if isinstance(target, frozenset) else (target,)
        return aimed

    def target_of(self, argument: str, labels: Any, find: Callable[[str, Any], int]) -> Target:
        """The target that one label or a list of labels names. `find` gives a label's position."""
        if not pd.api.types.is_list_like(labels) or isinstance(labels, Mapping):
            return find(argument, labels)
        found = frozenset(find(argument, label) for label in labels)
        if not 0 < len(found) < len(self.classes):
            raise InputError(
                f"{argument}={labels!r} names {'all' if found else 'none'} of the model's classes "
                f"[{some(self.classes)}]. Name at least one, and leave at least one out."
            )
        return found

    def is_favorable(self, positions: Any) -> BoolArray:
        """Whether each position in `classes`, such as an answer of `predict`, is a desired one."""
        matches: BoolArray = np.equal.outer(positions, self.favorable).any(axis=-1)
        return matches

    @property
    def target(self) -> Target:
        """What `with_target` was given."""
        return self.desired_range or frozenset(self.favorable)

    @property
    def desired(self) -> Any:
        """The desired outcome as the user names it: a label, a list of labels, or (low, high)."""
        labels = [self.classes[at] for at in self.favorable]
        return self.desired_range or (labels[0] if len(labels) == 1 else labels)

    def outcomes(self, accepted: FloatArray) -> list[Any]:
        """The label that a classifier gives each of these accepted points."""
        if len(self.favorable) == 1:
            return [self.desired] * len(accepted)
        return [self.classes[at] for at in self.predict(accepted)]

    def with_codec(self, codec: Codec) -> Model:
        """The same model for points in another encoding, such as one with more categories."""
        other = copy.copy(self)
        other.codec, other.conditions = codec, parse_knockouts(self.knockouts, codec)
        return other

    def with_quick_steps(self, wanted: bool = True) -> Model:
        """The same model, which answers sooner where it can. No last check asks this one."""
        other = copy.copy(self)
        other.quick = self._shared.get("quick", self._quick_pipeline) if wanted else None
        return other

    def without_knockouts(self) -> Model:
        """The same model, deciding by its score alone."""
        other = copy.copy(self)
        other.knockouts, other.conditions = {}, {}
        return other

    def declining_others(self) -> Model:
        """The same model, whose knock-outs give the undesired class unless the user named one."""
        other = copy.copy(self)
        if not self._declined_is_named:
            other.declined = int(self.favorable == (0,))
        return other

    def gives(self, method: str) -> bool:
        """Whether the estimator has a method that works. Only `predict` has to."""
        if method not in self._working:
            # Without `predict`, the probabilities decide, and their failure is an error.
            optional = self.has(method) and self._has_labels and self._function is None
            self._working[method] = self.has(method)
            if optional and method != "predict":
                try:
                    self._on_example(Model._numbers, method)
                except ModelError:
                    self._working[method] = False
        return self._working[method]

    def output(self, method: str, points: FloatArray) -> FloatArray:
        """The numbers that one of the estimator's methods gives, with a row for each point."""
        return self._in_batches(partial(self._numbers, method), points)

    @property
    def reading(self) -> Reading:
        """The fitted estimator's insides, or `Unreadable`. All copies of a model read it once."""
        if isinstance(reading := self._shared.get("reading", self._reading_or_reason), str):
            raise Unreadable(reading)
        return reading

    def estimator_frame(self, points: FloatArray) -> pd.DataFrame:
        """The points with the columns that `estimator` gets, in its order."""
        return self.codec.decode(points)[self.columns(self.codec.columns)]

    def knocked_out(self, points: FloatArray) -> BoolArray:
        """For each point, whether each of `knockouts` applies."""
        return applying(self.conditions, points)

    def predict(self, points: FloatArray) -> NDArray[Any]:
        """Each point's position in `classes`, or a regressor's value."""
        answers = self._in_batches(self._predict, points)
        if self.knockouts:
            return np.where(self.knocked_out(points).any(axis=1), self.declined, answers)
        return answers

    def probabilities(self, points: FloatArray) -> FloatArray:
        """One column for each class. A network's raw outputs are scaled to add up to 1."""
        return self._in_batches(self._probabilities, points)

    def class_scores(self, points: FloatArray) -> FloatArray:
        """One column for each class, on the scale where features add up best: log-odds."""
        return self._in_batches(self._class_scores, points)

    def accepts(self, points: FloatArray) -> BoolArray:
        """Whether the model's own `predict` gives each point the desired outcome."""
        accepted = self._in_batches(self._accepts, points).astype(bool, copy=False)
        if self.knockouts:
            accepted[self.knocked_out(points).any(axis=1)] = self.declined in self.favorable
        return accepted

    def margin(self, points: FloatArray) -> FloatArray:
        """A guide for the search that rises with acceptance. It never decides."""
        margin = self._in_batches(self._margin, points)
        if not self.knockouts:
            return margin
        depth = depth_within(self.conditions, points)
        # Inside a knock-out, a score beyond the cut-off is no gain, and a shallower depth is.
        inside = depth if self.declined in self.favorable else np.minimum(margin, 0) - depth
        return np.where(depth > 0, inside, margin)

    def score(self, points: FloatArray) -> FloatArray:
        """What to show a reader: the target's probability, a regressor's value, or the margin.

        Like `probabilities` and `class_scores`, it is the estimator's own and ignores knock-outs.
        """
        if self.is_regressor:
            return self.predict(points)
        if not self.has_probabilities:
            return self._in_batches(self._margin, points)
        return self._in_batches(self._target_probability, points)

    def _in_batches(
        self, ask: Callable[[FloatArray], NDArray[Any]], points: FloatArray
    ) -> NDArray[Any]:
        batches = slices(len(points), len(self.codec.columns), _CELLS_PER_CALL, least=2_000)
        parts = [ask(points[batch]) for batch in batches]
        return np.concatenate(parts) if parts else np.zeros(0)

    def _reading_or_reason(self) -> Reading | str:
        try:
            return self.read(self.estimator_frame(self.example))
        except Unreadable as doubt:
            return str(doubt)

    def _quick_pipeline(self) -> QuickPipeline | None:
        own, other = self.with_quick_steps(False), self.with_quick_steps(False)
        other.quick = self.quick_pipeline(self.estimator_frame(self.example))
        if other.quick is None:
            return None
        # A proof rests on the points that were rejected, and no last check asks about those again.
        method = "predict_proba" if self.has_probabilities else "predict"
        with suppress(ModelError):
            theirs, ours = (one._call(method, self._extremes) for one in (own, other))
            if np.array_equal(theirs, ours):
                return other.quick
        return None

    def _take_over_knockouts(self, policy: Policy) -> None:
        """Apply a policy's knock-outs to encoded points, which is quicker than to frames."""
        if self.is_regressor:
            raise InputError(
                "model has decline_if and model_type='regressor', but a knock-out gives a class. "
                "Leave one of them out."
            )
        self.knockouts = dict(policy.decline_if)
        self.declined, self._declined_is_named = policy.declined or 0, policy.declined is not None
        self._model.model = self._function = policy.without_knockouts()

    def _accepts(self, points: FloatArray) -> BoolArray:
        if self.desired_range is not None:
            return self._margin(points) >= 0
        likely: Any = True
        if self.threshold is not None:
            likely = self._target_probability(points) >= self.threshold
        if self.is_network:
            chosen = self._lead(self._outputs(points)) > _NETWORK_NOISE
        else:
            chosen = self.is_favorable(self._predict(points))
        accepted: BoolArray = chosen & likely
        return accepted

    def _margin(self, points: FloatArray) -> FloatArray:
        if self.desired_range is not None:
            values, (low, high) = self._predict(points), self.desired_range
            inside: FloatArray = np.minimum(values - low, high - values)
            return inside
        return self._lead(self._class_scores(points))

    def _lead(self, scores: FloatArray) -> FloatArray:
        """The best score of a desired class less the best of the other classes."""
        others = [at for at in range(scores.shape[1]) if at not in self.favorable]
        lead: FloatArray = scores.T[list(self.favorable)].max(axis=0) - scores.T[others].max(axis=0)
        return lead

    def _target_probability(self, points: FloatArray) -> FloatArray:
        total: FloatArray = self._probabilities(points)[:, self.favorable].sum(axis=1)
        return total

    def _predict(self, points: FloatArray) -> NDArray[Any]:
        if self.is_regressor:
            return self._numbers("predict", points).reshape(len(points))
        if self.has_probabilities and not self._has_labels:
            best: NDArray[np.intp] = self._outputs(points).argmax(axis=1)
            return best
        labels = self._call("predict", points).reshape(-1)
        found = positions(labels, (0, 1) if self.answers_by_position else self.classes)
        if len(found) != len(points) or (found < 0).any():
            raise ModelError(
                f"model's predict returned {plain(labels[np.argmin(found)])!r} among "
                f"{len(found):,} answers for {len(points):,} rows. It must return one of "
                f"[{some(self.classes)}] for each row; for a regressor, set model_type='regressor'."
                f" {USE_AS_MODEL}"
            )
        return found

    def _outputs(self, points: FloatArray) -> FloatArray:
        """One column for each class. A network's per-class outputs are taken as they come."""
        output = self._numbers("predict_proba", points)
        if output.shape[1] > 1:
            return output
        if ((output < 0) | (output > 1)).any():
            raise ModelError(
                f"model returned {output.flat[np.abs(output - 0.5).argmax()]:g}, but a "
                "classifier's single output must be a probability. End the network with a sigmoid."
            )
        return np.hstack([1 - output, output])

    def _probabilities(self, points: FloatArray) -> FloatArray:
        scores = self._outputs(points)
        return softmax(scores, axis=1) if self._are_raw(scores) else scores

    def _class_scores(self, points: FloatArray) -> FloatArray:
        if len(self.classes) == 2 and self.gives("decision_function"):
            half = self._numbers("decision_function", points) / 2
            return np.hstack([-half, half]) if half.shape[1] == 1 else 2 * half
        if self.has_probabilities:
            scores = self._outputs(points)
            if self._are_raw(scores):
                return scores
            return np.log(np.where(scores > 0, scores, _NO_VOTES))
        if self.gives("decision_function"):
            scores = self._numbers("decision_function", points)
            if scores.shape[1] == len(self.classes):
                return scores
        votes: FloatArray = np.eye(len(self.classes))[self._predict(points)]
        return votes

    def _are_raw(self, scores: FloatArray) -> bool:
        return self.is_network and not np.allclose(scores.sum(axis=1), 1, atol=1e-3)

    def _try_own_output(self) -> None:
        """Learn what the user's `get_output` gives, since it may lack or ignore `model_score`."""
        self._has_labels, answers = True, {}
        for method in ("predict_proba", "predict"):
            with suppress(ModelError):
                answers[method] = self._on_example(Model._call, method)
        scores, labels = answers.get("predict_proba"), answers.get("predict")
        if scores is not None:
            self.has_probabilities = scores.dtype.kind == "f" or scores.size > len(scores)
        self._has_labels = (
            labels is not None
            and labels.size == len(labels)
            and (scores is None or not np.array_equal(labels, scores))
        )

    def _classes(self, labels: pd.Series | None) -> Any:
        if (declared := self.declared_classes) is not None:
            return declared
        seen = [] if labels is None else in_order(labels.dropna().unique())
        if self.answers_by_position:
            return tuple(seen) if len(seen) == 2 else (0, 1)
        count = self._on_example(Model._outputs).shape[1] if self.has_probabilities else len(seen)
        return tuple(seen if len(seen) == count > 1 else range(max(count, 2)))

    def _on_example(self, ask: Callable[..., NDArray[Any]], *arguments: str) -> NDArray[Any]:
        """The answer of one of this class's methods about the example."""
        with suppress(ModelError):
            return ask(self, *arguments, self.example)
        # A model with a strict signature takes only the floats that it was trained on.
        strict = self.with_codec(self.codec.in_training_types() or self.codec)
        return ask(strict, *arguments, self.example)

    def _numbers(self, method: str, points: FloatArray) -> FloatArray:
        output = self._call(method, points)
        if output.dtype.kind not in "biuf" or output.shape[:1] != (len(points),):
            raise ModelError(
                f"model's {method} returned {output.dtype} values of shape {output.shape} for "
                f"{len(points):,} rows. It must return numbers for each row."
            )
        numbers = output.astype(np.float64, copy=False).reshape(len(points), -1)
        if np.isnan(numbers).any():
            raise ModelError(
                f"model returned NaN for {np.isnan(numbers).any(axis=1).sum():,} of "
                f"{len(points):,} rows. Make it answer for every row that the rules allow, "
                "or narrow them with Rules(bounds=...)."
            )
        return np.clip(numbers, -1e200, 1e200)

    def _call(self, method: str, points: FloatArray) -> NDArray[Any]:
        rows = self.codec.decode(points) if self.quick is None else _columns(self.codec, points)
        return self.call(method if self._has_labels or self.is_direct else "predict_proba", rows)


def _columns(codec: Codec, points: FloatArray) -> Columns:
    """The points for a quick pipeline, in which a category that training has keeps its codes."""
    columns: Columns = {}
    by_field = np.ascontiguousarray(points.T)
    spans = zip(by_field.min(axis=1).tolist(), by_field.max(axis=1).tolist(), strict=True)
    for field, values, (low, high) in zip(codec.fields, by_field, spans, strict=True):
        # The codes of a ranked category may skip levels that no training row has.
        if isinstance(field, Category) and not field.ranked and 0 <= low <= high < len(field.typed):
            columns[field.name] = Coded(field.typed, values.astype(np.intp))
        else:
            columns |= field.decode(values)
    return columns
