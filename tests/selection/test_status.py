"""A selection is called optimal only on a bound that a spent budget has not bent."""

import pytest

from builders import audit, jobs, pipeline


@pytest.mark.parametrize("objective", ["burden", "parity"])
def test_pairs_that_a_budget_left_untried_do_not_make_a_selection_optimal(objective):
    table = jobs(300)
    fitted, options = pipeline(table), {"alpha": 0.1, "objective": objective}
    poor, full = (audit(table, fitted, table[:150], budget=budget) for budget in (300, 100_000))
    assert poor.people.proven_minimal.all()
    poor, full = poor.select(**options).info, full.select(**options).info
    assert full.objective_value < 0.9 * poor.objective_value
    assert poor.solver_status == "feasible"
    assert poor.objective_value * (1 - poor.solver_gap) <= full.objective_value
