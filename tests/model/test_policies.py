"""A lender's policy: several favourable classes, cut-offs in points, and knock-out rules."""

import pickle
from functools import partial

import dice_ml
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression, Ridge

import cf_fairness_plugin as cfp

FEATURES = ["income", "debt", "loans"]


@pytest.fixture(scope="module")
def applicants():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "income": rng.integers(20, 90, 200),
            "debt": rng.integers(0, 30, 200),
            "loans": rng.integers(0, 6, 200),
        }
    )
    worth = rows.income - 2 * rows.debt + rng.normal(0, 4, 200)
    tier = pd.cut(worth, [-999, 5, 30, 999], labels=["decline", "refer", "approve"]).astype(str)
    return rows.assign(tier=tier, good=1 * (worth > 15), sex=np.resize(["f", "m"], 200))


def as_data(rows, outcome):
    table = rows[[*FEATURES, outcome]]
    return dice_ml.Data(dataframe=table, continuous_features=FEATURES, outcome_name=outcome)


def audited(data, model, rows, label=1, **options):
    table = rows[[*FEATURES, "sex"]]
    return cfp.audit(
        data, model, table, sensitive_features=["sex"], favorable_label=label, **options
    )


@pytest.fixture(scope="module")
def tiers(applicants):
    fitted = LogisticRegression(max_iter=999).fit(applicants[FEATURES], applicants.tier)
    return as_data(applicants, "tier"), dice_ml.Model(model=fitted, backend="sklearn")


def test_several_favourable_labels_leave_only_the_others_affected(applicants, tiers, tmp_path):
    rows, fitted = applicants[:60], tiers[1].model
    audit = audited(*tiers, rows, ["refer", "approve"])
    assert audit.people.index.equals(rows.index[fitted.predict(rows[FEATURES]) == "decline"])
    audit.save(tmp_path / "audit.json")
    loaded = cfp.Audit.load(tmp_path / "audit.json")
    assert loaded.info.favorable_label == ["approve", "refer"]
    assert loaded.info.unfavorable_labels == ["decline"]
    shown = pd.concat(one.final_cfs_df for one in loaded.explanations.cf_examples_list)
    assert list(shown.tier) == list(fitted.predict(shown[FEATURES])) == ["refer"] * len(shown)
    assert "tier = approve or refer" in loaded.to_html()


def test_dice_takes_several_desired_classes(applicants, tiers):
    rows = applicants[FEATURES][:12]
    explainer = dice_ml.Dice(*tiers, method="counterfair")
    result = explainer.generate_counterfactuals(rows, 1, desired_class=["approve", "refer"])
    shown = pd.concat(one.final_cfs_df for one in result.cf_examples_list)
    before = tiers[1].model.predict(rows)
    assert list(shown.tier) == list(np.where(before == "decline", "refer", before))
    assert type(result).from_json(result.to_json()).cf_examples_list


@pytest.mark.parametrize(
    ("labels", "words"),
    [([], "names none"), (["approve", "refer", "decline"], "names all"), (["aprove"], "'aprove'")],
)
def test_favourable_labels_must_be_some_of_the_classes(applicants, tiers, labels, words):
    with pytest.raises(cfp.InputError, match=words):
        audited(*tiers, applicants, labels)


KNOCKOUTS = {"Too many loans": "loans >= 5", "Debt too high": "debt / income > 0.4"}


def knocked(rows):
    return pd.DataFrame({name: rows.eval(text) for name, text in KNOCKOUTS.items()})


@pytest.fixture(scope="module")
def scorer(applicants):
    return LogisticRegression().fit(applicants[FEATURES], applicants.good)


