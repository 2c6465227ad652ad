"""The result of an audit."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from cf_fairness_adapters.errors import InputError, ModelError
from cf_fairness_plugin._advice.reasons import USUAL_TOP, with_values
from cf_fairness_plugin._audit import matching
from cf_fairness_plugin._audit.labels import feature_labels
from cf_fairness_plugin._audit.record import Record, origin_of
from cf_fairness_plugin._audit.report import page
from cf_fairness_plugin._audit.run import AuditRun
from cf_fairness_plugin._audit.saved import file as saved
from cf_fairness_plugin._audit.shap_tables import ShapTables
from cf_fairness_plugin._audit.tables import AuditTables
from cf_fairness_plugin._audit.verdict.sensitivity import Sensitivity, sensitivity
from cf_fairness_plugin._core.checks import check_flag, check_whole
from cf_fairness_plugin._core.files import write_atomically
from cf_fairness_plugin._rules.kinds import as_values
from cf_fairness_plugin._search.recourse import Recourse
from cf_fairness_plugin._selection.options import Goal, Objective, ParityBy, Share


class Audit(AuditTables):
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
        self, record: Record, recourse: Recourse | None = None, run: AuditRun | None = None
    ) -> None:
        super().__init__(record)
        self._recourse, self._run = recourse, run

    def select(
        self,
        *,
        alpha: float = 1.0,
        share: Share = "points",
        max_subgroups: int | None = None,
        max_changes: int = 3,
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
        share
            People share ``"points"``, which fix every feature, or ``"actions"``, which name only
            what to change.
        max_subgroups, max_changes
            The most actions to choose, and the most features that one action may name.
        objective
            ``"burden"``; ``"parity"``, which also equalises groups by giving the better-off
            dearer advice; or ``"effectiveness"``, for points that the most people can reach.
        parity_by
            Equalise ``"awb"``, or ``"distance"``: the mean burden of those with recourse.
        parity_tolerance
            The gap to allow, as a share of the highest group's level at the least burden.
        solver
            A PuLP solver to use in place of HiGHS.

        Returns
        -------
        Audit
            The same people with the advice selected. Its findings stay those of the least burden.

        Examples
        --------
        >>> import cf_fairness_plugin as cfp
        >>> lending = cfp.datasets.make_lending(600)
        >>> audit = cfp.audit(*lending.fit(), sensitive_features=["sex"], favorable_label="yes")
        >>> audit.select(objective="parity").info.objective
        'parity'
        """
        goal = Goal(
            alpha,
            objective,
            parity_by,
            parity_tolerance,
            solver,
            share=share,
            max_subgroups=max_subgroups,
            max_changes=max_changes,
        )
        run = live_parts(self, "select")[0]
        return Audit(*run.record(goal), run)

    def sweep(
        self, alphas: Sequence[float] = (0.1, 0.5, 1.0), *, parity: bool = False
    ) -> pd.DataFrame:
        """The trade between burden and the number of subgroups.

        Parameters
        ----------
        alphas
            One selection is made at each.
        parity
            Add the selection for parity.

        Returns
        -------
        pandas.DataFrame
            By (selection, feature, group): burden and counts. `cfp.plots.tradeoff` draws it.

        Examples
        --------
        >>> import cf_fairness_plugin as cfp
        >>> lending = cfp.datasets.make_lending(600)
        >>> audit = cfp.audit(*lending.fit(), sensitive_features=["sex"], favorable_label="yes")
        >>> audit.sweep([1], parity=True).index.unique("selection").tolist()
        ['alpha 1', 'parity']
        """
        check_flag("parity", parity)
        goals = {f"alpha {a}": Goal(alpha=a) for a in as_values("alphas", alphas)}
        goals |= {"parity": Goal(objective="parity")} if parity else {}
        run = live_parts(self, "sweep")[0]
        tables = {}
        for name, goal in goals.items():
            record, _ = run.record(goal)
            columns = ["n_affected", "mean_burden", self.info.measure, "n_counterfactuals"]
            total = record.people["subgroup"].nunique()
            tables[name] = record.by_group[columns].assign(alpha=goal.alpha, n_subgroups=total)
        table = pd.concat(tables, names=["selection"])
        table.attrs = {"origin": origin_of(self.info), "labels": feature_labels(self._record)}
        return table

    def match(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Give new people the cheapest of these counterfactuals or actions that works for them.

        Parameters
        ----------
        rows
            A table with the model's features.

        Returns
        -------
        pandas.DataFrame
            For each row: its `status`, which is ``accepted`` (they need no advice), ``matched``
            or ``unmatched``, and its `subgroup` and `burden`. A match obeys the person's rules,
            is accepted and holds.

        Examples
        --------
        >>> import cf_fairness_plugin as cfp
        >>> lending = cfp.datasets.make_lending(600)
        >>> data, model, test = lending.fit()
        >>> audit = cfp.audit(data, model, test[:100], sensitive_features=["sex"],
        ...                   favorable_label="yes", rules=lending.rules)
        >>> list(audit.match(test[100:]))
        ['status', 'subgroup', 'burden']
        """
        run, recourse, _ = live_parts(self, "match")
        return matching.match(run.searched, recourse, self._record, rows)

    def reasons(self, *, top: int = USUAL_TOP, affected_only: bool = False) -> pd.DataFrame:
        """Why each declined person in the table was declined, as `cfp.reasons` gives it.

        Parameters
        ----------
        top
            The most reasons for one person. A saved audit keeps four.
        affected_only
            Cover only `people`, who in a table with labels are the wrongly declined. A saved audit
            keeps no one else's reasons.

        Returns
        -------
        pandas.DataFrame
            Indexed by (person, rank), with each `feature`, `value`, `effect` and `reason`.

        Examples
        --------
        >>> import cf_fairness_plugin as cfp
        >>> lending = cfp.datasets.make_lending(600)
        >>> audit = cfp.audit(*lending.fit(), sensitive_features=["sex"], favorable_label="yes")
        >>> len(audit.reasons(top=1, affected_only=True)) == len(audit.people)
        True
        """
        check_whole("top", top, 1)
        check_flag("affected_only", affected_only)
        if (run := self._run) is not None:
            causes = run.causes if affected_only else run.causes_of_declined
            return causes.table(top, self.info.labels)
        record, again = self._record, "Run cfp.audit again with the same random_state."
        if record.reasons.empty and len(record.people):
            raise InputError(f"This audit was saved with no reasons. {again}")
        if top > USUAL_TOP:
            raise InputError(f"top={top} is more than the {USUAL_TOP} that were saved. {again}")
        if not affected_only and (~record.rows["accepted"]).sum() > len(record.people):
            raise InputError(
                "A saved audit keeps only the reasons of the wrongly declined. Give "
                "affected_only=True for those, or call cfp.reasons on the table for everyone's."
            )
        ranked = record.reasons[record.reasons["rank"] <= top]
        return with_values(ranked, record.before, record.queries)

    def sensitivity(self, *, leading_features: int = 3) -> Sensitivity:
        """Repeat the findings under other definitions of burden, with one search for each.

        They are the other cost, no overshoot, a margin of 0.1 in probability, and each leading
        feature frozen in turn.

        Parameters
        ----------
        leading_features
            The most features to freeze. Those with under a tenth of the burden are left alone.

        Returns
        -------
        Sensitivity
            Print it for the findings that stand throughout. `cfp.plots.sensitivity` draws it.

        Examples
        --------
        >>> import cf_fairness_plugin as cfp
        >>> lending = cfp.datasets.make_lending(600)
        >>> audit = cfp.audit(*lending.fit(), sensitive_features=["sex"], favorable_label="yes",
        ...                   rules=lending.rules)
        >>> audit.sensitivity(leading_features=0).table.index.names
        FrozenList(['definition', 'feature', 'group', 'other', 'measure'])
        """
        check_whole("leading_features", leading_features, 0, 100)
        return sensitivity(live_parts(self, "sensitivity")[0], self._record, leading_features)

    def to_html(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        details: Mapping[str, Any] | None = None,
        sensitivity: Sensitivity | None = None,
        shap: ShapTables | None = None,
        sweep: pd.DataFrame | None = None,
        title: str = "Recourse audit",
        min_subgroup_size: int = 10,
        individuals: bool = False,
    ) -> str:
        """The report: one file that needs no network, and prints on A4.

        Its first page can be read alone, and the methods are in an appendix.

        Parameters
        ----------
        path
            Where to write it, if anywhere.
        details
            Facts for the first page, such as ``{"Period": "Third quarter", "Author": "Risk"}``.
        sensitivity, shap, sweep
            Results of `sensitivity`, `cfp.shap_context` and `sweep`, each to add as a section.
            They must be of this audit, or of any selection from it.
        title
            The page's heading.
        min_subgroup_size
            No subgroup, change, curve, list of reasons or SHAP figure of fewer people is shown.
            Nor is a sensitive group's figure that rests on one or two people, or one from which
            that would follow by subtraction. With 1, no figure is withheld.
        individuals
            Show everything, with each affected person's row.

        Returns
        -------
        str
            The page.

        Examples
        --------
        >>> import cf_fairness_plugin as cfp
        >>> lending = cfp.datasets.make_lending(600)
        >>> audit = cfp.audit(*lending.fit(), sensitive_features=["sex"], favorable_label="yes",
        ...                   rules=lending.rules)
        >>> "Third quarter" in audit.to_html(details={"Period": "Third quarter"})
        True
        """
        check_whole("min_subgroup_size", min_subgroup_size, 1)
        check_flag("individuals", individuals)
        contents = page.Contents(title, details, sensitivity, shap, sweep, individuals)
        contents.check(self._record)
        shown = self._with_reasons()._shown(
            1 if individuals else min_subgroup_size, page.MOST_SUBGROUPS
        )
        text = page.report(shown, contents)
        if path is not None:
            write_atomically(path, text)
        return text

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the audit as JSON. The file holds the affected people's rows, but no model.

        Parameters
        ----------
        path
            The file, which is replaced in one step. `load` has an example.
        """
        saved.save(self._with_reasons()._record, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Audit:
        """Read an audit that this release or an earlier one saved. No rule is evaluated.

        Parameters
        ----------
        path
            A file written by `save`.

        Returns
        -------
        Audit
            It gives the same tables, plots and report, but has no model to search again.

        Examples
        --------
        >>> import cf_fairness_plugin as cfp
        >>> lending = cfp.datasets.make_lending(600)
        >>> audit = cfp.audit(*lending.fit(), sensitive_features=["sex"], favorable_label="yes",
        ...                   rules=lending.rules)
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     audit.save(f"{folder}/audit.json")
        ...     cfp.Audit.load(f"{folder}/audit.json").by_group.equals(audit.by_group)
        True
        """
        return cls(saved.load(path))

    def _with_reasons(self) -> Audit:
        """The same audit with its reasons recorded, if its model and data can still give them.

        Without training rows, or after the model has changed, it has none, and its report says so.
        """
        if self._run is None or not self._run.population.training.has_rows:
            return self
        try:
            ranked = self._run.causes.ranked(USUAL_TOP, self.info.labels)
        except ModelError:
            return self
        return Audit(replace(self._record, reasons=ranked), self._recourse, self._run)


def live_parts(audit: Audit, action: str) -> tuple[AuditRun, Recourse, Record]:
    """What a call that builds on an audit needs, or an error if its model is gone or changed."""
    if audit._run is None or audit._recourse is None:
        raise InputError(
            f"{action} needs the model, which a loaded audit does not have. "
            "Run cfp.audit again with the same random_state."
        )
    audit._run.identity.check_unchanged()
    return audit._run, audit._recourse, audit._record
