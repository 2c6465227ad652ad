"""The feature space, costs, results, metrics and statistics, on NumPy arrays."""
