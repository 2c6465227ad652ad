import html
import io

import dice_ml
import numpy as np
import pytest
import shap
from lightgbm import LGBMClassifier
from matplotlib import pyplot
from scipy.special import expit, logit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from tqdm import tqdm

import cf_fairness_plugin as cfp
from builders import (
    FEATURES,
    NUMBERS,
    audit,
    global_random_state,
    jobs,
    picture_text,
    pipeline,
    rejected,
    wrap,
)

TABLE = jobs()
FOREST = pipeline(TABLE, RandomForestClassifier(10, max_depth=4, random_state=0))


def score(rows):
    return FOREST.predict_proba(rows[FEATURES])[:, 1]


@pytest.fixture(scope="module")
def explained():
    result = audit(TABLE, FOREST, budget=4_000).select(alpha=0.3)
    return result, cfp.shap_context(result)


def test_the_three_answers_add_up(explained):
    result, context = explained
    people = TABLE.loc[result.people.index]
    np.testing.assert_allclose(
        context.rejection.values.sum(axis=1) + context.rejection.base_values, score(people)
    )
    np.testing.assert_allclose(
        context.recourse.values.sum(axis=1), score(result.counterfactuals) - score(people)
    )
    assert not context.recourse.values[
        result.counterfactuals.to_numpy() == people[FEATURES].to_numpy()
    ].any()
    means = TABLE.assign(score=score(TABLE)).groupby("sex").score.mean()
    one, other = context.score_gaps.index[0].removeprefix("sex: ").split(" less ")
    assert context.gap.values.sum() == pytest.approx(means[one] - means[other])
    shares = result.feature_burden.sum() / result.people.burden.sum()
    assert context.table.burden_share.to_dict() == pytest.approx(shares.to_dict())
    assert len(context.subgroup(1)) == result.subgroups["size"][1]


def test_shaps_own_plots_and_our_report_accept_them(explained):
    result, context = explained
    assert context.rejection.feature_names == FEATURES
    for one in (context.rejection[0], context.recourse[0], context.gap[0]):
        assert "income" in str(shap.plots.waterfall(one, show=False).get_yticklabels())
        pyplot.close("all")
    for plot in (shap.plots.bar, shap.plots.beeswarm):
        assert "income" in str(plot(context.subgroup(1), show=False).get_yticklabels())
        pyplot.close("all")
    assert context.notes[0].replace("'", "&#39;") in result.to_html(shap=context)


@pytest.mark.parametrize(("width", "hidden"), [(3, False), (14, False), (14, True)])
def test_a_linear_model_gets_its_exact_values_with_or_without_sampling(width, hidden):
    rng, names = np.random.default_rng(0), [f"x{j}" for j in range(width)]
    table = jobs(200)[["y"]].assign(
        **{name: rng.normal(size=200).round(1) + jobs(200).y / 3 for name in names}
    )
    fitted, train = LogisticRegression().fit(table[names], table.y), table[:30]
    rows = table.assign(sex=["f"] * 70 + ["m"] * 130)
    given = cfp.as_model(lambda own: fitted.predict_proba(own)) if hidden else fitted
    result = audit(train, given, rows, names, budget=10_000)
    state = global_random_state()
    context = cfp.shap_context(result, output="log_odds")
    assert state == global_random_state()
    people, weights = table.loc[result.people.index, names], fitted.coef_[0]
    np.testing.assert_allclose(
        context.rejection.values, (people - train[names].mean()) * weights, atol=1e-9
    )
    np.testing.assert_allclose(
        context.recourse.values, (result.counterfactuals - people) * weights, atol=1e-9
    )
    np.testing.assert_allclose(
        context.gap.values[0], (table[:70].mean() - table[70:].mean())[names] * weights, atol=1e-9
    )
    assert any("estimated" in note for note in context.notes) == hidden


