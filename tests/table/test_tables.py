"""A table as people really have it gives the clean table's result, or a message."""

import json
from decimal import Decimal

import dice_ml
import numpy as np
import pandas as pd
import pytest
from dice_ml.counterfactual_explanations import CounterfactualExplanations
from sklearn.ensemble import HistGradientBoostingClassifier

import cf_fairness_plugin as cfp
from builders import (
    AUTHORS,
    FEATURES,
    NUMBERS,
    QUICK,
    Formula,
    found,
    jobs,
    pipeline,
    wrap,
)
from builders import quick_audit as audit
from builders import quick_explainer as explainer
from cf_fairness_adapters.data import LOST
from cf_fairness_adapters.seeding import borrowed_global_state

TABLE = jobs()
MODEL = pipeline(TABLE)
ROWS = TABLE[:60]
AS_PUBLISHED = cfp.Rules(**AUTHORS)

UNTIDY = {
    "object": lambda t: t.astype(object),
    "string": lambda t: t.astype({"job": "string", "sex": "string"}),
    "category": lambda t: t.astype({"job": "category", "sex": "category", "y": "category"}),
    "ordered": lambda t: t.assign(
        job=pd.Categorical(t.job, ["smith", "x", "manager", "clerk"], True)
    ),
    "nullable": lambda t: t.convert_dtypes(),
    "arrow": lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
    "short": lambda t: t.astype({"age": "uint8", "income": "float32"}),
    "float": lambda t: t.astype({"age": float, "y": float}),
    "text": lambda t: t.astype(str),
    "bool labels": lambda t: t.astype({"y": bool}),
    "reordered": lambda t: t[t.columns[::-1]],
    "extra": lambda t: t.assign(note=None, id=range(len(t))),
    "text index": lambda t: t.set_axis([f"p{at}" for at in range(len(t))]),
    "repeated index": lambda t: t.set_axis([0] * len(t)),
    "two-level index": lambda t: t.set_index([t.age, t.job]),
}


@pytest.fixture(scope="module")
def clean():
    return audit(TABLE, MODEL, ROWS)


def assert_same_audit(one, other):
    pd.testing.assert_frame_equal(one.by_group, other.by_group)
    assert one.people.to_numpy().tolist() == other.people.to_numpy().tolist()


@pytest.mark.parametrize("form", UNTIDY)
def test_an_untidy_table_gives_the_clean_result_in_its_own_types(clean, form, tmp_path):
    rows = UNTIDY[form](ROWS)
    before = rows.copy()
    result = audit(TABLE, MODEL, rows)
    assert_same_audit(result, clean)
    pd.testing.assert_frame_equal(rows, before)
    assert result.counterfactuals.dtypes.tolist() == rows[FEATURES].dtypes.tolist()
    assert result.people.index.tolist() == rows.index[clean.people.index].tolist()
    assert result.subgroups["size"].sum() == len(result.explanations.cf_examples_list)
    result.save(tmp_path / "audit.json")
    loaded = cfp.Audit.load(tmp_path / "audit.json")
    pd.testing.assert_frame_equal(loaded.counterfactuals, result.counterfactuals, check_exact=True)


@pytest.mark.parametrize("dtype", [object, "string", "string[pyarrow]", "category"])
def test_the_type_of_training_categories_does_not_matter(clean, dtype):
    train = TABLE.astype({"job": dtype, "sex": dtype})
    assert_same_audit(audit(train, MODEL, ROWS), clean)


@pytest.mark.parametrize("coded", [False, True])
def test_data_made_before_the_import_gives_the_same_result(coded):
    table = TABLE.assign(job=TABLE.job.factorize()[0], sex=TABLE.sex == "m") if coded else TABLE
    fitted = pipeline(table)
    data, model = wrap(table, fitted)
    delattr(data, LOST)
    result = cfp.audit(
        data, model, table[:60], sensitive_features=["sex"], favorable_label=1, budget=2_000
    )
    assert_same_audit(result, audit(table, fitted, table[:60]))


