"""Choose among accepted points, by CounterFair's three objectives."""
