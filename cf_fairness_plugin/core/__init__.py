"""Rules, the feature space, results and metrics, on NumPy arrays."""