def test_trees_of_many_features_add_up_under_weights_and_follow_no_seed():
    rng, names = np.random.default_rng(0), [f"x{j}" for j in range(8)]
    table = jobs(200)[["y"]].assign(**{name: rng.normal(size=200) + jobs(200).y for name in names})
    fitted = LGBMClassifier(n_estimators=20, verbose=-1).fit(table[names], table.y)
    rows = table.assign(sex=["f"] * 70 + ["m"] * 130, w=rng.integers(1, 9, 200), y=1)
    result = audit(table, fitted, rows, names, sample_weight="w")
    context, other = (cfp.shap_context(result, random_state=seed) for seed in (0, 1))
    chance = rows.assign(p=fitted.predict_proba(table[names])[:, 1]).eval("part = p * w")
    total = context.rejection.values.sum(axis=1) + context.rejection.base_values
    np.testing.assert_allclose(total, chance.p[context.people.index], atol=1e-6)
    np.testing.assert_array_equal(context.rejection.values, other.rejection.values)
    means = chance.groupby("sex").part.sum() / chance.groupby("sex").w.sum()
    assert context.score_gaps.tolist() == pytest.approx([means.f - means.m], abs=1e-6)


def test_a_planted_proxy_ranks_first_and_sampling_is_told():
    lending = cfp.datasets.make_lending(800)
    result = cfp.audit(
        *lending.fit(hidden=["sex"]),
        sensitive_features=["sex"],
        favorable_label="yes",
        rules=lending.rules,
        budget=10_000,
    )
    context = cfp.shap_context(result, max_people=5)
    assert context.table.index[0] == "income"
    assert f"A sample of 5 of the {len(result.people)} people is explained." in context.notes
    assert cfp.shap_context(result, people=result.people.index[:2]).people.index.equals(
        result.people.index[:2]
    )
    with pytest.raises(cfp.InputError, match="people names -1"):
        cfp.shap_context(result, people=[-1])
    with pytest.raises(cfp.InputError, match=r"people names \[1\]"):
        cfp.shap_context(result, people=[[1]])


def test_one_blank_cell_neither_ranks_the_features_nor_reaches_the_page():
    rows = TABLE.assign(sex=TABLE.sex.mask(TABLE.index == TABLE.income.idxmin()))
    table = TABLE.assign(male=(TABLE.sex == "m") * 1).drop(columns="sex")
    result = audit(table, pipeline(table), rows.assign(male=table.male), budget=5_000)
    context, gap = cfp.shap_context(result, max_people=20), "sex: (missing) less"
    (column,) = (name for name in context.table if name.startswith(gap))
    assert context.table[column].abs().idxmax() == "income"
    assert context.table.index[0] == "male"
    assert context.counts.loc[column].tolist() == [1, True]
    assert f"{column} (n=1, small)" in result.to_html(shap=context, individuals=True)
    page = result.to_html(shap=context)
    assert column not in page.partition("SHAP context")[2] + " ".join(picture_text(page))
    assert "Not shown: 1 column of fewer than 10 people" in page


def test_the_page_shows_one_persons_values_only_when_asked(explained):
    result, _ = explained
    one, other = (cfp.shap_context(result, people=[who]) for who in result.people.index[:2])
    assert result.to_html(shap=one) == result.to_html(shap=other)
    assert "why rejected" not in result.to_html(shap=one, min_subgroup_size=1_000)
    page = html.unescape(result.to_html(shap=one, individuals=True))
    assert f"<td>{one.table.rejection['income']:.3g}</td>" in page


@pytest.mark.parametrize("saturated", [False, True])
def test_log_odds_are_those_of_the_probability_even_where_it_rounds_to_one(saturated):
    huber = SGDClassifier(loss="modified_huber", alpha=0.1, random_state=0)
    fitted = pipeline(TABLE, None if saturated else huber)
    fitted[-1].coef_ *= 40 if saturated else 1
    context = cfp.shap_context(audit(TABLE, fitted, budget=5_000), output="log_odds")
    people = TABLE.loc[context.people.index]
    total = context.rejection.values.sum(axis=1) + context.rejection.base_values
    expected = (
        fitted.decision_function(people) if saturated else logit(fitted.predict_proba(people)[:, 1])
    )
    assert np.isfinite(context.table).all(axis=None)
    np.testing.assert_allclose(total[np.isfinite(expected)], expected[np.isfinite(expected)])


def test_the_page_says_that_knockouts_are_left_out_and_takes_numbers_as_names(explained):
    table = TABLE[:90].rename(columns={"age": 0})
    policy = cfp.as_model(lambda rows: rows.income, 50, decline_if={"Young": "`0` < 25"})
    rows = table.assign(region=["north"] * 87 + ["south"] * 3)
    result = audit(table, policy, rows, [0, "income"], sensitive_features=["region"])
    page = result.to_html(shap=cfp.shap_context(result, people=result.people.index[:3].tolist()))
    assert "Not shown: " in page
    assert "Knock-out rules have no part in the score" in page
    assert not any("Knock-out" in note for note in explained[1].notes)


