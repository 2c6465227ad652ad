"""The genetic search, which runs on pymoo."""
