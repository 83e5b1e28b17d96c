"""Optimizations and evaluations of real programs: the search, joined to sandboxes, models and the home."""
