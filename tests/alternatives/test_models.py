import io
from dataclasses import replace
from html import escape

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import cf_fairness_plugin as cfp
from builders import FEATURES, Formula, jobs, picture_text, pipeline, wrap
from cf_fairness_plugin._alternatives import paired
from cf_fairness_plugin._alternatives.findings import with_verdicts
from cf_fairness_plugin._core.groups import Groups

PEOPLE = jobs(1_200, 1).assign(y=lambda t: 1 * (t.income + 7 * (t.age % 3 - 1) > 55))
DATA = wrap(jobs(), object())[0]
RULES = cfp.Rules(immutable=["age", "job"], steps={"income": 5}, overshoot=0)
ODD = "<b>$x^$ & _y"
MODELS = {
    "biased": Formula("income + 30 * (sex == 'm') > 70"),
    "even": Formula("income > 55"),
    "turned around": Formula("income + 30 * (sex == 'f') > 70"),
    "more biased": Formula("income + 70 * (sex == 'm') > 90"),
    "everyone": Formula("income > 0"),
    "no one": Formula("income < 0"),
    ODD: Formula("(income > 55) != (age % 3 == 0)"),
}


def compare(models, table=PEOPLE, **options):
    defaults = {"sensitive_features": ["sex"], "favorable_label": 1, "rules": RULES}
    return cfp.compare_models(DATA, models, table, progress=False, **defaults | options)


@pytest.fixture(scope="module")
def result():
    return compare(MODELS)


def test_each_kind_of_alternative_gets_its_verdict(result):
    assert result.table.verdict.to_dict() == {
        "biased": "reference",
        "even": "fairer at no real cost",
        "turned around": "not shown fairer",
        "more biased": "less fair",
        "everyone": "approves far more",
        "no one": "approves far fewer",
        ODD: "fairer, less accurate",
    }
    assert result.table.query("fairer").index.tolist() == ["even", ODD]
    assert str(result).startswith("Fairer than 'biased' at no real cost in accuracy: 'even'.")
    assert "approves far more people, 100.0% against" in str(result)


def test_the_figures_are_those_of_the_models_and_of_their_own_audits(result):
    for name in ("biased", "even", ODD):
        said = pd.Series(MODELS[name].predict(PEOPLE))
        rates, row = said.groupby(PEOPLE.sex).mean(), result.table.loc[name]
        options = {"sensitive_features": ["sex"], "favorable_label": 1, "rules": RULES}
        awb = cfp.audit(*wrap(jobs(), MODELS[name]), PEOPLE, **options).by_group.awb
        assert row[:4].tolist() == pytest.approx(
            [np.mean(said == PEOPLE.y), said.mean(), rates.min() / rates.max(), np.ptp(awb)]
        )
        assert result.by_group.loc[name].awb.tolist() == awb.tolist()


def test_paired_intervals_agree_with_a_bootstrap_of_people(result):
    said = np.array([MODELS[name].predict(PEOPLE) for name in ("biased", "more biased")])
    counts = np.random.default_rng(0).poisson(size=(3_000, len(PEOPLE)))

    def mean(values, among=1):
        return (counts * among) @ values.T / (counts * among).sum(axis=1, keepdims=True)

    women, men = (mean(said, (PEOPLE.sex == sex).to_numpy()) for sex in "fm")
    own = result.differences.loc["more biased"]
    for row, draws in (
        (own.loc["accuracy"], mean(said == PEOPLE.y.to_numpy())),
        (own.loc["approval_rate"], mean(said)),
        (own.loc["adverse_impact_ratio"], women / men),
        (result.gaps.loc["more biased", "sex", "f", "m", "approval_rate"], women - men),
    ):
        ends = np.quantile(draws[:, 1] - draws[:, 0], [0.025, 0.975])
        assert [row.low, row.high] == pytest.approx(ends, abs=0.06 * np.ptp(ends))


def test_a_model_compared_with_itself_differs_in_nothing():
    fitted = pipeline(jobs())
    same = compare({"a": fitted, "b": wrap(jobs(), fitted)[1]}, PEOPLE[:300], budget=2_000)
    assert (same.differences == 0).all(axis=None)
    assert (same.gaps[["difference", "low", "high"]] == 0).all(axis=None)
    assert set(same.gaps.p_value) == {1}
    assert not same.table.fairer.any()
    assert str(same).startswith("No model is shown to be fairer")


def test_on_a_coin_flip_a_model_is_seldom_called_fairer(result):
    # No one's burden depends on their group, so one search serves every run.
    samples = {name: result.audits[name]._run.sample for name in ("biased", "even")}
    rng, sides, called = np.random.default_rng(0), (("coin", 0), ("coin", 1)), []
    for _ in range(100):
        coin = Groups(sides, rng.integers(2, size=(len(PEOPLE), 1)))
        tossed = {name: replace(sample, groups=coin) for name, sample in samples.items()}
        gaps = paired.gap_changes(tossed, np.zeros(len(PEOPLE)))
        table = with_verdicts(result.table[:2], result.differences.loc[["even"]], gaps, 0.01)
        called.append(table.fairer.any())
    assert np.mean(called) <= 0.07


