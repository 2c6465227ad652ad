"""Fairness audits and least-burden counterfactuals for DiCE."""

from cf_fairness_plugin.core.rules import Rules

__all__ = ["Rules"]
