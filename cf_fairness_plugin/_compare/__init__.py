"""`compare`, with its baselines, and `compare_models`."""