def test_knockouts_are_counted_named_and_saved(applicants, scorer, tmp_path):
    policy = cfp.as_model(scorer.predict_proba, 0.001, decline_if=KNOCKOUTS)
    rules = cfp.Rules(immutable=["loans"])
    live = audited(as_data(applicants, "good"), policy, applicants, rules=rules)
    pickle.loads(pickle.dumps(live)).save(tmp_path / "a.json")
    audit = cfp.Audit.load(tmp_path / "a.json")
    applies, passes = knocked(applicants), scorer.predict_proba(applicants[FEATURES])[:, 1] >= 0.001
    assert audit.people.index.equals(applicants.index[applies.any(axis=1) | ~passes])
    assert not knocked(audit.counterfactuals).any(axis=None)
    barred = audit.people[applies["Too many loans"][audit.people.index]]
    assert set(barred.status) == {"impossible"}
    assert barred.obstacles.str.contains("Too many loans").all()
    for rule in KNOCKOUTS:
        own = audit.knockouts.loc[rule, "sex"]
        alone = applies[rule] & passes & (applies.sum(axis=1) == 1)
        assert own.n_declined.to_dict() == applies[rule].groupby(applicants.sex).sum().to_dict()
        assert own.share.to_dict() == applies[rule].groupby(applicants.sex).mean().to_dict()
        assert own.n_only.to_dict() == alone.groupby(applicants.sex).sum().to_dict()
        assert own.n_only.sum() > 0
    info = audit.info
    assert (info.model, info.cutoff, info.cutoff_kind, info.knockouts) == (
        "LogisticRegression.predict_proba",
        0.001,
        "probability",
        KNOCKOUTS,
    )


def test_a_knockout_declines_also_where_low_scores_are_good(applicants):
    rows, data = applicants[:40], as_data(applicants, "good")
    risk = Ridge().fit(applicants[FEATURES], 0.3 - 0.2 * applicants.good)
    policy = cfp.as_model(risk.predict, 0.25, classes=[1, 0], decline_if=KNOCKOUTS)
    declined = knocked(rows).any(axis=1) | (risk.predict(rows[FEATURES]) >= 0.25)
    audit = audited(data, policy, rows)
    assert audit.people.index.equals(rows.index[declined])
    assert (audit.info.cutoff, audit.info.cutoff_kind) == (0.25, "score below")
    explainer = dice_ml.Dice(data, policy, method="counterfair")
    result = explainer.generate_counterfactuals(rows[FEATURES], 1, desired_class="1")
    assert [one.test_instance_df.good.item() == 0 for one in result.cf_examples_list] == list(
        declined
    )

    named = cfp.as_model(risk.predict, 0.25, classes=[1, 0], decline_if=KNOCKOUTS, declined=0)
    assert list(named.predict(rows[FEATURES]) == 0) == list(declined)
    with pytest.raises(cfp.InputError, match=r"favorable_label=0 is the class .* declined"):
        audited(data, named, rows, 0)


@pytest.fixture(scope="module")
def risky(applicants):
    """A policy on the chance of a default, whose class 0 is the good one, and its table."""
    rows = applicants.assign(bad=1 - applicants.good)

    def refit(X, y, sample_weight=None):
        fitted = LogisticRegression().fit(X[FEATURES], y, sample_weight)
        return cfp.as_model(fitted.predict_proba, decline_if={"Too many loans": "loans >= 5"})

    return rows, refit(rows, rows.bad), refit


@pytest.mark.parametrize("call", ["predict", "predict_proba", "decision_function", "fragility"])
def test_a_call_that_is_told_no_favourable_class_never_guesses_the_decline(risky, call):
    rows, policy, _ = risky
    ask = getattr(policy, call, None) or partial(cfp.fragility, as_data(rows, "bad"), policy)
    with pytest.raises(cfp.InputError, match=r"Add declined=0 if low .* declined=1 if high"):
        ask(rows[FEATURES][:5])


