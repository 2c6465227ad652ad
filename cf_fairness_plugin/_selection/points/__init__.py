"""Shared points, which fix every feature."""
