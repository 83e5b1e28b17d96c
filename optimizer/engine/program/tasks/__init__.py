"""Reads tasks from wherever people have them."""

from optimizer.engine.program.tasks.hashes import digest, files_hash, identity
from optimizer.engine.program.tasks.loading import ReadTasks, read_tasks, tasks_path

__all__ = [
    "ReadTasks",
    "digest",
    "files_hash",
    "identity",
    "read_tasks",
    "tasks_path",
]
