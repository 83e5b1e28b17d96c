"""A prompt cache as OpenAI describes its own: prefixes of 1,024 tokens or more, in steps of 128."""

import threading
from typing import Any

CHARACTERS_PER_TOKEN = 4
SHORTEST, STEP = 1024, 128


class PrefixCache:
    def __init__(self) -> None:
        self._kept: set[int] = set()
        self._lock = threading.Lock()

    def read(self, body: dict[str, Any]) -> tuple[int, int]:
        """A request's tokens, and how many of them were in the cache. It then holds this request too."""
        text = "".join(message["content"] for message in body["messages"])
        tokens = len(text) // CHARACTERS_PER_TOKEN
        sizes = range(SHORTEST, tokens + 1, STEP)
        prefixes = {hash((body["model"], text[: size * CHARACTERS_PER_TOKEN])): size for size in sizes}
        with self._lock:
            cached = max((size for prefix, size in prefixes.items() if prefix in self._kept), default=0)
            self._kept.update(prefixes)
        return tokens, cached
