"""The restricted master against enumeration, where some pairs fail only when they are checked."""

from itertools import product

import numpy as np
import pytest

from cf_fairness_plugin._selection.master import Demand, RestrictedMaster

PEOPLE, CANDIDATES = 20, 9
EVERY_SET = np.array(list(product([False, True], repeat=CANDIDATES)))


@pytest.mark.parametrize("most", [None, 3])
@pytest.mark.parametrize("seed", range(12))
def test_nobody_gets_a_pair_that_fails_and_the_bound_stays_true(seed, most):
    rng = np.random.default_rng(seed)
    burden = rng.uniform(0, 1.2, (PEOPLE, CANDIDATES))
    passes = rng.random((2, PEOPLE, CANDIDATES)) < [[[0.7]], [[0.8]]]
    nothing, ones = np.zeros(PEOPLE), np.ones(PEOPLE)
    demand = Demand(nothing, nothing, nothing, nothing, ones, ones, 1.0, most, 1.0)

    def allowed(candidates):
        person, place = np.indices((PEOPLE, len(candidates))).reshape(2, -1)
        return person, place, burden[person, candidates[place]]

    checks = [lambda all_, who, at, own=own: own[who, all_[at]] for own in passes]
    master = RestrictedMaster(demand, np.arange(4), allowed, checks)
    master.add(np.arange(4, CANDIDATES))
    master.keep(rng.permutation(CANDIDATES))
    master.screen(rng.random(len(master.pairs.cost)) < 0.5)
    bound = master.close(None, 1_000)

    real = np.where(passes.all(axis=0), burden, np.inf)
    sets = EVERY_SET[EVERY_SET.sum(axis=1) <= (most or CANDIDATES)]
    paid = np.minimum(np.where(sets[:, None], real, np.inf).min(axis=2), 1)
    best = (paid.sum(axis=1) + sets.sum(axis=1)).min()
    taken = master.assignment.candidate
    own = np.where(taken < 0, 1, real[np.arange(PEOPLE), master.candidates[taken]])
    assert own.sum() + master.opened.sum() == pytest.approx(master.value)
    assert master.opened.sum() <= (most or CANDIDATES)
    assert bound - 1e-7 <= best <= master.value + 1e-7
    assert master.value <= 1.05 * best
