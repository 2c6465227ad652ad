"""Copies are told from people who are equal by chance, whatever the tables' index."""

import numpy as np
import pandas as pd
import pytest

from cf_fairness_plugin._stats.overlap import copies_of

INDEXES = {
    "kept": lambda rows: rows,
    "reset": lambda rows: rows.reset_index(drop=True),
    "sorted and reset": lambda rows: rows.sort_values(list(rows), ignore_index=True),
    "constant": lambda rows: rows.set_axis([0] * len(rows)),
    "of a column": lambda rows: rows.set_axis(rows[0].to_numpy()),
}


def people(share, seed=0):
    """Counts, of which this share is zero. The higher it is, the more rows repeat."""
    return pd.DataFrame(np.random.default_rng(seed).geometric(share, (3_000, 4)) - 1)


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
@pytest.mark.parametrize("share", [0.05, 0.4, 0.97])
def test_other_people_are_never_copies(share, index):
    for seed in range(5):
        table = people(share, seed)
        for cut in (300, 1_500):
            assert not copies_of(index(table[:cut]), index(table[cut:])).any()


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
@pytest.mark.parametrize("share", [0.05, 0.4])
def test_a_table_that_holds_the_others_loses_just_those(share, index):
    table = people(share)
    rows = index(table)
    left = rows[~copies_of(index(table[2_000:]), rows)]
    assert sorted(left.to_numpy().tolist()) == sorted(table[:2_000].to_numpy().tolist())


def test_an_index_that_names_people_finds_a_few_copies_among_many_equal_rows():
    table = people(0.97)
    rows = table[997:]
    assert rows.index[copies_of(table[:1_000], rows)].tolist() == [997, 998, 999]


def test_an_index_still_names_people_who_were_drawn_twice():
    table = people(0.4).sample(2_000, replace=True, random_state=0)
    others, rows = table[:1_400], table[1_400:]
    assert (copies_of(others, rows) == rows.index.isin(others.index)).all()
