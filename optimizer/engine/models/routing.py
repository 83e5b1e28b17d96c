"""Which model serves the name that a program asks for."""

import functools
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from optimizer.core.errors import UsageError
from optimizer.engine.models.names import PROVIDERS, is_embedded, is_qualified

UNNAMED = "default"
"""What `llm` and the judge ask for when they are given no model."""


class Asked(NamedTuple):
    name: str = UNNAMED
    sdk: str = "openai"
    """The provider whose SDK, or whose address, it came by."""
    by_harness: bool = False
    """Whether `llm` or the judge asked. Their names may say who serves them, and an SDK's never do."""


@dataclass(frozen=True)
class Replacement:
    """A value of --model, --move-to or --against-model: one model for `every` name, or `OLD=NEW` pairs."""

    every: str | None = None
    pairs: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.every or ",".join(f"{old}={new}" for old, new in self.pairs.items())

    @property
    def models(self) -> list[str]:
        return [self.every] if self.every else list(self.pairs.values())

    def old_name(self, asked: str) -> str | None:
        """The OLD that stands for a name. Either may be written with its provider."""
        if asked in self.pairs:
            return asked
        return next((old for old in self.pairs if unqualified(old) == unqualified(asked)), None)

    def of(self, asked: str) -> str | None:
        old = self.old_name(asked)
        return self.pairs[old] if old else self.every


@functools.lru_cache(maxsize=64)
def replacement(text: str | None, provider: str | None = None) -> Replacement:
    """A NEW that does not say who serves it is the `provider`'s."""
    if not text or not ("=" in text or "," in text):
        return Replacement(qualified(text, provider))
    pairs: dict[str, str] = {}
    for entry in filter(str.strip, text.split(",")):
        old, _, new = (part.strip() for part in entry.partition("="))
        if not (old and new) or "=" in new:
            raise UsageError(
                f'"{entry.strip()}" in "{text}" is not OLD=NEW. Name one model for all of the program\'s, or '
                "replace some of them: gpt-4.1=openai/gpt-4.1-mini,o3=openai/o4-mini."
            )
        if old in pairs:
            raise UsageError(f'"{text}" replaces "{old}" twice. Keep one.')
        pairs[old] = qualified(new, provider) or new
    return Replacement(None, pairs)


def providers(text: str | None) -> list[str]:
    """A value of --provider."""
    names = [name.strip() for name in text.split(",")] if text else []
    for name in names:
        if name not in PROVIDERS:
            raise UsageError(
                f'--provider: there is no provider "{name}". Choose from: {", ".join(sorted(PROVIDERS))}. '
                "For any other OpenAI-compatible endpoint, name openai and set OPENAI_BASE_URL."
            )
    return names


def qualified(name: str | None, provider: str | None) -> str | None:
    if name and provider and not is_qualified(name):
        return f"{providers(provider)[0]}/{name}"
    return name or None


def unqualified(name: str) -> str:
    return name.partition("/")[2] if is_qualified(name) and not is_embedded(name) else name


def chosen_model(model: str | None, provider: str | None) -> str | None:
    """OPTIMIZE_MODEL gives way to either flag."""
    return model or (None if provider else os.environ.get("OPTIMIZE_MODEL")) or None


