"""What a reviewer needs of a report, on people whose burden is their distance to x = 1,000."""

import re

import matplotlib
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import cf_fairness_plugin as cfp
from builders import Formula, audit, page_text, picture_text, wrap

TRAIN = pd.DataFrame({"x": range(0, 2_001, 10)}).assign(y=lambda rows: 1 * (rows.x >= 1_000))


def people(group, accepted, *rejected, **columns):
    return pd.DataFrame({"x": [*rejected, *[1_500] * accepted], "sex": group, "y": 1} | columns)


def audited(*groups, **options):
    rows = pd.concat(groups, ignore_index=True)
    return audit(TRAIN, Formula("x >= 1000"), rows, ["x"], **options)


CROWD = people("m", 40, *range(900, 1_000, 5), band="a", who=range(60))


@pytest.mark.parametrize(
    ("groups", "options"),
    [
        (lambda x: [people("f", 40, x)], {}),
        (lambda x: [people("f", 0, x)], {}),
        (lambda x: [people("f", 40, x, *[0] * 12)], {"rules": cfp.Rules(max_change={"x": 900})}),
        (
            lambda x: [people("f", 40, *[x] * 12, who=[99] * 12 + [*range(100, 140)])],
            {"person_id": "who"},
        ),
    ],
    ids=["one rejected", "a group of one", "one with recourse", "one with twelve rows"],
)
def test_no_figure_in_the_default_report_is_one_persons_value(groups, options):
    result = audited(*groups(223), CROWD, **options)
    burden, page = result.people.burden.iloc[0], result.to_html()
    own = {f"{burden:.3g}", f"{result.by_group.awb.iloc[0]:.3g}", "223", "777", "780"}
    assert not own & set(page_text(page).split())
    assert not any("sex = f (n=" in text for text in picture_text(page))
    assert f"{burden:.3g}" in str(result).split()


def test_nor_is_one_who_alone_has_others_alike():
    women = people("f", 40, 223, band="a"), people("f", 0, 990, 980, 970, band="b")
    burden = audited(*women, CROWD, controls=["band"]).disparities.xs("burden", level="measure")
    assert burden.value_group.isna().all()
    assert burden.unadjusted_value_group.notna().all()


@pytest.mark.parametrize(
    ("rejected", "rules"),
    [([], None), (range(900, 990, 3), None), (range(900, 990, 3), cfp.Rules(immutable=["x"]))],
    ids=["nobody rejected", "everybody served", "nobody served"],
)
def test_no_section_is_empty_and_no_cell_is_a_programmers_word(rejected, rules):
    page = audited(people(1, 40, *rejected), people(2, 60, *rejected), rules=rules).to_html()
    *sections, _ = page.split("<h2>")[1:]
    assert all(re.search("<td|<img|<li|<p>The model is", section) for section in sections)
    assert not re.search(r"\b(nan|inf|None|NaN)\b", page_text(page))
    assert "sex = 1" in page


def test_fifty_groups_make_a_page_that_can_be_read():
    groups = (people(f"g{at:02}", 80 - at, *range(999 - at, 1_000)) for at in range(50))
    result = audited(*groups)
    page = result.to_html()
    assert len(str(result).split("\n\n")[0].splitlines()) < 80
    assert page.count("<tr>") < 300
    assert all(f"sex = g{at:02} (n=81)" in picture_text(page) for at in range(2, 50))
    assert "1,213 with weaker evidence" in page
    assert len(set(re.findall(r"People with sex = (\w+)", page))) == 5


def test_the_users_theme_never_reaches_the_report():
    result = audited(people("f", 40, *range(900, 990, 3)), CROWD)
    theme = {
        "font.size": 30,
        "axes.facecolor": "black",
        "text.usetex": True,
        "savefig.bbox": "tight",
    }
    with matplotlib.rc_context(theme):
        themed = result.to_html()
        assert matplotlib.rcParams["font.size"] == 30
    assert themed == result.to_html()


def test_the_report_identifies_the_model_the_data_and_the_rules():
    fitted = LogisticRegression().fit(TRAIN[["x"]], TRAIN.y)
    rows = pd.concat([people("f", 6, 500, 700), people("m", 1, 900)], ignore_index=True)
    data, _ = wrap(TRAIN, fitted, ["x"], {"permitted_range": {"x": [0, 1_800]}})

    def run(table, cutoff):
        model = cfp.as_model(lambda rows: fitted.predict_proba(rows)[:, 1], cutoff=cutoff)
        rules = cfp.Rules(max_change={"x": 400})
        return cfp.audit(
            data, model, table, sensitive_features="sex", favorable_label=1, rules=rules
        )

    result = run(rows, 0.7)
    text = page_text(result.to_html())
    for fact in (
        "approves from a probability of 0.7",
        "accuracy is 70.0% on the 10 rows",
        f"10 rows were audited, with the fingerprint {result.info.table_fingerprint}",
        "201 training rows",
        "x: moves by at most 400; changes to values from 0 to 1800",
        "The model is a function without a name.",
        f"Search batched ({result.info.search_reason})",
        "2 of 2 least burdens (100%)",
    ):
        assert fact in text
    other = run(rows.assign(sex=rows.sex[::-1].to_numpy()), 0.7).info
    assert other.model_fingerprint == result.info.model_fingerprint
    assert other.table_fingerprint != result.info.table_fingerprint
