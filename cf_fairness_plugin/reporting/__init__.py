"""Plots, the HTML report and saved files."""
