"""Benchmarks. Each module is one command: python -m experiments.NAME."""
