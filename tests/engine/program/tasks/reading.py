"""Short forms of `read_tasks`, for tests that look only at the tasks."""

from pathlib import Path

from optimizer.engine.options import Options
from optimizer.engine.program.tasks import read_tasks


def load_tasks(path, **options):
    return read_tasks(path, Path(), Options(**options)).tasks


def settle(tasks, base):
    return read_tasks(tasks, base, Options()).tasks
