"""The code in the docs and the examples runs as it is written."""

import os
import re
import runpy
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

import cf_fairness_plugin as cfp

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE, OUTPUT = (
    {
        page.name: re.findall(rf"```{kind}\n(.*?)```", page.read_text("utf-8"), re.S)
        for page in PAGES
    }
    for kind in ("python", "text")
)

pytestmark = pytest.mark.docs


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    """The code runs in this process, which saves importing everything for each page."""
    if folder := os.environ.get("CFP_DATA"):
        monkeypatch.setenv("CFP_DATA", str(Path(folder).resolve()))
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def without_figures(text):
    """Their last digits move with the versions of the libraries."""
    return " ".join(re.sub(r"-?\d[\d,.]*", "#", text).split())


@pytest.mark.parametrize("page", [name for name, blocks in CODE.items() if blocks])
def test_a_pages_code_runs_from_top_to_bottom_and_prints_what_is_shown(page, request, capsys):
    code = "\n".join(CODE[page])
    if "datasets.load(" in code:
        request.getfixturevalue("data_folder")
    if "from optbinning" in code:
        pytest.importorskip("optbinning")
    exec(compile(code, page, "exec"), {"__name__": "__main__"})
    printed = without_figures(capsys.readouterr().out)
    for shown in "...\n".join(OUTPUT[page]).split("...\n"):
        assert without_figures(shown) in printed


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
