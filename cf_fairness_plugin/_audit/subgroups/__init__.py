"""The people who share a counterfactual or an action."""