def test_the_opposite_class_needs_to_know_the_decline(risky, method):
    rows, policy, _ = risky
    data, barred = as_data(rows, "bad"), rows[FEATURES][rows.loans >= 5][:2]
    with pytest.raises(cfp.InputError, match=r"desired_class='opposite' .* declined=1 if high"):
        dice_ml.Dice(data, policy, method=method).generate_counterfactuals(barred, 1)
    named = cfp.as_model(policy.function, decline_if=policy.decline_if, declined=1)
    result = dice_ml.Dice(data, named, method=method).generate_counterfactuals(barred, 1)
    for one in result.cf_examples_list:
        assert (one.test_instance_df.bad.item(), one.final_cfs_df.bad.item()) == (1, 0)
        assert one.final_cfs_df.loans.item() < 5


def test_reasons_refuse_a_favourable_label_that_is_the_decline(risky):
    rows, policy, _ = risky
    named = cfp.as_model(policy.function, decline_if=KNOCKOUTS, declined=1)
    with pytest.raises(cfp.InputError, match=r"favorable_label=1 is the class .* declined"):
        cfp.reasons(as_data(rows, "bad"), named, rows, favorable_label=1)


def test_models_that_are_refitted_decline_with_the_unfavourable_class(risky):
    rows, _, refit = risky
    train, held = rows[:140], rows[140:]
    policy, data = refit(train, train.bad), as_data(train, "bad")
    options = {"holdout": held, "sensitive_features": ["sex"], "favorable_label": 0, "refit": refit}
    approved = (policy.scores(held[FEATURES]) < 0.5) & (held.loans < 5)
    history = cfp.debias(policy, data, pool=train[:9], **options).history
    assert history.approval_rate[0] == approved.mean()
    search = cfp.find_fairer_model(
        data, policy, train=train, moves=["features"], min_group_size=5, **options
    )
    assert search.comparison.table.approval_rate["champion"] == approved.mean()
    assert set(held.index[held.loans >= 5]) <= set(
        search.comparison.audits["chosen"].reasons().index.unique("person")
    )


def test_a_black_box_search_is_guided_past_several_knockouts_at_once(applicants):
    narrow = {"Income": "income < 88", "Debt": "not (debt <= 1 and loans < 1)"}
    policy = cfp.as_model(lambda rows: rows.income - rows.debt, 20, decline_if=narrow)
    rows = applicants[:10].assign(income=40, debt=20, loans=4)
    audit = audited(as_data(applicants, "good"), policy, rows, budget=1_500)
    assert audit.info.search == "batched"
    assert audit.counterfactuals.to_numpy().tolist() == [[88, 1, 0]] * 10


def test_a_black_box_still_proves_whom_its_knockouts_bar(applicants):
    policy = cfp.as_model(lambda rows: rows.income - rows.debt, 20, decline_if=KNOCKOUTS)
    rules = cfp.Rules(immutable=["loans"], max_change={"income": 5, "debt": 2})
    rows = applicants[:4].assign(income=[70, 40, 50, 20], debt=[9, 29, 22, 8], loans=[5, 0, 0, 0])
    people = audited(as_data(applicants, "good"), policy, rows, rules=rules, budget=300).people
    assert people.status[:3].tolist() == ["impossible", "impossible", "found"]
    named = [[name for name in KNOCKOUTS if name in words] for words in people.obstacles]
    assert named == [["Too many loans"], ["Debt too high"], [], []]


def test_a_policys_own_methods_apply_knockouts_where_they_are_true():
    rules = {"Thin file": "months < 6 and home != 'own'", "Fraud": "flagged"}
    policy = cfp.as_model(
        lambda rows: np.full(len(rows), 0.9), classes=["no", "yes"], decline_if=rules, declined="no"
    )
    rows = pd.DataFrame(
        {
            "months": [3, 3, np.nan, 3, 9],
            "home": ["rent", "own", "rent", None, "rent"],
            "flagged": [False, False, False, False, True],
        }
    )
    expected = ["no", "yes", "yes", "yes", "no"]
    assert policy.predict(rows).tolist() == expected
    assert [policy.predict(rows[at : at + 1])[0] for at in range(5)] == expected
    assert policy.predict_proba(rows)[:, 1].tolist() == [0, 0.9, 0.9, 0.9, 0]
    assert (policy.decision_function(rows) > 0).tolist() == [one == "yes" for one in expected]