class Routing:
    """`model` replaces a program's names, except those in `keep`, and `provider` serves the rest as written.

    A key never spends by itself: a provider serves a program's own bare name only if the user named that
    provider, or one of its models. `named` are such models.
    """

    def __init__(
        self,
        model: str | None,
        keep: Collection[str],
        notify: Callable[[str], None],
        named: Collection[str | None] = (),
        embedding_model: str | None = None,
        provider: str | None = None,
    ) -> None:
        self._model = model
        self._provider = provider
        self._providers = providers(provider)
        self._keep = {name for name in keep if isinstance(name, str)}
        self._notify = notify
        self._named = [
            *self._keep,
            *(new for text in (*named, embedding_model) for new in replacement(text).models),
        ]
        self._embedding_model = embedding_model
        self._told: set[tuple[str, str]] = set()

    def serving(self, asked: Asked, side: str | None = None) -> str:
        """`side` is a comparison's or a move's own replacement, which comes before the run's."""
        for replacing in (replacement(side), self._chosen):
            if old := replacing.old_name(asked.name):
                return replacing.pairs[old]
            if replacing.every:
                return self._telling(asked, self._kept(asked, replacing.every) or replacing.every)
        if own := self._kept(asked, None) or self._as_written(asked):
            return own
        if asked.sdk == "openai" and self.default:
            hint = f" To use it, pass --provider openai, or --model openai/{asked.name}."
            return self._telling(asked, self.default, hint)
        if self._is_named(asked.sdk) and not self._chosen.pairs and asked.name != UNNAMED:
            return f"{asked.sdk}/{asked.name}"
        raise unnamed(asked)

    @property
    def default(self) -> str | None:
        """The model for a call that names none. A program that keeps its own models has no such one."""
        chosen = self._chosen
        return chosen.of(UNNAMED) or (None if chosen.pairs or self._providers else "local")

    def own(self, asked: Asked) -> str | None:
        """The very model that is asked for, if the user has agreed to spend there."""
        if asked.name == UNNAMED:
            return None
        named = f"{asked.sdk}/{asked.name}" if self._is_named(asked.sdk) else None
        return self._as_written(asked) or named

    def embedding(self, asked: Asked) -> str:
        """Vectors of two models cannot be compared, so `model` has no say in who makes them."""
        if self._embedding_model:
            return self._telling(asked, self._embedding_model)
        if own := self.own(asked):
            return own
        raise UsageError(
            f'The program asks for embeddings from "{asked.name}", but no {asked.sdk} model was named, and a '
            f"key never spends by itself. Pass --embedding-model {asked.sdk}/{asked.name}."
        )

    @property
    def _chosen(self) -> Replacement:
        return replacement(chosen_model(self._model, self._provider))

    def _kept(self, asked: Asked, chosen: str | None) -> str | None:
        name = asked.name
        if name in self._keep and is_qualified(name):
            return name
        if f"{asked.sdk}/{name}" in self._keep:  # DSPy drops the prefix before it sends the name.
            return f"{asked.sdk}/{name}"
        if name in self._keep and chosen and not is_embedded(chosen):
            return self._as_written(asked) or f"{chosen.partition('/')[0]}/{name}"
        return None

    def _as_written(self, asked: Asked) -> str | None:
        """By --provider, or by the provider that the name itself states."""
        name = asked.name
        if name == UNNAMED:
            return None
        if is_embedded(name) or (asked.by_harness and is_qualified(name)):
            return name
        if asked.sdk in self._providers:
            return f"{asked.sdk}/{name}"
        if asked.sdk == "openai" and self._providers:  # Every provider speaks its format.
            return f"{self._providers[0]}/{name}"
        return name if is_qualified(name) else None

    def _is_named(self, provider: str) -> bool:
        return any(name.startswith(f"{provider}/") for name in (*self._chosen.models, *self._named))

    def _telling(self, asked: Asked, served: str, hint: str = "") -> str:
        replaced = asked.name not in (UNNAMED, served, served.partition("/")[2])
        if replaced and (asked.name, served) not in self._told:
            self._told.add((asked.name, served))
            self._notify(f'The program asks for "{asked.name}"; {served} serves it.{hint}')
        return served


def unnamed(asked: Asked) -> UsageError:
    if asked.name == UNNAMED:
        return UsageError(
            "The program makes a call that names no model, so there is none to serve as written. Name it in "
            f"the program, or pass --model {UNNAMED}=PROVIDER/NAME."
        )
    return UsageError(
        f'The program asks {asked.sdk} for "{asked.name}", but nothing was named to serve that, and a key '
        f"never spends by itself. Add {asked.sdk} to --provider for its own models. Or pass --model "
        f"{asked.sdk}/{asked.name}, or --model with any other model to have all its calls translated."
    )
