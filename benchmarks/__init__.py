"""Every figure in docs/benchmarks.md. Run ``python -m benchmarks`` from the project's root."""
