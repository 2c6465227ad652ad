"""Audit the same people again under other definitions of burden."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cf_fairness_adapters.errors import ModelError
from cf_fairness_plugin._advice.common_changes import feature_shares
from cf_fairness_plugin._audit.identity import has_changed
from cf_fairness_plugin._audit.population import search_affected
from cf_fairness_plugin._audit.record import Record
from cf_fairness_plugin._audit.run import AuditRun
from cf_fairness_plugin._audit.verdict.sensitivity import AS_AUDITED, Sensitivity
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._stats.disparities import compare_groups

# In probability. About this much lets most advice on a booster survive a refit.
_MARGIN = 0.1
# A feature that carries less of the burden than this cannot be what a finding rests on.
_LEADING_SHARE = 0.1


def sensitivity(run: AuditRun, record: Record, leading_features: int) -> Sensitivity:
    """The findings of `record`, and then under each other definition."""
    if has_changed(run.population, record.info.model_fingerprint):
        raise ModelError(
            "The model's answers have changed since this audit, so the results would not compare. "
            "Run cfp.audit again."
        )
    definitions = _definitions(run, record, leading_features)
    records = {name: _again(run, record, rules) for name, rules in definitions.items()}
    notes = ["No margin was tried, since the model gives no probabilities."]
    return Sensitivity.of(
        {AS_AUDITED: record, **records}, [] if run.population.model.has_probabilities else notes
    )


def _definitions(run: AuditRun, record: Record, leading_features: int) -> dict[str, Rules]:
    population, rules = run.population, run.population.rules
    other = replace(
        rules,
        cost="range" if rules.cost == "percentile" else "percentile",
        max_burden=Rules.max_burden,
    )
    definitions = {f"{other.cost} cost": other}
    if rules.overshoot:
        definitions["no overshoot"] = replace(rules, overshoot=0)
    else:
        definitions["with overshoot"] = replace(rules, overshoot=Rules().overshoot)
    if population.model.has_probabilities:
        cutoff = record.info.cutoff if record.info.cutoff_kind == "probability" else None
        start = max(cutoff or 0.5, rules.min_probability or 0)
        least = round(start + min(_MARGIN, (1 - start) / 2), 4)
        definitions[f"probability at least {least:g}"] = replace(rules, min_probability=least)
    shares = feature_shares(record.common_changes)
    columns = {field.name: field.columns for field in population.codec.fields}
    for name in shares[shares >= min(_LEADING_SHARE, shares.max())].index[:leading_features]:
        frozen = [*rules.immutable, *columns[name]]
        definitions[f"{record.info.labels.get(str(name), name)} frozen"] = replace(
            rules, immutable=frozen
        )
    return definitions


def _again(run: AuditRun, record: Record, rules: Rules) -> Record:
    """The record with its comparisons and least burdens under other rules, and nothing else new."""
    population = run.population.with_rules(rules, run.population.fixed_columns)
    least, people = run.searched.least, run.searched.people
    # No definition gives recourse to someone who is proven to have none.
    settled = least.proven & ~least.found
    if rules.immutable != run.population.rules.immutable:
        # Freezing a feature only takes choices away, so advice that is still allowed stays best.
        settled = ~least.found | population.space.feasible(people, least.points)
    others = replace(population, affected=population.affected[~settled])
    searched = search_affected(others, run.searcher, run.searched.task.effort)
    searched.verify(searched.least)
    least = least.updated(np.flatnonzero(~settled), searched.least)
    burden = least.burden(population.space, people)
    gaps, disparities = compare_groups(population.sample(burden))
    changed = {"status": least.status, "least_burden": np.where(least.found, burden, np.nan)}
    return replace(
        record, least_gaps=gaps, disparities=disparities, people=record.people.assign(**changed)
    )
