"""What to select for. The explainers and the audit share these options."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.checks import check_choice, check_number, check_whole
from cf_fairness_plugin._selection.solvers import check_solver

Objective = Literal["burden", "parity", "effectiveness"]
Share = Literal["points", "actions"]
ParityBy = Literal["awb", "distance"]


@dataclass(frozen=True)
class Goal:
    """What to select for."""

    alpha: float = 1.0
    objective: Objective = "burden"
    parity_by: ParityBy = "awb"
    parity_tolerance: float = 0.01
    solver: Any = None
    small_groups: tuple[bool, ...] | None = None
    """The groups that parity leaves out. By default they are those with few actual positives."""
    share: Share = "points"
    max_subgroups: int | None = None
    max_changes: int = 3

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, 0, 1)
        check_choice("objective", self.objective, ("burden", "parity", "effectiveness"))
        check_choice("parity_by", self.parity_by, ("awb", "distance"))
        check_number("parity_tolerance", self.parity_tolerance, 0, 1)
        check_solver(self.solver)
        check_choice("share", self.share, ("points", "actions"))
        check_whole("max_changes", self.max_changes, 1, 10)
        if self.max_subgroups is not None:
            check_whole("max_subgroups", self.max_subgroups, 1, 100)
        if self.share == "actions" and self.objective != "burden":
            raise InputError(
                f"objective={self.objective!r} has no part in share='actions'. Leave one out."
            )
        for name in ("max_subgroups", "max_changes"):
            if self.share == "points" and getattr(self, name) != getattr(Goal, name):
                raise InputError(
                    f"{name}={getattr(self, name)} needs share='actions'. Add that, or use alpha "
                    "to share points."
                )
        if self.objective == "effectiveness" and self.alpha != 1:
            raise InputError(
                f"alpha={self.alpha} has no part in objective='effectiveness'. Leave one out."
            )

    @property
    def is_least_burden(self) -> bool:
        """Whether everyone keeps their own cheapest advice."""
        return (self.objective, self.alpha, self.share) == ("burden", 1, "points")
