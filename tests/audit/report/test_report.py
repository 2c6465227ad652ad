import html
import io
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.figure import Figure

import cf_fairness_plugin as cfp
from builders import audit, jobs, picture_text, pipeline

AWKWARD = ["<b>bold</b>", r"_$50K \frac $60K", "女性 & <script>"]


@pytest.fixture(scope="module")
def awkward():
    table = jobs(400)
    groups = table.job.map(dict(zip(sorted(set(table.job)), AWKWARD, strict=True)))
    table = table.assign(job=groups).rename(columns={"income": "<i>$pay$"})
    numbers = ["age", "<i>$pay$"]
    least = audit(
        table,
        pipeline(table, numbers=numbers),
        None,
        numbers,
        sensitive_features=["job"],
        budget=10_000,
    )
    return least.select(alpha=0.1)


def test_users_text_stays_text_in_the_page_its_plots_and_the_notebook(awkward):
    page = awkward.to_html(
        title="<script>alert(1)</script>", individuals=True, sweep=awkward.sweep([1])
    )
    for markup in (page, awkward._repr_html_()):
        assert not re.search("<(b|i|script)>", markup)
        assert all(name in html.unescape(markup) for name in AWKWARD)
    texts = picture_text(page)
    assert "<i>$pay$" in texts
    assert all(sum(name in text for text in texts) >= 4 for name in AWKWARD)
    assert all(name in str(awkward) for name in AWKWARD)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_the_page_with_every_picture_and_no_injected_element(awkward, tmp_path):
    from matplotlib.image import imread

    awkward.to_html(tmp_path / "audit.html", min_subgroup_size=3)
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync"
    ).split()
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        "chromium",
        *flags,
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "audit.html").as_uri(),
    ]
    dom = subprocess.run(
        [*command, "--dump-dom"], capture_output=True, check=True, timeout=120
    ).stdout.decode()
    assert "&lt;b&gt;bold" in dom
    assert "女性" in dom
    assert "<b>" not in dom
    shot = [f"--screenshot={tmp_path / 'page.png'}", "--window-size=1000,7000"]
    subprocess.run([*command, *shot], capture_output=True, check=True, timeout=120)
    # Only the plots use this orange.
    pixels = imread(tmp_path / "page.png")[..., :3] * 255
    assert (np.abs(pixels - [0xE6, 0x9F, 0]).max(axis=2) < 3).sum() > 100


def test_the_page_needs_no_network_and_leads_with_findings(shared):
    page = shared.to_html()
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    assert "url(" not in page
    assert (
        page.index("sex = female are rejected more often")
        < page.index("<table")
        < page.index("<img")
        < page.index("How this was made")
    )
    for fact in (
        "income: only increases; moves by at most 15",
        "seed 0",
        ": never change\n",
        "dice-ml 0.12",
        "solver gap",
        "Limits",
    ):
        assert fact in page


def test_no_individual_or_small_subgroup_appears_unless_asked_for(least, shared):
    def words(page):
        return re.sub(r'base64,[^"]+', "", page) + " ".join(picture_text(page))

    hidden, asked = words(least.to_html()), words(least.to_html(individuals=True))
    for amount in least.counterfactuals.loan_amount[:20]:
        assert str(amount) in asked
        assert str(amount) not in hidden
        assert f"{amount:,}" not in hidden
    page, table = html.unescape(shared.to_html(min_subgroup_size=5)), shared.subgroups[:10]
    assert [sentence in page for sentence in table.description] == (table["size"] >= 5).tolist()


def test_a_parity_report_shows_the_gap_before_and_the_added_burden(least):
    equal = least.select(objective="parity")
    page = equal.to_html()
    assert f"was {np.ptp(least.by_group.awb):.3g} before parity" in page
    assert f"It adds {(equal.people.burden - least.people.burden).mean():.3g} to the mean" in page
    assert "sex = female are rejected more often" in page


def test_plots_draw_the_tables_figures_on_the_given_axes(shared):
    def drawn(plot, *args, **options):
        ax = Figure().subplots()
        assert plot(*args, ax=ax, **options) is ax
        ax.figure.savefig(io.BytesIO(), format="png")
        return ax

    plots, table = cfp.plots, shared.subgroups[:10]
    assert (
        drawn(plots.burden, shared).collections[1].get_offsets()[:, 0].tolist()
        == shared.by_group.awb.tolist()
    )
    assert [bar.get_width() for bar in drawn(plots.subgroup_sizes, shared).patches][:10] == table[
        "size"
    ].tolist()
    assert [
        bar.get_width() for bar in drawn(plots.subgroup_burdens, shared).patches
    ] == table.mean_burden.tolist()
    assert len(drawn(plots.subgroup_profiles, shared, largest=2, features=3).texts) == 6
    sweep = shared.sweep([1], parity=True)
    assert sorted(bar.get_height() for bar in drawn(plots.tradeoff, sweep).patches) == sorted(
        sweep.awb
    )
    women, men = drawn(plots.recourse_curve, shared).lines
    allowed, share = women.get_xydata()[90]
    assert share == pytest.approx(
        100 * (shared.people.least_burden[shared.groups.sex == "female"] <= allowed).mean()
    )
    assert (women.get_marker(), women.get_linestyle()) != (men.get_marker(), men.get_linestyle())
    with pytest.raises(cfp.InputError, match="feature='age'"):
        plots.recourse_curve(shared, feature="age")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: a.to_html(shap=True), r"shap is a bool.*cfp.shap_context\(audit\)"),
        (lambda a: a.to_html(sweep=[0.1, 1]), r"sweep is a list.*audit.sweep\("),
        (lambda a: a.to_html(sweep=a.by_group), r"other columns.*audit.sweep\("),
        (lambda a: a.to_html(individuals="no"), "individuals='no'.*True or False"),
        (lambda a: a.save(None), "path=None"),
        (lambda a: cfp.plots.subgroup_sizes(a, largest=-1), "largest=-1"),
    ],
)
def test_the_wrong_kind_of_argument_is_told_the_right_one(least, call, message):
    with pytest.raises(cfp.InputError, match=message):
        call(least)


@pytest.mark.parametrize("name", cfp.plots.__all__)
def test_every_plot_says_what_it_takes(name):
    with pytest.raises(cfp.InputError, match=r"is a list\. Give "):
        getattr(cfp.plots, name)([1])
