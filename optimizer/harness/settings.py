"""The options of `llm`, `allm` and `Conversation`, defined once. docs/harness.md explains each."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, TypedDict

from optimizer.core.errors import UsageError
from optimizer.harness.history import ToolCall

_CHOICES = {"protocol": ("native", "small", "json"), "reasoning": ("off", "low", "medium", "high")}


class Settings(TypedDict, total=False):
    system: str | None
    tools: Sequence[Callable[..., Any]] | None
    examples: Sequence[Mapping[str, Any]] | None
    choices: Collection[str] | None
    model: str | None
    protocol: Literal["native", "small", "json"] | None
    reasoning: Literal["off", "low", "medium", "high"] | None
    temperature: float | None
    max_tokens: int | None
    max_steps: int | None
    until: Callable[..., Any] | None
    max_cost: float | None
    max_time: float | None
    max_written: int | None
    max_output: int | None
    on_text: Callable[[str], object] | None
    on_tool: Callable[[ToolCall], object] | None
    on_result: Callable[[ToolCall, str], object] | None


def validate(settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if name not in Settings.__annotations__:
            raise UsageError(f"llm() has no option {name}=. It has: {', '.join(Settings.__annotations__)}.")
        if value is not None and (wanted := _wanted(name, value)):
            raise UsageError(f"llm(): {name}= must be {wanted}, not {value!r}.")


def _wanted(name: str, value: Any) -> str | None:
    if name in ("system", "model") and not isinstance(value, str):
        return "text"
    if name in _CHOICES and value not in _CHOICES[name]:
        return f"one of {', '.join(_CHOICES[name])}"
    if name in ("max_tokens", "max_steps", "max_written", "max_output") and not (
        isinstance(value, int) and value > 0
    ):
        return "a whole number above 0"
    if name in ("temperature", "max_cost", "max_time") and not (
        isinstance(value, int | float) and value >= 0
    ):
        return "a number, 0 or more"
    if name.startswith(("on_", "until")) and not callable(value):
        return "a function"
    if name == "examples" and not all(
        isinstance(example, Mapping) and {"input", "output"} <= example.keys() for example in value
    ):
        return 'a list of {"input": ..., "output": ...}'
    if name == "choices" and not _are_texts(value):
        return "a list of texts, none of them blank"
    return None


def _are_texts(value: Any) -> bool:
    is_list = isinstance(value, Collection) and not isinstance(value, str)
    return is_list and all(isinstance(text, str) and text.strip() for text in value)
