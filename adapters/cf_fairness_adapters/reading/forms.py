"""The forms that every readable model is put in, whatever its library."""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cf_fairness_adapters.estimators import replaced_method

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

SINGLE = float(np.finfo(np.float32).eps)
DOUBLE = float(np.finfo(np.float64).eps)

_VERSIONS = {"optbinning": ("0.20", "2"), "interpret": ("0.6", "1"), "imblearn": ("0.13", "1")}
"""For the libraries that are read from their attributes: the first known version, and the first
that may be laid out in another way."""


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
    name: Any = None
    """The column's name, for as long as steps are given it in a frame under that name."""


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

    @classmethod
    def added(cls, parts: Sequence[Trees]) -> Trees:
        """Trees whose sum is that of all these. Those that split alike share their nodes."""
        first = parts[0]
        if all(part.left is first.left for part in parts):
            return replace(first, value=np.sum([part.value for part in parts], axis=0))
        joined = cls.of([vars(part) for part in parts])
        roots = [start + part.roots for start, part in zip(joined.roots, parts, strict=True)]
        blanks = {at: blank for part in parts for at, blank in part.blanks.items()}
        return replace(joined, roots=np.concatenate(roots), blanks=blanks)

    def shifted(self, count: int) -> Trees:
        """The same trees, where `count` other inputs come before theirs."""
        blanks = {at + count: blank for at, blank in self.blanks.items()}
        return replace(self, input=self.input + count, blanks=blanks)


def grid_tree(inputs: Sequence[int], edges: Sequence[Floats], values: Floats) -> dict[str, Any]:
    """A balanced tree for a table of `values`, with an axis for each input and a last for classes.

    Along an axis, the table has an entry for the values up to each of its rising `edges`, one for
    all higher values, and one for a missing value.
    """
    # No number is above the last threshold, so only a missing value goes right at every split.
    thresholds = [np.append(one, np.inf) for one in edges]
    for along, own in enumerate(thresholds):
        differs = np.moveaxis(np.diff(values, axis=along) != 0, along, 0).reshape(len(own), -1)
        kept = differs.any(axis=1)
        thresholds[along], values = own[kept], values.compress(np.append(kept, True), axis=along)
    padded = np.zeros((len(inputs), max(values.shape[:-1])))
    for row, own in zip(padded, thresholds, strict=True):
        row[: len(own)] = own
    count_changes = _change_counter(values)

    # Each level of the tree is a list of boxes in the table, from `low` to just before `high`.
    low, high = np.zeros((1, len(inputs)), dtype=np.intp), np.array([values.shape[:-1]])
    levels, count = [], 0
    while len(low):
        widths = (high - low) * (count_changes(low, high) > 0)
        inner, axis, at = widths.any(axis=1), widths.argmax(axis=1), np.arange(len(low))
        middle = (low[at, axis] + high[at, axis]) // 2
        count += len(low)
        left = np.where(inner, count + 2 * np.cumsum(inner) - 2, -1)
        levels.append((left, axis, padded[axis, middle - 1], values[tuple(low.T)]))
        low, high = (np.repeat(ends[inner], 2, axis=0) for ends in (low, high))
        lefts = np.arange(0, len(low), 2)
        high[lefts, axis[inner]] = low[lefts + 1, axis[inner]] = middle[inner]
    left, axis, threshold, value = map(np.concatenate, zip(*levels, strict=True))
    return {
        "left": left,
        "right": left + 1,
        "input": np.asarray(inputs)[axis],
        "threshold": threshold,
        "missing_left": np.zeros(len(left), dtype=bool),
        "value": np.where(left[:, None] < 0, value, 0),
    }


def _change_counter(values: Floats) -> Callable[[Ints, Ints], Ints]:
    """A function that counts, for boxes in a table, the changes of value along each axis."""
    axes = range(values.ndim - 1)
    totals = []
    for axis in axes:
        total = (np.diff(values, axis=axis) != 0).any(axis=-1)
        for other in axes:
            total = np.insert(total.cumsum(axis=other), 0, 0, axis=other)
        totals.append(total)

    def count(low: Ints, high: Ints) -> Ints:
        counts = np.zeros(low.shape, dtype=np.intp)
        for axis, total in enumerate(totals):
            last = high - np.eye(len(axes), dtype=np.intp)[axis]
            for corner in product((False, True), repeat=len(axes)):
                counts[:, axis] += (-1) ** sum(corner) * total[tuple(np.where(corner, low, last).T)]
        return counts

    return count


