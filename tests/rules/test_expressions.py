"""The text of a rule means what it says, in every column type."""

import numpy as np
import pandas as pd
import pytest

import cf_fairness_plugin as cfp
from builders import wrap
from cf_fairness_plugin._prepare import prepare
from cf_fairness_plugin._rules.parsing import parse_condition

RNG = np.random.default_rng(0)
BANDS = ["low", "mid", "high"]
TABLE = pd.DataFrame(
    {
        "size": RNG.integers(0, 9, 200),
        "net pay": RNG.normal(5, 3, 200).round(1),
        "a": RNG.integers(0, 2, 200),
        "b": RNG.integers(0, 2, 200),
        "use": RNG.choice(["car", "size", "a & b"], 200),
        "band": pd.Categorical(RNG.choice(BANDS, 200), BANDS, ordered=True),
        "y": RNG.integers(0, 2, 200),
    }
)


def truths(text, table=TABLE, numbers=("size", "net pay"), rows=None, **rules):
    data, rows = wrap(table, object(), list(numbers))[0], table if rows is None else rows
    problem = prepare(data, rows, cfp.Rules(**rules), argument="t").read("t", rows)
    return parse_condition("rule", text, problem.codec).values(problem.rows, problem.rows[::-1])


@pytest.mark.parametrize(
    "text",
    [
        "1 < size <= 5 != `net pay`",
        "size > 2 & `net pay` < 5 | a == 1",
        "~(size > 2) and not b == 1",
        "size ** 2 // 3 % 4 - -`net pay` / 2 > 3",
        "log1p(size) + sqrt(abs(`net pay`)) * arctan2(size, 2) > floor(exp(1))",
        "use == 'size' or use == \"a & b\"",
        "use in ['car', 'boat'] and size not in (1, 2)",
        "use != ['car'] | size.isin([3])",
        "band >= 'mid'",
        "'mid' > band",
    ],
)
def test_text_agrees_with_dataframe_eval(text):
    expected = TABLE.eval(text, engine="python")
    assert 0 < expected.mean() < 1
    assert truths(text).tolist() == expected.tolist()


@pytest.mark.parametrize("numeric", [False, True])
@pytest.mark.parametrize("dtype", [bool, "boolean", "uint8", "int64", float])
def test_a_flag_is_a_number_and_a_truth_in_every_type(dtype, numeric):
    table = TABLE.astype({"a": dtype, "b": dtype})
    numbers = ["size", "net pay", *["a", "b"] * (numeric and dtype in ("int64", float))]
    a, b = TABLE.a, TABLE.b
    expected = {
        "a + b <= 1": a + b <= 1,
        "a - b < 0": a < b,
        "not a or b": a <= b,
        "~a & b": a < b,
        "a": a == 1,
        "a == True": a == 1,
        "~a == b": a != b,
        "a >= @before.b": a >= b[::-1].to_numpy(),
    }
    for text, truth in expected.items():
        assert truths(text, table, numbers).tolist() == truth.tolist(), text


def test_before_is_the_persons_own_row_whatever_a_column_is_called():
    own = TABLE[::-1].reset_index()
    expected = {
        "size <= @before.size": TABLE["size"] <= own["size"],
        "`net pay` > @before['net pay']": TABLE["net pay"] > own["net pay"],
        "use == @before.use": TABLE.use == own.use,
        "band > @before.band": TABLE.band > own.band,
        "max(a, b, @before.a) == 0": TABLE.a + TABLE.b + own.a == 0,
        "use.map({'car': 3, 'size': 1, 'a & b': 0}) > 2 * a": (TABLE.use == "car")
        | ((TABLE.use == "size") & (TABLE.a == 0)),
    }
    for text, truth in expected.items():
        assert truths(text).tolist() == truth.tolist(), text


def test_a_comment_hides_only_the_rest_of_its_line():
    text = "size > 2  # the lender's floor & more\n and use != '#1'  # it's\n and a"
    assert truths(text).tolist() == ((TABLE["size"] > 2) & (TABLE.a == 1)).tolist()


def test_a_policy_decides_a_row_whose_label_is_the_only_word_among_numbers():
    policy = cfp.as_model(
        lambda rows: rows.pay, 5, decline_if={"None": "children == 0"}, declined=0
    )
    rows = pd.DataFrame({"pay": 9, "children": ["3+", "0"]})
    assert [policy.predict(part).tolist() for part in (rows, rows[:1])] == [[1, 0], [1]]


def test_a_dummy_of_a_one_hot_group_is_a_flag():
    wide = pd.get_dummies(TABLE, columns=["band"])
    group = [f"band_{band}" for band in BANDS]
    found = truths("band_low + band_mid > 0", wide, one_hot=[group])
    assert found.tolist() == (TABLE.band != "high").tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("size > 1 and a == 1", [0, np.nan]),
        ("size > 1 or a == 1", [np.nan, 1]),
        ("not size > 1", [np.nan, np.nan]),
        ("use != 'car'", [np.nan, 1]),
        ("use not in ['car']", [np.nan, 1]),
        ("size.isna() and use.notna()", [0, 1]),
    ],
)
def test_a_missing_cell_leaves_open_only_what_it_decides(text, expected):
    rows = TABLE[:2].assign(size=np.nan, a=[0, 1], use=[None, "size"])
    np.testing.assert_array_equal(truths(text, rows=rows), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("size.mean() > 1", r"has 'size.mean\(\)', which is outside the grammar"),
        ("__import__('os').getcwd() == 'x'", "outside the grammar"),
        ("[n for n in size] == 1", "outside the grammar"),
        ("size is None", "has 'size is None'"),
        ("@before.`net pay`.real > 1", r"has '@before.`net pay`.real'"),
        ("size > @limit", "Only @before may follow"),
        ("use + 1 > 2", "has 'use', which is not a number"),
        ("use > 'car'", "a category with no order"),
        ("band > 'hihg'", r"has no rank. Did you mean 'high'\?$"),
        ("use == 'Car'", r"Did you mean 'car'\?"),
        ("size == 'car'", "Compare like with like"),
        ("use == True", "compares text with a number or a truth.*'car'"),
        ("use not in [1, 2]", "compares text with a number"),
        ("~size > 2", r"has '~size', where ~ applies before the comparison"),
        ("size in a", "Give a list"),
        ("size", "not true or false"),
        ("size > 1" + "0" * 400, "outside the grammar"),
        ("-" * 5_000 + "size > 1", "too long or too deeply nested"),
        ("size + " * 2_000 + "1 > 1", "too long or too deeply nested"),
        ("size > 1 or " * 9_000 + "a", "too long or too deeply nested"),
        ("(" * 999 + "a" + ")" * 999, "too many nested parentheses"),
    ],
    ids=lambda text: text[:30],
)
def test_text_outside_the_grammar_gets_an_error_that_names_the_part(text, message):
    with pytest.raises(cfp.InputError, match=message) as error:
        truths(text)
    assert len(str(error.value)) < 450
