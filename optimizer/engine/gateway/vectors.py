"""The embeddings that a run has already paid for."""

import hashlib
import json
import threading
from array import array
from collections import OrderedDict
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from optimizer.core.errors import LostRollout
from optimizer.engine.gateway.formats.embeddings import Batch, Vector

_MOST_NUMBERS = 32 << 20
"""256 MiB, or 21,000 vectors of 1,536 numbers. The one that was used longest ago goes first."""


class VectorCache:
    def __init__(self) -> None:
        self._vectors: OrderedDict[bytes, Vector] = OrderedDict()
        self._numbers = 0
        self._lock = threading.Lock()
        self._turns: WeakValueDictionary[int, threading.Semaphore] = WeakValueDictionary()

    def get(self, model: str, batch: Batch, fetch: Callable[[list[Any]], list[Vector]]) -> list[Vector]:
        """A vector for each input. `fetch` is asked for those that are new."""
        keys = [_key(model, batch.settings, given) for given in batch.inputs]
        with self._lock:  # Rollouts that start together embed the same corpus: one pays, and the rest wait.
            turn = self._turns.setdefault(hash(tuple(keys)), threading.Semaphore())
        with turn:
            found = self._look_up(keys)
            new = {key: given for key, given in zip(keys, batch.inputs, strict=True) if key not in found}
            fetched = fetch(list(new.values())) if new else []
            if len(fetched) != len(new):
                raise LostRollout(f"{model} gave {len(fetched)} vectors for {len(new)} inputs.")
            added = {key: array("d", vector) for key, vector in zip(new, fetched, strict=True)}
            self._keep(dict(added))
        found.update(added)
        return [found[key] for key in keys]

    def _look_up(self, keys: list[bytes]) -> dict[bytes, Vector]:
        with self._lock:
            found = {key: self._vectors[key] for key in keys if key in self._vectors}
            for key in found:
                self._vectors.move_to_end(key)
            return found

    def _keep(self, vectors: dict[bytes, Vector]) -> None:
        with self._lock:
            self._numbers += sum(len(vector) for key, vector in vectors.items() if key not in self._vectors)
            self._vectors.update(vectors)
            while self._numbers > _MOST_NUMBERS:
                self._numbers -= len(self._vectors.popitem(last=False)[1])


def _key(*parts: Any) -> bytes:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()