def test_data_that_lost_large_integers_is_refused():
    table = TABLE.assign(age=TABLE.age * 10**8)
    data, model = wrap(table, MODEL)
    delattr(data, LOST)
    with pytest.raises(cfp.InputError, match="Import cf_fairness_plugin before"):
        cfp.audit(data, model, table, sensitive_features=["sex"], favorable_label=1)


@pytest.mark.parametrize("scale", [10**9, 1e30, 1e-12, 1e-60])
def test_very_large_and_very_small_numbers_give_the_same_burden(scale):
    whole = TABLE.assign(income=(TABLE.income * 100).round().astype(int))
    table, fitted = (
        whole.assign(income=whole.income * scale),
        Formula(f"income > {7_000.5 * scale}"),
    )
    with np.errstate(over="ignore"):
        result = audit(table, fitted, table[:20], rules=AS_PUBLISHED)
    lacking = 7_000.5 - whole.income[result.people.index]
    np.testing.assert_allclose(result.people.burden, lacking / np.ptp(whole.income) / 2, rtol=2e-3)
    assert fitted.predict(result.counterfactuals).all()


def test_constant_columns_stay_and_only_count_in_the_definition():
    table = TABLE.assign(fee=2.5, country="x")
    result = audit(table, MODEL, table[:60], [*NUMBERS, "fee"], rules=AS_PUBLISHED)
    assert set(zip(result.counterfactuals.fee, result.counterfactuals.country, strict=True)) == {
        (2.5, "x")
    }
    clean = audit(TABLE, MODEL, ROWS, rules=AS_PUBLISHED)
    np.testing.assert_allclose(result.people.burden, clean.people.burden, rtol=0.03)


def test_a_value_outside_the_training_range_may_stay_or_move_inside():
    queries = pd.DataFrame({"age": [5, 99], "income": [20.123, 500.0], "job": "clerk", "sex": "f"})
    dice = explainer(TABLE, Formula("(income >= 50) & (age < 80)"))
    new = found(dice.generate_counterfactuals(queries, 1))
    assert (new.age.tolist(), new.income.round(1).tolist()) == ([5, 69], [50, 500])


def test_a_missing_value_is_kept_where_the_model_takes_it():
    table = TABLE.astype({"job": "category", "sex": "category"})
    fitted = HistGradientBoostingClassifier(max_iter=8).fit(table[FEATURES], table.y)
    rows = table[:80].assign(
        age=table.age[:80].mask(lambda a: a.index % 2 == 0),
        job=table.job[:80].mask(lambda a: a.index % 3 == 0),
    )
    least = audit(table, fitted, rows)
    for result in (
        least,
        least.select(alpha=0.2),
        least.select(objective="parity"),
        least.select(objective="effectiveness"),
    ):
        new = result.counterfactuals
        assert new.isna().any(axis=None)
        pd.testing.assert_frame_equal(new.isna(), rows.loc[new.index, FEATURES].isna())
        assert fitted.predict(new).all()
        assert np.isfinite(result.by_group.awb).all()
        assert result.subgroups["size"].sum() == len(new)
    more = found(explainer(table, fitted).generate_counterfactuals(rows[:1], 4))
    assert more.age.isna().tolist() == [True] * 4


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (
            "income",
            np.nan,
            r"missing value that the model cannot take: nan in row 7, column 'income'",
        ),
        ("job", None, r"missing value that the model cannot take: .* in row 7, column 'job'"),
        ("job", " Clerk", r"' Clerk' in row 7, column 'job'.*Did you mean 'clerk'\?"),
        ("sex", "M", r"'M' in row 7, column 'sex'.*Did you mean 'm'\?"),
        ("income", "1,234", r"'1,234' in row 7, column 'income', which is not a number"),
        ("income", np.inf, r"inf in row 7, column 'income'"),
    ],
)
def test_a_bad_cell_is_named_with_its_row_and_column(column, value, message):
    rows = ROWS[FEATURES].astype({column: object})
    rows.loc[7, column] = value
    with pytest.raises(cfp.InputError, match=message):
        explainer(TABLE, MODEL).generate_counterfactuals(rows, 1)


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        (ROWS.rename(columns={"income": "Income "}), "no column 'income'. Did you mean 'Income '"),
        (pd.concat([ROWS, ROWS.age], axis=1), "several columns named 'age'"),
        (ROWS[:0], "has 0 rows"),
        (ROWS[:1].assign(job=[["a"]]), r"\['a'\] in row 0, column 'job', which is not a single"),
        (ROWS.to_numpy(), "is a ndarray"),
    ],
)
def test_a_bad_table_is_refused(queries, message):
    with pytest.raises(cfp.InputError, match=message):
        explainer(TABLE, MODEL).generate_counterfactuals(queries, 1)


