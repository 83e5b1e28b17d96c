"""Reads tasks from wherever people have them."""

from optimizer.engine.program.tasks.hashes import digest, identity
from optimizer.engine.program.tasks.loading import ReadTasks, read_tasks, tasks_path

__all__ = ["ReadTasks", "digest", "identity", "read_tasks", "tasks_path"]
