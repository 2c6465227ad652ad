import dice_ml
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from builders import AUTHORS, NUMBERS, Formula, audit, explainer, found, jobs, pipeline, wrap
from cf_fairness_plugin._prepare import prepare

TABLE = jobs()
PERSON = pd.DataFrame({"age": [30], "income": [20.7], "job": ["clerk"], "sex": ["f"]})
JOBS = {"job": ["clerk", "smith", "manager"]}


def advice(expression, **rules):
    dice = explainer("counterfair", TABLE, Formula(expression), rules=cfp.Rules(**rules))
    new = found(dice.generate_counterfactuals(PERSON, 1, 1))
    return {name: new[name][0] for name in new if new[name][0] != PERSON[name][0]}


@pytest.mark.parametrize(
    ("expression", "rules", "expected"),
    [
        ("(age < 28) | (age > 40)", {}, {"age": 27}),
        ("(age < 28) | (age > 40)", {"increase_only": "age"}, {"age": 41}),
        ("(age < 22) | (age > 31)", {"decrease_only": ["age"]}, {"age": 21}),
        ("(age > 31) | (income > 50)", {"immutable": ["age"]}, {"income": 50.01}),
        ("(age > 31) | (income > 50)", {"weights": {"age": 100}}, {"income": 50.01}),
        ("age > 31", {"allowed_values": {"age": [20, 45, 60]}}, {"age": 45}),
        ("income > 21", {"allowed_values": {"age": [20, 45]}}, {"income": 21.01}),
        ("income > 21", {"bounds": {"age": (35, None)}}, {"age": 35, "income": 21.01}),
        ("income > 21", {"bounds": {"age": (35, 40)}, "immutable": ["age"]}, {"income": 21.01}),
        ("age > 80", {"bounds": {"age": (None, 90)}}, {"age": 81}),
        ("income >= 20.8", {"max_change": {"income": 0.1}}, {"income": 20.8}),
        ("age + income > 60", {"max_change": {"income": 5.3}}, {"age": 35, "income": 25.01}),
        ("income > 21", {"steps": {"income": 2.5}}, {"income": 22.5}),
        ("age > 31", {"special_values": {"age": [32, 33]}}, {"age": 34}),
        ("(income > 25) | (age > 60)", {"max_relative_change": {"income": 0.2}}, {"age": 61}),
        ("((age > 30) & (income > 21)) | (age > 60)", {"max_features": 1}, {"age": 61}),
        ("age > 39", {"require": ["income >= age"]}, {"age": 40, "income": 40}),
        (
            "age > 39",
            {"require": "income - @before.income == age - 30"},
            {"age": 40, "income": 30.7},
        ),
        (
            "age > 39",
            {"require": [lambda new, before: new.income > 2 * before.income]},
            {"age": 40, "income": 41.41},
        ),
        ("age > 39", {"require": ["(age < 35) | (job == 'smith')"]}, {"age": 40, "job": "smith"}),
        ("(age == 33) | (age > 45)", {}, {"age": 46}),
        ("(age == 33) | (age > 45)", {"overshoot": 0}, {"age": 33}),
        ("(32 < age < 36) | (age > 45)", {"overshoot": 0.5}, {"age": 33}),
        ("age == 33", {}, {"age": 33}),
        ("job != 'clerk'", {"ordinal": JOBS}, {"job": "smith"}),
        ("job != 'clerk'", {"allowed_values": {"job": ["smith"]}}, {"job": "smith"}),
        (
            "job != 'clerk'",
            {"ordinal": JOBS, "bounds": {"job": ("manager", None)}},
            {"job": "manager"},
        ),
    ],
)
def test_each_rule_gives_the_advice_worked_out_by_hand(expression, rules, expected):
    assert advice(expression, **rules) == expected


