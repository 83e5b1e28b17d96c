"""What is done about each way in which a request can fail: wait, blame the request, or tell the user."""

import asyncio
import random
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from optimizer.core.errors import OptimizerError, Outage, UsageError
from optimizer.core.faults import ALWAYS_FAILS, BadRequest, Fault, NoRoute
from optimizer.engine.models.endpoint import Endpoint
from optimizer.engine.models.names import Provider

if TYPE_CHECKING:
    from optimizer.engine.models.model import Attempts, Model, Outgoing

FIRST_CONTACT_SECONDS = 2.0
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0
_QUIET_SECONDS = 3
_SECONDS_BETWEEN_WARNINGS = 30
_ENGINE_RESTARTS = 5
_BREAKDOWNS_BEFORE_A_PROBE = 2
_PROBES_THAT_CONVICT = 4
"""An endpoint that fails at random, however often, passes this test in under 1 of 100 requests."""


class Retries:
    """Of one call, from its first fault on."""

    def __init__(self, model: "Model", request: "Outgoing", attempts: "Attempts") -> None:
        self._model = model
        self._request = request
        self._attempts = attempts
        self._since = time.monotonic()
        self._failures = self._breakdowns = self._good_probes = 0

    async def wait_after(self, fault: Fault, endpoint: Endpoint) -> None:
        """Returns when it is time for another attempt, and raises if there should be none.

        If the request goes on failing between tiny probes that succeed, the fault is in the request, and
        waiting would only hold up the run and every resume.
        """
        self._failures += 1
        waited = time.monotonic() - self._since
        if self._lasts(fault, endpoint, waited):
            raise explain(self._model, fault, endpoint)
        if self._attempts.stop.is_set():
            return
        self._attempts.held_up = True
        slow = fault.code == "timeout"  # Each such attempt takes minutes, so one probe must do.
        if fault.may_be_the_requests and self._good_probes >= (1 if slow else _PROBES_THAT_CONVICT):
            self._attempts.held_up = False
            problem = f"{self._model.name} answers other requests, but fails on this one every time"
            mend = " To wait longer, set OPTIMIZE_REQUEST_TIMEOUT." if slow else ""
            raise BadRequest(f"{problem} ({fault.said}).{mend}", ALWAYS_FAILS)
        self._breakdowns = self._breakdowns + 1 if fault.may_be_the_requests else 0
        suspect = self._breakdowns >= (1 if slow else _BREAKDOWNS_BEFORE_A_PROBE)
        if suspect and await self._probe_succeeds(endpoint):
            self._good_probes += 1
            await asyncio.sleep(fault.retry_after or _backoff(self._good_probes))
        else:
            self._good_probes = 0
            await asyncio.sleep(self._pause(fault, endpoint, waited))

    def _lasts(self, fault: Fault, endpoint: Endpoint, waited: float) -> bool:
        model = self._model
        if fault.cause == "unreachable":
            tried_enough = waited >= FIRST_CONTACT_SECONDS or not model.patience
            return bool(model.provider) and not endpoint.reached and tried_enough
        if fault.code == "web_page":
            return not endpoint.answered
        # 500 is the embedded engine's answer to a prompt that it cannot use.
        return fault.cause != "passing" or (not model.provider and fault.status == 500)

    async def _probe_succeeds(self, endpoint: Endpoint) -> bool:
        probe = self._request.probe()
        try:
            await self._model.attempt(endpoint, probe, probe.limit, replace(self._attempts, stream=None))
        except Fault:
            return False
        return True

    def _pause(self, fault: Fault, endpoint: Endpoint, waited: float) -> float:
        """How long to wait before the next attempt. Raises Outage if there should be none."""
        model = self._model
        left = model.patience - waited
        asked = fault.retry_after or 0
        if left <= 0 or asked > left or (model.engine and self._failures > _ENGINE_RESTARTS):
            asking = f", and asks for a wait of {asked:.0f} s" if asked else ""
            raise Outage(
                f"{model.name} at {endpoint.shown} has been failing for {waited:.0f} s{asking} "
                f"({fault.said}). Try again when it is back, or wait longer with --patience."
            )
        pause = min(_backoff(self._failures) + asked, left)
        warned_lately = time.monotonic() - model.warned_at < _SECONDS_BETWEEN_WARNINGS
        if waited + pause > _QUIET_SECONDS:
            model.tell_outage(fault.said)
            if not warned_lately:
                model.warned_at = time.monotonic()
                model.notify(f"{model.name} is not answering ({fault.said}); trying for {left:.0f} s more.")
        return pause


_jitter = random.Random()


def _backoff(failures: int) -> float:
    doubled: float = _FIRST_PAUSE * 2 ** min(failures - 1, 10)
    return min(doubled, _LONGEST_PAUSE) * _jitter.uniform(0.5, 1)


def explain(model: "Model", fault: Fault, endpoint: Endpoint) -> OptimizerError:
    """The error for a fault that another try would not mend."""
    if fault.cause == "request" or model.provider is None:
        message = f"{model.name} refused the request ({fault.said})."
        return BadRequest(message, fault.refusal_code, fault.generation)
    problem, mend = _advice(fault, model.provider, bool(endpoint.key))
    error = NoRoute if fault.cause == "missing" and not fault.names_no_model else UsageError
    return error(f"{model.name} at {endpoint.shown} {problem} ({fault.said}). {mend}")


def _advice(fault: Fault, provider: Provider, has_key: bool) -> tuple[str, str]:
    """The problem, and its mend."""
    key, url = provider.key_variable, provider.url_variable
    azure = provider.prefix == "azure"
    if fault.cause == "key":
        pairing = f", and that it belongs to the resource in {url}" if azure else ""
        return "refused access", f"{'Check the key in' if has_key else 'Set a key in'} {key}{pairing}."
    if fault.cause == "region":
        return "does not serve this region", f"Point {url} at an endpoint for yours, or name another model."
    if fault.cause == "quota":
        mend = f"Add credit, raise the account's spending limit, or put another key in {key}."
        return "has no quota left for this key", mend
    if fault.status == 0:
        return "cannot be reached", f"Check {url}, the network, and that the server is running."
    if azure:
        return "was not found", f"Write azure/DEPLOYMENT, with a deployment of the resource in {url}."
    if fault.names_no_model and provider.prefix == "ollama":
        return "was not found", "Check the model's name, or get it with `ollama pull`."
    if fault.names_no_model:
        return "was not found", "Check the model's name, and that this key may use it."
    return "was not found", f"Check the model's name, and {url}, which usually ends in /v1."
