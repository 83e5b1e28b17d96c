"""Targets inside DSPy modules."""
