"""One MLflow run, with its writes gathered so that each pass over the journal sends them together."""

import hashlib
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, RunTag

from optimizer.engine.journal.home import Home
from optimizer.engine.tracking.store import own_artifacts
from optimizer.engine.tracking.traces import as_text, storable

DESCRIPTION = "mlflow.note.content"
_DESCRIBED = "optimize.described"


def safe_names(names: Iterable[str]) -> dict[str, str]:
    """For each name, a distinct one that can be an MLflow key and a file's name."""
    found: dict[str, str] = {}
    for name in names:
        safe = re.sub(r"[^\w.-]|^\.|(?<=\.)\.", "_", name)[:200]
        found[name] = f"{safe}-{fingerprint(name)}" if safe in found.values() else safe
    return found


def fingerprint(name: str) -> str:
    return hashlib.sha256(ascii(name).encode()).hexdigest()[:8]


class Run:
    def __init__(self, client: Any, home: Home, found: Any) -> None:
        self.id: str = found.info.run_id
        self.status: str = found.info.status
        self.tags: dict[str, str] = dict(found.data.tags)
        self.deleted: bool = found.info.lifecycle_stage != "active"
        self._client = client
        self._artifacts = own_artifacts(home, found.info)
        self._metrics: list[Any] = []
        self._params: list[Any] = []
        self._tags: dict[str, str] = {}
        self._untagged: set[str] = set()
        self._files: dict[str, str] = {}
        self._ended: float | None = None

    def measure(self, values: Mapping[str, float | None], at: float, step: int = 0) -> None:
        # MLflow drops a repeat of a point only if its time is equal too, so `at` comes from the journal.
        self._metrics += [Metric(k, v, int(at * 1000), step) for k, v in values.items() if v is not None]

    def set_params(self, values: Mapping[str, Any]) -> None:
        keys = safe_names(values)
        named = {keys[name]: as_text(value, 6000) for name, value in values.items() if value is not None}
        self._params += [Param(key, value) for key, value in named.items()]

    def tag(self, values: Mapping[str, Any]) -> None:
        texts = {key: as_text(value, 5000) for key, value in values.items() if value is not None}
        self._tags |= {key: text for key, text in texts.items() if self.tags.get(key) != text}
        self.tags |= texts

    def untag(self, *keys: str) -> None:
        for key in keys:
            self._tags.pop(key, None)
            if self.tags.pop(key, None) is not None:
                self._untagged.add(key)

    def describe(self, text: str) -> None:
        """What a person has written over it stays, until there is something new to say."""
        if DESCRIPTION not in self.tags or self.tags.get(_DESCRIBED) != fingerprint(text):
            self.tag({DESCRIPTION: text, _DESCRIBED: fingerprint(text)})

    def attach(self, name: str, text: str) -> None:
        self._files[name] = text

    def set_status(self, status: str, at: float) -> None:
        if status != self.status:
            self.status = status
            self._ended = at

    def flush(self) -> None:
        if not self.deleted:
            self._send()
        for unsent in (self._metrics, self._params, self._tags, self._untagged, self._files):
            unsent.clear()
        self._ended = None

    def _send(self) -> None:
        if self._untagged:
            for key in self._untagged & self._client.get_run(self.id).data.tags.keys():
                self._client.delete_tag(self.id, key)
        if self._metrics or self._params or self._tags:
            tags = [RunTag(key, value) for key, value in self._tags.items()]
            self._client.log_batch(self.id, self._metrics, self._params, tags, synchronous=True)
        if self._files and self._artifacts:
            self._write_files(self._artifacts)
        elif self._files:
            with tempfile.TemporaryDirectory() as folder:
                self._write_files(Path(folder))
                self._client.log_artifacts(self.id, folder)
        if self._ended:
            self._client.set_terminated(self.id, self.status, int(self._ended * 1000))

    def _write_files(self, folder: Path) -> None:
        for name, text in self._files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(storable(text).encode())
