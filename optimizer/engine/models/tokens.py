"""How many tokens a request may hold. An image counts as an image."""

import json
import math
from dataclasses import dataclass
from typing import Any

from optimizer.core.chunks import Json

LIMITS = ("max_tokens", "max_completion_tokens")
_BYTES_PER_TOKEN = 4
_USUAL_IMAGE_TOKENS = 1000
_MOST_IMAGE_TOKENS = 6000
"""Providers scale an image down to about this many, whatever its file weighs."""
_MOST_IMAGE_TOKENS_OF_4O_MINI = 50_000
"""It counts 33 times as many, so that an image costs what it does on gpt-4o."""
_MOST_FILE_TOKENS = 40_000
_TEMPLATE_TOKENS = 64
_CLAUDE_TOOL_PROMPT_TOKENS = 700


@dataclass
class _Size:
    text_bytes: int = 0
    images: int = 0
    files: int = 0
    """Given by address, so of unknown length."""


def limit_of(body: Json) -> tuple[str, int | None]:
    """The name and the value of a chat request's limit on output."""
    name = next((name for name in LIMITS if body.get(name)), LIMITS[0])
    return name, body.get(name)


def most_input(request: Json, model: str) -> int:
    """For a request in any provider's format. No tokenizer makes more tokens than a text has bytes."""
    size = _measure(request)
    per_image = _MOST_IMAGE_TOKENS_OF_4O_MINI if "gpt-4o-mini" in model else _MOST_IMAGE_TOKENS
    hidden = _CLAUDE_TOOL_PROMPT_TOKENS if request.get("tools") and "claude" in model else 0
    attached = size.images * per_image + size.files * _MOST_FILE_TOKENS
    return size.text_bytes + attached + _TEMPLATE_TOKENS + hidden


def estimate(data: Any) -> int:
    size = _measure(data)
    return math.ceil(size.text_bytes / _BYTES_PER_TOKEN) + size.images * _USUAL_IMAGE_TOKENS


def _measure(data: Any) -> _Size:
    size = _Size()

    def without_images(value: Any) -> Any:
        if isinstance(value, list):
            return [without_images(item) for item in value]
        if not isinstance(value, dict):
            return value
        if _is_image(value):
            size.images += 1
            return ""
        size.files += _is_remote_file(value)
        return {key: without_images(item) for key, item in value.items()}

    size.text_bytes = len(json.dumps(without_images(data), ensure_ascii=False).encode(errors="replace"))
    return size


def _is_image(part: Json) -> bool:
    media = part.get("mimeType") or part.get("mime_type")
    return part.get("type") in ("image_url", "input_image", "image") or str(media).startswith("image/")


def _is_remote_file(part: Json) -> bool:
    places = [part.get(key) for key in ("file_id", "file_url", "fileUri", "file_uri")]
    return any(isinstance(place, str) for place in places) or part.get("type") == "url"