@dataclass(frozen=True)
class Sum:
    """A raw score: `bias` plus trees, or plus a weighted sum of the inputs."""

    terms: Trees | Floats
    bias: float

    @property
    def largest(self) -> float:
        """A limit on the score's size. A weighted sum has none."""
        if not isinstance(trees := self.terms, Trees):
            return np.inf
        leaves = np.where(trees.left < 0, np.abs(trees.value), 0)
        return abs(self.bias) + float(np.maximum.reduceat(leaves, trees.roots).sum())


def sums_by_class(trees: Trees, biases: Any) -> tuple[Sum, ...]:
    """One sum for each class, from trees whose leaves have a value for each."""
    values = trees.value.reshape(len(trees.value), -1).T
    biases = np.broadcast_to(np.ravel(biases), len(values))
    return tuple(
        Sum(replace(trees, value=np.ascontiguousarray(value)), float(bias))
        for value, bias in zip(values, biases, strict=True)
    )


Link = Literal["logistic", "softmax", "vote", "sign", "identity", "exp"]
"""How raw scores become the output. With one score, a classifier's second class has the
probability ``expit(raw)`` or, for a "vote", ``(1 + raw) / 2``. With a score for each class, the
probabilities are their "softmax" or, for a "vote", the scores. With "sign", none are known."""


@dataclass(frozen=True)
class Estimator:
    """A final estimator, which has one raw score or else predicts the class with the highest."""

    sums: tuple[Sum, ...]
    link: Link
    numbers: Callable[[Any], Any]
    """Turns what the estimator is given into its inputs, as a dense or sparse matrix."""
    precision: float = DOUBLE
    """The relative error of one addition."""
    scale: float = 1.0
    """A raw score is multiplied by this before the link."""
    sources: Sequence[int] | None = None
    """The given column behind each input, where they differ."""
    tabulated: Mapping[int, Floats | None] = field(default_factory=dict)
    """The inputs that treat their column as categories, and the categories if numeric."""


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
    library, name = type(fitted).__module__.partition(".")[0], type(fitted).__name__
    if replaced := replaced_method(fitted):
        raise Unreadable(f"its {name} has had {replaced} replaced")
    if library in _VERSIONS:
        version = sys.modules[library].__version__
        first, own, beyond = (
            list(map(int, re.findall(r"\d+", text)))
            for text in (_VERSIONS[library][0], version, _VERSIONS[library][1])
        )
        if not first <= own < beyond:
            raise Unreadable(f"its {name} is from {library} {version}, a version that is not known")
    return f"{library}.{name}"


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
    """The numbers of any kind of frame as doubles, or an array or a sparse matrix as it is."""
    if isinstance(given, pd.DataFrame):
        return given.to_numpy(dtype=np.float64, na_value=np.nan)
    return np.asarray(given, dtype=np.float64) if hasattr(given, "columns") else given


def columns_of(given: Any, positions: Sequence[int]) -> Any:
    """Some columns of any kind of frame, of an array or of a sparse matrix, as dense numbers."""
    if isinstance(given, pd.DataFrame):
        return as_given(given.iloc[:, list(positions)])
    if not len(positions):
        return np.zeros((given.shape[0], 0))
    chosen = given.toarray() if hasattr(given, "toarray") else given
    return np.asarray(chosen[:, list(positions)], dtype=np.float64)


def set_bits(words: Any) -> Ints:
    """The positions of the bits that are set in a row of 32-bit words."""
    octets = np.asarray(words).astype("<u4").view(np.uint8)
    return np.flatnonzero(np.unpackbits(octets, bitorder="little"))


@contextmanager
def any_doubt() -> Iterator[None]:
    """Turn any error into `Unreadable`, since another version of a library may differ anywhere."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Unreadable:
        raise
    except Exception as error:
        raise Unreadable(f"reading it raised {type(error).__name__}: {error}") from error
