"""Takes the database and the threads out of a simulated run. They cost time and change no result."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unittest.mock import patch

from optimizer.engine.journal.events import Event, Started
from optimizer.engine.journal.store import Entry, Journal
from optimizer.engine.options import Options
from tests.simulation import PROMPT


class _Inline(Executor):
    def submit(self, job: Any, /, *arguments: Any, **named: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(job(*arguments, **named))
        return future


without_threads = patch("optimizer.engine.scoring.evaluator.ThreadPoolExecutor", lambda *settings: _Inline())


class MemoryJournal(Journal):
    """It has what the search, the final test and a comparison use."""

    def __init__(self, start: Started | None = None) -> None:
        self.folder = Path("simulated")
        self._by_key: dict[tuple[str, str], Event] = {}
        self._by_tag: dict[str, list[Entry]] = defaultdict(list)
        self._seq = 0
        self.append(
            start
            or Started("simulated", "optimization", "simulated.py", asdict(Options()), targets=(PROMPT,))
        )

    def append(self, event: Event) -> bool:
        if (key := event.key) is not None:
            if (event.tag, key) in self._by_key:
                return False
            self._by_key[event.tag, key] = event
        self._seq += 1
        self._by_tag[event.tag].append(Entry(self._seq, 0.0, event))
        return True

    def get(self, kind: Any, key: str = "") -> Any:
        return self._by_key.get((kind.tag, key))

    def last(self, kind: Any) -> Any:
        entries = self._by_tag[kind.tag]
        return entries[-1].event if entries else None

    def last_seq(self, kind: Any = None) -> int:
        entries = self._by_tag[kind.tag]
        return entries[-1].seq if entries else 0

    def count(self, kind: type[Event]) -> int:
        return len(self._by_tag[kind.tag])

    def entries(
        self, after: int = 0, kinds: tuple[type[Event], ...] = (), *, steps: bool = True
    ) -> Iterator[Entry]:
        found = (entry for kind in kinds for entry in self._by_tag[kind.tag] if entry.seq > after)
        return iter(sorted(found, key=lambda entry: entry.seq))
