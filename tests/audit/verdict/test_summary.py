"""Read each sentence of a summary back, and check it against the audit's tables and rows."""

import re

import numpy as np
import pandas as pd
import pytest

import cf_fairness_plugin as cfp
from builders import Formula, audit

TRAIN = pd.DataFrame({"x": range(21), "barred": [0] * 20 + [1], "y": [0] * 10 + [1] * 11})
NAMES = {
    "approval rate": "approval_rate",
    "false-negative rate": "fnr",
    "no-recourse rate": "no_recourse_rate",
    "mean burden": "burden",
    "burden per person": "level",
    "burden": "burden",
    "AWB": "level",
}
NAME, NUMBER = "|".join(NAMES), r"\d[\d,]*(?:\.\d+)?(?:e-\d+)?%?"


def random_audit(seed):
    rng, parts = np.random.default_rng(seed), []
    alike = seed % 4 == 0
    for group in [1, 2, "not"][: rng.choice([1, 2, 3], p=[0.05, 0.6, 0.35])]:
        size = rng.choice([8, 120, 400], p=[0.15, 0.4, 0.45])
        rate, far, barred, low = (
            (0.3, 4, 0.02, 0.5)
            if alike
            else map(rng.choice, ([0, 0.2, 0.2, 0.4], [3, 3, 9], [0, 0.01, 0.3], [0.2, 0.8]))
        )
        band = rng.random(size) < low
        rejected = rng.random(size) < rate * (1 + band)
        columns = {
            "x": np.where(rejected, 10 - rng.integers(1, far + 1, size), 15),
            "barred": 1 * (rejected & (rng.random(size) < barred)),
            "y": 1 * (rng.random(size) < np.where(rejected, rng.choice([0.3, 0.9]), 0.9)),
        }
        parts.append(pd.DataFrame(columns).assign(sex=str(group), band=band))
    rows = pd.concat(parts, ignore_index=True)
    rules = cfp.Rules(immutable=["barred"], cost=["percentile", "range"][seed % 2])
    options = {
        "controls": ["band"] * (seed % 3 == 0),
        "affected": "rejected" if seed % 5 == 0 else "auto",
    }
    model = Formula("x >= 10 and barred == 0")
    return rows, audit(TRAIN, model, rows, ["x", "barred"], rules=rules, **options)


def shows(text, value):
    """Whether the text is the value, to the digits that it has."""
    if text.endswith("%"):
        return abs(float(text[:-1]) - 100 * value) <= 0.051
    return float(text.replace(",", "")) == pytest.approx(value, rel=0.0051)


def oriented(result, prefix):
    """Every comparison from both sides, by (worse, better, measure)."""
    gaps = result.gaps.assign(measure="level").set_index("measure", append=True)
    table = pd.concat([result.disparities.reset_index(), gaps.reset_index()])
    rows = {}
    for row in table.to_dict("records"):
        own = {name.removeprefix(prefix): v for name, v in row.items() if name.startswith(prefix)}
        values, worse = (own["value_group"], own["value_other"]), own["group_worse_off"]
        for pair, side in (((row["group"], row["other"]), 1), ((row["other"], row["group"]), -1)):
            finding = own["significant"] and worse == (side == 1)
            rows[*pair, row["measure"]] = own | {"values": values[::side], "finding": finding}
    return rows


