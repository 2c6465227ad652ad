"""Shapley values: each feature's part of the difference between two rows' scores."""
