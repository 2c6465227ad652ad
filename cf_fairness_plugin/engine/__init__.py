"""Bind the user's frames, model and rules to the algorithms, for every entry point."""
