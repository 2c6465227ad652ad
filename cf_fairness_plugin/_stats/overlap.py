"""Tell whether two tables hold the same people, given that different people can have equal rows."""

from __future__ import annotations

import numpy as np
import pandas as pd

from cf_fairness_plugin._core.arrays import BoolArray, IntArray

_BY_CHANCE = 1e-4
"""Equal rows are taken for an overlap only if chance gives so many less often than this."""
_DEPENDENCE = 1_000
"""Related columns are taken to make equal rows at most this many times as likely."""
_SPLITS, _DEVIATIONS = 100, 4
"""Chance hardly ever lies this many standard deviations from the mean of this many splits."""


def copies_of(others: pd.DataFrame, rows: pd.DataFrame, *, rare: float | None = None) -> BoolArray:
    """Which of `rows` are copies of `others`, which has the same columns.

    Every equal row is a copy if at most the share `rare` of `others` equal one another. Failing
    that, the index decides if it names people. Otherwise, if more rows are equal than chance
    explains, each of `others` has one copy.
    """
    hashes = [pd.util.hash_pandas_object(table, index=False) for table in (others, rows)]
    values, kinds = np.unique(np.concatenate(hashes), return_inverse=True)
    theirs, ours = kinds[: len(others)], kinds[len(others) :]
    their_counts, our_counts = (np.bincount(own, minlength=len(values)) for own in (theirs, ours))
    equal: BoolArray = their_counts[ours] > 0
    repeated = their_counts[theirs] > 1
    if not equal.any() or (rare is not None and repeated.mean() <= rare):
        return equal
    if (named := _named_alike(pd.Series(theirs, others.index), pd.Series(ours, rows.index))).any():
        return named
    overlaps = _too_many_equal(others, int(repeated.sum()), equal)
    overlaps = overlaps or _match_too_well(their_counts, our_counts)
    turn = pd.Series(ours).groupby(ours).cumcount().to_numpy()
    copies: BoolArray = overlaps & (turn < their_counts[ours])
    return copies


def _named_alike(theirs: pd.Series, ours: pd.Series) -> BoolArray:
    """Our rows that have one of their index labels, or none unless the index names people.

    It does so if all rows that have one of their labels, in either table, equal one another.
    An index that was reset, or one of groups, fails that.
    """
    kind_of = dict(theirs.items())
    shared = np.array([label in kind_of for label in ours.index], dtype=bool)
    named = (*theirs.items(), *ours[shared].items())
    return shared if all(kind_of[label] == kind for label, kind in named) else np.zeros_like(shared)


def _too_many_equal(others: pd.DataFrame, repeated: int, equal: BoolArray) -> bool:
    """Whether more rows are `equal` to one of `others` than its own `repeated` rows explain.

    This finds even one copy in a table whose rows seldom repeat.
    """
    from scipy.stats import nbinom

    size = len(others)
    counts = (others[name].value_counts(dropna=False) for name in others)
    if_unrelated = size**2 * np.prod([(own * (own - 1) / size**2).sum() for own in counts])
    # Each pair of equal rows shows how often chance makes one. Half a pair more is allowed for,
    # unless the columns have so many values that chance could make none.
    pairs = repeated / 2 + np.clip(_DEPENDENCE * if_unrelated, 1e-9, 0.5)
    return bool(nbinom.sf(equal.sum() - 1, pairs, size / (size + 2 * len(equal))) < _BY_CHANCE)


def _match_too_well(theirs: IntArray, ours: IntArray) -> bool:
    """Whether the tables match row for row far better than if their rows were dealt out anew.

    This finds a large overlap in tables whose rows often repeat. Both count each distinct row.
    """
    together, smaller = theirs + ours, int(min(theirs.sum(), ours.sum()))
    repeats = together[together > 1]
    piles, rng = np.append(repeats, (together == 1).sum()), np.random.default_rng(0)
    dealt = (rng.multivariate_hypergeometric(piles, smaller)[:-1] for _ in range(_SPLITS))
    matched = [np.minimum(own, repeats - own).sum() for own in dealt]
    # One row is a standard deviation at least, since the splits may all have missed a rare event.
    by_chance = np.mean(matched) + _DEVIATIONS * max(float(np.std(matched)), 1)
    return bool(np.minimum(theirs, ours).sum() > by_chance)
