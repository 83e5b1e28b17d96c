"""Why a request was refused."""

import math
import re
import time
from collections.abc import Mapping

from optimizer.core.errors import OptimizerError

OVERFLOW = "context_length_exceeded"
MALFORMED_CALL = "malformed_call"
CONTENT_FILTER = "content_filter"
ALWAYS_FAILS = "request_always_fails"
NO_TOOLS = "tools_unsupported"


class BadRequest(OptimizerError):
    """The model refused a request for what is in it, such as too long a prompt: the program's fault."""

    def __init__(self, message: str, code: str = "invalid_request_error", generation: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.generation = generation
        """What the model wrote, where the provider could not read it as a call."""


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds for which a response asks its client to wait."""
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