def test_on_the_built_in_table_a_model_without_the_planted_bias_wins():
    biased, fair = (cfp.datasets.make_lending(3_000, bias=bias) for bias in (2, 0))
    data, champion, test = biased.fit()
    lenient = cfp.as_model(lambda rows: champion.model.predict_proba(rows)[:, 1], cutoff=0.05)
    models = {"biased": champion, "unbiased": fair.fit()[1], "lenient": lenient}
    people = fair.table.loc[test.index]
    options = {"sensitive_features": ["sex"], "favorable_label": "yes", "rules": biased.rules}
    found = cfp.compare_models(data, models, people, budget=2_000, **options)
    assert found.table.verdict.tolist() == [
        "reference",
        "fairer at no real cost",
        "approves far more",
    ]
    gaps = found.gaps.xs("approval_rate", level="measure").droplevel([1, 2, 3])
    assert gaps.matched_gap["lenient"] == pytest.approx(gaps.gap["lenient"])
    score = pd.Series(champion.model.predict_proba(people)[:, 1], people.index)
    places = np.sum(models["unbiased"].model.predict(people) == "yes")
    rates = (score.rank(ascending=False) <= places).groupby(people.sex).mean()
    assert gaps.matched_gap["unbiased"] == pytest.approx(rates["female"] - rates["male"])
    assert f"{100 * abs(gaps.matched_gap['unbiased']):.1f} points if it approved" in str(found)


def test_models_may_use_other_features_and_row_order_does_not_matter():
    train = jobs()
    models = {"all": pipeline(train), 2: pipeline(train[["income", "job", "y"]], None, ["income"])}
    one, other = (compare(models, PEOPLE[:200][::way], budget=1_000) for way in (1, -1))
    assert one.table.accuracy[2] == np.mean(models[2].predict(PEOPLE[:200]) == PEOPLE.y[:200])
    for name in ("table", "differences", "gaps"):
        pd.testing.assert_frame_equal(getattr(one, name), getattr(other, name), check_exact=True)


def test_repeated_rows_of_one_person_do_not_narrow_the_intervals():
    models = {name: MODELS[name] for name in ("biased", "even")}
    people = PEOPLE[:150].assign(person=range(150))
    once, thrice = (compare(models, pd.concat([people] * n), person_id="person") for n in (1, 3))
    pd.testing.assert_frame_equal(once.differences, thrice.differences)
    np.testing.assert_allclose(once.gaps.p_value, thrice.gaps.p_value)


def test_small_groups_give_no_verdict():
    few = compare({name: MODELS[name] for name in ("more biased", "even")}, PEOPLE[:40])
    assert not few.table.fairer.any()
    assert str(few).startswith("No two groups are large enough")
    assert "No two groups are large enough" in few.to_html()


def test_the_plot_puts_each_model_at_its_figures(result):
    for disparity, column in (("approval", "adverse_impact_ratio"), ("burden", "awb_gap")):
        ax = cfp.plots.accuracy_and_disparity(result, disparity=disparity, ax=Figure().subplots())
        ax.figure.savefig(io.BytesIO(), format="png")
        points = [line for line in ax.lines if line.get_marker() != "None"]
        np.testing.assert_array_equal(
            [line.get_xydata()[0] for line in points], result.table[[column, "accuracy"]]
        )
        filled = [line.get_markerfacecolor() != "white" for line in points]
        assert filled == result.table.fairer_at_no_cost.tolist()


def test_names_stay_text_in_the_report_and_the_notebook(result, tmp_path):
    page = result.to_html(tmp_path / "models.html")
    assert (tmp_path / "models.html").read_text("utf-8") == page
    for text in (page, result._repr_html_()):
        assert ODD not in text
        assert escape(ODD) in text
        assert f"{result.table.accuracy['even']:.1%}" in text
    assert any(ODD in text for text in picture_text(page))


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (list(MODELS.values()), {}, "models is a list"),
        ({"a": MODELS["even"]}, {}, "models has 1"),
        ({"a": MODELS["even"], ("b", 1): MODELS["even"]}, {}, "models has the name"),
        ({"a": MODELS["even"], "b": len}, {}, r"models\['b'\] is a builtin.*as_model"),
        ({"a": MODELS["even"], "b": Formula("wage > 1")}, {}, r"With models\['b'\]: model raised"),
        (MODELS, {"table": PEOPLE[FEATURES]}, "table has no column 'y'"),
        (MODELS, {"accuracy_tolerance": 1}, "accuracy_tolerance=1"),
    ],
)
def test_bad_input_is_named(models, options, message):
    with pytest.raises(cfp.InputError, match=message):
        compare(models, **options)