@pytest.mark.parametrize(
    ("decline_if", "words"),
    [
        (["loans > 1"], "decline_if is a list"),
        ({"Loans": lambda rows: rows.loans > 1}, "its condition as text"),
        ({"Loans": "loans >"}, r"decline_if\['Loans'\].*cannot be worked out"),
        ({"Loans": "lons > 1"}, r"decline_if\['Loans'\].*'lons', which is not a feature.*'loans'"),
        ({"Loans": "loans + 1"}, "not true or false"),
        ({"Loans": "loans > @before.loans"}, "a knock-out sees only the row"),
    ],
)
def test_a_bad_knockout_is_named(applicants, scorer, decline_if, words):
    data = as_data(applicants, "good")
    with pytest.raises(cfp.InputError, match=words):
        audited(data, cfp.as_model(scorer.predict_proba, decline_if=decline_if), applicants)


@pytest.mark.parametrize("cost", ["percentile", "range"])
def test_every_call_obeys_a_policy_on_categories_and_missing_values(applicants, cost):
    table = applicants.drop(columns="tier").assign(
        debt=applicants.debt.mask(applicants.index % 7 == 0),
        home=pd.Categorical(np.resize(["rent", "own", "family"], 200)),
    )
    columns = [*FEATURES, "home"]
    fitted = LGBMClassifier(n_estimators=8, learning_rate=0.4, verbose=-1, n_jobs=1)
    fitted.fit(table[columns], table.good)
    knockouts = KNOCKOUTS | {"Lodger": "home == 'family' and income < 60"}
    policy, lenient = (
        cfp.as_model(fitted.predict_proba, c, decline_if=knockouts) for c in (0.7, 0.4)
    )
    data = dice_ml.Data(
        dataframe=table.drop(columns="sex"), continuous_features=FEATURES, outcome_name="good"
    )
    rules, rows = cfp.Rules(cost=cost), table[:20]
    options = {"sensitive_features": ["sex"], "favorable_label": 1, "rules": rules}

    def is_accepted(points):
        barred = np.any([points.eval(text) for text in knockouts.values()], axis=0)
        return (fitted.predict_proba(points[columns])[:, 1] >= 0.7) & ~barred

    audit = cfp.audit(data, policy, rows, affected="rejected", **options)
    assert audit.people.index.equals(rows.index[~is_accepted(rows)])
    assert audit.people.proven_minimal.all()
    explainer = dice_ml.Dice(data, policy, method="counterfair", rules=rules)
    ways = explainer.generate_counterfactuals(
        rows.loc[audit.people.index[:3], columns], 2, desired_class=1
    )
    for points in (
        audit.counterfactuals,
        audit.select(alpha=0.3).counterfactuals,
        audit.select(share="actions", max_subgroups=2).counterfactuals,
        *(one.final_cfs_df for one in ways.cf_examples_list),
    ):
        assert len(points)
        assert is_accepted(points).all()
    assert "probability at least 0.8" in str(audit.sensitivity(leading_features=1))
    audits = cfp.compare_models(
        data, {"strict": policy, "lenient": lenient}, rows, **options
    ).audits
    assert audits["strict"].knockouts.equals(audit.knockouts)
    assert audits["lenient"].info.cutoff == 0.4


class Unhelpful:
    """Only its `predict` works."""

    def predict(self, rows):
        return 1 * (rows.income >= 60)

    def predict_proba(self, rows):
        raise NotImplementedError

    def decision_function(self, rows):
        return ["high"] * len(rows)

    def __getattr__(self, name):
        raise AttributeError(name) if name.startswith("__") else KeyError(name)


def test_what_an_audit_does_not_need_from_a_model_does_not_stop_it(applicants):
    model = dice_ml.Model(model=Unhelpful(), backend="sklearn")
    audit = audited(as_data(applicants, "good"), model, applicants[:8], budget=1_000)
    assert set(audit.counterfactuals.income) == {60}
