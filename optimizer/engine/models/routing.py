"""Which model serves the name that a program asks for."""

import os
from collections.abc import Callable, Collection

from optimizer.core.errors import UsageError
from optimizer.engine.models.names import is_embedded, is_qualified


class Routing:
    """`model`, or else OPTIMIZE_MODEL, serves every name except those in `keep`.

    A key never spends by itself: a provider serves a program's own bare name only if one of its models is
    among those that the user `named`.
    """

    def __init__(
        self,
        model: str | None,
        keep: Collection[str],
        notify: Callable[[str], None],
        named: Collection[str | None] = (),
        embedding_model: str | None = None,
    ) -> None:
        self._model = model
        self._keep = {name for name in keep if isinstance(name, str)}
        self._notify = notify
        self._named = [*named, *self._keep, embedding_model]
        self._embedding_model = embedding_model
        self._told: set[tuple[str, str]] = set()

    def serving(self, asked: str | None, model: str | None = None, sdk: str = "openai") -> str:
        """`model` takes the place of the user's choice for this one call. `sdk` is the provider whose
        SDK made it."""
        chosen = model or self._chosen
        if not asked or asked == "default":
            return chosen or "local"
        served = self._choose(asked, chosen, sdk)
        self._tell(asked, served, "" if chosen else f" To use it, pass --model openai/{asked}.")
        return served

    def embedding(self, asked: str, sdk: str) -> str:
        """Vectors of two models cannot be compared, so `model` has no say in who makes them."""
        if self._embedding_model:
            self._tell(asked, self._embedding_model, "")
            return self._embedding_model
        if is_qualified(asked):
            return asked
        if self._is_named(sdk):
            return f"{sdk}/{asked}"
        raise UsageError(
            f'The program asks for embeddings from "{asked}", but no {sdk} model was named, and a key never '
            f"spends by itself. Pass --embedding-model {sdk}/{asked}."
        )

    @property
    def _chosen(self) -> str | None:
        return self._model or os.environ.get("OPTIMIZE_MODEL")

    def _choose(self, asked: str, chosen: str | None, sdk: str) -> str:
        if asked in self._keep and is_qualified(asked):
            return asked
        if f"{sdk}/{asked}" in self._keep:  # DSPy drops the prefix before it sends the name.
            return f"{sdk}/{asked}"
        if chosen and asked in self._keep and not is_embedded(chosen):
            return f"{chosen.partition('/')[0]}/{asked}"
        if chosen:
            return chosen
        if is_qualified(asked):
            return asked
        if sdk == "openai":
            return "local"
        if self._is_named(sdk):
            return f"{sdk}/{asked}"
        raise unnamed(sdk, asked)

    def _is_named(self, provider: str) -> bool:
        return any(name and name.startswith(f"{provider}/") for name in (self._chosen, *self._named))

    def _tell(self, asked: str, served: str, hint: str) -> None:
        replaced = asked not in (served, served.partition("/")[2])
        if replaced and (asked, served) not in self._told:
            self._told.add((asked, served))
            self._notify(f'The program asks for "{asked}"; {served} serves it.{hint}')


def unnamed(provider: str, model: str) -> UsageError:
    return UsageError(
        f"The program calls {provider} through its SDK, but no model was named, and a key never spends by "
        f"itself. Pass --model {provider}/{model}, or --model with any other model to have its calls "
        "translated."
    )
