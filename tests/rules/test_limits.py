"""Joining the limits of two rules loses neither."""

from dataclasses import fields
from fractions import Fraction

import numpy as np
import pytest

from cf_fairness_plugin._rules.feature import Limits

SET = {
    "mutable": False,
    "derived": True,
    "direction": -1,
    "max_change": 2.0,
    "reaches": (np.modf,),
    "values": np.array([1.0]),
    "step": Fraction(5),
    "special": (-1.0,),
    "required": (0.0, 9.0),
    "required_values": np.array([3.0]),
}


@pytest.mark.parametrize("name", [field.name for field in fields(Limits)])
def test_every_limit_survives_being_joined_with_none(name):
    limit = Limits(**{name: SET[name]})
    assert limit != Limits()
    assert limit & Limits() == Limits() & limit == limit