def test_burden_follows_the_authors_formula():
    train = pd.DataFrame(
        {
            "age": [20, 60, 30],
            "income": [0.0, 200, 5],
            "job": JOBS["job"],
            "sex": list("fmf"),
            "y": 1,
        }
    )
    data, new = wrap(train, object())[0], PERSON.assign(age=40, income=70.7, job="manager")
    assert cfp.burden(data, PERSON, new, rules=cfp.Rules(**AUTHORS))[0] == pytest.approx(
        (2 * (0.25 + 0.25) + 2 * 1) / 4
    )
    by_rank = cfp.burden(data, PERSON, new, rules=cfp.Rules(ordinal=JOBS, **AUTHORS))
    assert by_rank[0] == pytest.approx(3 * (0.25 + 0.25 + 1) / 4)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"increase_only": ["aeg"]}, r"rules.increase_only names 'aeg'.*Did you mean 'age'\?"),
        ({"immutable": ["Job"]}, r"rules.immutable names 'Job'.*Did you mean 'job'\?"),
        ({"ordinal": {"jbo": ["a"]}}, r"rules.ordinal names 'jbo'"),
        (
            {"increase_only": ["age"], "decrease_only": ["age"]},
            "both increase_only and decrease_only",
        ),
        ({"increase_only": ["job"]}, "a category with no order"),
        ({"ordinal": {"job": ["clerk", "smith"]}}, "leaves out 'manager'"),
        ({"ordinal": {"job": ["clerk", "clerk"]}}, "repeats a value"),
        (
            {"bounds": {"age": (60, 30)}},
            r"No value of 'age' meets rules.bounds\['age'\]=\[60, 30\]",
        ),
        ({"bounds": {"age": (30.2, 30.7)}}, "No value of 'age'"),
        ({"bounds": {"age": (30, 40)}, "allowed_values": {"age": [50]}}, "No value of 'age'"),
        ({"bounds": {"age": 30}}, "Give a list"),
        ({"bounds": {"age": ("a", "b")}}, "give numbers"),
        ({"allowed_values": {"job": ["Smith"]}}, r"Did you mean 'smith'\?"),
        ({"max_change": {"age": -1}}, r"rules.max_change\['age'\]=-1"),
        ({"ordinal": {"job": {"clerk", "smith", "manager"}}}, "is a set, with no order"),
        ({"bounds": {"age": {60, 18}}}, r"rules.bounds\['age'\]=.* is a set"),
        ({"bounds": {"age": (1, 2, 3)}}, r"=\(1, 2, 3\) cannot be used.*\[low, high\]"),
        ({"one_hot": None}, "rules.one_hot=None cannot be used. Give a list of groups"),
        ({"weights": {"age": 0}}, r"rules.weights\['age'\]=0"),
        ({"cost": "rank"}, "rules.cost='rank'"),
        ({"overshoot": -1}, "rules.overshoot=-1"),
        ({"max_features": 0}, "rules.max_features=0"),
        ({"cost": "range", "max_burden": 3}, "has no part in cost='range'"),
        ({"min_probability": 0.7}, "rules.min_probability=0.7 needs a classifier"),
        ({"steps": {"job": 1}}, "rules.steps.*'job'"),
        ({"steps": {"age": 1_000}}, "No value of 'age'"),
        ({"require": ["incom > 3"]}, r"rules.require\[0\] \('incom > 3'\).*Did you mean 'income'"),
        ({"require": ["age > @before.aeg"]}, r"rules.require\[0\].*Did you mean 'age'"),
        ({"require": ["age >"]}, r"rules.require\[0\] \('age >'\) cannot be worked out"),
        ({"require": ["age + 1"]}, "not true or false"),
        ({"require": ["age = 3"]}, "write == to compare"),
        ({"require": [3]}, "rules.require holds 3"),
        ({"derived": {"income": "age * 2"}}, r"rules.derived\['income'\].* disagrees with"),
        ({"derived": {"income": "income + 0"}}, "from themselves"),
        ({"one_hot": ["job", "sex"]}, "A group of rules.one_hot is 'job'"),
        ({"one_hot": [["age", "income"]]}, "encode one category"),
    ],
)
def test_bad_rules_get_an_error_that_names_the_way_out(rules, message):
    with pytest.raises(cfp.InputError, match=message):
        audit(TABLE, Formula("age > 50"), rules=cfp.Rules(**rules))


def test_rules_keep_their_own_copy_and_print_as_code():
    names = ["age"]
    rules = cfp.Rules(immutable=names, ordinal=JOBS)
    names.append("income")
    assert eval(repr(rules), vars(cfp).copy()) == rules
    assert str(rules) == "age: never changes\njob: ordered clerk < smith < manager"


def test_the_rules_that_link_features_print_in_words():
    rules = cfp.Rules(
        steps={"debt": 50}, derived={"ratio": "debt / income"}, require=["a <= b"], max_features=2
    )
    assert str(rules).splitlines() == [
        "debt: changes to a multiple of 50",
        "ratio: follows debt / income",
        "Required: a <= b",
        "At most 2 of the features may change at once.",
    ]


