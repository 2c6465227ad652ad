"""Saved audits."""
