"""Targets that are literals in Python source."""