@pytest.mark.parametrize("formula", ["income / age", lambda rows: rows.income / rows.age])
def test_a_derived_column_follows_its_parts_rounded_as_it_is_and_costs_nothing(method, formula):
    table = TABLE.assign(ratio=(TABLE.income / TABLE.age).round(2))
    numbers, person = ["age", "income", "ratio"], PERSON.assign(ratio=0.69)
    rules = cfp.Rules(derived={"ratio": formula}, immutable=["age"], steps={"income": 1})
    dice = explainer(method, table, Formula("ratio > 1"), numbers, rules=rules)
    new = found(dice.generate_counterfactuals(person, 1, 1))
    assert new[numbers].to_numpy().tolist() == [[30, 31, 1.03]]
    paid = cfp.burden(wrap(table, object(), numbers)[0], person, new, rules=rules)
    assert paid[0] == pytest.approx(TABLE.income.between(20.7, 31).mean(), abs=0.005)


def test_a_number_may_be_derived_from_an_ordinal():
    grades = {"clerk": 1, "smith": 2, "manager": 5}
    rules = cfp.Rules(ordinal=JOBS, derived={"grade": lambda rows: rows.job.map(grades)})
    table, numbers = TABLE.assign(grade=TABLE.job.map(grades)), ["age", "income", "grade"]
    dice = explainer("counterfair", table, Formula("grade > 3"), numbers, rules=rules)
    new = found(dice.generate_counterfactuals(PERSON.assign(grade=1), 1, 1))
    assert (new.job[0], new.grade[0]) == ("manager", 5)


def test_a_name_with_a_space_may_follow_before():
    spaced = {"income": "net pay"}
    rules = cfp.Rules(require=["`net pay` >= @before.`net pay` + (age - @before.age)"])
    table, fitted = TABLE.rename(columns=spaced), Formula("age > 32")
    dice = explainer("counterfair", table, fitted, ["age", "net pay"], rules=rules)
    new = found(dice.generate_counterfactuals(PERSON.rename(columns=spaced), 1, 1))
    assert (new["age"][0], new["net pay"][0]) == (33, 23.7)


def test_features_that_can_only_move_together_do(method):
    rules = cfp.Rules(require=["income - @before.income == 2 * (age - @before.age)"])
    dice = explainer(method, TABLE.round(), Formula("income > 50"), rules=rules)
    new = found(dice.generate_counterfactuals(PERSON.round(), 3, 1))
    assert (new.age[0], new.income[0]) == (45, 51)
    assert (new.income - 21).tolist() == (2 * (new.age - 30)).tolist()


def test_advice_that_cannot_hold_is_returned_and_says_so(method):
    dice = explainer(method, TABLE, Formula("age == 33"))
    result = dice.generate_counterfactuals(pd.concat([PERSON, PERSON.assign(age=32)]), 1, 1)
    assert found(result).age.tolist() == [33, 33]
    assert [list(one.holds) for one in result.cf_examples_list] == [[False], [False]]


def test_advice_that_does_not_hold_is_proven_only_once_nothing_can_hold():
    fitted, rows = Formula("(age == 31) | ((age > 68) & (income > 99))"), PERSON.assign(y=1)
    result = audit(TABLE, fitted, rows, budget=600, rules=cfp.Rules(immutable=["job"]))
    person = result.people.iloc[0]
    assert person.holds or not person.proven_minimal
    assert result.by_group.awb_max.iloc[0] > 1.5


def test_match_knows_that_a_derived_column_is_rounded_from_a_row_that_does_not_show_it():
    table, numbers = TABLE.assign(ratio=(TABLE.income / TABLE.age).round(2)), [*NUMBERS, "ratio"]
    rules = cfp.Rules(derived={"ratio": "income / age"})
    rows = PERSON.assign(income=15.0, ratio=0.5, y=1)
    result = audit(table, Formula("income > 21"), rows, numbers, rules=rules, budget=2_000)
    assert result.match(rows).status.tolist() == ["matched"]


