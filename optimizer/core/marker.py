"""The marker. Targets are found by reading the source, so at run time it has nothing to do."""

from collections.abc import Sequence
from typing import Any, TypeVar, overload

T = TypeVar("T")


@overload
def optimize(value: int, /, *, low: int, high: int, name: str = ...) -> int: ...
@overload
def optimize(value: float, /, *, low: float, high: float, name: str = ...) -> float: ...
@overload
def optimize(value: T, /, *, choices: Sequence[T], name: str = ...) -> T: ...
@overload
def optimize(value: list[Any], /, *, examples: int, name: str = ...) -> list[dict[str, Any]]: ...
@overload
def optimize(value: T, /, *, keep: Sequence[str] = ..., examples: int = ..., name: str = ...) -> T: ...
def optimize(
    value: Any,
    /,
    *,
    name: str = "",
    low: float | None = None,
    high: float | None = None,
    choices: Sequence[Any] = (),
    examples: int = 0,
    keep: Sequence[str] = (),
) -> Any:
    """Mark a literal, a `File`, or a DSPy module or its class, to search over. Returns it unchanged.

    A number needs `low` and `high`. With `choices` the value is one of them. Every rewrite of a text keeps
    the passages in `keep` to the letter; a Markdown heading stands for its whole section.

    With `examples=3` the search may copy up to three training tasks, with their answers, into the value: into
    a text as a block, and into a list or a pool, `File("pool.jsonl")`, as `{"input": ..., "output": ...}`.
    """
    return value
