"""The hard cap on cost: a call's worst case is set aside before it is made."""

import json
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass

from optimizer.core.errors import BudgetSpent, Stopped
from optimizer.models import Price
from optimizer.models.chunks import Json
from optimizer.models.quirks import LIMITS

_FIRST_ALLOWANCE = 4096  # Output tokens for a request that sets no limit; raised once a reply needs more.
_LEAST_USEFUL = 16
_TEMPLATE_TOKENS = 64
_ATTACHMENT_TOKENS = 40_000  # An image or file given by its address.


@dataclass
class _Habits:
    """What one model's bills have shown so far."""

    allowance: int = _FIRST_ALLOWANCE
    surcharge: float = 0.0
    """The most that a call has cost beyond its worst case, as when an endpoint adds a prompt of its own."""
    billed: bool = False
    running: int = 0


class Meter:
    """Counts dollars spent. With a `limit`, raises BudgetSpent("cost") rather than pass it. Thread-safe."""

    def __init__(self, limit: float | None = None, spent: float = 0.0) -> None:
        self.limit = limit
        self.spent = spent
        self._reserved: list[float] = []
        self._habits: dict[str, _Habits] = {}
        self._changed = threading.Condition()

    def add(self, cost: float | None) -> None:
        with self._changed:
            self.spent += cost or 0.0

    def capped(
        self, model: str, price: Price, body: Json, send: Callable[[Json], Json], stop: threading.Event
    ) -> Json:
        """`send`s a request with its output limited to what the budget can pay for, and counts the cost.

        A reply cut short by that limit says nothing about the program, so it is never returned: the
        request is sent again with more room, or the budget is declared spent.
        """
        name = next((name for name in LIMITS if body.get(name)), LIMITS[0])
        asked, copies = body.get(name), body.get("n") or 1
        reading, per_token = price.cost(_most_input_tokens(body), 0), price.cost(0, copies)
        habits = self._habits.setdefault(model, _Habits())
        unlimited = {key: value for key, value in body.items() if key not in LIMITS}
        if not per_token:
            return self._spend(habits, reading, 0, 0, stop, lambda _: send(body))[0]
        while True:
            wanted = asked or habits.allowance
            reply, granted = self._spend(
                habits, reading, per_token, wanted, stop, lambda tokens: send({**unlimited, name: tokens})
            )
            if granted == asked or not _cut_at(granted, reply):
                return reply
            if granted < wanted:
                raise BudgetSpent("cost")
            habits.allowance = max(habits.allowance, granted * 4)

    def _spend(
        self,
        habits: _Habits,
        reading: float,
        per_token: float,
        wanted: int,
        stop: threading.Event,
        send: Callable[[int], Json],
    ) -> tuple[Json, int]:
        with self._changed:
            granted = self._wait_for_room(habits, reading, per_token, wanted, stop)
            worst = reading + granted * per_token
            self._reserved.append(held := worst + habits.surcharge)
            habits.running += 1
        cost = None
        try:
            reply = send(granted)
            cost = reply["usage"]["cost"]
            return reply, granted
        finally:
            with self._changed:
                self._reserved.remove(held)
                habits.running -= 1
                if cost is not None:
                    self.spent += cost
                    habits.billed = True
                    habits.surcharge = max(habits.surcharge, cost - worst)
                self._changed.notify_all()

    def _wait_for_room(
        self, habits: _Habits, reading: float, per_token: float, wanted: int, stop: threading.Event
    ) -> int:
        """Calls in flight mostly cost far less than they reserved, so a call waits for them first."""
        while not stop.is_set():
            limit = math.inf if self.limit is None else self.limit
            free = limit - self.spent - sum(self._reserved) - reading - habits.surcharge
            # A model's first call goes alone, to show whether its bills keep to the worst case.
            if free >= wanted * per_token and (habits.billed or not habits.running):
                return wanted
            if not self._reserved:
                if per_token and free >= _LEAST_USEFUL * per_token:
                    return int(free / per_token)
                raise BudgetSpent("cost")
            self._changed.wait(0.5)
        raise Stopped("The call was stopped while it waited for budget.")


def _most_input_tokens(body: Json) -> int:
    """No tokenizer makes more tokens than the text has bytes."""
    text = json.dumps(body, ensure_ascii=False)
    attachments = sum(text.count(mark) for mark in ('"url": "http', '_url": "http', '"file_id": "'))
    return len(text.encode(errors="replace")) + _TEMPLATE_TOKENS + attachments * _ATTACHMENT_TOKENS


def _cut_at(tokens: int, reply: Json) -> bool:
    """A reply cut well before `tokens` met a limit of the model's own."""
    usage = reply["usage"]
    cut = any(choice.get("finish_reason") == "length" for choice in reply["choices"])
    return cut and (usage.get("estimated") or usage["completion_tokens"] >= tokens * 0.9)
