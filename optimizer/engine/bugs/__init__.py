"""Planting single bugs that a repository's tests catch."""