def test_an_identifier_or_too_many_features_are_refused_before_the_model_is_asked():
    table = TABLE.assign(id=[f"P{at}" for at in TABLE.index], phone=TABLE.index)
    message = r"treats 'id' as a category, but it has 400 different.*same goes for 'phone'"
    with pytest.raises(cfp.InputError, match=message):
        explainer(table, object()).generate_counterfactuals(table[:1], 1)
    wide = dice_ml.Data(features={f"x{j}": [0, 1] for j in range(1_001)}, outcome_name="y")
    with pytest.raises(cfp.InputError, match="1,001 features"):
        dice_ml.Dice(wide, dice_ml.Model(model=MODEL, backend="sklearn"), **QUICK)


def test_a_small_table_may_have_many_categories():
    table = TABLE[:100].assign(state=[f"s{at % 52}" for at in range(100)])
    dice = explainer(table, Formula("state == 's7'"))
    assert found(dice.generate_counterfactuals(table[:1], 1)).state.tolist() == ["s7"]


def test_text_is_never_read_as_other_text():
    table = TABLE.assign(job=TABLE.job.map({"clerk": "1.1", "smith": "1.2", "manager": "1.3"}))
    with pytest.raises(cfp.InputError, match=r"'1\.10' in row 0.*never has"):
        explainer(table, MODEL).generate_counterfactuals(table[:1].assign(job="1.10"), 1)


def test_sparse_columns_give_the_dense_result():
    table = pd.get_dummies(TABLE, columns=["job"], sparse=True)
    query = table[:1].assign(income=20.5).astype({"income": pd.SparseDtype(float)})
    dice = explainer(table, Formula("(income > 50) & job_smith"))
    new = found(dice.generate_counterfactuals(query, 1))
    assert (new.income.round(1).tolist(), new.job_smith.tolist()) == ([50], [True])
    assert isinstance(query.income.dtype, pd.SparseDtype)


@pytest.mark.parametrize("income", [50.000000123, 16_777_217, "50.100", Decimal("50.10")])
def test_an_unchanged_cell_is_judged_and_returned_as_given(income):
    query = ROWS[:1].assign(age=30, income=[income])
    fitted = Formula(f"(age > 40) & (income.astype('float64') == {float(income)!r})")
    dice = explainer(TABLE.astype({"income": "float32"}), fitted)
    new = found(dice.generate_counterfactuals(query, 1, features_to_vary=["age"]))
    assert (new.age[0], new.income.dtype) == (41, query.income.dtype)
    assert repr(new.income[0]) == repr(query.income[0])


@pytest.mark.parametrize(
    "form",
    [
        lambda t: t.assign(income=np.nan, job=np.nan),
        lambda t: t.convert_dtypes().assign(income=pd.array([None], "Float64"), job=pd.NA),
        lambda t: t.astype(str),
        lambda t: t.assign(income=Decimal("50.10"), age=Decimal(30)),
    ],
)
def test_importance_counts_only_the_cells_that_changed(form):
    dice, query = explainer(TABLE, Formula("age > 40")), form(ROWS[:1].assign(age=30))
    result = dice.feature_importance(query, features_to_vary=["age"])
    expected = {"age": 1, "income": 0, "job": 0, "sex": 0}
    assert (result.local_importance, result.summary_importance) == ([expected], expected)
    assert CounterfactualExplanations.from_json(result.to_json()).summary_importance == expected


