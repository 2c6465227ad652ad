import hashlib
import sys
import threading
from dataclasses import replace
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest

import cf_fairness_plugin as cfp
from cf_fairness_plugin.datasets._codebook import SOURCES

FILE = "preprocessed_synthetic_athlete.csv"
MADE_UP = ",Age,Sex,Sport,TrainingTime,SleepHours,Diet,Label\n0,30,1,2,1,8,3,1\n1,41,0,4,4,6,1,0\n"


def test_the_lending_bias_has_the_size_asked_for():
    def pay_ratio(bias):
        pay = cfp.datasets.make_lending(20_000, bias=bias).table.groupby("sex").income.median()
        return pay["female"] / pay["male"]

    assert [pay_ratio(bias) for bias in (0, 1, 2)] == pytest.approx([1, 0.67, 0.45], abs=0.02)
    assert cfp.datasets.make_lending(50).table.equals(cfp.datasets.make_lending(50).table)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A server on loopback with a made-up file, and the paths that were asked for."""
    (tmp_path / "synthetic_athlete").mkdir()
    (tmp_path / "synthetic_athlete" / FILE).write_bytes(MADE_UP.encode())
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield (
            {"base_url": f"http://127.0.0.1:{server.server_port}", "cache": tmp_path / "cache"},
            asked,
        )
        server.shutdown()


def test_a_download_is_checked_labelled_and_cached(mirror, monkeypatch):
    options, asked = mirror
    with pytest.raises(cfp.InputError, match=r"(?s)does not match the known hash.*folder="):
        cfp.datasets.load("athlete", **options)
    checksum = hashlib.sha256(MADE_UP.encode()).hexdigest()
    monkeypatch.setitem(SOURCES, "athlete", replace(SOURCES["athlete"], sha256=checksum))
    for _ in range(2):
        table = cfp.datasets.load("athlete", **options).table
    assert table.iloc[0].tolist() == ["Female", "Running", "Pescetarian", "3 a week", 30, 8, "yes"]
    assert asked == [f"/synthetic_athlete/{FILE}"] * 2


def test_cfp_data_stands_for_the_folder_unless_one_is_given(tmp_path, monkeypatch):
    monkeypatch.setenv("CFP_DATA", str(tmp_path))
    with pytest.raises(cfp.InputError, match=f"CFP_DATA=.* has no {FILE}"):
        cfp.datasets.load("athlete")
    (tmp_path / FILE).write_text(MADE_UP)
    assert cfp.datasets.load("athlete").table.Age.tolist() == [30, 41]
    with pytest.raises(cfp.InputError, match=r"folder=.*elsewhere"):
        cfp.datasets.load("athlete", folder=tmp_path / "elsewhere")


def test_taiwan_gets_readable_names_and_labels(tmp_path):
    header = "ID LIMIT_BAL SEX EDUCATION MARRIAGE AGE PAY_0".split()
    header += [f"PAY_{n}" for n in range(2, 7)]
    header += [f"{kind}_AMT{n}" for kind in ("BILL", "PAY") for n in range(1, 7)]
    row = [1, "1e+05", 2, 6, 1, 24, 2, 1, 0, -1, -2, 3, *range(11, 17), *range(21, 27), 1]
    lines = ",".join([*header, "default payment next month"]), ",".join(map(str, row))
    (tmp_path / "credit_raw.csv").write_bytes("\r".join(lines).encode("utf-8-sig"))
    taiwan = cfp.datasets.load("taiwan", folder=tmp_path)
    expected = {"sex": "female", "education": "unknown", "marital_status": "married"}
    expected |= {"credit_limit": 100_000, "months_late_sep": 2, "months_late_apr": 3}
    expected |= {"bill_aug": 12, "payment_may": 25, "next_month": "defaults"}
    assert taiwan.table.loc[0, list(expected)].to_dict() == expected
    assert taiwan.favorable_label == "pays"
    assert "Yeh and Lien" in taiwan.credit


def from_text(folder, text):
    (folder / FILE).write_bytes(text.encode())
    return cfp.datasets.load("athlete", folder=folder).table


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + MADE_UP.replace("\n", "\r\n"),
        MADE_UP.replace(",", ", "),
        MADE_UP + ",,,,,,,\n\n",
        MADE_UP.replace(",1,", ",1.0,"),
    ],
)
def test_a_file_that_a_spreadsheet_saved_again_reads_the_same(tmp_path, text):
    pd.testing.assert_frame_equal(from_text(tmp_path, text), from_text(tmp_path, MADE_UP))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MADE_UP.replace(",", ";"), "no commas"),
        (MADE_UP.replace("Diet", "diet"), "no column 'Diet'. Did you mean 'diet'"),
        (MADE_UP.replace("41", "old"), "'old' in row 1, column 'Age'"),
        (MADE_UP.replace("41,0", "41,7"), "7 in row 1, column 'Sex', which is not in the codebook"),
        ("", "cannot be read"),
    ],
)
def test_a_file_that_cannot_be_read_right_names_the_cause(tmp_path, text, message):
    with pytest.raises(cfp.InputError, match=message):
        from_text(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "rows", "favourable"),
    [
        ("adult", 45_222, 0.248),
        ("adult_raw", 32_561, 0.241),
        ("athlete", 1_000, None),
        ("compas", 5_278, 0.530),
        ("dutch", 60_420, 0.476),
        ("german", 1_000, 0.7),
        ("german_raw", 1_000, 0.7),
        ("student", 395, 0.671),
        ("taiwan", 30_000, 0.779),
    ],
)
def test_each_published_set_is_read_whole(data_folder, name, rows, favourable):
    source, dataset = SOURCES[name], cfp.datasets.load(name, folder=data_folder)
    assert (
        hashlib.sha256((data_folder / Path(source.path).name).read_bytes()).hexdigest()
        == source.sha256
    )
    assert len(dataset.table) == rows
    share = (dataset.table[dataset.outcome] == dataset.favorable_label).mean()
    assert favourable is None or share == pytest.approx(favourable, abs=0.001)


def fitted(name, folder, readable=True):
    """The inputs and options of an audit of a linear model, on up to 2,000 rows."""
    dataset = cfp.datasets.load(name, folder=folder, readable=readable)
    inputs = replace(dataset, table=dataset.table[:: len(dataset.table) // 2_000 + 1]).fit()
    options = {
        key: getattr(dataset, key) for key in ("sensitive_features", "favorable_label", "rules")
    }
    return inputs, options | {"affected": "rejected"}


@cache
def advice_on(name, folder):
    """An audit of a few rejected people, and their rows before and after."""
    (data, model, test), options = fitted(name, folder)
    rejected = test[model.model.predict(test) != options["favorable_label"]][:6]
    audit = cfp.audit(data, model, rejected, budget=300, **options)
    new = audit.counterfactuals
    assert set(model.model.predict(new)) == {options["favorable_label"]}
    return audit, test.loc[new.index], new


SENSE = {
    "adult": "CapitalGain >= @old.CapitalGain and CapitalLoss == @old.CapitalLoss",
    "adult_raw": "education_num >= @old.education_num and age == @old.age",
    "athlete": "SleepHours >= @old.SleepHours and Age == @old.Age",
    "compas": "PriorsCount <= @old.PriorsCount and AgeGroup == @old.AgeGroup",
    "dutch": "EducationLevel != @old.EducationLevel and Age == @old.Age",
    "german": "@old.Credit / 2 <= Credit <= @old.Credit and Age == @old.Age",
    "german_raw": "LoanAmount / LoanDuration <= @old.LoanAmount / @old.LoanDuration and "
    "(SavingsAccountBalance_geq_500 == 'no' or SavingsAccountBalance_geq_100 == 'yes')",
    "student": "GoOut <= @old.GoOut and MotherEducation == @old.MotherEducation",
    "taiwan": "payment_sep >= @old.payment_sep and bill_sep <= @old.bill_sep and "
    "months_late_aug == @old.months_late_aug and bill_apr == @old.bill_apr",
}


@pytest.mark.parametrize("name", SOURCES)
def test_each_published_sets_advice_is_something_a_person_could_do(data_folder, name):
    _, old, new = advice_on(name, data_folder)
    assert new.eval(SENSE[name], local_dict={"old": old}, engine="python").all()


def test_nobody_in_taiwan_is_told_to_trade_one_way_of_not_being_late_for_another(data_folder):
    taiwan = cfp.datasets.load("taiwan", folder=data_folder)
    table = taiwan.table[:2_000]
    data = replace(taiwan, table=table).fit()[0]
    model = cfp.as_model(lambda rows: 1.0 * (rows.months_late_sep == 0), 0.5, classes=[0, 1])
    rows = table[:3].drop(columns=taiwan.outcome).assign(months_late_sep=[-2, -1, 2])
    options = {"sensitive_features": ["sex"], "favorable_label": 1, "budget": 2_000}
    audit = cfp.audit(data, model, rows, rules=taiwan.rules, **options)
    assert audit.counterfactuals.months_late_sep.to_dict() == {2: 0}


@pytest.mark.parametrize("name", ["adult", "german_raw", "student"])
def test_codes_and_labels_have_the_same_rules(data_folder, name):
    audit, old, new = advice_on(name, data_folder)
    (data, model, test), options = fitted(name, data_folder, readable=False)
    for column, labels in SOURCES[name].categories.items():
        new = (
            new.assign(**{column: new[column].map({v: k for k, v in labels.items()})})
            if labels
            else new
        )
    result = cfp.compare(data, model, test.loc[old.index], methods=[new], **options)
    assert result.burdens["given"].tolist() == pytest.approx(
        audit.people.burden[old.index].tolist()
    )


def test_compas_gives_the_papers_false_negatives_and_the_proven_optimum(data_folder, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(Path(__file__).parents[2] / "examples"), *sys.path])
    from paper_cases import counterfair_case

    case = counterfair_case("compas", data_folder)
    both = cfp.audit(*case.inputs, **case.options | {"sensitive_features": ["Race", "Sex"]})
    assert both.by_group.n_affected.tolist() == [211, 73, 242, 42]
    assert both.by_group.awb["Sex"].sum() == pytest.approx(0.043612, abs=1e-6)
    assert both.people.proven_minimal.all()
