"""The HTML report. It reads results, and never a workflow."""
