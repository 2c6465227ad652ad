"""`Data` gives back the exact rows that it has, and keeps nothing of any other."""

import copy
import pickle
from decimal import Decimal

import dice_ml
import numpy as np
import pandas as pd
import pytest

import cf_fairness_plugin as cfp
from builders import Formula, found, jobs, wrap
from cf_fairness_adapters.data import INFERRED, LOST, exact_rows, given_ranges

NUMBERS = ["cents", "unrounded", "stamp", "huge", "short", "single", "half", "imputed"]


def awkward(rows=300, seed=0):
    rng = np.random.default_rng(seed)

    def among(*values):
        return pd.Series(values, dtype=object).take(rng.integers(0, len(values), rows)).to_numpy()

    columns = {
        "cents": rng.uniform(0, 9_000, rows).round(2),
        "unrounded": rng.normal(size=rows) * 10.0 ** rng.integers(-60, 30, rows),
        "stamp": 1e14 + rng.integers(0, 99, rows),
        "huge": rng.integers(-(2**50), 2**50, rows),
        "short": rng.integers(0, 99, rows, dtype="int8"),
        "single": rng.random(rows, dtype="float32"),
        "half": rng.random(rows).astype("float16"),
        "imputed": among(1.0, 2.0, np.nan, 1 / 3).astype(float),
        "code": rng.integers(0, 4, rows, dtype="int16"),
        "flag": rng.random(rows) < 0.5,
        "rate": among(0.1, 2.0, np.nan).astype(float),
        "text": pd.Series(among("a", "None", None, "nan", np.nan, 1, "1"), dtype=object),
        "string": pd.array(among("a", "<NA>", None), "string"),
        "nullable": pd.array(among(1, 2, None), "Int64"),
        "band": pd.cut(rng.random(rows), [0.1, 0.5, 1, 2]),
        "ranked": pd.Categorical(among(3, 1, None), [3, 2, 1], ordered=True),
        "day": pd.to_datetime(rng.integers(0, 900, rows), unit="D", utc=True),
        "money": among(Decimal("1.50"), Decimal("2")),
    }
    return pd.DataFrame(columns).assign(y=0)


def data_of(table, numbers=NUMBERS):
    return wrap(table, object(), numbers)[0]


def assert_exact(data, expected):
    found, expected = exact_rows(data), expected.drop(columns="y")
    pd.testing.assert_frame_equal(found, expected, check_exact=True)
    assert found.map(repr).equals(expected.map(repr))


def size_of(data):
    """The bytes that the plugin adds to a pickle."""
    return len(pickle.dumps(getattr(pickle.loads(pickle.dumps(data)), LOST)))


EDITS = {
    "none": lambda t: t,
    "sliced": lambda t: t[200:],
    "filtered": lambda t: t[t.short > 50].reset_index(drop=True),
    "reordered": lambda t: t.sample(frac=1, random_state=0).reset_index(drop=True),
    "resampled": lambda t: t.sample(50, replace=True, random_state=0),
}


@pytest.mark.parametrize("edit", EDITS)
def test_the_rows_that_data_has_come_back_exactly(edit):
    table = awkward()
    data = data_of(table)
    data.data_df = EDITS[edit](data.data_df)
    assert_exact(pickle.loads(pickle.dumps(data)), EDITS[edit](table))
    assert len(getattr(data, LOST)["remainders"]) == data.data_df.huge.nunique()
    assert given_ranges(data) == {}


@pytest.mark.parametrize("index", [range(300), [0] * 300])
def test_rows_that_dice_makes_alike_stay_apart(index):
    table = awkward()[["stamp", "y"]].set_axis(index)
    data = data_of(table, ["stamp"])
    assert data.data_df.stamp.nunique() == 1
    assert_exact(data, table)
    data.data_df = data.data_df[:100]
    assert_exact(data, table[:100])


@pytest.mark.parametrize(
    "remove",
    [
        lambda data: setattr(data, "data_df", data.data_df[:0]),
        lambda data: setattr(data, "data_df", None),
        lambda data: setattr(data, "data_df", data_of(awkward(seed=1)).data_df),
        lambda data: data.data_df.drop(index=data.data_df.index, inplace=True),
        lambda data: delattr(data, "data_df"),
    ],
)
@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_nothing_is_kept_of_rows_that_were_removed(remove):
    data = data_of(awkward())
    twin = copy.copy(data)
    twin.data_df = data.data_df.copy()
    remove(data)
    assert getattr(copy.deepcopy(data), LOST)["remainders"].empty
    assert_exact(twin, awkward())


def test_an_ordinary_table_adds_the_same_few_bytes_at_any_size():
    def ordinary(rows):
        table = jobs(rows).assign(note=[f"n{at}" for at in range(rows)], code=np.arange(rows))
        return data_of(table.assign(day=pd.to_datetime(table.code, unit="D")), ["age", "income"])

    assert size_of(ordinary(2_000)) == size_of(ordinary(200))


def test_a_pickled_data_does_not_need_the_plugin():
    pickled = pickle.dumps(data_of(awkward(20)))
    for name in (LOST, INFERRED):
        pickled = pickled.replace(name.encode(), b"")
    assert b"cf_fairness" not in pickled


def test_the_rows_that_replace_datas_own_are_the_training_rows():
    table = jobs()
    data, model = wrap(table, Formula("age > 60"))
    data.data_df = table[table.age < 55]
    assert_exact(data, table[table.age < 55])
    dice = dice_ml.Dice(data, model, method="counterfair")
    with pytest.raises(cfp.InputError, match="No counterfactuals found"):
        dice.generate_counterfactuals(table[:1].assign(age=30), 1)
    data.permitted_range["age"] = [20, 65]
    assert found(dice.generate_counterfactuals(table[:1].assign(age=30), 1)).age[0] == 61


def test_wrapped_integers_that_can_no_longer_be_traced_are_refused():
    data = data_of(awkward())
    data.data_df = data.data_df.assign(cents=np.float32(0))
    with pytest.raises(cfp.InputError, match=r"'huge' holds numbers too large.*new dice_ml\.Data"):
        exact_rows(data)
