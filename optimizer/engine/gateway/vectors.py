"""The embeddings that a run has already paid for."""

import asyncio
import hashlib
import json
from array import array
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from weakref import WeakValueDictionary

from optimizer.core.errors import LostRollout
from optimizer.engine.gateway.formats.embeddings import Batch, Vector

_MOST_NUMBERS = 32 << 20
"""256 MiB, or 21,000 vectors of 1,536 numbers. The one that was used longest ago goes first."""


class Found:
    """The vectors of one batch."""

    def __init__(self, model: str, keys: list[bytes], inputs: list[Any], known: dict[bytes, Vector]) -> None:
        self.by_key = {key: known[key] for key in keys if key in known}
        self._new = {key: given for key, given in zip(keys, inputs, strict=True) if key not in known}
        self.missing = list(self._new.values())
        self._model = model
        self._keys = keys

    def add(self, vectors: list[Vector]) -> None:
        """One for each input that was missing."""
        if len(vectors) != len(self._new):
            raise LostRollout(f"{self._model} gave {len(vectors)} vectors for {len(self._new)} inputs.")
        self.by_key |= {key: array("d", vector) for key, vector in zip(self._new, vectors, strict=True)}

    def vectors(self) -> list[Vector]:
        return [self.by_key[key] for key in self._keys]


class VectorCache:
    def __init__(self) -> None:
        self._vectors: OrderedDict[bytes, Vector] = OrderedDict()
        self._numbers = 0
        self._turns: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def look_up(self, model: str, batch: Batch) -> AsyncIterator[Found]:
        """Keeps what the block adds. Of rollouts that embed one corpus at once, the first pays."""
        keys = [_key(model, batch.settings, given) for given in batch.inputs]
        turn = self._turns.setdefault(hash(tuple(keys)), asyncio.Lock())
        async with turn:
            found = Found(model, keys, batch.inputs, self._vectors)
            yield found
            for key, vector in found.by_key.items():
                self._numbers += len(vector) - len(self._vectors.pop(key, ()))
                self._vectors[key] = vector
            while self._numbers > _MOST_NUMBERS:
                self._numbers -= len(self._vectors.popitem(last=False)[1])


def _key(*parts: Any) -> bytes:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()
