import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import cf_fairness_plugin as cfp
from builders import FEATURES, Formula, black_box, jobs, wrap
from oracle import Oracle, small_world


@pytest.mark.parametrize("seed", range(2))
def test_fragile_decisions_agree_with_enumeration(method, seed):
    table, _ = small_world(seed)
    fitted = black_box(table, RandomForestClassifier(7, max_depth=3, random_state=0), ["a", "b"])
    rows, grid = table.drop(columns="y")[:60], Oracle(table, ["a", "b"]).grid()
    decided, everywhere = fitted.predict(rows), fitted.predict(grid)

    def changes(points, person):
        steps = (points[["a", "b"]] - person[["a", "b"]]).abs().sum(axis=1)
        return steps + (points != person)[["level", "kind", "sex"]].sum(axis=1)

    fewest = np.array(
        [changes(grid[everywhere != decided[at]], person).min() for at, person in rows.iterrows()]
    )
    on_sex = fitted.predict(rows.assign(sex=rows.sex.map({"f": "m", "m": "f"}))) != decided
    result = cfp.fragility(
        *wrap(table, fitted, ["a", "b"]),
        rows,
        sensitive_features=["sex"],
        rules=cfp.Rules(immutable=["sex"]),
        method=method,
        budget=12_000,
    )
    assert result.people.fragile.tolist() == (fewest <= 2).tolist()
    assert result.people.certain.all()
    assert result.share == np.mean(fewest <= 2)
    assert method == "pymoo" or result.people.changes.tolist() == fewest.tolist()
    assert result.people.sensitive_flip.tolist() == on_sex.tolist()
    assert (
        result.by_group.sensitive_flips.tolist()
        == pd.Series(on_sex).groupby(rows.sex).mean().tolist()
    )
    assert (
        result.by_group.fragile.tolist() == pd.Series(fewest <= 2).groupby(rows.sex).mean().tolist()
    )
    assert (fitted.predict(result.counterfactuals) != decided).all()
    changed = result.counterfactuals != rows
    assert result.features.to_dict() == {
        "generated": changed.sum().to_dict(),
        "accepted": changed[fewest <= 2].sum().to_dict(),
    }


def test_a_number_that_is_not_whole_needs_a_step_and_a_part_of_one_counts_as_one():
    inputs = wrap(jobs(), Formula("(income >= 50) & (job == 'smith')"))
    rows = jobs()[FEATURES][:3].assign(income=[49.0, 44.0, 49.9], job=["clerk", "clerk", "smith"])
    with pytest.raises(cfp.InputError, match=r"steps=\{'income': 0.9\}"):
        cfp.fragility(*inputs, rows)
    result = cfp.fragility(*inputs, rows, steps={"income": 5})
    assert result.people.changes.tolist() == [2, 3, 1]
    assert result.people.change[0].endswith("; job: clerk -> smith")
    assert "66.7% of 3 decisions flip" in str(result)


@pytest.mark.parametrize("drop_first", [False, True])
def test_a_sensitive_feature_given_as_dummies_is_flipped_as_one(drop_first):
    table = pd.get_dummies(jobs(), columns=["sex"], drop_first=drop_first, dtype=int)
    inputs = wrap(table, Formula("(age > 60) | ((sex_m == 1) & (age > 40))"))
    rows = table.assign(sex=jobs().sex, band=table.age > 30)[:30]
    options = {"sensitive_features": ["sex", "band"], "steps": {"income": 50}}
    rules = cfp.Rules(immutable=["sex_m"], one_hot=[] if drop_first else [["sex_f", "sex_m"]])
    result = cfp.fragility(*inputs, rows, rules=rules, **options)
    on_sex, shares = rows.age.between(41, 60), result.by_group.sensitive_flips
    assert result.people.sensitive_flip.tolist() == on_sex.tolist()
    assert set(result.people.changes[on_sex]) == {1}
    assert shares["sex"].tolist() == on_sex.groupby(rows.sex).mean().tolist()
    assert shares["band"].isna().all()
    if not drop_first:
        assert set(result.counterfactuals.sex_f + result.counterfactuals.sex_m) == {1}
        with pytest.raises(cfp.InputError, match=r"Give Rules\(one_hot="):
            cfp.fragility(*inputs, rows, **options)


def test_flips_obey_joint_rules_and_need_no_margin():
    table = jobs().assign(twice=lambda t: 2 * t.age)
    inputs = wrap(table, Formula("twice == 82"), ["age", "income", "twice"])
    rows = table[:3].assign(age=[39, 42, 41], twice=[78, 84, 82])
    rules = cfp.Rules(
        immutable=["income"], derived={"twice": "2 * age"}, require=["age >= @before.age"]
    )
    result = cfp.fragility(*inputs, rows, rules=rules)
    assert result.people.status.tolist() == ["found", "impossible", "found"]
    assert result.people.changes.dropna().tolist() == [2, 1]
    assert result.counterfactuals[["age", "twice"]].to_numpy().tolist() == [[41, 82], [42, 84]]
    with pytest.raises(cfp.InputError, match="'twice', which cannot change alone"):
        cfp.fragility(*inputs, rows, rules=rules, sensitive_features=["twice"])
