"""What a model can do, wherever it runs."""

from dataclasses import dataclass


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
