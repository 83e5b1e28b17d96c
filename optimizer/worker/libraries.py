"""Load a program's libraries once, in the fork server, and point them at the gateway in each rollout."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

from optimizer.core.values import Step
from optimizer.sandbox import policy
from optimizer.worker import warmup

_HARNESS = ("optimizer.core.marker", "optimizer.harness.loop", "encodings.idna")
_WITH_PARTS = (
    "optimizer.tools",
    "pydantic_ai.",
    "langchain.",
    "langchain_core.",
    "langgraph.",
    "google.genai",
)
"""Packages whose top module loads little of them."""
_NOISY = {"antigravity", "this", "__hello__", "__phello__", "__main__"}


def warm(imports: list[str]) -> None:
    """This runs outside any sandbox, so it loads installed libraries only, never the user's own packages.

    `imports` are dotted names. Of most libraries only the top module is loaded, since a part may be a script.
    """
    tops = {name.partition(".")[0] for name in imports}
    skipped = policy.packages(tops.difference(policy.OURS)).keys() | _NOISY
    parts = [name for name in imports if name.startswith(_WITH_PARTS) and "._" not in name]
    for name in (*_HARNESS, *sorted(tops), *parts):
        if name.partition(".")[0] not in skipped:
            with suppress(Exception, SystemExit):  # The program's own import reports it, with its line.
                import_module(name)
    for name in import_module("optimizer").__all__:
        getattr(sys.modules["optimizer"], name)
    warmup.call_frameworks()


def prepare(seed: int, record: Callable[[Step], object]) -> None:
    """`record` is given the tool calls that only a library's own callbacks show."""
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed(seed % 2**32)
    if dspy := sys.modules.get("dspy"):
        url, key = os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]
        dspy.configure(lm=warmup.dspy_lm(dspy, url, key))
        import_module("optimizer.worker.dspy_tools").report_to(record)
