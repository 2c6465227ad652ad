"""Read a fitted model as trees or weights over inputs that each depend on one column."""
