"""Makes a task of a record: a table's row, or a JSON object."""

import difflib
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.values import Task
from optimizer.engine.options import Options
from optimizer.engine.program.tasks import chats, logs
from optimizer.engine.program.tasks.checks import Placed
from optimizer.engine.program.tasks.paths import (
    ABSENT,
    Column,
    as_data,
    find,
    find_apart,
    named,
    parse,
    plain,
    without,
)
from optimizer.engine.program.tasks.ratings import Ratings
from optimizer.engine.program.tasks.shapes import Shape, likely, named_shape, usual_shapes

OTHER_FIELDS = ("id", "split", "files", "hidden", "metadata")
USUAL_RANK = 1
"""The rank of a header that only has a usual pair. One that names the input ranks higher."""
MOST_NAMES_SHOWN = 12
_ASSERTION = re.compile(r"[a-z][a-z\d-]*(?:\([\d.]+\))?:(?!//)|file://|(?:not-)?(?:is|contains)-[a-z-]+$")
"""One of promptfoo's, as in "icontains:ciao", "similar(0.8):Hello" and "is-json"."""

Record = tuple[str, Any]
"""A place, and what stands there: a row's cells by name, an input alone, or a Task."""


class Columns:
    """The names in all records decide one shape for all. `guess` allows shapes that no flag names.

    Without `knows_logs`, a logged reply is the expected answer, as it is in the tasks of older runs.
    """

    def __init__(self, options: Options, *, guess: bool = True, knows_logs: bool = True) -> None:
        first, second = options.input_column, options.expected_column
        if first and second and plain(second) in map(plain, [first, *first.split(",")]):
            raise UsageError(f'--input-column and --expected-column both name "{second}". Name two columns.')
        self._options = options
        self._guess = guess
        self._group: Column | None = None
        self._checked: set[tuple[str, ...]] = set()
        self.shape: Shape | None = None
        self._knows_logs = guess and knows_logs
        self.has_chats = False
        self.log: logs.Log | None = None
        self.expects_replies = not knows_logs
        self.ratings = Ratings()
        self.left_out = 0
        """Of a log's rows."""

    def rank(self, row: Iterable[str]) -> int:
        """How much a row looks like the header. 0 if no input can be found in it."""
        names = list(row)
        shape = named_shape(names, self._options)
        if named("files", names) or any(named(column[0], names) for column in shape.inputs):
            return USUAL_RANK + len(self._used(shape) & set(map(plain, names)))
        is_usual = self._guess and usual_shapes(names, self._options)
        return USUAL_RANK if is_usual or (self._knows_logs and logs.find_log(names, self._options)) else 0

    def match(self, place: str, names: tuple[str, ...], *, need_input: bool = True) -> Shape:
        """The file's shape, once these names have been checked against it."""
        if self.shape is None:
            self.shape = self._choose(place, names, need_input)
        if names not in self._checked:
            for wanted in sorted(self._used(self.shape)):
                twins = [name for name in names if plain(name) == wanted]
                if twins[1:]:
                    raise UsageError(
                        f'{place}: both "{twins[0]}" and "{twins[1]}" match "{wanted}". Rename one.'
                    )
            self._checked.add(names)
        return self.shape

    def missing(self, place: str, part: str, names: Iterable[str], wanted: str | None = None) -> UsageError:
        found = [name.strip()[:40] for name in names if name.strip()]
        shown = ", ".join(found[:MOST_NAMES_SHOWN]) + ", ..." * (len(found) > MOST_NAMES_SHOWN)
        wanted = wanted or getattr(self._options, f"{part}_column") or part
        misspelt = difflib.get_close_matches(wanted, found, n=1, cutoff=0.8)
        advised = misspelt[0] if misspelt else likely(part, found)
        return UsageError(
            f'{place}: no "{wanted}" column (found: {shown or "none"}). '
            f"Pass --{part}-column {shlex.quote(advised or 'NAME')}."
        )

    def tasks(self, records: Iterable[Record]) -> Iterator[Placed]:
        """A column counts even if only some of the records fill it."""
        records = list(records)
        rows = [(place, value) for place, value in records if isinstance(value, dict)]
        if rows:
            self._fit(rows[0][0], [row for _, row in rows])
        if self.log:
            others = [record for record in records if not isinstance(record[1], dict)]
            rows = self._requests(self.log, rows)
            records = rows + others
        self.ratings = Ratings([row for _, row in rows] if self._knows_logs else ())
        for place, value in records:
            if isinstance(value, dict):
                yield place, self.task(place, value)
            elif isinstance(value, Task | str):
                yield place, value if isinstance(value, Task) else Task(value)
            else:
                shown = json.dumps(value)[:40]
                raise UsageError(f'{place}: {shown} is not a task. Write {{"input": ..., "expected": ...}}.')
        if self._knows_logs and self.expects_replies and not (self.log or self.has_chats):
            raise self.missing(rows[0][0], "expected", rows[0][1], logs.REPLY)

    def task(self, place: str, record: Mapping[str, Any], *, need_input: bool = True) -> Task:
        shape = self.match(place, tuple(record), need_input=need_input)
        rest, reply = self.log.opened(dict(record)) if self.log else (dict(record), None)
        if self._guess:
            _refuse_assertions(place, rest)
        fields: dict[str, Any] = {"group": find(rest, self._group) if self._group else None}
        inputs = {".".join(column): find_apart(rest, column, shape.expected or ()) for column in shape.inputs}
        if shape.expected:
            fields["expected"] = find(rest, shape.expected)
            rest = without(rest, shape.expected)
        # An instruction stays in the metadata too, where a program can read it apart from its input.
        for column in shape.inputs[1:] if shape.kind == "instruction" else shape.inputs:
            rest = without(rest, column)
        if not self.log:
            reply = self._split_chats(place, shape, inputs, fields.get("expected"))
        elif not self._options.input_column:
            inputs = {name: self.log.request_in(value) for name, value in inputs.items()}
        fields["input"] = _input(shape, inputs)
        if reply not in (None, ""):
            is_good = self.ratings.see(record, fields["input"], reply)
            if self.expects_replies and is_good is not False:
                fields["expected"] = reply
        for field in OTHER_FIELDS:
            if name := named(field, rest):
                fields[field] = rest.pop(name)
        fields = {field: value for field, value in fields.items() if _is_given(value)}
        if need_input and not fields.keys() & {"input", "files"}:
            raise UsageError(f"{place}: this task has no input. Give it one, or remove it.")
        own = fields.pop("metadata", {})
        if not isinstance(own, dict):
            own = {"metadata": own}
        if not self.log and (twice := own.keys() & rest.keys()):
            raise UsageError(f'{place}: "{min(twice)}" is both a column and a key of metadata. Rename one.')
        return Task(**fields, metadata=own | rest)

    def _requests(self, log: logs.Log, rows: list[Record]) -> list[Record]:
        """Those that the application was asked. An export of its models' calls alone has only steps."""
        asked = [(place, row) for place, row in rows if log.asks(row)]
        asked = [(place, row) for place, row in asked if not logs.is_step(row)] or asked
        self.left_out = len(rows) - len(asked)
        ids = [str(found) for _, row in asked if _is_given(found := find(row, ("id",)))]
        if len(set(ids)) < len(ids):  # They name something else, such as a conversation.
            asked = [(place, without(row, ("id",))) for place, row in asked]
        return asked

    def _fit(self, place: str, rows: list[dict[str, Any]]) -> None:
        """Choose the shape. A dotted path that leads nowhere in any row is taken for a slip."""
        names = list(dict.fromkeys(name for row in rows for name in row))
        shape = self.shape = self.shape or self._choose(place, names, need_input=True)
        parts = [("input", column) for column in shape.inputs]
        for part, column in [*parts, ("expected", shape.expected), ("group", self._group)]:
            if column and column[1:] and all(find(row, column) is ABSENT for row in rows):
                raise self.missing(place, part, dict.fromkeys(_paths(rows)), ".".join(column))

    def _choose(self, place: str, names: Sequence[str], need_input: bool) -> Shape:
        if self._knows_logs and need_input:
            self._find_log(names)
        options = self._options
        usual = usual_shapes(names, options) if self._guess and need_input else []
        if self.log and not options.input_column:
            usual = [Shape(((self.log.request,),), named_shape(names, options).expected, "log")]
        if usual[1:]:
            inputs = " or ".join(dict.fromkeys(f'"{shape.inputs[0][0]}"' for shape in usual))
            answers = " or ".join(dict.fromkeys(f'"{".".join(shape.expected or ())}"' for shape in usual))
            raise UsageError(
                f"{place}: the input could be {inputs}, and the answer {answers}. "
                "Pass --input-column and --expected-column."
            )
        shape = usual[0] if usual else named_shape(names, options)
        self._group = parse(options.group_column, names) if options.group_column else None
        if not need_input:
            return shape
        if not usual and (options.input_column or not named("files", names)):
            for column in shape.inputs or [("input",)]:
                if not shape.inputs or not named(column[0], names):
                    raise self.missing(place, "input", names, ".".join(column))
        if options.expected_column and not (shape.expected and named(shape.expected[0], names)):
            raise self.missing(place, "expected", names)
        if self._group and not named(self._group[0], names):
            raise self.missing(place, "group", names)
        return shape

    def _find_log(self, names: Sequence[str]) -> None:
        """An --expected-column that names the replies has then done its work."""
        wanted = plain(self._options.expected_column or "")
        unflagged = replace(self._options, expected_column=None)
        means_replies = wanted == logs.REPLY and not named(wanted, names)
        self.log = log = logs.find_log(names, unflagged if means_replies else self._options)
        if means_replies or (log and (log.is_dataset or wanted == plain(log.reply))):
            self._options, self.expects_replies = unflagged, True

    def _used(self, shape: Shape) -> set[str]:
        columns = [*shape.inputs, shape.expected, self._group]
        return {*OTHER_FIELDS, *(plain(column[0]) for column in columns if column)}

    def _split_chats(self, place: str, shape: Shape, inputs: dict[str, Any], expected: Any) -> Any:
        """Take the last reply out of an input that is a chat log, and return it."""
        reply = None
        for name, value in inputs.items():
            if not self._guess or not _is_given(value):
                continue
            turns = chats.turns_of(value)
            if turns is None and shape.kind == "chat":
                raise UsageError(
                    f'{place}: "{name}" is not a list of messages, each with a role. '
                    f"To take it as it is, pass --input-column {shlex.quote(name)}."
                )
            if turns is None:
                continue
            asked, answer = chats.split(turns)
            if _is_given(expected):  # The log may be the very thing that is asked about.
                is_log = chats.ends_in_answer(turns) and answer == expected
            else:
                is_named_so = plain(name.rpartition(".")[2]) in chats.COLUMNS
                is_log = (is_named_so and chats.ends_in_answer(turns)) or shape.kind == "chat"
            if is_log:
                inputs[name] = asked or None
                reply = answer
                self.has_chats = True
            elif shape.kind == "chat":
                inputs[name] = turns
        return reply


def _is_given(value: Any) -> bool:
    return value is not None and value is not ABSENT


def _input(shape: Shape, inputs: dict[str, Any]) -> Any:
    given = [value for value in inputs.values() if _is_given(value)]
    if len(inputs) > 1 and all(value == "" for value in given):
        return None
    if shape.kind == "instruction":
        return "\n\n".join(str(value) for value in given if value != "")
    if len(inputs) > 1:
        return {name: value if _is_given(value) else None for name, value in inputs.items()}
    return given[0] if given else None


def _refuse_assertions(place: str, record: dict[str, Any]) -> None:
    for name, value in record.items():
        if name.startswith("__expected") and _ASSERTION.match(str(value)):
            raise UsageError(
                f'{place}: "{str(value)[:60]}" in {name} is a promptfoo assertion, not an answer. Write the '
                'answer alone and choose a metric, such as contains. Or name the column "expected", for a '
                "metric of your own that reads assertions."
            )


def _paths(rows: list[dict[str, Any]]) -> Iterator[str]:
    """The columns, and the keys of those that hold an object."""
    for row in rows:
        for name, cell in row.items():
            value = as_data(cell)
            yield from [f"{name}.{key}" for key in value] if isinstance(value, dict) else [name]