def check_finding(text, result):
    """Returns the (worse, better) pair that the sentences are about."""
    head, *evidence = re.split(r"(?<=\.) (?=[A-Z])", text)
    pair = tuple(re.findall(r"sex = (\w+)", head))
    final = oriented(result, "")
    rows = oriented(result, "unadjusted_") if head.startswith("Without") else final
    assert head.startswith(("Without", "Among people alike in band")) == bool(result.info.controls)
    own = {key[2]: row for key, row in rows.items() if key[:2] == pair}
    found = {
        measure
        for measure, row in own.items()
        if row["finding"] and (rows is final or not final[*pair, measure]["finding"])
    }
    assert ("are rejected more often" in head) == ("approval_rate" in found)
    assert ("rejected more often" in head) == bool({"approval_rate", "fnr"} & found)
    assert ("have further to go" in head) == ("burden" in found)
    assert ("no recourse more often" in head) == ("no_recourse_rate" in found)
    assert ("more burden in all" in head) == (found == {"level"})
    for sentence in evidence:
        if sentence.startswith("The difference in"):
            for name in re.findall(NAME, sentence.replace("how far", "burden")):
                assert not own[NAMES[name]]["significant"]
                assert own[NAMES[name]]["p_value"] >= 0
            continue
        if sentence.startswith("That counts how many"):
            assert "level" in found
            continue
        name, *figures = re.search(f"({NAME}) is ({NUMBER}) against ({NUMBER})", sentence).groups()
        row = own[NAMES[name]]
        worse, better = row["values"]
        assert NAMES[name] in found
        assert all(map(shows, figures, row["values"]))
        against = sentence.startswith(("That is by rank", "A few very large"))
        assert (worse < better if name == "approval rate" else worse > better) != against
        if times := re.search(r"([\d.]+) times as much", sentence):
            assert float(times[1]) == pytest.approx(worse / better, abs=0.051)
        if name == "approval rate":
            ratio, low, high = map(float, re.findall(r"\d\.\d\d+", sentence))
            assert ("under four fifths" in sentence) == (ratio < 0.8) == (worse / better < 0.8)
            assert ratio == pytest.approx(row["adverse_impact_ratio"], abs=0.0051)
            assert low <= ratio <= high
    return pair


def check_open(text, result):
    """Returns the group whose gap with the reference the sentences are about."""
    group, reference = re.findall(r"sex = (\w+)", text)
    rows = oriented(result, "unadjusted_" if text.startswith("Without") else "")
    row = rows[group, reference, "approval_rate"]
    assert result.by_group.n_people["sex", reference] == result.by_group.n_people.max()
    assert not row["significant"]
    assert all(map(shows, re.findall(r"[\d.]+%(?! interval)", text), row["values"]))
    under = min(row["values"]) < 0.8 * max(row["values"])
    assert ("four fifths" in text) == under
    assert under or row["p_uncorrected"] < 0.05
    assert ("a test needs 30 people" in text) == row["small"]
    for shown, name in zip(
        re.findall(r"p = ([\d.]*\d)", text), ("p_uncorrected", "p_value"), strict=False
    ):
        assert float(shown) == pytest.approx(row[name], rel=0.05)
    return group


def should_be_open(result):
    """By the definition, the groups that must be named though they have no finding."""
    reference, groups = result.by_group.n_people.idxmax()[1], set()
    for (group, other, measure), row in oriented(result, "").items():
        if (other, measure) == (reference, "approval_rate") and not row["significant"]:
            under = min(row["values"]) < 0.8 * max(row["values"])
            groups |= {group} if under or row["p_uncorrected"] < 0.05 else set()
    return groups


def check_no_gap(text, result):
    tables = result.disparities, result.gaps
    assert result.disparities.filter(like="open").any(axis=None) != text.startswith("No gap")
    assert not any(table.filter(like="significant").any(axis=None) for table in tables)
    allowed = re.findall(f"({NUMBER})( points)? in ({NAME})", text)
    assert allowed
    for size, points, name in allowed:
        rows = [row for key, row in oriented(result, "").items() if key[2] == NAMES[name]]
        ends = [abs(row[end]) for row in rows if row["p_value"] >= 0 for end in ("low", "high")]
        assert shows(size + "%" * bool(points), max(ends))
    assert ("large enough" in text) == any(table.small.any() for table in tables)


def check_people(text, rows, result):
    eligible = rows[rows.y == 1] if result.info.measure == "awb" else rows
    affected = eligible[eligible.x < 10]
    barred, served = affected.barred.sum(), (affected.barred == 0).sum()
    assert text.startswith(f"The model rejects {len(affected):,} of {len(eligible):,} people")
    assert bool(re.search(f"{barred} of them ha(s|ve) no recourse", text)) == (barred > 0)
    assert ("Each of them has a change" in text) == (served > 0 and not barred)
    if served:
        assert f"proven for {result.people.proven_minimal.sum()} of {served}." in text
    assert "does not hold" not in text
    assert (": none exists within the rules." in text) == (barred > 0)


