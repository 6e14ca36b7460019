"""Every feature beside its baselines. Run ``python -m benchmarks --help`` from the repository root."""