def test_no_further_counterfactual_lies_before_a_pocket_that_only_the_proof_saw():
    table = pd.DataFrame({"x": range(3_000)}).assign(y=lambda t: (t.x >= 1_000) & (t.x != 1_007))
    fitted = DecisionTreeClassifier().fit(table[["x"]], table.y)
    dice = explainer("counterfair", table, fitted, ["x"])
    new = found(dice.generate_counterfactuals(table[["x"]][:1], 5))
    assert new.x.min() == new.x[0] == 1_008


def test_a_margin_is_met_beyond_the_cut_off(method):
    fitted = pipeline(TABLE)
    dice = explainer(method, TABLE, fitted, rules=cfp.Rules(min_probability=0.8))
    new = found(dice.generate_counterfactuals(PERSON, 1, 1))
    assert 0.8 <= fitted.predict_proba(new)[0, 1] < 0.81


@pytest.mark.parametrize(("odd", "expected"), [(1, 21), (200, 20.01)])
def test_precision_is_what_nearly_all_values_have(odd, expected):
    table = TABLE.assign(income=TABLE.income.round().where(TABLE.index >= odd, TABLE.income))
    dice = explainer("counterfair", table, Formula("income > 20"))
    new = found(dice.generate_counterfactuals(PERSON.assign(income=15.0), 1, 1))
    assert new.income.tolist() == [expected]


@pytest.mark.parametrize("fixed_by", ["immutable", "sensitive_features"])
@pytest.mark.parametrize(
    ("dummies", "grouped", "numeric"),
    [
        ({"sex_f": "f", "sex_m": "m"}, True, False),
        ({"sex_f": "f", "sex_m": "m"}, False, False),
        ({"sex_m": "m"}, False, True),
        ({"sex_is_f": "f", "sex_is_m": "m"}, True, True),
        ({"cat__SexMale": "m"}, False, False),
    ],
)
def test_a_fixed_column_fixes_its_dummies(fixed_by, dummies, grouped, numeric):
    wide = TABLE.assign(**{name: (TABLE.sex == value) * 1 for name, value in dummies.items()})
    male = list(dummies)[-1]
    rules = {"one_hot": [list(dummies)] * grouped, "weights": {male: 0.01}}
    options = {"sensitive_features": ["sex"]}
    if fixed_by == "immutable":
        rules, options = rules | {"immutable": ["sex"]}, {}
    dice = explainer(
        "counterfair",
        wide.drop(columns="sex"),
        Formula(f"({male} == 1) | (age > 60)"),
        ["age", "income", *list(dummies) * numeric],
        rules=cfp.Rules(**rules),
        **options,
    )
    new = found(dice.generate_counterfactuals(wide.query("sex == 'f' and age < 50")[:2], 1))
    assert (new[male].tolist(), new.age.tolist()) == ([0, 0], [61, 61])


def test_a_name_stands_for_its_own_field_and_its_dummies_only():
    wide = TABLE.assign(
        sex_m=TABLE.sex == "m",
        sex_ed=TABLE.index % 2,
        job_smith=TABLE.job == "smith",
        income_known=TABLE.index % 2,
        town="x",
    )
    data, names = (
        wrap(wide.drop(columns=["sex", "town"]), object())[0],
        ("sex", "job", "income", "town"),
    )
    prepared = prepare(data, wide, None, argument="", sensitive=names)
    named = {
        name: [prepared.codec.fields[j].name for j in prepared.fields_of(name)] for name in names
    }
    assert named == {
        "sex": ["sex_m"],
        "job": ["job", "job_smith"],
        "income": ["income"],
        "town": [],
    }


@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_an_ordinal_level_that_training_lacks_keeps_its_rank(dtype):
    table = TABLE.astype({"job": dtype})
    ordinal = {"job": ["intern", "clerk", "senior", "foreman", "smith", "manager", "owner"]}

    def ask(expression, person=PERSON, **rules):
        rules = cfp.Rules(ordinal=ordinal, **rules)
        dice = explainer("counterfair", table, Formula(expression), rules=rules)
        return found(dice.generate_counterfactuals(person, 1, 1)).loc[0, ["age", "job"]].tolist()

    either = "(job != 'clerk') | (age > 68)"
    assert ask(either, max_change={"job": 2}, weights={"age": 9}) == [69, "clerk"]
    assert ask(either, max_change={"job": 3}, weights={"age": 9}) == [30, "smith"]
    assert ask("age > 30", bounds={"job": ("senior", "owner")}) == [31, "smith"]
    senior, near = PERSON.assign(job="senior"), {"max_change": {"job": 2}, "weights": {"age": 9}}
    assert ask("(job == 'smith') | (age > 68)", senior, **near) == [30, "smith"]
    assert ask("(job == 'manager') | (age > 68)", senior, **near) == [69, "senior"]
    data, new = wrap(table, object())[0], PERSON.assign(job="smith")
    burden = cfp.burden(data, PERSON, new, rules=cfp.Rules(ordinal=ordinal, **AUTHORS))
    assert burden[0] == pytest.approx(3 / 4 * 3 / 4)