def check_changes(text, result):
    rise = np.sort(result.advice["to"] - result.advice["from"])
    half = rise[len(rise) // 4 : len(rise) - len(rise) // 4]
    assert text.startswith("The feature x carries most of the burden (100%).")
    size = f"by about {half.mean():.2g}"
    if half[-1] > 3 * half[0]:
        size = f"typically by {half[0]} to {half[-1]}"
    assert f"raise x {size} ({len(rise)} pe" in text


@pytest.mark.parametrize("seed", range(24))
def test_every_claim_is_true_and_every_finding_is_claimed(seed):
    rows, result = random_audit(seed)
    bullets = [" ".join(b.split()) for b in ("\n" + str(result).split("\n\n")[0]).split("\n- ")[1:]]
    claimed, named_open, more = set(), set(), 0
    for text in bullets:
        if ", is open." in text:
            group = check_open(text, result)
            named_open |= set() if text.startswith("Without") else {group}
        elif re.match("(Among people|Without controls|People with)", text):
            pair = check_finding(text, result)
            claimed |= set() if text.startswith("Without") else {pair}
        elif text.startswith("The tables hold"):
            more += int(text.split()[3])
        elif text.startswith(("No gap", "After correction")):
            check_no_gap(text, result)
        elif text.startswith("Nothing could be audited"):
            assert (rows.x >= 10).all()
        elif text.startswith("Nothing could be compared"):
            assert result.disparities.p_value.isna().all()
        elif text.startswith("What is found only without controls"):
            assert any(other.startswith("Without controls") for other in bullets)
        elif text.startswith("The model rejects"):
            check_people(text, rows, result)
        elif text.startswith("The feature"):
            check_changes(text, result)
        else:
            small = result.by_group.small.sum()
            assert re.match(f"{small} groups? with fewer than 30", text)
    found = {key[:2] for key, row in oriented(result, "").items() if row["finding"]}
    assert claimed <= found
    assert len(found - claimed) <= more
    assert bool(re.match("(Among people alike in band, p|P)eople with", bullets[0])) == bool(found)
    assert named_open == should_be_open(result)


@pytest.mark.parametrize(
    ("women", "men", "said"),
    [
        ([3] * 40, [1] * 30 + [10] * 10, "That is by rank"),
        ([*range(1, 7)] * 13, [*range(1, 6)] * 11, "bear more burden in all"),
    ],
)
def test_the_rarer_claims_are_true(women, men, said):
    x = [10 - far for own in (women, men) for far in [*own, *[-5] * (300 - len(own))]]
    rows = pd.DataFrame({"x": x, "barred": 0, "sex": np.repeat(["f", "m"], 300), "y": 1})
    result = audit(TRAIN, Formula("x >= 10"), rows, ["x", "barred"])
    text = " ".join(str(result).split("\n- ")[0][2:].split())
    assert said in text
    assert check_finding(text, result) == ("f", "m")


def test_the_summary_counts_advice_that_does_not_hold():
    rows = pd.DataFrame({"x": [2, 3, 15], "barred": 0, "sex": ["f", "m", "m"], "y": 1})
    result = audit(TRAIN, Formula("x == 10 or x == 15"), rows, ["x", "barred"])
    assert result.people.holds.tolist() == [False, False]
    assert "For 2 the advice does not hold" in " ".join(str(result).split())


def test_a_selection_shows_the_table_that_its_findings_speak_of(least, shared):
    tables = [str(one).split("\n\n")[1:-1] for one in (least, shared)]
    assert tables[1][0] == f"At the least burden:\n{tables[0][0]}"
    assert all(f" {awb:.3g}" in tables[1][1] for awb in shared.by_group.awb)
