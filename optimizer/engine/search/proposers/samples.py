"""Training tasks with their expected answers, for the reflector to read. They cost no rollout."""

from collections import deque
from collections.abc import Collection, Sequence
from functools import cached_property

from optimizer.core.values import Task
from optimizer.engine.search.proposers.coverage import cover
from optimizer.engine.search.proposers.reflection.evidence import one_line
from optimizer.harness.examples import Example

CONSIDERED = 2000
DEALT = 500
WIDTH = 240
"""Characters of an input, and of an answer."""


class Samples:
    """Deals each task once, in an order that shows every kind of answer before it repeats one."""

    def __init__(self, train: Sequence[Task]) -> None:
        self._tasks = [task for task in train if task.input and task.expected is not None][:CONSIDERED]

    def take(self, most: int, room: int, besides: Collection[str]) -> list[str]:
        """A line for each of the next tasks that fit `room` characters. Those `besides` are shown anyway."""
        lines: list[str] = []
        while self._deck and len(lines) < most:
            sample = self._deck[0]
            line = f"- {one_line(sample['input'], WIDTH)} -> {one_line(sample['output'], WIDTH)}"
            if sum(map(len, lines)) + len(line) > room:
                break
            if self._deck.popleft()["id"] not in besides:
                lines.append(line)
        return lines

    @cached_property
    def _deck(self) -> deque[Example]:
        examples = [{"id": task.id, "input": task.input, "output": task.expected} for task in self._tasks]
        return deque(cover(examples, DEALT))
