"""The code in the docs and the examples runs as it is written."""

import os
import re
import runpy
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

import cf_fairness_plugin as cfp
import pages

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

pytestmark = pytest.mark.docs


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    """The code runs in this process, which saves importing everything for each page."""
    if folder := os.environ.get("CFP_DATA"):
        monkeypatch.setenv("CFP_DATA", str(Path(folder).resolve()))
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.parametrize("page", list(filter(pages.code_of, PAGES)), ids=lambda page: page.name)
def test_a_pages_code_runs_from_top_to_bottom_and_prints_what_is_shown(page, request):
    if "datasets.load(" in pages.code_of(page):
        request.getfixturevalue("data_folder")
    if "from optbinning" in pages.code_of(page):
        pytest.importorskip("optbinning")
    stale = pages.stale_passages(page.read_text("utf-8"), pages.printed_by(page))
    assert stale == [], f"To refresh it, run: python tests/pages.py {page.relative_to(ROOT)}"


def test_one_wrong_digit_is_noticed_and_refreshed():
    printed = "- A rate of 0.25 in\n  one group.\n- Something else.\nn 31\n"
    right = "Text\n```text\n- A rate of 0.25 in\n  one group.\n...\nn 31\n```\n"
    wrong = right.replace("0.25", "0.26").replace("31", "3")
    assert pages.stale_passages(right, printed) == []
    assert len(pages.stale_passages(wrong, printed)) == 2
    assert pages.refreshed(wrong, printed) == right


def test_the_readmes_first_command_prints_a_finding(capsys):
    runpy.run_module("cf_fairness_plugin", run_name="__main__")
    assert "People with sex = female are rejected more often" in capsys.readouterr().out


@pytest.mark.parametrize(
    "example",
    sorted(path.name for path in ROOT.glob("examples/*.py") if path.stem != "paper_cases"),
)
def test_an_example_runs_and_writes_its_output(example, tmp_path, request, monkeypatch):
    path, options = ROOT / "examples" / example, []
    if "paper_cases" in path.read_text("utf-8"):
        options = ["--quick", "--data", str(request.getfixturevalue("data_folder"))]
    monkeypatch.setattr(sys, "argv", [example, *options])
    monkeypatch.syspath_prepend(path.parent)
    runpy.run_path(str(path), run_name="__main__")
    assert list((tmp_path / "output").iterdir())


def test_links_lead_somewhere_and_the_reference_names_everything_public():
    for page in PAGES:
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    members = [name for name in dir(cfp.Audit) if not name.startswith("_")]
    assert [
        n
        for n in [*cfp.__all__, *cfp.plots.__all__, *members]
        if not re.search(rf"[`.]{n}\b", reference)
    ] == []
