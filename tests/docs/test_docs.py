"""The code in the docs and the examples runs as it is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cf_fairness_plugin as cfp

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S) for page in PAGES
}

pytestmark = pytest.mark.docs


def run(*arguments, folder):
    settings = os.environ | {"MPLBACKEND": "Agg", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [name for name, blocks in CODE.items() if blocks])
def test_a_pages_code_runs_from_top_to_bottom(page, tmp_path, request):
    code = "\n".join(CODE[page])
    if "datasets.load(" in code:
        request.getfixturevalue("data_folder")
    run("-c", code, folder=tmp_path)


def test_the_readmes_first_command_prints_a_finding(tmp_path):
    assert "sex = female are rejected more often" in run(
        "-m", "cf_fairness_plugin", folder=tmp_path
    )


@pytest.mark.parametrize(
    "example",
    sorted(path.name for path in ROOT.glob("examples/*.py") if path.stem != "paper_cases"),
)
def test_an_example_runs_and_writes_its_output(example, tmp_path, request):
    path = ROOT / "examples" / example
    on_real_data = "paper_cases" in path.read_text("utf-8")
    options = (
        ["--quick", "--data", request.getfixturevalue("data_folder").resolve()]
        if on_real_data
        else []
    )
    run(path, *options, folder=tmp_path)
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
