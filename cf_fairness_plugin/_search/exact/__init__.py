"""Prove the least burden under a model that can be read: trees, or a sum over features."""
