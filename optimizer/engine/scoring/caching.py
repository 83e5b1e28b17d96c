"""What each side of a test would save by a provider's prompt cache, if it had that cache to itself.

Both sides send much the same text for a task, so whichever comes second is billed less for it. Production
would not be. A side earns a discount only on the prefix that it sends again itself: earlier in the same
rollout, or for another task. All calls with one such prefix get the best discount that it was seen to earn,
which is that of a cache that is warm. So neither the order of the calls nor their timing counts.
"""

import json
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate

from optimizer.core.values import Step
from optimizer.engine.journal.events import RolledOut

_BLOCK = 256
"""Characters. A prefix is known by its whole blocks."""
_SLACK = 1.1
"""A prefix's tokens are estimated by its share of the request's characters."""


@dataclass(frozen=True)
class _Call:
    rollout: str
    candidate: int
    prefixes: list[int]
    """Hashes: of the longest prefix that its rollout had sent before, and then of each longer one."""
    blocks_sent_before: int
    tokens_per_block: float
    cached_tokens: int
    discount: float


class CacheDiscounts:
    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._tasks: dict[tuple[int, int], set[str]] = defaultdict(set)
        """Those for which a candidate sent a prefix."""

    def add(self, record: RolledOut) -> None:
        sent: set[int] = set()
        for step in record.outcome.steps:
            if step.kind != "model" or not step.usage:
                continue
            prefixes = _prefixes(step)
            before = sum(prefix in sent for prefix in prefixes[1:])
            sent.update(prefixes)
            for prefix in prefixes[before + 1 :]:
                self._tasks[record.candidate, prefix].add(record.task)
            call = _Call(
                record.key,
                record.candidate,
                prefixes[before:],
                before,
                step.usage.input_tokens / len(prefixes),
                step.cached_tokens,
                step.cache_discount,
            )
            self._calls.append(call)

    def earned(self) -> dict[str, float]:
        """Dollars, by the key of any rollout."""
        own = [self._own_prefix(call) for call in self._calls]
        seen: dict[int, list[float]] = defaultdict(list)
        for call, (prefix, tokens) in zip(self._calls, own, strict=True):
            if call.cached_tokens <= tokens * _SLACK:
                seen[prefix].append(call.discount)
        best = {prefix: max(discounts) for prefix, discounts in seen.items()}
        dollars: dict[str, float] = defaultdict(float)
        for call, (prefix, tokens) in zip(self._calls, own, strict=True):
            if prefix in best:
                dollars[call.rollout] += best[prefix]
            else:  # Every call with this prefix found more in the cache, so it has its share.
                dollars[call.rollout] += call.discount * tokens / call.cached_tokens
        return dollars

    def unearned(self) -> dict[int, float]:
        """For each candidate, how many dollars less it was billed than with the cache to itself."""
        earned = self.earned()
        dollars: dict[int, float] = defaultdict(float)
        for call in self._calls:
            dollars[call.candidate] += call.discount - earned.pop(call.rollout, 0)
        return dollars

    def _own_prefix(self, call: _Call) -> tuple[int, float]:
        """The longest that its side sends again, and about how many tokens that may be."""
        shared = sum(len(self._tasks[call.candidate, prefix]) > 1 for prefix in call.prefixes[1:])
        return call.prefixes[shared], (call.blocks_sent_before + shared + 1) * call.tokens_per_block


def _prefixes(step: Step) -> list[int]:
    """From the empty one on. Each model has a cache of its own, and reads the tools first."""
    text = json.dumps([step.input.get("tools"), step.input.get("messages")], ensure_ascii=False)
    blocks = (text[end - _BLOCK : end] for end in range(_BLOCK, len(text), _BLOCK))
    return list(accumulate(blocks, lambda prefix, block: hash((prefix, block)), initial=hash(step.name)))
