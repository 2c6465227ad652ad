"""The forms that every readable model is put in, whatever its library."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

SINGLE = float(np.finfo(np.float32).eps)
DOUBLE = float(np.finfo(np.float64).eps)


class Unreadable(Exception):
    """The model cannot be read with certainty. The message says why, as a clause."""


@dataclass(frozen=True)
class Input:
    """One input of the final estimator, as a function of one column of the user's frame."""

    column: int
    monotone: bool = True
    knots: Floats | None = None
    """If given, the input is constant between these values of the column."""
    line: tuple[float, float] | None = (1.0, 0.0)
    """Its slope and intercept, up to rounding, if it is linear in the column."""
    partial: bool = False
    """Whether it is NaN for low values of the column, as a logarithm is."""


@dataclass(frozen=True)
class Trees:
    """The nodes of all trees, end to end. The raw score is the sum of one leaf from each tree.

    A row goes left where its input is at most `threshold`, or is one of the node's `categories`.
    """

    roots: Ints
    left: Ints
    """Negative at a leaf."""
    right: Ints
    input: Ints
    threshold: Floats
    missing_left: NDArray[np.bool_]
    value: Floats
    categories: Mapping[int, Ints] = field(default_factory=dict)
    blanks: Mapping[int, tuple[float, float]] = field(default_factory=dict)
    """For some inputs: the values above the first and up to the second count as missing."""

    @classmethod
    def of(cls, trees: Sequence[Mapping[str, Any]]) -> Trees:
        """Join trees that each number their nodes from zero, with the root first."""
        sizes = [len(tree["left"]) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        shift = np.repeat(roots, sizes)

        def joined(name: str, dtype: Any) -> Any:
            return np.concatenate([tree[name] for tree in trees]).astype(dtype)

        left, right = joined("left", np.intp), joined("right", np.intp)
        return cls(
            roots,
            np.where(left < 0, -1, left + shift),
            np.where(left < 0, -1, right + shift),
            joined("input", np.intp),
            joined("threshold", np.float64),
            joined("missing_left", bool),
            joined("value", np.float64),
            {
                int(root + node): np.asarray(codes, dtype=np.intp)
                for root, tree in zip(roots, trees, strict=True)
                for node, codes in tree.get("categories", {}).items()
            },
        )


Link = Literal["logistic", "vote", "sign", "identity", "exp"]
"""From the raw score to the output. A classifier's second class has the probability
``expit(raw)`` or ``(1 + raw) / 2``, or with "sign" none that is known."""


@dataclass(frozen=True)
class Estimator:
    """A final estimator: its raw score is `bias` plus trees or a weighted sum of its inputs."""

    terms: Trees | Floats
    bias: float
    link: Link
    numbers: Callable[[Any], Any]
    """Turns what the estimator is given into its inputs, as a dense or sparse matrix."""
    precision: float = DOUBLE
    """The relative error of one addition."""
    scale: float = 1.0
    """The raw score is multiplied by this before the link."""
    sources: Sequence[int] | None = None
    """The given column behind each input, where they differ."""
    tabulated: Iterable[int] = ()
    """The inputs that follow no order of their column's values."""


Reader = Callable[[Any, Any], Estimator]
"""Reads a fitted estimator, given an example of its input."""


def for_both_tasks(families: Mapping[str, Reader]) -> dict[str, Reader]:
    """Each reader under the names of its family's classifier and regressor."""
    tasks = "Classifier", "Regressor"
    return {family + task: reader for family, reader in families.items() for task in tasks}


def kind_of(fitted: Any) -> str:
    """The library and class of an object, such as ``sklearn.Pipeline``.

    A user's subclass has its own module, so it never passes for the class that it changes.
    """
    kind = f"{type(fitted).__module__.partition('.')[0]}.{type(fitted).__name__}"
    methods = ("predict", "predict_proba", "decision_function", "transform")
    if replaced := [name for name in methods if name in getattr(fitted, "__dict__", ())]:
        raise Unreadable(f"its {type(fitted).__name__} has had {replaced[0]} replaced")
    return kind


def before_rounding(threshold: Any, *, strict: bool = False) -> Floats:
    """The largest double that, rounded to 32 bits, is at most (or below) each threshold."""
    with np.errstate(over="ignore", invalid="ignore"):
        threshold = np.asarray(threshold, dtype=np.float64)
        below = threshold.astype(np.float32)
        over = below >= threshold if strict else below > threshold
        below = np.where(over, np.nextafter(below, np.float32(-np.inf)), below)
        middle = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
        stays = middle.astype(np.float32) == below
        return np.asarray(np.where(stays, middle, np.nextafter(middle, -np.inf)))


def as_given(given: Any) -> Any:
    """The numbers of a frame or an array, in the type that they come in."""
    if hasattr(given, "columns"):
        return given.to_numpy(dtype=np.float64, na_value=np.nan)
    return given


def set_bits(words: Any) -> Ints:
    """The positions of the bits that are set in a row of 32-bit words."""
    octets = np.asarray(words).astype("<u4").view(np.uint8)
    return np.flatnonzero(np.unpackbits(octets, bitorder="little"))


@contextmanager
def any_doubt() -> Iterator[None]:
    """Another version of a library may differ in any way, and then its model is a black box."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Unreadable:
        raise
    except Exception as error:
        raise Unreadable(f"reading it raised {type(error).__name__}: {error}") from error
