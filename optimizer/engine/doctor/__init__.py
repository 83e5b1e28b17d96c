"""Tries the sandbox and one model on this machine, and says how to mend what does not work."""

from collections.abc import Callable, Iterator

from optimizer.engine.doctor.model import check_model
from optimizer.engine.models import default_model
from optimizer.sandbox import checkup
from optimizer.sandbox.checkup import Check

__all__ = ["Check", "examine"]


def examine(model: str | None, notify: Callable[[str], None]) -> Iterator[Check]:
    yield from checkup.check()
    yield from check_model(default_model(model), notify)
