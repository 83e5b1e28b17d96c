"""What calls cost: from `--price`, or else from the `genai-prices` list, which is read offline."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from optimizer.core.chunks import Json
from optimizer.core.errors import UsageError
from optimizer.core.values import Usage
from optimizer.engine.models.names import Provider
from optimizer.engine.models.tokens import estimate

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo as Listed

_MILLION = 1e6
_SAMPLE = 1000
"""Tokens by which a rate is read from the list: too few to reach a long prompt's dearer tier."""
_TIERS = {"service_tier": "service_tier", "serviceTier": "service_tier", "speed": "speed"}
"""The fields that choose dearer or cheaper service, and what the list calls them."""
_MEDIA = ("image", "audio")


class Unpriced(UsageError):
    """What a model's calls cost has to be counted, and cannot be."""


@dataclass(frozen=True)
class Price:
    """US dollars per million tokens."""

    input: float
    output: float
    listed: "Listed | None" = field(default=None, compare=False, repr=False)
    """The list's entry, which also has rates for cached input, long prompts and faster service."""

    def cost(self, input_tokens: int, output_tokens: int) -> float:
        return (self.input * input_tokens + self.output * output_tokens) / _MILLION

    def of(self, usage: Json, *, caching: bool = True) -> float:
        """The cost of a completion's usage, or what it would have been without a prompt cache."""
        read, written = usage["prompt_tokens"], usage["completion_tokens"]
        if self.listed is None:
            return self.cost(read, written)
        details = usage.get("prompt_tokens_details") or {}
        cached = cached_tokens(usage) if caching else 0
        stored = min(count(details.get("cache_write_tokens")), read - cached) if caching else 0
        counts = {
            "input_tokens": read,
            "output_tokens": written,
            "cache_read_tokens": cached,
            "cache_write_tokens": stored,
            "cache_write_1h_tokens": min(count(details.get("cache_write_1h_tokens")), stored),
            "input_audio_tokens": 0 if cached or stored else min(count(details.get("audio_tokens")), read),
            "web_searches": count(usage.get("web_searches")),
        }
        for medium in _MEDIA:
            made = count((usage.get("completion_tokens_details") or {}).get(f"{medium}_tokens"))
            counts[f"output_{medium}_tokens"] = min(made, written)
            written -= min(made, written)
        return float(_calculate(self.listed, usage, counts)["total_price"])

    def at_most(self, input_tokens: int, request: Json) -> "Price":
        """The dearest rates at which a request of that size could be billed."""
        if self.listed is None:
            return self
        counts = {"input_tokens": input_tokens, "output_tokens": _SAMPLE}
        stored = {"cache_write_tokens": input_tokens}
        if '"ttl": "1h"' in json.dumps(request):
            stored["cache_write_1h_tokens"] = input_tokens
        media = [{f"output_{medium}_tokens": _SAMPLE} for medium in _MEDIA]
        bills = [_calculate(self.listed, request, counts | more) for more in ({}, stored, *media)]
        reading = max(bill["input_price"] for bill in bills)
        writing = max(bill["output_price"] for bill in bills)
        return Price(float(reading) / input_tokens * _MILLION, float(writing) / _SAMPLE * _MILLION)


class Account:
    """What the requests of a call, a rollout or a run have used."""

    def __init__(self) -> None:
        self.usage = Usage()
        self.spent = 0.0
        self.cached_tokens = 0
        self.cache_discount = 0.0

    def add(self, bill: Json, *, free: bool) -> None:
        """`bill` is a completion's settled usage. Only a `free` model's may lack a cost and hide none."""
        so_far = self.usage
        self.spent += bill.get("cost", 0)
        self.cached_tokens += cached_tokens(bill)
        self.cache_discount += bill.get("cache_discount", 0)
        is_whole = so_far.priced_cost is None and (free or "cost" in bill)
        self.usage = Usage(
            so_far.model_calls + 1,
            so_far.input_tokens + bill["prompt_tokens"],
            so_far.output_tokens + bill["completion_tokens"],
            cost=(self.spent if "cost" in bill else so_far.cost) if is_whole else None,
            priced_cost=None if is_whole else self.spent,
        )


