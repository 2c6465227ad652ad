"""Time, beside DiCE's own methods in the same run."""

from __future__ import annotations

import subprocess
import sys
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import dice_ml
import numpy as np

import cf_fairness_plugin as cfp
from benchmarks.exact import MODELS, credit
from benchmarks.measure import Rows, cases, in_new_process, timed
from examples.paper_cases import Case


def dice_seconds(case: Case, people: Any, method: str) -> float:
    """DiCE's seconds a person, without its set-up: a run on all, less a run on one."""
    runs = [
        cfp.compare(
            *case.inputs[:2], people, methods=[method], time_limit=limit, **case.options
        ).table.iloc[0]
        for limit in (0, 20)
    ]
    return float((runs[1]["seconds"] - runs[0]["seconds"]) / max(runs[1]["attempted"] - 1, 1))


def one_at_a_time(explainer: Any, people: Any, ways: int = 1, **options: Any) -> float:
    """The median seconds of DiCE's call on one person, by an explainer that is kept."""
    rows = people[explainer.data_interface.feature_names]
    call = partial(explainer.generate_counterfactuals, total_CFs=ways, **options)
    return float(np.median([timed(call, rows[at : at + 1])[1] for at in range(len(rows))]))


def one_applicant(folder: str | None, count: int = 21) -> Rows:
    """Milliseconds for one declined person through DiCE's call, beside DiCE's `random`."""
    lenders = ((f"taiwan, {name}", credit(folder, name)) for name in MODELS)
    for name, case in chain(lenders, cases(folder)):
        data, model, table = case.inputs
        rules, wanted = case.options["rules"], case.options["favorable_label"]
        people = table[model.model.predict(table[data.feature_names]) != wanted][:count]
        fixed = {*rules.immutable, *case.options["sensitive_features"]}
        varied = [feature for feature in data.feature_names if feature not in fixed]
        options = {"desired_class": int(wanted), "features_to_vary": varied}
        # On pandas 3, DiCE's `random` cannot write its text into a column of integer codes.
        as_objects = people.astype(dict.fromkeys(data.categorical_feature_names, object))
        explainer = dice_ml.Dice(data, model, method="counterfair", rules=rules, progress=False)
        row: dict[str, Any] = {"case": name}
        row["first call, ms"] = 1_000 * one_at_a_time(explainer, people[:1], **options)
        for ways in (1, 4):
            ours = one_at_a_time(explainer, people, ways, **options)
            random = dice_ml.Dice(data, model, method="random")
            theirs = one_at_a_time(random, as_objects, ways, **options)
            row[f"total_CFs={ways}, ms"] = 1_000 * ours
            row[f"total_CFs={ways}, times faster than `random`"] = theirs / ours
        yield row


def against_dice(folder: str | None) -> Rows:
    """Least-burden audits (the median of three), beside the time that DiCE takes a person."""
    for name, case in cases(folder):
        data, model, table = case.inputs
        runs = [timed(cfp.audit, *case.inputs, **case.options) for _ in range(3)]
        audit, seconds = sorted(runs, key=lambda run: run[1])[1]
        count = len(audit.people)
        sample = table.loc[audit.people.index].sample(20, random_state=0)
        dice = {
            method: dice_seconds(case, sample, method) for method in ("random", "genetic", "kdtree")
        }
        plain = one_at_a_time(dice_ml.Dice(data, model, method="random"), sample)
        dice["random"] = min(dice["random"], plain)
        fastest = min(dice, key=dice.__getitem__)
        genetic = timed(cfp.audit, *case.inputs, **case.options, method="pymoo")[1]
        yield {
            "case": name,
            "search": audit.info.search,
            "audit, s": seconds,
            "DiCE's fastest, s a person": f"{dice[fastest]:.2g} ({fastest})",
            "times faster": dice[fastest] * count / seconds,
            "`pymoo`, times faster than `genetic`": dice["genetic"] * count / genetic,
        }


def selections(folder: str | None) -> Rows:
    """Seconds for each kind of `select`, and for SHAP context."""
    named = dict(cases(folder))
    adult = named["adult"]
    named["adult, 3 features"] = replace(
        adult, options=adult.options | {"sensitive_features": adult.all_sensitive}
    )
    for name, case in named.items():
        audit = cfp.audit(*case.inputs, **case.options)
        alphas = 0, 0.1, 0.5, 0.9
        yield {
            "case": name,
            "slowest of 4 alphas": max(timed(audit.select, alpha=alpha)[1] for alpha in alphas),
            "parity": timed(audit.select, objective="parity")[1],
            "parity, slower of alpha 0.1 and 0.5": max(
                timed(audit.select, objective="parity", alpha=alpha)[1] for alpha in (0.1, 0.5)
            ),
            "effectiveness": timed(audit.select, objective="effectiveness")[1],
            "SHAP context": timed(cfp.shap_context, audit)[1],
        }


def latency(folder: str | None) -> Rows:
    """The import, and how soon Ctrl-C is obeyed."""
    script = (
        "import time, dice_ml; t = time.time(); import cf_fairness_plugin; print(time.time() - t)"
    )
    runs = [subprocess.check_output([sys.executable, "-c", script]) for _ in range(3)]
    yield {"what": "import, after DiCE's", "s": float(np.median(list(map(float, runs))))}
    start = (
        "import cf_fairness_plugin as cfp; from benchmarks.scale import people; case = people(2000)"
    )
    audit = "cfp.audit(*case.inputs, **case.options, search='batched', n_jobs={})"
    for what, before, work in (
        ("batched search", "pass", audit.format("1, budget=10**9")),
        ("batched search with two workers", "pass", audit.format("2, budget=10**9")),
        ("selection", f"audit = {audit.format('1, budget=10**6')}", "audit.select(alpha=0.1)"),
    ):
        seconds = in_new_process(f"{start}; {before}", work, interrupt_after=4)
        yield {"what": f"Ctrl-C in a {what}, to exit", "s": seconds}
