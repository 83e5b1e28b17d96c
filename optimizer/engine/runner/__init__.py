"""Run a program's import, `main` and `metric` in sandboxes. The engine itself never imports a program."""

from optimizer.engine.runner.runner import Runner
from optimizer.worker.declarations import Declared

__all__ = ["Declared", "Runner"]
