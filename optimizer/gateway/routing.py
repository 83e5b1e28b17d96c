"""Which model serves the name that a program asks for."""

import os
from collections.abc import Callable, Collection

from optimizer.models import is_embedded
from optimizer.models.names import is_qualified


class Routing:
    def __init__(self, model: str | None, keep: Collection[str], notify: Callable[[str], None]) -> None:
        self._model = model or os.environ.get("OPTIMIZE_MODEL") or None
        self._keep = {name for name in keep if isinstance(name, str)}
        self._notify = notify
        self._told: set[str] = set()

    def serving(self, asked: str | None) -> str:
        if not asked or asked == "default":
            return self._model or "local"
        served = self._choose(asked)
        if asked not in (served, served.partition("/")[2]) and asked not in self._told:
            self._told.add(asked)
            hint = "" if self._model else f" To use it, pass --model openai/{asked}."
            self._notify(f'The program asks for "{asked}"; {served} serves it.{hint}')
        return served

    def _choose(self, asked: str) -> str:
        if asked in self._keep and is_qualified(asked):
            return asked
        if f"openai/{asked}" in self._keep:  # DSPy drops the prefix before it sends the name.
            return f"openai/{asked}"
        if self._model is None:
            return asked if is_qualified(asked) else "local"
        if asked in self._keep and not is_embedded(self._model):
            return f"{self._model.partition('/')[0]}/{asked}"
        return self._model
