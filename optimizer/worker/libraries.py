"""Load a program's libraries once, in the fork server, and point them at the gateway in each rollout."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

from optimizer.core.values import Step
from optimizer.sandbox import policy
from optimizer.worker import rehearsals

_HARNESS = ("optimizer.core.marker", "optimizer.harness.loop", "encodings.idna")
_NOISY = {"antigravity", "this", "__hello__", "__phello__", "__main__"}


def warm(modules: list[str], parts: list[str], metrics: list[str]) -> None:
    """This runs outside any sandbox, so it loads installed libraries only, never the user's own packages."""
    own = policy.packages(each for each in modules if not each.startswith("optimizer"))
    for name in (*_HARNESS, *modules):
        if name not in own and name not in _NOISY:
            with suppress(Exception, SystemExit):  # The program's own import reports it, with its line.
                import_module(name)
    for name in metrics:
        with suppress(Exception):
            getattr(import_module("optimizer_metrics"), name)
    for name in import_module("optimizer").__all__:
        getattr(sys.modules["optimizer"], name)
    rehearsals.rehearse([name for name in parts if name.partition(".")[0] in set(modules) - own.keys()])


def prepare(seed: int, record: Callable[[Step], object]) -> None:
    """`record` is given the tool calls that only a library's own callbacks show."""
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed(seed % 2**32)
    if dspy := sys.modules.get("dspy"):
        url, key = os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]
        dspy.configure(lm=rehearsals.dspy_lm(dspy, url, key))
        import_module("optimizer.worker.dspy_tools").report_to(record)