def test_listing_part_of_a_one_hot_group_to_vary_names_the_rest(method):
    wide = pd.get_dummies(TABLE, columns=["job"])
    rules = cfp.Rules(one_hot=[["job_clerk", "job_manager", "job_smith"]])
    dice = explainer(method, wide, Formula("job_smith"), rules=rules)
    with pytest.raises(cfp.InputError, match=r"features_to_vary leaves out \['job_manager'\]"):
        dice.generate_counterfactuals(wide[:1], 1, features_to_vary=["job_clerk", "job_smith"])


def test_a_range_on_data_holds_even_where_it_is_the_training_range(method):
    ranges = {"permitted_range": {"age": [TABLE.age.min(), TABLE.age.max()]}}
    inputs = wrap(TABLE, Formula("income > 21"), data_options=ranges)
    dice = dice_ml.Dice(*inputs, method=method, progress=False)
    assert found(dice.generate_counterfactuals(PERSON.assign(age=80), 1)).age.tolist() == [69]


def test_advice_may_not_get_round_a_requirement_by_making_it_undefined():
    assert advice("(age < 29) | (age > 50)", require=["sqrt(age - 29) >= 0"]) == {"age": 51}


@pytest.mark.parametrize("kind", [bool, "int8", str])
def test_a_flag_and_an_ordered_categorical_have_their_own_order(kind):
    table = TABLE.assign(
        job=pd.Categorical(TABLE.job, JOBS["job"], ordered=True),
        owner=(TABLE.index % 2).astype(kind),
    )
    rules = cfp.Rules(increase_only=["owner"], decrease_only=["job"], immutable=NUMBERS)
    rows = table[:2].assign(job=table.job.cat.categories[2], y=1)
    model = Formula(f"(job != 'manager') & (owner == {table.owner.tolist()[0]!r})")
    result = audit(table, model, rows, rules=rules)
    assert result.people.status.tolist() == ["found", "impossible"]
    assert result.counterfactuals.job.tolist() == ["smith"]


@pytest.mark.parametrize(
    ("formula", "column"),
    [
        ("100 * income / age", lambda t: (100 * t.income / t.age).round(2).astype("float32")),
        ("income / age", lambda t: t.income.astype("float32") / t.age.astype("float32")),
        ("income - age", lambda t: t.income.astype("float32") - t.age.astype("float32")),
    ],
)
def test_a_derived_column_that_once_was_float32_is_taken(formula, column):
    table = TABLE.assign(ratio=column(TABLE).astype(float))
    rules, numbers = cfp.Rules(derived={"ratio": formula}), [*NUMBERS, "ratio"]
    new = audit(table, Formula("age > 50"), table[:9], numbers, rules=rules).counterfactuals
    assert len(new)
    assert new.ratio.tolist() == pytest.approx(new.eval(formula).tolist(), abs=0.0051)


def test_rows_that_disagree_with_a_derived_column_are_counted_and_one_is_shown():
    table = TABLE.assign(total=TABLE.age + 1)
    table.loc[[3, 8], ["age", "total"]] = 40, 7
    message = f"in 2 of its {len(table):,} rows. At position 3, 'age' is 40, 'total' is 7 and .* 41"
    rules = cfp.Rules(derived={"total": "age + 1"})
    with pytest.raises(cfp.InputError, match=message):
        audit(table, Formula("age > 50"), None, [*NUMBERS, "total"], rules=rules)


@pytest.mark.parametrize(
    ("values", "due"),
    [([180, 240, 360], 240), ([200, 212, 224], 212), ([209.5, 210, 210.5, 211], 210.5)],
)
def test_a_column_of_a_few_values_changes_only_to_those(values, due):
    table = pd.DataFrame({"term": values * 9, "sex": "f", "y": 1})
    result = audit(table.drop(columns="sex"), Formula("term > 210"), table[:1], ["term"])
    assert result.counterfactuals.term.tolist() == [due]


