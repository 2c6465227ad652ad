"""The result of an audit."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._audit import matching
from cf_fairness_plugin._audit.run import AuditRun
from cf_fairness_plugin._core.checks import check_flag, check_whole
from cf_fairness_plugin._core.recourse import Recourse
from cf_fairness_plugin._inputs.options import Goal, Objective, ParityBy
from cf_fairness_plugin._inputs.rules import as_values
from cf_fairness_plugin._report import page
from cf_fairness_plugin._results import saved, subgroups
from cf_fairness_plugin._results.audit import AuditTables
from cf_fairness_plugin._results.checks import check_result, check_sweep
from cf_fairness_plugin._results.record import Record
from cf_fairness_plugin._results.shap_context import ShapContext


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
        run, _ = self._live("select")
        return Audit(*run.record(goal), run)

    def sweep(
        self, alphas: Sequence[float] = (0.1, 0.5, 1.0), *, parity: bool = False
    ) -> pd.DataFrame:
        """The trade between burden and the number of subgroups, by (selection, feature, group)."""
        check_flag("parity", parity)
        goals = {f"alpha {a}": Goal(alpha=a) for a in as_values("alphas", alphas)}
        goals |= {"parity": Goal(objective="parity")} if parity else {}
        run, _ = self._live("sweep")
        tables = {}
        for name, goal in goals.items():
            record, _ = run.record(goal)
            columns = ["n_affected", "mean_burden", self.info.measure, "n_counterfactuals"]
            total = record.people["subgroup"].nunique()
            tables[name] = record.by_group[columns].assign(alpha=goal.alpha, n_subgroups=total)
        return pd.concat(tables, names=["selection"])

    def match(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Give new people the cheapest of these counterfactuals that they can reach.

        `status` is ``accepted`` (they need none), ``matched`` or ``unmatched``. A `subgroup` is
        a row of `subgroup_counterfactuals`.
        """
        run, recourse = self._live("match")
        run.searched.verify(recourse)
        points = subgroups.shared_counterfactuals(
            self._record, pd.DataFrame(recourse.points[recourse.found])
        )
        space, scorer = run.searched.space, run.population.scorer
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
            check_result("shap", shap, ShapContext)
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

    def _repr_html_(self) -> str:
        return page.fragment(self._record)

    def _live(self, action: str) -> tuple[AuditRun, Recourse]:
        if self._run is None or self._recourse is None:
            raise InputError(
                f"{action} needs the model, which a loaded audit does not have. "
                "Run cfp.audit again with the same random_state."
            )
        return self._run, self._recourse
