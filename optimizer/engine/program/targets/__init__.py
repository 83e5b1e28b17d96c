"""Finds a program's targets by reading its source, and writes candidates back as patched source."""

from optimizer.engine.program.targets.program import read_program
from optimizer.engine.program.targets.shipping import apply
from optimizer.engine.program.targets.source import Source
from optimizer.engine.program.targets.traces import Tracer, unsent, used

__all__ = ["Source", "Tracer", "apply", "read_program", "unsent", "used"]
