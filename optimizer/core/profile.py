"""What a model can do, wherever it runs."""

import re
from dataclasses import dataclass

_SMALL_BELOW = 6.5e9
"""Parameters. The models that are sold as 7B have a few more than this."""


@dataclass(frozen=True)
class Profile:
    name: str
    small: bool
    """It has few parameters, so it gets the small-model protocol and the small reflector."""
    context_tokens: int
    grammar: bool = False
    """A request's `grammar`, in llama.cpp's notation, binds the reply."""
    schemas: bool = True
    """A request's `response_format` binds the reply."""
    tool_calls: bool = True
    reasoning: bool = False
    """It is known to be able to think before it answers, which uses up output tokens."""
    images: bool = False
    free: bool = False
    """It runs on the user's own hardware, so a call with no price costs nothing."""
    batch: int = 1
    """How many samples of one prompt it writes in one pass."""
    server: str = "openai"
    """Whose dialect the endpoint speaks: a preset's prefix, "llama.cpp" or "vllm"."""


def parameters_in(name: str) -> float | None:
    """The size that a name states: "qwen3:4b", "SmolLM2-135M", "8x7B". The "A3B" of a mixture is not it."""
    stated = re.findall(r"(?<![a-z\d.])e?(?:(\d+)x)?(\d+(?:\.\d+)?)([bmt])(?![a-z\d])", name.lower())
    units = {"m": 1e6, "b": 1e9, "t": 1e12}
    sizes = [int(experts or 1) * float(number) * units[unit] for experts, number, unit in stated]
    # A few million is the length of a context, as in "glm-4-1m".
    return max((size for size in sizes if size > 20e6), default=None)


def is_small(parameters: float | None) -> bool:
    return parameters is not None and parameters < _SMALL_BELOW
