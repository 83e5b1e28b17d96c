"""What calls cost, from `--price`, and the token counts that the cost is worked out from."""

import json
import math
from dataclasses import dataclass
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.models.chunks import Json


@dataclass(frozen=True)
class Price:
    """US dollars per million tokens."""

    input: float
    output: float

    def cost(self, input_tokens: int, output_tokens: int) -> float:
        return (self.input * input_tokens + self.output * output_tokens) / 1e6


def parse_prices(text: str | None) -> dict[str, Price]:
    """Each named model's price; the price given without a name is under ""."""
    prices = {}
    for entry in filter(str.strip, (text or "").split(";")):
        name, _, pair = entry.rpartition("=")
        try:
            numbers = [float(each.strip().removeprefix("$")) for each in pair.split(",")]
        except ValueError:
            numbers = []
        if len(numbers) != 2 or not all(0 <= each < math.inf for each in numbers):
            raise UsageError(
                f'--price: "{entry.strip()}" is not a price. Give dollars per million input and output '
                "tokens, as 0.15,0.60 or as MODEL=0.15,0.60;MODEL=2.5,10."
            )
        prices[name.strip()] = Price(*numbers)
    return prices


def settled_usage(body: Json, completion: Json, price: Price | None) -> Json:
    """The reply's `usage` made whole: counts that are missing are estimated, and the cost is added."""
    given = completion.get("usage")
    usage = dict(given) if isinstance(given, dict) else {}
    for ours, theirs, text in (
        ("prompt_tokens", "input_tokens", [body.get("messages"), body.get("tools")]),
        ("completion_tokens", "output_tokens", [each["message"] for each in completion["choices"]]),
    ):
        usage[ours] = _count(usage.get(ours)) or _count(usage.get(theirs))
        if not usage[ours]:
            usage[ours] = math.ceil(len(json.dumps(text, ensure_ascii=False).encode(errors="replace")) / 4)
            usage["estimated"] = True
    # Some endpoints bill hidden reasoning but count it only in the total.
    hidden = _count(usage.get("total_tokens")) - usage["prompt_tokens"] - usage["completion_tokens"]
    usage["completion_tokens"] += max(hidden, 0)
    usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
    reported = usage.pop("cost", None)
    if price:
        usage["cost"] = price.cost(usage["prompt_tokens"], usage["completion_tokens"])
    elif isinstance(reported, int | float) and 0 <= reported < math.inf:
        usage["cost"] = reported
    return usage


def _count(value: Any) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < math.inf else 0
