import io
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import KFold
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from builders import FEATURES, NUMBERS, black_box, global_random_state, jobs, pipeline, wrap

PEOPLE = jobs(2_400).assign(y=lambda t: t.y.map({0: "no", 1: "yes"}))
POOL, HOLDOUT = PEOPLE[FEATURES][600:1_500], PEOPLE[1_500:]
# Most approvals of women are missing from the training rows.
TRAIN = PEOPLE[:600].query("sex == 'm' or y == 'no' or index % 5 == 0")


def debias(estimator, train=TRAIN, numbers=NUMBERS, **options):
    options = {
        "pool": POOL,
        "holdout": HOLDOUT,
        "sensitive_features": ["sex"],
        "rounds": 3,
        "batch_size": 300,
        # Fixed numbers make the search for diagnostics quick, and bear on no twin.
        "rules": cfp.Rules(immutable=NUMBERS),
    } | options
    return cfp.debias(
        estimator,
        wrap(train, object(), numbers)[0],
        favorable_label="yes",
        progress=False,
        **options,
    )


@pytest.fixture(scope="module")
def run():
    return debias(black_box(TRAIN), rules=None)


def test_the_history_matches_what_the_returned_estimator_does(run):
    last, decided = run.history.iloc[-1], run.estimator.predict(HOLDOUT)
    other = run.estimator.predict(HOLDOUT.assign(sex=HOLDOUT.sex.map({"f": "m", "m": "f"})))
    assert last.flips == np.mean(decided != other)
    assert last.balanced_accuracy == pytest.approx(balanced_accuracy_score(HOLDOUT.y, decided))
    assert last["approval_rate: sex=f"] == np.mean(decided[HOLDOUT.sex == "f"] == "yes")
    rows = pd.concat([TRAIN, run.added])
    for name, values in (("sex", rows.sex == "m"), ("age", rows.age)):
        assert last[f"correlation: {name}"] == pytest.approx(
            np.corrcoef(values, rows.y == "yes")[0, 1]
        )
    assert (run.history.accepted <= run.history.searched).all()
    assert run.history.searched.max() < 300
    assert last.approval_rate == pytest.approx(run.history.approval_rate[0], abs=0.02)
    assert run.added.index.value_counts().to_dict() == run.history.added[1:].to_dict()
    np.testing.assert_allclose(
        clone(run.estimator).fit(rows[FEATURES], rows.y)[-1].coef_, run.estimator[-1].coef_
    )


@pytest.mark.parametrize(
    ("estimator", "sensitive"),
    [
        (LinearSVC(), ["sex"]),
        (DecisionTreeClassifier(), ["sex"]),
        (LogisticRegression(), ["job"]),
        (LogisticRegression(), ["sex", "job"]),
    ],
)
def test_flips_fall_while_the_model_stays_useful(estimator, sensitive):
    history = debias(clone(black_box(TRAIN, estimator)), sensitive_features=sensitive).history
    first, last = history.iloc[0], history.iloc[-1]
    assert last.flips < 0.45 * first.flips
    # The job bears on the label, so any model that ignores it loses some accuracy.
    blind = black_box(TRAIN.drop(columns=sensitive), clone(estimator)).predict(HOLDOUT)
    useful = first.balanced_accuracy
    if "job" in sensitive:
        useful = min(useful, balanced_accuracy_score(HOLDOUT.y, blind))
    assert last.balanced_accuracy > useful - 0.02
    assert abs(last.approval_rate - first.approval_rate) < 0.05


def test_the_users_objects_are_untouched_and_held_out_rows_never_reach_training():
    fitted, pool = black_box(TRAIN, DecisionTreeClassifier()), PEOPLE[1_200:1_800]
    before = pickle.dumps(fitted), pool.copy(), global_random_state()
    one, other = debias(fitted, pool=pool), debias(fitted, pool=pool[::-1])
    assert (pickle.dumps(fitted), global_random_state()) == (before[0], before[2])
    pd.testing.assert_frame_equal(pool, before[1])
    pd.testing.assert_frame_equal(one.history, other.history)
    person = ["age", "income", "job"]
    taught, known = (
        set(rows[person].itertuples(index=False)) for rows in (one.added, PEOPLE[:1_500])
    )
    assert taught <= known
    assert "300 rows of pool are also in holdout" in str(one)
    with pytest.raises(cfp.InputError, match="pool has 0 rows that are not in holdout"):
        debias(fitted, pool=HOLDOUT)


