import io
import re
from dataclasses import replace
from html import escape

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import cf_fairness_plugin as cfp
from builders import FEATURES, Formula, jobs, picture_text, pipeline, wrap
from cf_fairness_plugin._alternatives import paired
from cf_fairness_plugin._alternatives.findings import Tolerances, with_verdicts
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

PAIR = {name: MODELS[name] for name in ("biased", "even")}
BOOKED = PEOPLE.assign(y=PEOPLE.y.where(MODELS["biased"].predict(PEOPLE) == 1).astype(object))
SCORES = {
    "biased": lambda rows: rows.income + 30 * (rows.sex == "m") - 15,
    "even": lambda rows: rows.income.round(-1) + 5,
}
SCORED = {name: cfp.as_model(score, 55) for name, score in SCORES.items()}
FROZEN = cfp.Rules(immutable=FEATURES)
"""Nobody has recourse, which saves the search where burden is beside the point."""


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
    assert str(result).startswith(
        "Fairer than 'biased' at no real cost in accuracy or AUC: 'even'."
    )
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
        gaps = paired.gap_changes(tossed, np.zeros(len(PEOPLE)), [result.deciding])
        changes = result.differences.loc[["even"]]
        table = with_verdicts(result.table[:2], changes, gaps, Tolerances(0.01, 0.01))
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


def test_a_lottery_is_not_fairer_at_no_cost_where_few_loans_go_bad():
    rng = np.random.default_rng(0)
    people = jobs(10_000).assign(income=lambda t: t.income.round() + 10 * (t.sex == "m"))
    people["y"] = 1 * (rng.random(len(people)) > 0.03 * np.exp(-people.income / 25))
    models = {
        "champion": cfp.as_model(lambda rows: rows.income, people.income.quantile(0.1)),
        "lottery": cfp.as_model(lambda rows: rows.age, 24),
    }
    found = compare(models, people, rules=FROZEN)
    assert found.differences.difference["lottery", "accuracy"] > -0.01
    assert found.table.verdict["lottery"] == "fairer, less accurate"
    assert found.table.bad_rate["lottery"] > found.table.bad_rate["champion"]
    assert compare(models, people, rules=FROZEN, auc_tolerance=0.4).table.fairer_at_no_cost.iloc[1]


def test_weighted_figures_agree_with_scikit_learn_and_their_intervals_with_a_bootstrap():
    rng = np.random.default_rng(0)
    people = PEOPLE.assign(w=rng.lognormal(0, 0.5, len(PEOPLE)))
    found = compare(SCORED, people, rules=FROZEN, sample_weight="w")
    scores = {name: score(people).round(9).to_numpy() for name, score in SCORES.items()}
    y, w, women = people.y.to_numpy(), people.w.to_numpy(), (people.sex == "f").to_numpy()
    for name, score in scores.items():
        row, approved = found.table.loc[name], score >= 55
        rates = sorted(np.average(approved, weights=w * own) for own in (women, ~women))
        assert row.auc == pytest.approx(roc_auc_score(y, score, sample_weight=w))
        assert row.bad_rate == pytest.approx(np.average(1 - y, weights=w * approved))
        assert row.adverse_impact_ratio == pytest.approx(rates[0] / rates[1])
    counts = rng.poisson(size=(1_000, len(y))) * w
    good, bad = counts[:, y == 1], counts[:, y == 0]
    wins = [np.sign(s[y == 1, None] - s[y == 0]) / 2 for s in scores.values()]
    draws = ((good @ (wins[1] - wins[0])) * bad).sum(axis=1) / good.sum(axis=1) / bad.sum(axis=1)
    row = found.differences.loc["even", "auc"]
    assert row.high - row.low == pytest.approx(2 * 1.96 * draws.std(), rel=0.1)


def test_beside_a_model_without_scores_both_are_judged_on_their_decisions():
    found = compare({"scored": SCORED["biased"], "even": MODELS["even"]}, rules=FROZEN)
    ours, theirs = (
        balanced_accuracy_score(PEOPLE.y, model.predict(PEOPLE))
        for model in (MODELS["even"], SCORED["biased"])
    )
    assert found.differences.difference["even", "auc"] == pytest.approx(ours - theirs)
    assert "Only decisions, and no scores, come from 'even'" in str(found)


