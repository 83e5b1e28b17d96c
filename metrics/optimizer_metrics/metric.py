"""What the metrics share: each can be used bare or given settings, and all compare and quote alike."""

import functools
import inspect
import json
import re
import unicodedata
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, Concatenate, Generic, ParamSpec, overload

from optimizer import Rollout, Score, Task, UsageError
from optimizer.core.errors import Notice
from optimizer.core.work import clipped as clipped

P = ParamSpec("P")
Metric = Callable[[Task, Rollout], Score]

THINKING_TAG = re.compile(r"</?think(?:ing)?>")
_THINKING = re.compile(r"<(think(?:ing)?)>.*?</\1>", re.DOTALL)


class Configurable(Generic[P]):
    """Lets one name serve as `metric = numeric` and as `metric = numeric(tolerance=0.01)`."""

    def __init__(self, fn: Callable[Concatenate[Task, Rollout, P], Score]) -> None:
        self._fn: Callable[..., Score] = fn
        functools.update_wrapper(self, fn)

    @overload
    def __call__(self, task: Task, rollout: Rollout, /, *args: P.args, **kwargs: P.kwargs) -> Score: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Metric: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Score | Metric:
        if (args and isinstance(args[0], Task)) or "task" in kwargs:
            return self._fn(*args, **kwargs)
        signature = inspect.signature(self._fn)
        try:
            signature.bind(None, None, *args, **kwargs)
        except TypeError as error:
            settings = ", ".join(list(signature.parameters)[2:]) or "none"
            raise UsageError(f"{self._fn.__name__}(): {error}. Its settings: {settings}.") from None

        def configured(task: Task, rollout: Rollout) -> Score:
            return self._fn(task, rollout, *args, **kwargs)

        configured.__name__ = self._fn.__name__
        return configured


def notify(text: str) -> None:
    warnings.warn(text, Notice, stacklevel=2)


def expected(task: Task, metric: str) -> Any:
    if task.expected is None:
        raise UsageError(
            f'Task "{task.id}" has no expected answer, which {metric} needs. '
            "Set Task(expected=...), or name the task file's column with --expected-column."
        )
    return plain(task.expected)


def answer(value: Any) -> Any:
    """An output as it is graded: plain data, or a text without the model's thinking."""
    if not isinstance(value, str) or not THINKING_TAG.search(value):
        return plain(value)
    # Some chat templates open the block themselves, and a reply that was cut off never closes it.
    text = re.split(r"</think(?:ing)?>", _THINKING.sub("", value))[-1].strip()
    return "" if THINKING_TAG.match(text) else text


def plain(value: Any) -> Any:
    """With pydantic models as dicts, and tuples as lists."""
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else value


def normal(value: Any, ignore_case: bool = True) -> str:
    text = " ".join(unicodedata.normalize("NFC", as_text(value)).split())
    return text.casefold() if ignore_case else text


def same(wanted: Any, got: Any, ignore_case: bool) -> bool:
    """Text is compared as text, so "007" is not "7"; where either side is a number, 7 is 7.0 and "7"."""
    if isinstance(wanted, Mapping) and isinstance(got, Mapping):
        return wanted.keys() == got.keys() and all(same(wanted[k], got[k], ignore_case) for k in wanted)
    if isinstance(wanted, list) and isinstance(got, list):
        return len(wanted) == len(got) and all(
            same(a, b, ignore_case) for a, b in zip(wanted, got, strict=True)
        )
    if wanted is None or got is None:
        return wanted is got
    if {type(wanted), type(got)} & {int, float}:
        with suppress(ArithmeticError):
            return Decimal(str(wanted)) == Decimal(str(got))
    return normal(wanted, ignore_case) == normal(got, ignore_case)


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(plain(value), ensure_ascii=False, default=str)


def quoted(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(clipped(value, 200), ensure_ascii=False)
    return "null" if value is None else clipped(as_text(value), 200)
