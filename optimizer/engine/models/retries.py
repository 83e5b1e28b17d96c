"""What is done about each way in which a request can fail: wait, blame the request, or tell the user."""

import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from optimizer.core.chunks import Json
from optimizer.core.errors import OptimizerError, Outage, Stopped, UsageError
from optimizer.core.faults import ALWAYS_FAILS, BadRequest, Fault, NoRoute
from optimizer.engine.models.names import Provider

if TYPE_CHECKING:
    from optimizer.engine.models.endpoint import Endpoint

T = TypeVar("T")

FIRST_CONTACT_SECONDS = 2.0
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0
_QUIET_SECONDS = 3
_SECONDS_BETWEEN_WARNINGS = 30
_ENGINE_RESTARTS = 5
_BREAKDOWNS_BEFORE_A_PROBE = 2
_PROBES_THAT_CONVICT = 4
"""An endpoint that fails at random, however often, passes this test in under 1 of 100 requests."""


@dataclass
class Attempts:
    """Lets a caller follow one call's retries, and end them by setting `stop`."""

    stop: threading.Event = field(default_factory=threading.Event)
    failed: int = 0
    paid: Callable[[Json], None] = lambda usage: None
    """Told the usage of each request that was made on the side, and whose reply the caller never sees."""


class Retries:
    """One model's. `provider` is None for an embedded model."""

    def __init__(
        self,
        name: str,
        provider: Provider | None,
        connect: Callable[[], "Endpoint"],
        patience: float,
        notify: Callable[[str], None],
    ) -> None:
        self.closed = False
        self.own_engine = False
        self._name = name
        self._provider = provider
        self._connect = connect
        self._patience = patience
        self._notify = notify
        self._warned_at = -float("inf")

    def call(
        self, send: Callable[["Endpoint"], T], probe: Callable[["Endpoint"], object], attempts: Attempts
    ) -> T:
        """`send`s a request until it is answered.

        `probe` makes the smallest call that there is. If the request goes on failing between probes that
        succeed, the fault is in the request, and waiting would only hold up the run and every resume.
        """
        failing_since = None
        failures = breakdowns = good_probes = 0
        while not (self.closed or attempts.stop.is_set()):
            endpoint = self._connect()
            try:
                reply = send(endpoint)
                endpoint.answered = True
                return reply
            except Fault as raised:
                fault = endpoint.without_secrets(raised)
            except RuntimeError:
                if not self.closed:  # Else the client was closed under this call.
                    raise
            if self.closed:
                break
            failing_since = failing_since or time.monotonic()
            waited = time.monotonic() - failing_since
            failures += 1
            if self._lasts(fault, endpoint, failures, waited):
                raise self.explain(fault, endpoint)
            attempts.failed += 1
            slow = fault.code == "timeout"  # Each such attempt takes minutes, so one probe must do.
            if fault.may_be_the_requests and good_probes >= (1 if slow else _PROBES_THAT_CONVICT):
                attempts.failed = 0
                raise self._always_fails(fault)
            breakdowns = breakdowns + 1 if fault.may_be_the_requests else 0
            suspect = breakdowns >= (1 if slow else _BREAKDOWNS_BEFORE_A_PROBE)
            good_probes = good_probes + 1 if suspect and _succeeds(probe, endpoint) else 0
            if good_probes:
                attempts.stop.wait(fault.retry_after or _backoff(good_probes))
            else:
                attempts.stop.wait(self._pause(fault, endpoint, failures, waited))
        raise Stopped(f"The call to {self._name} was stopped.")

    def explain(self, fault: Fault, endpoint: "Endpoint") -> OptimizerError:
        """The error for a fault that another try would not mend."""
        provider, said = self._provider, fault.said
        if fault.cause == "request" or provider is None:
            message = f"{self._name} refused the request ({said})."
            return BadRequest(message, fault.refusal_code, fault.generation)
        problem, mend = _advice(fault, provider, bool(endpoint.key))
        error = NoRoute if fault.cause == "missing" and not fault.names_no_model else UsageError
        return error(f"{self._name} at {endpoint.shown} {problem} ({said}). {mend}")

    def _lasts(self, fault: Fault, endpoint: "Endpoint", failures: int, waited: float) -> bool:
        if fault.cause == "unreachable":
            tried_enough = (failures > 1 and waited >= FIRST_CONTACT_SECONDS) or not self._patience
            return bool(self._provider) and not endpoint.reached and tried_enough
        if fault.code == "web_page":
            return not endpoint.answered
        # 500 is the embedded engine's answer to a prompt that it cannot use.
        return fault.cause != "passing" or (not self._provider and fault.status == 500)

    def _always_fails(self, fault: Fault) -> BadRequest:
        mend = " To wait longer, set OPTIMIZE_REQUEST_TIMEOUT." if fault.code == "timeout" else ""
        message = f"{self._name} answers other requests, but fails on this one every time ({fault.said})."
        return BadRequest(message + mend, ALWAYS_FAILS)

    def _pause(self, fault: Fault, endpoint: "Endpoint", failures: int, waited: float) -> float:
        """How long to wait before the next attempt. Raises Outage if there should be none."""
        left = self._patience - waited
        asked = fault.retry_after or 0
        if left <= 0 or asked > left or (self.own_engine and failures > _ENGINE_RESTARTS):
            asking = f", and asks for a wait of {asked:.0f} s" if asked else ""
            raise Outage(
                f"{self._name} at {endpoint.shown} has been failing for {waited:.0f} s{asking} "
                f"({fault.said}). Try again when it is back, or wait longer with --patience."
            )
        pause = min(_backoff(failures) + asked, left)
        warned_lately = time.monotonic() - self._warned_at < _SECONDS_BETWEEN_WARNINGS
        if waited + pause > _QUIET_SECONDS and not warned_lately:
            self._warned_at = time.monotonic()
            self._notify(f"{self._name} is not answering ({fault.said}); trying for {left:.0f} s more.")
        return pause


_jitter = random.Random()


def _backoff(failures: int) -> float:
    doubled: float = _FIRST_PAUSE * 2 ** min(failures - 1, 10)
    return min(doubled, _LONGEST_PAUSE) * _jitter.uniform(0.5, 1)


def _succeeds(probe: Callable[["Endpoint"], object], endpoint: "Endpoint") -> bool:
    try:
        probe(endpoint)
    except Fault:
        return False
    return True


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