def test_a_result_of_dices_own_method():
    (data, model), queries = wrap(TABLE, FOREST), rejected(TABLE, FOREST, 3)
    result = dice_ml.Dice(data, model, method="random").generate_counterfactuals(
        queries, 2, features_to_vary=[*NUMBERS, "job"], random_seed=0
    )
    context = cfp.shap_context(result, data=data, model=model)
    after = [score(one.final_cfs_df_sparse)[0] for one in result.cf_examples_list]
    np.testing.assert_allclose(context.recourse.values.sum(axis=1), after - score(queries))
    with pytest.raises(cfp.InputError, match="Pass data= and model="):
        cfp.shap_context(result)


def test_a_derived_column_leaves_its_effect_to_its_parts():
    table = TABLE.assign(per_year=TABLE.income / TABLE.age)
    numbers = [*NUMBERS, "per_year"]
    fitted, rules = (
        pipeline(table, numbers=numbers),
        cfp.Rules(derived={"per_year": "income / age"}),
    )
    result = audit(table, fitted, table[:40], numbers, rules=rules, budget=5_000)
    context = cfp.shap_context(result, output="log_odds")
    before, after = table.loc[result.people.index], result.counterfactuals
    assert (before.per_year != after.per_year).any()
    assert not context.recourse[:, "per_year"].values.any()
    np.testing.assert_allclose(
        context.recourse.values.sum(axis=1),
        fitted.decision_function(after) - fitted.decision_function(before),
    )


def test_shared_actions_are_explained_by_each_persons_own_changes(explained):
    result = explained[0].select(share="actions", max_subgroups=1)
    context = cfp.shap_context(result)
    people, new = TABLE.loc[result.people.index, FEATURES], result.counterfactuals
    np.testing.assert_allclose(context.recourse.values.sum(axis=1), score(new) - score(people))
    assert not context.recourse.values[new.to_numpy() == people.to_numpy()].any()
    assert len(context.subgroup(1)) == (result.people.subgroup == 1).sum() > 1


def test_a_plain_function_sees_unseen_categories_and_carried_columns_as_they_are():
    def chance(rows):
        return expit((rows.income - 60) / 10 - (rows.job == "pilot") + (rows.note == "vip"))

    table = TABLE.assign(note=[f"note {n}" for n in range(len(TABLE))])
    rows = table[table.income < 40][:4].assign(y=1, job="pilot", note=["vip", "x", "y", "z"])
    model, rules = cfp.as_model(chance, cutoff=0.7), cfp.Rules(immutable=["note", "job"])
    options = {"sensitive_features": ["sex"], "favorable_label": 1, "rules": rules}
    result = cfp.audit(wrap(table, FOREST)[0], model, rows, budget=2_000, **options)
    context = cfp.shap_context(result, output="log_odds")
    np.testing.assert_allclose(context.rejection[:, "job"].values, -1)
    np.testing.assert_allclose(context.rejection[:, "note"].values, [1, 0, 0, 0], atol=1e-9)
    assert context.rejection[:, "note"].data.tolist() == rows.note.tolist()
    raised = result.counterfactuals.income - rows.income
    np.testing.assert_allclose(context.recourse[:, "income"].values, raised / 10)


def test_the_bar_rises_to_its_end_and_notebooks_show_names_as_text(monkeypatch):
    table = TABLE.rename(columns={"job": "<i>job"})
    result, reached = audit(table, pipeline(table), table[:60]), []

    class Watched(tqdm):
        def update(self, n=1):
            super().update(n)
            reached.append(self.n / self.total)

    def bar(task, total, unit, shown):
        return Watched(total=total, disable=not shown, file=io.StringIO())

    monkeypatch.setattr("cf_fairness_plugin._shap.context.progress_bar", bar)
    page = cfp.shap_context(result)._repr_html_()
    assert reached == sorted(reached)
    assert reached[0] < reached[-1] == 1
    assert "&lt;i&gt;job" in page
    assert "<i>" not in page
