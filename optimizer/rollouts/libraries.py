"""Load a program's libraries once, in the fork server, and point them at the gateway in each rollout."""

import os
import sys
from contextlib import suppress
from importlib import import_module

from optimizer.sandbox import policy

_HARNESS = ("optimizer.core.marker", "optimizer.harness.loop", "encodings.idna")
_NOISY = {"antigravity", "this", "__hello__", "__phello__", "__main__"}
ENVIRONMENT = {"LITELLM_LOCAL_MODEL_COST_MAP": "true", "MLFLOW_DISABLE_TELEMETRY": "true"}


def warm(modules: list[str], metrics: list[str]) -> None:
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
    if "openai" in modules:
        with suppress(Exception):
            client = sys.modules["openai"].OpenAI(api_key="none")
            _ = client.chat.completions, client.responses  # These load on first use.


def prepare(seed: int) -> None:
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed(seed % 2**32)
    if (dspy := sys.modules.get("dspy")) and hasattr(dspy, "configure_cache"):
        # A cache would make every repeat of a task the same, and hide calls from the record.
        dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=False)
        url, token = os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]
        dspy.configure(
            lm=dspy.LM("openai/default", api_base=url, api_key=token, model_type="chat", cache=False)
        )
