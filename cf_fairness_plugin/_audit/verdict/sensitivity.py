"""Repeat an audit's comparisons under other definitions of burden, and say which findings stand."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._advice.common_changes import feature_shares
from cf_fairness_plugin._audit.labels import feature_labels, relabelled
from cf_fairness_plugin._audit.population import Population, search_affected
from cf_fairness_plugin._audit.record import Origin, Record, origin_of
from cf_fairness_plugin._audit.run import AuditRun
from cf_fairness_plugin._audit.verdict.findings import PAIR, comparisons
from cf_fairness_plugin._audit.verdict.summary import bullets
from cf_fairness_plugin._audit.withheld import withheld_comparisons
from cf_fairness_plugin._audit.words import group_name, measure_name
from cf_fairness_plugin._core.arrays import BoolArray
from cf_fairness_plugin._core.groups import key_index
from cf_fairness_plugin._core.notebook import notebook_html
from cf_fairness_plugin._core.words import counted, listed
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._stats.disparities import compare_groups
from cf_fairness_plugin._stats.measures import MEASURES

AS_AUDITED = "as audited"

# About this much more probability lets most advice on a booster survive a refit.
_MARGIN = 0.1
# A feature that carries less of the burden than this cannot be what a finding rests on.
_LEADING_SHARE = 0.1
_MOST_FINDINGS = 8
_FIXED = [name for name, measure in MEASURES.items() if not measure.depends_on_rules]
_COLUMNS = (
    "value_group value_other difference low high ratio p_value significant group_worse_off "
    "linear_difference"
).split()


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity:
    """What `Audit.sensitivity` returns. `cfp.plots.sensitivity` draws it.

    Attributes
    ----------
    table
        Every comparison of `disparities` and `gaps`, by (definition, feature, group, other,
        measure). `stands` says that it is significant in one direction under every definition.
        Approval and false-negative rates depend on no definition, so they are the audit's own.
        That they stand is no evidence, and the sentences leave them out.
    findings
        By (feature, worse_off, better_off, measure), whatever is significant under any
        definition: a column for each definition that says whether it is, and `stands`.
    notes
        What could not be tried.
    origin
        The fingerprints of the audit's model and table, and its rules.
    controls
        The audit's. With any, every comparison is among people who are alike in them.
    labels
        The audit's words for its columns.
    withheld
        Which rows of `table` a report would withhold. The plot leaves them out.

    Examples
    --------
    >>> import cf_fairness_plugin as cfp
    >>> lending = cfp.datasets.make_lending(600)
    >>> audit = cfp.audit(*lending.fit(), sensitive_features=["sex"], favorable_label="yes",
    ...                   rules=lending.rules)
    >>> audit.sensitivity(leading_features=0).definitions
    ['as audited', 'range cost', 'no overshoot', 'probability at least 0.6']
    """

    table: pd.DataFrame
    findings: pd.DataFrame
    notes: tuple[str, ...]
    origin: Origin
    controls: tuple[str, ...]
    labels: dict[Any, str]
    withheld: BoolArray

    @classmethod
    def of(cls, records: dict[str, Record], notes: list[str]) -> Sensitivity:
        """From audits of the same groups, by the name of their definition."""
        tables = {name: comparisons(record) for name, record in records.items()}
        first, info = tables[AS_AUDITED], records[AS_AUDITED].info
        # No definition changes who is rejected, so none may change that verdict by way of the
        # correction, which depends on the other p-values.
        fixed = first["measure"].isin(_FIXED)
        for table in tables.values():
            table.loc[fixed, _COLUMNS] = first.loc[fixed, _COLUMNS]
        significant, worse = (
            np.column_stack([table[name] for table in tables.values()])
            for name in ("significant", "group_worse_off")
        )
        found = np.vstack([significant & worse, significant & ~worse])
        stands = found.all(axis=1).reshape(2, -1).any(axis=0)
        keys = list(first[[*PAIR, "measure"]].itertuples(index=False, name=None))
        index = key_index(keys, [*PAIR, "measure"])
        parts = {n: t[_COLUMNS].set_axis(index).assign(stands=stands) for n, t in tables.items()}
        keys += [(feature, other, group, measure) for feature, group, other, measure in keys]
        # Those of the audit itself come first, and each pair's findings stay together.
        at = np.flatnonzero(found.any(axis=1))
        strength = first["p_value"].groupby(first["pair"]).transform("min")
        at = at[np.lexsort((at, *(np.tile(by, 2)[at] for by in (first["pair"], strength))))]
        names = ["feature", "worse_off", "better_off", "measure"]
        findings = pd.DataFrame(found[at], key_index([keys[k] for k in at], names), list(tables))
        return cls(
            pd.concat(parts, names=["definition"]),
            findings.assign(stands=found[at].all(axis=1)),
            tuple(notes),
            origin_of(info),
            tuple(info.controls),
            info.labels | feature_labels(records[AS_AUDITED]),
            np.concatenate([withheld_comparisons(record) for record in records.values()]),
        )

    @property
    def definitions(self) -> list[str]:
        """The names of the definitions, with the audit's own first."""
        return list(self.findings.columns[:-1])

    def sentences(self) -> list[str]:
        """Which findings stand throughout, and under which definitions the others do not."""
        names = np.array(self.definitions, dtype=object)
        alike: dict[tuple[str, str], list[str]] = {}
        for (feature, worse, better, measure), *flags, stands in self._at_stake.itertuples():
            if stands:
                verdict = f"stands under all {len(names)} definitions"
            elif flags[0]:
                verdict = f"is not found with: {'; '.join(names[~np.array(flags)])}"
            else:
                verdict = f"is found only with: {'; '.join(names[np.array(flags)])}"
            pair = f"{group_name(feature, worse)} fares worse than {group_name(feature, better)}"
            alike.setdefault((pair, verdict), []).append(measure_name(measure))
        said = [
            f"That {pair} in {listed(measures)} {verdict}."
            for (pair, verdict), measures in alike.items()
        ]
        if (more := sum(map(len, list(alike.values())[_MOST_FINDINGS:]))) > 0:
            said[_MOST_FINDINGS:] = [f"The table holds {counted(more, 'more finding')}."]
        return [
            *(said or [self._nothing()]),
            *self._about_decisions(),
            *self._about_controls(),
            *self.notes,
        ]

    def _nothing(self) -> str:
        among = f" among people alike in {self._controls}" if self.controls else ""
        under = f"under any of the {len(self.definitions)} definitions"
        if self.table["p_value"].isna().all():
            return f"Nothing could be compared{among} {under}: no two groups are large enough."
        return f"Nothing{' about burden' if len(self.findings) else ''} is found{among} {under}."

    @property
    def _at_stake(self) -> pd.DataFrame:
        """The findings that a definition of burden could change, in the user's words."""
        findings = self.findings[~self.findings.index.isin(_FIXED, level="measure")]
        return relabelled(findings, self.labels)

    @property
    def _controls(self) -> str:
        return listed(self.labels.get(name, name) for name in self.controls)

    def _about_decisions(self) -> list[str]:
        found = set(self.findings.index.get_level_values("measure"))
        if not (names := [measure_name(name) for name in _FIXED if name in found]):
            return []
        return [
            f"The audit's findings on {listed(names)} are not tested here, since no definition of "
            "burden changes whom the model approves."
        ]

    def _about_controls(self) -> list[str]:
        if not self.controls:
            return []
        return [
            f"Each definition compares people alike in {self._controls}. What the audit "
            "finds only without controls was not repeated: for that, audit without them."
        ]

    def grid(self) -> pd.DataFrame:
        """For reading, the `findings` that a definition could change."""
        cells = {name: np.where(own, "yes", "no") for name, own in self._at_stake.items()}
        names = [
            f"{measure_name(measure)}: {group_name(feature, worse)} against {better}"
            for feature, worse, better, measure in self._at_stake.index
        ]
        return pd.DataFrame({"finding": names, **cells})

    def __repr__(self) -> str:
        return f"{bullets(self.sentences())}\n\nDefinitions: {'; '.join(self.definitions)}."

    def _repr_html_(self) -> str:
        table = self.grid().set_index("finding").rename_axis(None)
        return notebook_html({"": table}, lead=self.sentences())