@pytest.mark.parametrize("relabel", [False, True])
def test_held_out_rows_in_data_or_the_pool_change_nothing_but_the_notes(relabel):
    unfitted, options = clone(black_box(TRAIN, DecisionTreeClassifier())), {"rounds": 1}
    train, pool = pd.concat([TRAIN, HOLDOUT]), pd.concat([POOL[:100], HOLDOUT[:5], HOLDOUT[:5]])
    if relabel:
        train, pool = train.reset_index(drop=True), pool.reset_index(drop=True)
    leaky = debias(unfitted, train, pool=pool, **options)
    clean = debias(unfitted, pool=POOL[:100], **options)
    pd.testing.assert_frame_equal(leaky.added, clean.added)
    assert leaky.history.accuracy.tolist() == clean.history.accuracy.tolist()
    assert "900 rows of data are also in holdout" in str(leaky)
    assert "10 rows of pool are also in holdout" in str(leaky)
    with pytest.raises(cfp.InputError, match="900 rows of data are also in holdout, which leaves"):
        debias(unfitted, HOLDOUT)


@pytest.mark.parametrize("width", [30, 4])
def test_rows_that_are_equal_by_chance_are_told_from_held_out_ones(width):
    coarse = PEOPLE.assign(age=PEOPLE.age // width, income=PEOPLE.income // width)
    train, pool, holdout = (coarse[at : at + 800].reset_index(drop=True) for at in (0, 800, 1_600))
    options = {"holdout": holdout, "rounds": 1, "batch_size": 20}
    assert len(train.merge(holdout)) > 50
    assert "also in holdout" not in str(debias(black_box(train), train, pool=pool, **options))
    with pytest.raises(cfp.InputError, match="pool has 0 rows that are not in holdout"):
        debias(black_box(train), train, pool=holdout[::-1].reset_index(drop=True), **options)


@pytest.mark.parametrize(
    ("estimator", "which"),
    [
        (LogisticRegression(), "said == 'yes'"),
        (DecisionTreeClassifier(random_state=0), "said == 'no'"),
        (LogisticRegression(), "sex == 'm'"),
        (LogisticRegression(), "index < 605"),
    ],
)
def test_a_skewed_or_tiny_pool_leaves_the_model_useful(estimator, which):
    fitted = black_box(TRAIN, estimator)
    pool = POOL.assign(said=fitted.predict(POOL)).query(which)
    result = debias(fitted, pool=pool, rounds=2, batch_size=60)
    first, last = result.history.iloc[0], result.history.iloc[-1]
    assert last.flips < 0.45 * first.flips
    assert last.balanced_accuracy > first.balanced_accuracy - 0.02
    assert "is that of the training rows" in str(result) or len(pool) == 5
    before, after = (np.mean(one.predict(TRAIN) == "yes") for one in (fitted, result.estimator))
    assert after == pytest.approx(before, abs=0.05)
    # The training rows lack approved women, so others' approvals move towards the true rate.
    assert first.approval_rate < last.approval_rate < np.mean(HOLDOUT.y == "yes") + 0.05


def test_a_shuffling_splitter_follows_the_seed_and_leaves_global_state_alone():
    calibrated = CalibratedClassifierCV(LogisticRegression(), cv=KFold(2, shuffle=True))
    unfitted, scores = clone(black_box(TRAIN, calibrated)), []
    for _ in range(2):
        np.random.random()  # noqa: NPY002
        state = global_random_state()
        scores.append(debias(unfitted, rounds=1, batch_size=20).estimator.predict_proba(POOL))
        assert state == global_random_state()
    np.testing.assert_array_equal(*scores)


def test_a_column_that_is_no_input_is_said_to_be_untested():
    result = debias(
        black_box(TRAIN), holdout=HOLDOUT.assign(band=HOLDOUT.age > 40), sensitive_features=["band"]
    )
    assert "band is not an input of the model" in str(result)
    assert "nothing to remove" not in str(result)
    assert "compare_models" in str(result)
    assert result.history.flips.isna().tolist() == [True]


def test_dummies_are_debiased_as_one_feature_and_never_apart():
    train, pool, holdout = (
        pd.get_dummies(rows, columns=["sex"], dtype=int) for rows in (TRAIN, POOL, HOLDOUT)
    )
    fitted, options = black_box(train), {"pool": pool, "holdout": holdout.assign(sex=HOLDOUT.sex)}
    result = debias(
        fitted, train, rules=cfp.Rules(immutable=NUMBERS, one_hot=[["sex_f", "sex_m"]]), **options
    )
    swapped = holdout.assign(sex_f=holdout.sex_m, sex_m=holdout.sex_f)
    flips = result.history.flips
    assert flips[0] == np.mean(fitted.predict(holdout) != fitted.predict(swapped)) > 2 * flips[3]
    assert set(result.added.sex_f + result.added.sex_m) == {1}
    for name in ("sex", "sex_m"):
        with pytest.raises(cfp.InputError, match=r"Rules\(one_hot=\[\['sex_f', 'sex_m'\]\]\)"):
            debias(fitted, train, sensitive_features=[name], **options)


def test_flags_that_are_never_set_together_are_not_taken_for_dummies():
    def flagged(rows):
        pregnant = (rows.sex == "f") & (rows.age < 30)
        return rows.assign(is_male=1 * (rows.sex == "m"), is_pregnant=1 * pregnant).drop(
            columns="sex"
        )

    train, pool, holdout = map(flagged, (TRAIN, POOL, HOLDOUT))
    options = {"pool": pool, "holdout": holdout, "sensitive_features": ["is_male"], "rounds": 1}
    free = debias(black_box(train), train, **options).added
    assert (free.is_male + free.is_pregnant).max() == 2
    rules = cfp.Rules(immutable=NUMBERS, require=["is_male + is_pregnant <= 1"])
    possible = debias(black_box(train), train, rules=rules, **options).added
    assert (possible.is_male + possible.is_pregnant).max() == 1


def test_derived_columns_follow_the_sensitive_feature_in_twins():
    def derived(rows):
        return rows.assign(male_income=rows.income * (rows.sex == "m"))

    train, pool, holdout = map(derived, (TRAIN, POOL, HOLDOUT))
    numbers = [*NUMBERS, "male_income"]
    rules = cfp.Rules(derived={"male_income": "income * (sex == 'm')"})
    fitted = black_box(train, numbers=numbers)
    result = debias(fitted, train, numbers, pool=pool, holdout=holdout, rules=rules, rounds=1)
    np.testing.assert_allclose(result.added.male_income, derived(result.added).male_income)
    swapped = derived(holdout.assign(sex=holdout.sex.map({"f": "m", "m": "f"})))
    assert result.history.flips[0] == np.mean(fitted.predict(holdout) != fitted.predict(swapped))


def test_the_pool_and_the_holdout_may_have_categories_that_training_lacks():
    pool = POOL.assign(job=POOL.job.mask(POOL.index % 9 == 0, "pilot"))
    holdout = HOLDOUT.assign(job=HOLDOUT.job.mask(HOLDOUT.index % 9 == 0, "diver"))
    lenient = clone(pipeline(TRAIN)).set_params(
        columntransformer__onehotencoder__handle_unknown="ignore"
    )
    result = debias(lenient, pool=pool, holdout=holdout, rounds=1)
    assert "pilot" in set(result.added.job)
    assert result.history.accuracy[1] == np.mean(result.estimator.predict(holdout) == holdout.y)
    with pytest.raises(cfp.InputError, match=r"holdout has 'diver'"):
        debias(black_box(TRAIN), holdout=holdout)


def test_the_papers_rule_adds_the_original_rows_under_the_flipped_label():
    fitted, steps = black_box(TRAIN), {"income": 1}
    result = debias(fitted, rule="paper", rounds=1, pool=POOL[:60], steps=steps, rules=None)
    fragile = POOL[:60][cfp.fragility(*wrap(TRAIN, fitted), POOL[:60], steps=steps).people.fragile]
    expected = fragile.assign(y=np.where(fitted.predict(fragile) == "yes", "no", "yes"))
    assert sorted(result.added.to_numpy().tolist()) == sorted(expected.to_numpy().tolist())
    assert result.history.accepted.tolist() == [0, len(fragile)]
    assert result.history.searched.tolist() == [0, 60]


def test_a_model_that_ignores_the_sensitive_feature_is_said_to_and_left_alone():
    blind = black_box(TRAIN.drop(columns="sex"))
    result = debias(blind)
    assert (len(result.added), result.history.flips.tolist()) == (0, [0])
    assert "nothing to remove" in str(result)
    assert "compare_models" in str(result)
    assert result.estimator is not blind
    assert result.estimator.predict(HOLDOUT).tolist() == blind.predict(HOLDOUT).tolist()


def test_the_papers_figures_show_the_history(run):
    def drawn(plot, result):
        ax = plot(result, ax=Figure().subplots())
        ax.figure.savefig(io.BytesIO(), format="png")
        return ax

    history, changed = run.history, run.changed_features.loc[1]
    assert f"{history['correlation: sex'][0]:.2f}" in [
        text.get_text() for text in drawn(cfp.plots.correlation_matrix, run).texts
    ]
    assert (
        sum(bar.get_width() for bar in drawn(cfp.plots.changed_features, changed).patches)
        == changed.sum(axis=None).sum()
    )
    assert [bar.get_height() for bar in drawn(cfp.plots.accepted_by_round, run).patches][
        3:
    ] == history.accepted[1:].tolist()
    assert history["correlation: sex"].tolist() in [
        line.get_ydata().tolist() for line in drawn(cfp.plots.correlations_by_round, run).lines
    ]
    assert (
        drawn(cfp.plots.quality_by_round, run).lines[0].get_ydata().tolist()
        == history.flips.tolist()
    )
