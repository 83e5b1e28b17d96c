"""The format that the expected answers share, how outputs miss it, and the words that would ask for it."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from enum import StrEnum
from statistics import median_low
from typing import Any

from optimizer.core.values import Task
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.search.proposers.coverage import parsed
from optimizer.engine.search.proposers.reflection.evidence import LABEL
from optimizer.engine.search.proposers.reflection.leaks import words

READ = 2000
"""Training tasks whose answers are looked at."""
FLAWED_SHARE = 0.25
FEWEST_FLAWED = 2
"""A flaw recurs if this share of the failures has it, and this many."""
RARE_KEYS = 0.05
"""If more of the keys than this occur only once, keys are data, and a new one is no flaw."""
OUTLINES = 2


class Flaw(StrEnum):
    CUT_OFF = "are cut off before their end"
    NO_JSON = "hold no JSON like that of the answers"
    WRAPPED = "have other text around the answer"
    NESTED = "are nested more deeply than any answer"
    UNKNOWN_KEYS = "have keys that no answer has"
    EMPTY_VALUES = "have empty values, which no answer has"
    NO_LABEL = "are none of the labels"
    INEXACT = "differ from the answer only in case or punctuation"


class Format:
    """That of answers in free text, which can only be cut off."""

    def __init__(self, answers: Sequence[Any]) -> None:
        self.answers = answers

    def recurring(self, records: Sequence[RolledOut]) -> dict[Flaw, list[RolledOut]]:
        """The failures with each flaw. What a rollout with full marks has too, the metric does not mind."""
        failures = [record for record in records if record.outcome.score < 1]
        flawed = [(record, self._flaws(record)) for record in failures]
        enough = max(FEWEST_FLAWED, FLAWED_SHARE * len(failures))
        harmless = self.harmless(records)
        found = {flaw: [record for record, flaws in flawed if flaw in flaws] for flaw in Flaw}
        return {flaw: some for flaw, some in found.items() if len(some) >= enough and flaw not in harmless}

    def harmless(self, records: Sequence[RolledOut]) -> set[Flaw]:
        return {flaw for record in records if record.outcome.score == 1 for flaw in self._flaws(record)}

    def orders(self, flaws: Collection[Flaw], harmless: Collection[Flaw], text: str) -> list[str]:
        """The sentences that mend these flaws, for a prompt that has this text so far."""
        return ["Keep your reply short, so that it is not cut off before its end."]

    def outlines(self) -> list[str]:
        """What answers look like, in no language."""
        return []

    def _flaws(self, record: RolledOut) -> set[Flaw]:
        outcome = record.outcome
        flaws = {Flaw.CUT_OFF} if outcome.mishap == "cut_off" else set()
        if outcome.fault is None:
            return flaws.union(self._output_flaws(outcome.output, record.expected))
        # A program that parses the reply crashes on a wrong format, and has no output.
        replies = [step.output for step in outcome.steps if step.kind == "model"]
        reply = replies[-1].get("content") if replies and isinstance(replies[-1], dict) else None
        if outcome.fault == "program" and reply:
            flaws.update(self._output_flaws(reply, record.expected))
        return flaws

    def _output_flaws(self, output: Any, expected: Any) -> Iterator[Flaw]:
        return iter(())


class _Short(Format):
    """A label, a number or a few words."""

    def __init__(self, answers: Sequence[Any], labels: Collection[str]) -> None:
        super().__init__(answers)
        self._labels = labels
        self._spelled = set(map(_spaced, labels))

    def orders(self, flaws: Collection[Flaw], harmless: Collection[Flaw], text: str) -> list[str]:
        if set(flaws) == {Flaw.CUT_OFF} and Flaw.WRAPPED in harmless:
            return super().orders(flaws, harmless, text)
        if self._labels:
            are_named = all(label in text for label in self._labels)
            answer = "one of the labels, spelled exactly as it is listed"
            orders = [] if are_named else [f"The labels are: {_quoted(self._labels)}."]
        elif all(re.fullmatch(r"-?[\d.,]+", str(answer).strip()) for answer in self.answers):
            answer, orders = "a number", []
        else:
            most = max(len(str(answer).split()) for answer in self.answers)
            answer, orders = "one word" if most == 1 else f"at most {most} words", []
        orders.append(f"Your answer must be {answer}.")
        if Flaw.WRAPPED not in harmless:
            orders.append("Reply with the answer alone: no explanation, no quotation marks, no full stop.")
        return orders

    def _output_flaws(self, output: Any, expected: Any) -> Iterator[Flaw]:
        said, wanted = _spaced(str(output)), _spaced(str(expected))
        if said == wanted:
            # Signs and points make another number.
            if str(output) != str(expected) and not any(map(str.isdigit, wanted)):
                yield Flaw.INEXACT
        elif wanted in said and said not in self._spelled and any(map(str.isalpha, said)):
            yield Flaw.WRAPPED
        elif self._labels and said not in self._spelled:
            yield Flaw.NO_LABEL


class _Json(Format):
    def __init__(self, answers: Sequence[Any]) -> None:
        super().__init__(answers)
        self._is_list = isinstance(answers[0], list)
        self._depth = max(map(_depth, answers))
        self._objects = [item for answer in answers for item in _objects(answer)]
        self._keys = Counter(key for item in self._objects for key in item)
        singles = sum(count == 1 for count in self._keys.values())
        self._keys_are_fixed = singles <= RARE_KEYS * self._keys.total()
        self._may_be_empty = any(map(_has_empty_value, self._objects))

    def orders(self, flaws: Collection[Flaw], harmless: Collection[Flaw], text: str) -> list[str]:
        orders = [f"Give the answer as one JSON {'list of objects' if self._is_list else 'object'}."]
        if self._depth == 1 + self._is_list:
            orders.append("Keep it flat: no value of a key is an object or a list.")
        if Flaw.UNKNOWN_KEYS in flaws:
            keys = [key for key, count in self._keys.most_common() if count > 1]
            named = "those named here" if all(str(key) in text for key in keys) else _quoted(keys)
            orders.append(f"Use no keys but {named}.")
        sizes = list(map(len, self._objects))
        if not self._may_be_empty and min(sizes) < len(self._keys):
            orders.append(f"Leave out each key that has no value: a usual answer has {median_low(sizes)}.")
        if outlines := self.outlines():
            orders.append(f"Answers look like {' or '.join(outlines)}")
        if Flaw.WRAPPED not in harmless:
            orders.append("Write it on one line, with nothing before or after it.")
        return orders

    def outlines(self) -> list[str]:
        """The commonest answers, without their values. One that no other task shares may hold its data."""
        alike: dict[str, list[Any]] = defaultdict(list)
        for blank in map(_blank, filter(None, self.answers)):
            alike[json.dumps(blank, sort_keys=True)].append(blank)
        commonest = sorted(alike.values(), key=len, reverse=True)[:OUTLINES]
        return [json.dumps(first, ensure_ascii=False) for first, *others in commonest if others]

    def _output_flaws(self, output: Any, expected: Any) -> Iterator[Flaw]:
        if isinstance(output, str) and (opening := re.search(r"[{\[]", output)):
            try:
                value, end = json.JSONDecoder().raw_decode(output, opening.start())
            except (ValueError, RecursionError):
                value, end = None, len(output)
            if value is not None and (output[: opening.start()] + output[end:]).strip():
                yield Flaw.WRAPPED
            output = value
        if not isinstance(output, list if self._is_list else dict):
            yield Flaw.NO_JSON
            return
        if _depth(output) > self._depth:
            yield Flaw.NESTED
        if self._keys_are_fixed and any(key not in self._keys for item in _objects(output) for key in item):
            yield Flaw.UNKNOWN_KEYS
        if not self._may_be_empty and any(map(_has_empty_value, _objects(output))):
            yield Flaw.EMPTY_VALUES


def find_format(train: Sequence[Task], labels: Collection[str]) -> Format | None:
    """None without expected answers."""
    answers = [task.expected for task in train[:READ] if task.expected is not None]
    if not answers:
        return None
    structures = list(map(_structure, answers))
    if set(map(type, structures)) in ({dict}, {list}) and any(any(_objects(one)) for one in structures):
        return _Json(structures)
    is_short = all(type(answer) in (str, int, float) and len(str(answer)) <= LABEL for answer in answers)
    return _Short(answers, labels) if is_short else Format(answers)


def _structure(value: Any) -> Any:
    """The object, or list of objects, that a value is or spells. A list of texts may be alternatives."""
    value = parsed(value)
    items = value if isinstance(value, list) else [value]
    return value if all(isinstance(item, dict) for item in items) else None


def _objects(answer: Any) -> list[dict[str, Any]]:
    return [item for item in (answer if isinstance(answer, list) else [answer]) if isinstance(item, dict)]


def _spaced(text: str) -> str:
    return f" {' '.join(words(text))} "


def _quoted(names: Collection[str]) -> str:
    return ", ".join(json.dumps(name, ensure_ascii=False) for name in names)


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _has_empty_value(item: dict[str, Any]) -> bool:
    return any(value in (None, "", [], {}) for value in item.values())


def _blank(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _blank(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_blank, value[:1]))
    if isinstance(value, bool):
        return True
    return 0 if isinstance(value, int | float) else "..."