def sensitivity(run: AuditRun, record: Record, leading_features: int) -> Sensitivity:
    """The findings of `record`, and then under each other definition."""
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
        start = max(cutoff or _lowest_accepted(population), rules.min_probability or 0)
        least = round(start + min(_MARGIN, (1 - start) / 2), 4)
        definitions[f"probability at least {least:g}"] = replace(rules, min_probability=least)
    shares = feature_shares(record.common_changes)
    columns = {field.name: field.columns for field in population.codec.fields}
    for name in shares[shares >= min(_LEADING_SHARE, shares.max())].index[:leading_features]:
        frozen = [*rules.immutable, *columns[name]]
        label = record.info.labels.get(str(name), name)
        definitions[f"{label} frozen"] = replace(rules, immutable=frozen)
    return definitions


def _lowest_accepted(population: Population) -> float:
    """What stands in for an unknown cut-off: the lowest probability that is accepted, or a half."""
    scores = population.model.score(population.rows[population.accepted])
    return round(float(scores.min()), 2) if len(scores) else 0.5


def _again(run: AuditRun, record: Record, rules: Rules) -> Record:
    """The record with its comparisons and least burdens under other rules, and nothing else new."""
    population = run.population.with_rules(rules, run.population.fixed_columns)
    least, people = run.searched.least, run.searched.people
    # No definition gives recourse to someone who is proven to have none.
    settled = least.proven & ~least.found
    if rules.immutable != run.population.rules.immutable:
        # Freezing a feature only takes choices away, so advice that is still allowed stays best.
        settled = ~least.found | population.space.feasible(people, least.points)
        # The exception is a value outside its bounds, which had to change and may now stay.
        for feature, own in zip(run.population.space.features, people.T, strict=True):
            settled &= feature.may_stay(own)
    others = replace(population, affected=population.affected[~settled])
    searched = search_affected(others, run.searcher, run.searched.task.effort)
    searched.verify(searched.least)
    least = least.updated(np.flatnonzero(~settled), searched.least)
    burden = least.burden(population.space, people)
    gaps, disparities = compare_groups(population.sample(least))
    changed = {"status": least.status, "least_burden": np.where(least.found, burden, np.nan)}
    return replace(
        record, least_gaps=gaps, disparities=disparities, people=record.people.assign(**changed)
    )