def test_the_swap_set_is_counted_in_all_and_by_group(result):
    before, now = (model.predict(PEOPLE) == 1 for model in PAIR.values())
    for name, swapped in (("swapped_in", now & ~before), ("swapped_out", before & ~now)):
        assert result.table[name][:2].tolist() == [0, swapped.sum()]
        by_sex = pd.Series(swapped).groupby(PEOPLE.sex).sum()
        assert result.by_group.loc["even"][name].tolist() == by_sex.tolist()


def test_controls_leave_only_the_gap_among_people_alike():
    people = PEOPLE.assign(income=np.clip(PEOPLE.income + 20 * (PEOPLE.sex == "m"), 10, 100))
    people["band"] = people.income > 55
    models = {"income": MODELS["even"], "age": Formula("age > 40")}
    plain, alike = (compare(models, people, rules=FROZEN, controls=c) for c in ([], ["band"]))
    key = "age", "sex", "f", "m", "approval_rate"
    assert plain.gaps.trend[key] == "narrower"
    assert alike.gaps.first_gap[key] == 0
    assert not alike.table.fairer.any()
    assert "among people who are alike in band" in str(alike)


def test_rows_without_a_label_leave_the_cost_open():
    found = compare(PAIR, BOOKED, rules=FROZEN, affected="rejected")
    booked, said = BOOKED.y.notna(), MODELS["even"].predict(PEOPLE)
    row = found.table.loc["even"]
    assert row.accuracy == pytest.approx(np.mean((said == PEOPLE.y)[booked]))
    assert row.swapped_unlabelled == said[~booked].sum()
    assert row.verdict == "fairer, cost unclear"
    for text in (str(found), found.to_html()):
        assert f"{(~booked).sum()} rows have no label" in text
        assert f"decides otherwise on {row.swapped_unlabelled} of them" in text


def test_a_control_that_is_named_by_a_number_goes_by_its_label():
    people = PEOPLE[:200].copy()
    people[5] = people.age > 40
    found = compare(PAIR, people, rules=FROZEN, controls=[5], labels={5: "Age band"})
    assert "alike in Age band" in str(found)


def test_a_reference_labels_and_certain_probabilities_reach_the_gaps():
    people = PEOPLE.assign(race=PEOPLE.sex.where(PEOPLE.age > 30, "x"))
    options = {"rules": FROZEN, "sensitive_features": ["race"], "reference": {"race": "m"}}
    known = compare(PAIR, people, labels={"race": "Origin"}, narrow="fnr", **options)
    assert set(known.gaps.index.get_level_values("other")) == {"m"}
    assert "narrows the false-negative rate gap between Origin = f and m" in str(known)
    chances = pd.get_dummies(people.race, dtype=float)
    probable = compare(
        PAIR,
        PEOPLE.join(chances),
        group_probabilities={"race": {name: name for name in chances}},
        narrow="fnr",
        **options,
    )
    pd.testing.assert_frame_equal(known.table, probable.table)
    pd.testing.assert_series_equal(known.gaps.gap, probable.gaps.gap)


def test_the_report_lets_nobody_work_out_a_group_of_one():
    def text(income):
        alone = pd.DataFrame({"age": [30], "income": income, "job": "clerk", "sex": "f", "y": 1})
        people = pd.concat([PEOPLE[:200].assign(g=PEOPLE.sex), alone.assign(g="x")])
        page = compare(PAIR, people, rules=FROZEN, sensitive_features=["g"]).to_html()
        return re.sub(r"\b[0-9a-f]{16}\b|<img[^>]*>|AUC.*|<td>[-+]?0\.\d{3}\b.*", "", page)

    rejected, swapped_in = text(20.0), text(60.0)
    assert rejected == swapped_in
    assert "withheld" in rejected
    assert "narrows the approval gap between g = f and m from" in rejected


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
        (MODELS, {"auc_tolerance": -1}, "auc_tolerance=-1"),
        (MODELS, {"narrow": "burden"}, "narrow='burden' is not known"),
        (MODELS, {"narrow": "fnr", "affected": "rejected"}, "needs everyone's label"),
        (MODELS, {"table": BOOKED}, "missing label.*affected='rejected'"),
        (MODELS, {"table": BOOKED.fillna("bad"), "affected": "rejected"}, "'bad' in row"),
    ],
)
def test_bad_input_is_named(models, options, message):
    with pytest.raises(cfp.InputError, match=message):
        compare(models, **options)
