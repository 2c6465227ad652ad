"""Measures, tests and intervals."""
