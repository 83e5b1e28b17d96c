"""The embeddings that a run has already paid for."""

import asyncio
import hashlib
import json
from array import array
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakValueDictionary

from optimizer.core.chunks import Json
from optimizer.core.errors import LostRollout
from optimizer.engine.gateway.formats.embeddings import Batch, Vector
from optimizer.engine.models.forwarding import Forward

_MOST_NUMBERS = 32 << 20
"""256 MiB, or 21,000 vectors of 1,536 numbers. The one that was used longest ago goes first."""


class VectorCache:
    def __init__(self) -> None:
        self._vectors: OrderedDict[bytes, Vector] = OrderedDict()
        self._numbers = 0
        self._turns: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    async def embed(
        self, model: str, batch: Batch, send: Callable[[Forward], Awaitable[Json]]
    ) -> list[Vector]:
        """Sends for those that are not known. Of rollouts that embed one corpus at once, the first pays."""
        keys = [_key(model, batch.settings, given) for given in batch.inputs]
        async with self._turns.setdefault(hash(tuple(keys)), asyncio.Lock()):
            found = {key: self._vectors[key] for key in keys if key in self._vectors}
            missing = {key: given for key, given in zip(keys, batch.inputs, strict=True) if key not in found}
            if missing:
                made = (await send(batch.forward(list(missing.values()))))["vectors"]
                if len(made) != len(missing):
                    raise LostRollout(f"{model} gave {len(made)} vectors for {len(missing)} inputs.")
                found |= {key: array("d", vector) for key, vector in zip(missing, made, strict=True)}
            for key, vector in found.items():
                self._numbers += len(vector) - len(self._vectors.pop(key, ()))
                self._vectors[key] = vector
            while self._numbers > _MOST_NUMBERS:
                self._numbers -= len(self._vectors.popitem(last=False)[1])
        return [found[key] for key in keys]


def _key(*parts: Any) -> bytes:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()
