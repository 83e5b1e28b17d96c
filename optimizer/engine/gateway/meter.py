"""The hard cap on cost: a call's worst case is set aside before it is made."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass

from optimizer.core.chunks import Json
from optimizer.core.errors import BudgetSpent, Stopped
from optimizer.engine.models import BadRequest, Price, tokens

_FIRST_ALLOWANCE = 4096  # Output tokens for a request that sets no limit; raised once a reply needs more.
_LEAST_USEFUL = 16
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Demand:
    """What a request, in any format, may use."""

    request: Json
    limit: int | None
    """On the tokens of each reply."""
    copies: int = 1
    unseen_input: int = 0

    def __post_init__(self) -> None:
        if (self.limit or 0) < 0 or self.copies < 0:
            raise BadRequest("The request's limit on output, or its number of replies, is below zero.")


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
        self,
        model: str,
        price: Price,
        demand: Demand,
        send: Callable[[int | None], Json],
        stop: threading.Event,
    ) -> Json:
        """`send`s a request with its output limited to what the budget can pay for, and counts the cost.

        A reply cut short by that limit says nothing about the program, so it is never returned: the
        request is sent again with more room, or the budget is declared spent.
        """
        input_tokens = tokens.most_input(demand.request, model) + demand.unseen_input
        dearest = price.at_most(input_tokens, demand.request)
        reading = dearest.cost(input_tokens, 0)
        per_token = dearest.cost(0, demand.copies)
        habits = self._habits.setdefault(model, _Habits())
        if not per_token:
            return self._spend(habits, reading, 0, 0, stop, lambda _: send(demand.limit))[0]

        def send_within(granted: int) -> Json:
            try:
                return send(granted)
            except BadRequest as refusal:  # A budget for thinking must lie below the limit.
                if demand.limit and granted < demand.limit and "budget_tokens" in str(refusal):
                    raise BudgetSpent("cost") from None
                raise

        while True:
            wanted = demand.limit or habits.allowance
            reply, granted = self._spend(habits, reading, per_token, wanted, stop, send_within)
            if granted == demand.limit or not _cut_at(granted, reply):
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


def _cut_at(limit: int, reply: Json) -> bool:
    """A reply cut well before `limit` met a limit of the model's own."""
    usage = reply["usage"]
    cut = any(choice.get("finish_reason") == "length" for choice in reply["choices"])
    return cut and (usage.get("estimated") or usage["completion_tokens"] >= limit * _NEARLY_ALL)
