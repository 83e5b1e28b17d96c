"""Whose fault a failed request is: the program's, the user's, or nobody's and worth another try."""

import json
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from optimizer.core.errors import OptimizerError, UsageError

OVERFLOW = "context_length_exceeded"
MALFORMED_CALL = "malformed_call"
CONTENT_FILTER = "content_filter"
ALWAYS_FAILS = "request_always_fails"
NO_TOOLS = "tools_unsupported"
BROKE_OFF = "the stream ended before the reply did"
MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError)
"""What reading JSON of an unexpected shape raises."""


class BadRequest(OptimizerError):
    """The model refused a request for what is in it, such as too long a prompt: the program's fault."""

    def __init__(self, message: str, code: str = "invalid_request_error", generation: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.generation = generation
        """What the model wrote, where the provider could not read it as a call."""


class NoRoute(UsageError):
    """The endpoint has no such API, or its address is wrong."""


Cause = Literal["passing", "unreachable", "key", "region", "quota", "missing", "request"]

_KEY = re.compile(r"(invalid|incorrect)[ _](x-)?api[ _-]key|api[ _]key[ _](is )?(not valid|invalid|expired)")
_REGION = re.compile(
    r"unsupported_country|location is not supported|not available in your (region|country)"
    r"|regional hostname|^forbidden request not allowed"
)
_QUOTA = re.compile(
    r"insufficient[ _](quota|balance|credits|funds)|billing_(hard_limit|not_active)|credit balance"
    r"|api usage limits|spend(ing)?[ _](cap|limit)|blocked_api_access|key limit exceeded"
    r"|credits are depleted|budget[ _](has been )?exceeded"
)
_NO_MODEL = re.compile(
    r"model_(not_found|not_available|decommissioned)|deploymentnotfound|(invalid|unknown|not a valid) model"
    r"|models?\b.{0,80} not (found|exist)|supported api model names|not_found_error model:"
)
_BUSY = re.compile(r"overloaded|capacity|rate.limit|unavailable")
_REFUSALS = {
    MALFORMED_CALL: re.compile(
        r"tool_use_failed|output_parse_failed|json_validate_failed|error parsing tool call"
        r"|failed to parse tool call|malformed_function_call"
    ),
    OVERFLOW: re.compile(
        r"context[ _](length|size|window|limit)|(prompt|input) is too long|too many tokens"
        r"|input token count|maximum prompt length|request[ _]too[ _]large|`inputs` tokens"
    ),
    CONTENT_FILTER: re.compile(
        r"content.(filter|policy|management policy|exists risk)|requires moderation|\bflagged\b"
        r"|prohibited_content"
    ),
    NO_TOOLS: re.compile(r"support tool|tools.{0,20}not supported|auto-tool-choice"),
}


@dataclass
class Fault(Exception):
    """One failed attempt. A `status` of 0 means that no whole response came."""

    status: int
    message: str
    code: str = ""
    param: str = ""
    retry_after: float | None = None
    connected: bool = True
    generation: str = ""

    @classmethod
    def read(cls, status: int, body: Any, headers: Mapping[str, str] | None = None) -> "Fault":
        error = _error_in(body)
        if status == 200:
            status = _status_inside(error)
        codes = [str(error[key]) for key in ("code", "type") if error.get(key)]
        return cls(
            status,
            " ".join((_message(error) or str(body or "")).split()),
            code=" ".join(codes),
            param=str(error.get("param") or ""),
            retry_after=retry_after(headers or {}) or _retry_delay(error),
            generation=str(error.get("failed_generation") or ""),
        )

    @property
    def text(self) -> str:
        """The code and the message, for matching."""
        return f"{self.code} {self.message}".lower().strip()

    @property
    def said(self) -> str:
        """The provider's words, for the user."""
        status = f"HTTP {self.status}" if self.status and self.code != "web_page" else ""
        return ": ".join(filter(None, (status, self.message.rstrip("."))))

    @property
    def cause(self) -> Cause:
        status, refusal = self.status, self.refusal_code
        if status == 0:
            return "passing" if self.connected else "unreachable"
        if refusal == MALFORMED_CALL:  # First, since its message may quote anything that the model wrote.
            return "request"
        if status == 402 or _QUOTA.search(self.text):
            return "quota"
        if status == 429:
            return "request" if "request too large" in self.text else "passing"
        if status in (408, 409, 425, 498) or status > 502:
            return "passing"
        if refusal in _REFUSALS:
            return "request"
        if status >= 500:
            return "passing"
        if _REGION.search(self.text):
            return "region"
        if self.names_no_model:
            return "missing"
        if status in (401, 403, 407) or _KEY.search(self.text):
            return "key"
        return "missing" if status < 400 or status in (404, 405, 410) else "request"

    @property
    def names_no_model(self) -> bool:
        """Whether the endpoint says that it lacks the model, and not just the route."""
        return 400 <= self.status < 500 and bool(_NO_MODEL.search(self.text))

    @property
    def may_be_the_requests(self) -> bool:
        """Whether something in the request might cause this passing fault, as load never does."""
        broke = self.status in (500, 502, 504, 524) or (self.status == 0 and self.connected)
        return broke and not _BUSY.search(self.text)

    @property
    def refusal_code(self) -> str:
        """The code of the `BadRequest` that a program gets for this fault."""
        if self.status == 413:
            return OVERFLOW
        matching = (code for code, words in _REFUSALS.items() if words.search(self.text))
        return next(matching, "invalid_request_error")


def _error_in(body: Any) -> dict[str, Any]:
    error = body[0] if isinstance(body, list) and body else body
    if isinstance(error, dict) and error.get("error"):
        error = error["error"]
    return error if isinstance(error, dict) else {"message": error}


def _status_inside(error: dict[str, Any]) -> int:
    """The real status of an error that came in a response of 200."""
    for key in ("code", "status_code"):
        if re.fullmatch(r"[45]\d\d", str(error.get(key))):
            return int(error[key])
    return 400 if error.get("type") == "invalid_request_error" else 502


def _message(error: dict[str, Any]) -> str:
    message = str(error.get("message") or error.get("detail") or "")
    metadata = error.get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    if not raw:
        return message
    # OpenRouter's own message says only that the provider behind it returned an error.
    try:
        inner = _message(_error_in(json.loads(raw) if isinstance(raw, str) else raw))
    except ValueError:
        inner = ""
    return f"{message}: {inner or raw}"


def _retry_delay(error: dict[str, Any]) -> float | None:
    """Gemini asks for a wait in the body."""
    found = re.search(r"'retryDelay': '(\d+(?:\.\d+)?)s'", str(error.get("details")))
    return float(found[1]) if found else None


def retry_after(headers: Mapping[str, str]) -> float | None:
    import email.utils

    text = headers.get("retry-after", "")
    try:
        if milliseconds := headers.get("retry-after-ms"):
            seconds = float(milliseconds) / 1000
        elif re.fullmatch(r"[\d.]+", text):
            seconds = float(text)
        else:
            seconds = email.utils.parsedate_to_datetime(text).timestamp() - time.time()
    except ValueError:
        return None
    return seconds if 0 < seconds < math.inf else None
