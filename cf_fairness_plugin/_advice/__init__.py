"""The changes that people are asked to make, and their words."""