@pytest.mark.parametrize(
    "gains", [[0] * 900 + list(range(100, 4_000, 100)) * 2, [0, 100, 101, 400, 900] * 20]
)
def test_amounts_that_seldom_repeat_or_that_have_neighbours_are_no_list_of_values(gains):
    table = pd.DataFrame({"gain": gains, "y": 1})
    result = audit(table, Formula("gain > 210"), table[:1].assign(sex="f"), ["gain"])
    assert result.counterfactuals.gain.tolist() == [211]


@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.parametrize(
    ("hidden", "flag", "may_change"),
    [
        (lambda t: 30 + t.index % 7, "group_verified", True),
        (lambda t: (30 + t.index % 7).astype(str) + "+", "group_verified", True),
        (lambda t: 1 + t.index % 2, "group_male", False),
        (lambda t: 1 + t.index % 2, "group_2", False),
        (lambda t: pd.Categorical.from_codes(t.index % 2, ["x", "z"]), "group_z", False),
    ],
)
def test_a_dummy_does_not_depend_on_who_else_is_asked(count, hidden, flag, may_change):
    table = TABLE.assign(**{flag: TABLE.index % 2})
    rows = table.assign(group=hidden(table))[:count]
    data = wrap(table, object())[0]
    if flag == "group_2" and count == 1:
        with pytest.raises(cfp.InputError, match=r"'group_2' may be a dummy.*rules\.immutable"):
            prepare(data, rows, None, argument="", sensitive=["group"])
        return
    space = prepare(data, rows, None, argument="", sensitive=["group"]).space
    assert [one.mutable for one in space.features if one.name == flag] == [may_change]


def test_a_polars_table_and_a_sensitive_index_level_give_the_same_audit():
    hidden, model = TABLE.drop(columns="sex"), Formula("age > 50")
    expected = audit(hidden, model, TABLE[:60]).by_group
    assert audit(hidden, model, TABLE[:60].set_index("sex", append=True)).by_group.equals(expected)
    polars = pytest.importorskip("polars")
    assert audit(hidden, model, polars.from_pandas(TABLE[:60])).by_group.equals(expected)


def test_every_argument_of_rules_is_listed_and_has_words():
    lists = {
        "immutable": ["a"],
        "increase_only": ["b"],
        "decrease_only": ["c"],
        "require": ["a > 1"],
    }
    pairs = {
        name: {"d": [1, 2]} for name in ["ordinal", "bounds", "allowed_values", "special_values"]
    }
    sizes = {name: {"e": 2} for name in ["max_change", "max_relative_change", "steps", "weights"]}
    settings = {"overshoot": 2, "max_burden": 3, "min_probability": 0.6, "max_features": 2}
    rules = cfp.Rules(
        **lists, **pairs, **sizes, **settings, derived={"f": "a"}, one_hot=[["g", "h"]]
    )
    listed = [*rules.listed(), *cfp.Rules(cost="range").listed()]
    assert sorted(rule.kind for rule in listed) == sorted(vars(rules))
    assert all(rule.words for rule in listed)


def test_reading_people_checks_a_derived_column_on_their_rows_alone():
    asked = []

    def total(rows):
        asked.append(len(rows))
        return rows.age + 1

    table = TABLE.assign(total=TABLE.age + 1)
    data = wrap(table, object(), [*NUMBERS, "total"])[0]
    prepared = prepare(data, table, cfp.Rules(derived={"total": total}), argument="rows")
    asked.clear()
    prepared.read("rows", table[:3])
    assert asked == [3]
    with pytest.raises(cfp.InputError, match="disagrees with rows in 3 of its 3 rows"):
        prepared.read("rows", table[:3].assign(total=0))


def test_a_kept_explainer_applies_a_requirement_to_a_category_that_a_later_query_brings():
    rules = cfp.Rules(require=["job != 'pilot' or age >= 50"], immutable=["job"])
    dice = explainer("counterfair", TABLE, Formula("age > 39"), rules=rules)
    people = [PERSON.assign(job=job) for job in ("clerk", "pilot", "baker", "clerk")]
    assert [found(dice.generate_counterfactuals(one, 1)).age[0] for one in people] == [
        40,
        50,
        40,
        40,
    ]
