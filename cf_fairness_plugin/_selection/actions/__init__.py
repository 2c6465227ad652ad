"""Shared actions: a few changes that many people can make, each from where they stand."""
