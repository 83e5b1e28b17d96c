"""Reads tasks from the files that people have them in."""

from optimizer.tasks.checks import settle
from optimizer.tasks.hashes import digest, identity
from optimizer.tasks.loading import load_tasks

__all__ = ["digest", "identity", "load_tasks", "settle"]
