"""Choose among accepted points by CounterFair's three objectives, or among actions."""
