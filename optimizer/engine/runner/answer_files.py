"""The files in a project's copy that would give its tasks' answers away.

The program's import may need them, so a rollout has them until `main` begins, and again for its metric.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from optimizer.core.values import Task
from optimizer.engine.program.targets import Source
from optimizer.sandbox.policy import inside

_TEXTS = (".py", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".yaml", ".yml", ".toml", ".txt")
_PACKED = (".xlsx", ".parquet", ".gz", ".zip", ".pkl", ".pickle", ".arrow", ".feather")
_EVAL_FILE = (
    re.compile(rb"^tasks *[:=]", re.MULTILINE),
    re.compile(rb"^(from|import) optimizer", re.MULTILINE),
)
_SAMPLE = 12
_TELLING = 12
"""The fewest characters of an input that would not stand in a file by chance."""


def find(
    source: Source, copy: Path, tasks: Sequence[Task], opened: Collection[str], declared: Sequence[str]
) -> list[str]:
    """Their paths from the project's root. `opened` are those that the eval file itself read at its import.

    A file that the application names is its own data, whatever it holds, and so is one that is `declared`.
    """
    answered = [task for task in tasks if task.expected is not None]
    sample = answered[:: max(len(answered) // _SAMPLE, 1)]
    application = b"\n".join(data for name, data in source.files.items() if name != source.entry)
    found = []
    for path in sorted(copy.rglob("*")) if sample else ():
        name = path.relative_to(copy).as_posix()
        if name == source.entry or name in source.file_targets or path.is_symlink() or not path.is_file():
            continue
        if inside(str(source.root / name), declared) or path.name.encode() in application:
            continue
        if _holds_answers(path, sample, was_opened=name in opened):
            found.append(name)
    return found


def _holds_answers(path: Path, sample: Sequence[Task], was_opened: bool) -> bool:
    if path.suffix in _PACKED:
        return was_opened
    if not (was_opened or path.suffix in _TEXTS):
        return False
    content = path.read_bytes().replace(b"\0", b"")  # UTF-16 then reads as its Latin letters.
    if path.suffix == ".py" and all(pattern.search(content) for pattern in _EVAL_FILE):
        return True
    held = [task for task in sample if _quotes(content, task.expected)]
    if not was_opened:
        held = [task for task in held if _quotes(content, task.input, shortest=_TELLING)]
    return 2 * len(held) > len(sample)


def _quotes(content: bytes, value: Any, shortest: int = 1) -> bool:
    """Whether it has the longest stretch of `value` that no format would escape."""
    stretches = (stretch for text in _texts(value) for stretch in re.split(r"""["'\\\n\t]""", text))
    longest = max(map(str.strip, stretches), key=len, default="")[:60]
    spellings = (longest, json.dumps(longest)[1:-1])
    return len(longest) >= shortest and any(text.encode(errors="replace") in content for text in spellings)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)
    else:
        yield str(value)