@pytest.mark.parametrize(("scale", "shift"), [(1e-14, 0), (1, 1e14)])
def test_importance_sees_a_change_at_any_scale(scale, shift):
    table = TABLE.assign(income=TABLE.income.round() * scale + shift)
    dice = explainer(table, Formula(f"income > {60 * scale + shift}"))
    query = table[TABLE.income < 50][:1]
    assert dice.local_feature_importance(query).local_importance[0]["income"] == 1


@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_importance_of_dices_own_results_is_what_dice_says():
    own = dice_ml.Dice(*wrap(TABLE, MODEL), method="random")
    with borrowed_global_state(0):
        expected = own.feature_importance(ROWS[FEATURES][:2])
    result = explainer(TABLE, MODEL).feature_importance(None, expected.cf_examples_list)
    assert result.local_importance == expected.local_importance
    assert result.summary_importance == expected.summary_importance


def test_json_takes_intervals_decimals_and_numbered_columns():
    table = pd.DataFrame({0: TABLE.age, 1: TABLE.income, 2: pd.cut(TABLE.income, [0, 50, 100])})

    class Older:
        def predict(self, rows):
            return (rows[0] > 40) * 1

    query = table[:1].copy()
    query[0], query[1], query[2] = 30, Decimal("20.5"), pd.Interval(0, 50)
    dice = explainer(table.assign(y=TABLE.y), Older(), [0, 1])
    result = dice.feature_importance(query, features_to_vary=[0])
    written = json.loads(result.to_json())
    assert written["feature_names"] == ["0", "1", "2"]
    assert written["cfs_list"][0][0] == [41, 20.5, "(0, 50]", 1]
    assert written["summary_importance"] == [1, 0, 0]
    assert result.summary_importance == {0: 1, 1: 0, 2: 0}


class Strict(Formula):
    """Refuses any other types than those that it was fitted on."""

    def fit(self, rows):
        self.types_ = rows.dtypes
        return self

    def predict(self, rows):
        if not rows.dtypes.equals(self.types_):
            raise TypeError(f"expected {self.types_}")
        return super().predict(rows)


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (("int32", "float32"), ("int32", "float32")),
        (("int8", "float32"), ("int64", "float64")),
        (("int16", "float64"), ("float32", "float32")),
    ],
)
def test_the_model_gets_the_training_columns_types(trained, given):
    table, query = (TABLE.astype(dict(zip(NUMBERS, t, strict=True))) for t in (trained, given))
    fitted = Strict("(age > 60) & (income > 80)").fit(table[FEATURES])
    new = found(
        explainer(table, fitted).generate_counterfactuals(query[:1].assign(age=query.age // 2), 1)
    )
    assert (new.age[0], tuple(new.dtypes[NUMBERS])) == (61, given)


def test_with_only_metadata_the_model_gets_the_tables_types():
    query = ROWS[NUMBERS][:1].astype({"age": "int16", "income": "float32"})
    data = dice_ml.Data(features={"age": [20, 70], "income": [9.5, 99.5]}, outcome_name="y")
    model = dice_ml.Model(model=Strict("age > 65").fit(query), backend="sklearn")
    assert found(dice_ml.Dice(data, model, **QUICK).generate_counterfactuals(query, 1)).age[0] == 66


def test_a_value_that_the_training_type_cannot_hold_is_not_wrapped():
    dice = explainer(TABLE.astype({"age": "int8"}), Formula("age >= 200"))
    result = dice.generate_counterfactuals(ROWS[:1], 1, permitted_range={"age": [20, 300]})
    assert found(result).age[0] == 200
