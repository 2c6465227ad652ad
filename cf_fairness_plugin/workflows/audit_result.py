"""The result of an audit."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from dice_ml.counterfactual_explanations import CounterfactualExplanations

from cf_fairness_adapters.errors import InputError, check_whole
from cf_fairness_adapters.results import explanations
from cf_fairness_plugin.core.recourse import Recourse
from cf_fairness_plugin.core.rules import as_values
from cf_fairness_plugin.engine.options import Goal, Objective, ParityBy
from cf_fairness_plugin.reporting import page, saved, words
from cf_fairness_plugin.reporting.checks import check_flag, check_result, check_sweep
from cf_fairness_plugin.reporting.record import AuditInfo, Record
from cf_fairness_plugin.workflows import matching, subgroups
from cf_fairness_plugin.workflows.findings import Findings

if TYPE_CHECKING:
    from cf_fairness_plugin.workflows.shap_context import ShapContext


class Audit:
    """What `audit`, `Audit.select` and `Audit.load` return. Each table is a fresh copy.

    Examples
    --------
    >>> import cf_fairness_plugin as cfp
    >>> lending = cfp.datasets.make_lending(600)
    >>> audit = cfp.audit(*lending.fit(), sensitive_features=["sex"], favorable_label="yes",
    ...                   rules=lending.rules)
    >>> len(audit.select(alpha=0.1).subgroups) < len(audit.subgroups)
    True
    """

    def __init__(
        self, record: Record, recourse: Recourse | None = None, findings: Findings | None = None
    ) -> None:
        self._record, self._recourse, self._findings = record, recourse, findings

    @property
    def info(self) -> AuditInfo:
        """How this audit was made, with the solver's status and gap."""
        return self._record.info

    @property
    def by_group(self) -> pd.DataFrame:
        """Each group's counts, burden and intervals, indexed by (feature, group)."""
        return self._record.by_group.copy()

    @property
    def least_by_group(self) -> pd.DataFrame:
        """`by_group` at the least burden, whatever has been selected since."""
        return self._record.least_by_group.copy()

    @property
    def gaps(self) -> pd.DataFrame:
        """For each two groups of a feature: `group`'s AWB less `other`'s, and how sure that is."""
        return self._record.gaps.copy()

    @property
    def people(self) -> pd.DataFrame:
        """Each affected person's status, burden, least_burden, proven_minimal and subgroup."""
        return self._record.people.copy()

    @property
    def groups(self) -> pd.DataFrame:
        """Each affected person's group, with a column for each sensitive feature."""
        keys, table = self._record.by_group.index.tolist(), self._record.groups.copy()
        for name, positions in self._record.groups.items():
            own = [at for at, (feature, _) in enumerate(keys) if feature == name]
            labels = pd.Index([keys[at][1] for at in own], dtype=object)
            table[name] = pd.Categorical.from_codes(positions.to_numpy() - own[0], labels)
        return table

    @property
    def counterfactuals(self) -> pd.DataFrame:
        """The counterfactual of each person who has one, in the table's own types."""
        return self._record.counterfactuals.copy()

    @property
    def feature_burden(self) -> pd.DataFrame:
        """Each feature's part of the burden of each person who has recourse."""
        return self._record.feature_burden[self._record.people["status"].to_numpy() == "found"]

    @property
    def explanations(self) -> CounterfactualExplanations:
        """DiCE's result object, with one entry for each row of `people`."""
        info, status = self.info, self._record.people["status"].tolist()
        found = self.counterfactuals.assign(**{info.outcome: info.favorable_label})
        owner = np.flatnonzero([state == "found" for state in status])
        desired = [info.favorable_label] * len(status)
        return explanations(info.outcome, self._record.queries, found, owner, status, desired)

    @property
    def subgroups(self) -> pd.DataFrame:
        """For each counterfactual, who shares it and what they would change. Descriptive only."""
        return self._subgroups.copy()

    @property
    def subgroup_counterfactuals(self) -> pd.DataFrame:
        """Each subgroup's counterfactual."""
        return subgroups.shared_counterfactuals(self._record, self._record.counterfactuals)

    @property
    def subgroup_profiles(self) -> pd.DataFrame:
        """By (subgroup, feature): the typical value, its spread, the target and its burden."""
        return self._profiles.copy()

    @property
    def subgroups_against_groups(self) -> pd.DataFrame:
        """Each subgroup's mean burden beside its groups', both from this selection."""
        return subgroups.against_groups(self._record)

    def subgroup_gaps(self, *, largest: int = 10) -> pd.DataFrame:
        """The difference in mean burden between each two of the `largest` subgroups."""
        check_whole("largest", largest, 2, 1_000)
        return subgroups.between_subgroups(self.subgroups, largest)

    def select(
        self,
        *,
        alpha: float = 1.0,
        objective: Objective = "burden",
        parity_by: ParityBy = "awb",
        parity_tolerance: float = 0.01,
        solver: Any = None,
    ) -> Audit:
        """Choose other counterfactuals for the same people, starting from the least burden.

        Parameters
        ----------
        alpha
            From 0 (as few distinct counterfactuals as possible) to 1 (the least burden).
        objective
            ``"burden"``; ``"parity"``, which also equalises groups by giving the better-off
            dearer advice; or ``"effectiveness"``, for points that the most people can reach.
        parity_by
            Equalise ``"awb"``, or ``"distance"``: the mean burden of those with recourse.
        parity_tolerance
            The gap to allow, as a share of the highest group's level at the least burden.
        solver
            A PuLP solver to use in place of HiGHS.
        """
        goal = Goal(alpha, objective, parity_by, parity_tolerance, solver)
        findings, _ = self._live("select")
        return Audit(*findings.record(goal), findings)

    def sweep(
        self, alphas: Sequence[float] = (0.1, 0.5, 1.0), *, parity: bool = False
    ) -> pd.DataFrame:
        """The trade between burden and the number of subgroups, by (selection, feature, group)."""
        check_flag("parity", parity)
        goals = {f"alpha {a}": Goal(alpha=a) for a in as_values("alphas", alphas)}
        goals |= {"parity": Goal(objective="parity")} if parity else {}
        findings, _ = self._live("sweep")
        tables = {}
        for name, goal in goals.items():
            record, _ = findings.record(goal)
            columns = ["n_affected", "mean_burden", self.info.measure, "n_counterfactuals"]
            total = record.people["subgroup"].nunique()
            tables[name] = record.by_group[columns].assign(alpha=goal.alpha, n_subgroups=total)
        return pd.concat(tables, names=["selection"])

    def match(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Give new people the cheapest of these counterfactuals that they can reach.

        `status` is ``accepted`` (they need none), ``matched`` or ``unmatched``. A `subgroup` is
        a row of `subgroup_counterfactuals`.
        """
        findings, recourse = self._live("match")
        findings.searched.verify(recourse)
        points = subgroups.shared_counterfactuals(
            self._record, pd.DataFrame(recourse.points[recourse.found])
        )
        space, scorer = findings.searched.task.space, findings.study.scorer
        return matching.match(space, scorer, points.to_numpy(), rows)

    def to_html(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        shap: ShapContext | None = None,
        sweep: pd.DataFrame | None = None,
        title: str = "Recourse audit",
        min_subgroup_size: int = 10,
        individuals: bool = False,
    ) -> str:
        """Return one self-contained page, and write it to `path` if that is given.

        It shows no one's row unless `individuals` is set, and no subgroup or SHAP figure
        of fewer people than `min_subgroup_size`. `shap` and `sweep` add those results.
        """
        check_whole("min_subgroup_size", min_subgroup_size, 1)
        check_flag("individuals", individuals)
        if shap is not None:
            check_result("shap", shap, "ShapContext")
        if sweep is not None:
            check_sweep(sweep)
        smallest = 1 if individuals else min_subgroup_size
        text = page.report(self, self._record, shap, sweep, title, smallest, individuals)
        if path is not None:
            saved.write_atomically(path, text)
        return text

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the audit as JSON. The file holds the affected people's rows, but no model."""
        saved.save(self._record, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Audit:
        """Read a saved audit. It gives the same tables, plots and report."""
        return cls(saved.load(path))

    def __repr__(self) -> str:
        return words.as_text(self._record)

    def _repr_html_(self) -> str:
        return page.fragment(self._record)

    @cached_property
    def _profiles(self) -> pd.DataFrame:
        return subgroups.profiles(self._record)

    @cached_property
    def _subgroups(self) -> pd.DataFrame:
        return subgroups.summary(self._record, self._profiles)

    def _live(self, action: str) -> tuple[Findings, Recourse]:
        if self._findings is None or self._recourse is None:
            raise InputError(
                f"{action} needs the model, which a loaded audit does not have. "
                "Run cfp.audit again with the same random_state."
            )
        return self._findings, self._recourse