def cached_tokens(usage: Json) -> int:
    details = usage.get("prompt_tokens_details") or {}
    cached = count(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens"))
    return min(cached, count(usage["prompt_tokens"]))


def _calculate(model: "Listed", tiers: Json, counts: dict[str, int]) -> Any:
    import genai_prices

    context = {name: tiers[key].lower() for key, name in _TIERS.items() if isinstance(tiers.get(key), str)}
    return model.get_prices(datetime.now(UTC), context).calc_price(genai_prices.Usage(**counts))


def listed(model: str, provider: Provider) -> "Listed | None":
    """The list's entry at the provider whose address is in use, or else at the preset's."""
    from genai_prices.data_snapshot import get_snapshot

    prices = get_snapshot()
    try:
        seller = prices.find_provider(None, None, provider.base_url)
    except LookupError:
        seller = None
    with suppress(LookupError):
        return prices.find_provider_model(model, seller, provider.prefix, None)[1]
    return None


def list_price(model: str, provider: Provider) -> Price | None:
    entry = listed(model, provider)
    if entry is None:
        return None
    bill = _calculate(entry, {}, {"input_tokens": _SAMPLE, "output_tokens": _SAMPLE})
    if not bill["input_price"] and not model.endswith(":free"):
        return None  # It is sold by the request, the page or the second.
    scale = int(_MILLION) // _SAMPLE
    return Price(float(bill["input_price"] * scale), float(bill["output_price"] * scale), entry)


def parse_prices(text: str | None) -> dict[str, Price]:
    """Each named model's price; the price given without a name is under ""."""
    prices = {}
    for entry in filter(str.strip, (text or "").split(";")):
        name, _, pair = entry.rpartition("=")
        try:
            numbers = [float(number.strip().removeprefix("$")) for number in pair.split(",")]
        except ValueError:
            numbers = []
        if len(numbers) != 2 or not all(0 <= number < math.inf for number in numbers):
            raise UsageError(
                f'--price: "{entry.strip()}" is not a price. Give dollars per million input and output '
                "tokens, as 0.15,0.60 or as MODEL=0.15,0.60;MODEL=2.5,10."
            )
        prices[name.strip()] = Price(numbers[0], numbers[1])
    return prices


def count(value: Any) -> int:
    """A count of tokens as an endpoint gave it, or 0 for anything that is not one."""
    return int(value) if isinstance(value, int | float) and 0 < value < math.inf else 0


def settled_usage(body: Json, completion: Json, price: Price | None) -> Json:
    """A completion's `usage` made whole: counts that are missing are estimated, and the cost is added."""
    given = completion.get("usage")
    usage = dict(given) if isinstance(given, dict) else {}
    messages = [choice["message"] for choice in completion["choices"]]
    said_something = any(value for message in messages for key, value in message.items() if key != "role")
    usage["prompt_tokens"] = count(usage.get("prompt_tokens")) or count(usage.get("input_tokens"))
    usage["completion_tokens"] = count(usage.get("completion_tokens")) or count(usage.get("output_tokens"))
    if not usage["prompt_tokens"]:
        usage.update(prompt_tokens=estimate(body), estimated=True)
    if not usage["completion_tokens"] and said_something:
        usage.update(completion_tokens=estimate(messages), estimated=True)
    # Some endpoints bill hidden reasoning but count it only in the total.
    hidden = count(usage.get("total_tokens")) - usage["prompt_tokens"] - usage["completion_tokens"]
    usage["completion_tokens"] += max(hidden, 0)
    usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
    reported = _reported_cost(usage)
    usage.pop("cost", None)
    usage.pop("cache_discount", None)
    if price:
        # The tier that served it counts, and only where the reply is silent the one that was asked for.
        tiers = [{key: told[key] for key in _TIERS if told.get(key)} for told in (body, completion, usage)]
        served = {**usage, **dict.fromkeys(_TIERS), **(tiers[2] or tiers[1] or tiers[0])}
        usage["cost"] = price.of(served)
        if cached_tokens(usage) or (usage.get("prompt_tokens_details") or {}).get("cache_write_tokens"):
            usage["cache_discount"] = price.of(served, caching=False) - usage["cost"]
    if reported is not None and (price is None or price.listed):
        usage["cost"] = reported
    return usage


def _reported_cost(usage: Json) -> float | None:
    """With the user's own key for the provider behind it, OpenRouter's `cost` is only its fee."""
    parts: list[Any] = [usage.get("cost")]
    if usage.get("is_byok"):
        parts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    is_told = all(isinstance(part, int | float) and 0 <= part < math.inf for part in parts)
    return float(sum(parts)) if is_told else None
