"""A pool: a JSONL file of examples, as a target."""

from dataclasses import dataclass

from optimizer.engine.program.targets.files.document import Document, with_plain_ends
from optimizer.engine.program.targets.files.keys import escaped
from optimizer.engine.program.targets.python.sites import Edit
from optimizer.harness.examples import Example, read_pool

SUFFIXES = (".jsonl", ".ndjson")


@dataclass(frozen=True)
class Pool:
    start: int
    end: int
    newline: str

    def stored(self, value: list[Example]) -> list[Example]:
        return value

    def edits(self, value: list[Example]) -> list[Edit]:
        lines = "".join(escaped(example) + self.newline for example in value)
        # JSON's escape for half of a character is also Python's.
        return [(self.start, self.end, lines.encode(errors="backslashreplace"))]


def read(file: str, data: bytes) -> tuple[list[Example], Pool]:
    document = Document.of(file, data)
    return read_pool(file, with_plain_ends(document.text).split("\n")), Pool(0, len(data), document.newline)
