"""The hard cap on cost: a call's worst case is set aside before it is made."""

import asyncio
import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from optimizer.core.chunks import Json
from optimizer.core.errors import BudgetSpent, LostRollout, Stopped
from optimizer.core.faults import BadRequest
from optimizer.engine.models import tokens
from optimizer.engine.models.model import Attempts, Model, Outgoing
from optimizer.engine.models.prices import Account

_FIRST_ALLOWANCE = 4096
_LEAST_USEFUL = 16
_NEARLY_ALL = 0.9


@dataclass
class _Billing:
    """What one model's bills have shown so far."""

    allowance: int = _FIRST_ALLOWANCE
    """Output tokens for a request that sets no limit. Raised once a reply needs more."""
    surcharge: float = 0.0
    """The most that a call has cost beyond its worst case, as when an endpoint adds a prompt of its own."""
    billed: bool = False
    running: int = 0


class Meter(Account):
    """A run's account. With a `limit`, `send` raises BudgetSpent("cost") rather than pass it."""

    def __init__(self, limit: float | None = None, spent: float = 0.0) -> None:
        super().__init__()
        self.limit = limit
        self.spent = spent
        self._reserved: list[float] = []
        self._released = asyncio.Event()
        self._billing: dict[str, _Billing] = defaultdict(_Billing)

    async def send(self, model: Model, request: Outgoing, attempts: Attempts) -> Json:
        """Sends a request with its output limited to what the budget can pay for.

        A reply cut short by that limit says nothing about the program, so it is never returned: the
        request is sent again with more room, or the budget is declared spent.
        """
        model.require_price()
        price = model.price
        if not (price and (price.input or price.output)):
            return await model.send(request, attempts)
        _refuse_if_unbounded(request)
        input_tokens = tokens.most_input(request.body, model.name) + request.unseen_input
        dearest = price.at_most(input_tokens, request.body)
        reading, per_token = dearest.cost(input_tokens, 0), dearest.cost(0, request.copies)
        billing = self._billing[model.name]
        while True:
            wanted = request.limit or billing.allowance
            granted = await self._wait_for_room(billing, reading, per_token, wanted, attempts)
            limit = granted if per_token else request.limit
            reply = await self._send_reserved(model, request, limit, reading + granted * per_token, attempts)
            if limit == request.limit or not _is_cut_at(granted, reply):
                return reply
            if granted < wanted:
                raise BudgetSpent("cost", (wanted - granted) * per_token)
            billing.allowance = max(billing.allowance, granted * 4)
            if attempts.stream and attempts.stream.begun:
                raise LostRollout(f"A stream of {model.name} outgrew what --max-cost set aside. Try again.")

    async def _wait_for_room(
        self, billing: _Billing, reading: float, per_token: float, wanted: int, attempts: Attempts
    ) -> int:
        """Calls in flight mostly cost far less than they reserved, so a call waits for them first."""
        while not attempts.stop.is_set():
            limit = math.inf if self.limit is None else self.limit
            free = limit - self.spent - sum(self._reserved) - reading - billing.surcharge
            # A model's first call goes alone, to show whether its bills keep to the worst case.
            if free >= wanted * per_token and (billing.billed or not billing.running):
                return wanted
            if not self._reserved:
                if per_token and free >= _LEAST_USEFUL * per_token:
                    return int(free / per_token)
                raise BudgetSpent("cost", wanted * per_token - free)
            attempts.held_up = True
            with suppress(TimeoutError):
                async with asyncio.timeout(0.5):
                    await self._released.wait()
        raise Stopped("The call was stopped while it waited for budget.")

    async def _send_reserved(
        self, model: Model, request: Outgoing, limit: int | None, worst: float, attempts: Attempts
    ) -> Json:
        billing = self._billing[model.name]
        self._reserved.append(reserved := worst + billing.surcharge)
        billing.running += 1
        try:
            reply = await model.send(request, attempts, limit)
        except BadRequest as refusal:  # A budget for thinking must lie below the limit.
            if request.limit and limit != request.limit and "budget_tokens" in str(refusal):
                raise BudgetSpent("cost") from None
            raise
        finally:
            self._reserved.remove(reserved)
            billing.running -= 1
            self._released.set()
            self._released.clear()
        billing.billed = True
        billing.surcharge = max(billing.surcharge, reply["usage"]["cost"] - worst)
        return reply


def _refuse_if_unbounded(request: Outgoing) -> None:
    if request.unbounded:
        raise BadRequest(
            f"What {request.unbounded[0]} costs cannot be known ahead. Remove it, or --max-cost."
        )
    if (request.limit or 0) < 0 or request.copies < 0:
        raise BadRequest("The request's limit on output, or its number of replies, is below zero.")


def _is_cut_at(limit: int, reply: Json) -> bool:
    """A reply cut well before `limit` met a limit of the model's own."""
    usage = reply["usage"]
    cut = any(choice.get("finish_reason") == "length" for choice in reply["choices"])
    return cut and (usage.get("estimated") or usage["completion_tokens"] >= limit * _NEARLY_ALL)
