"""The fields of a form, and how what is written in them becomes part of a target's text."""

import re
from typing import Any

from optimizer.core.values import Target
from optimizer.engine.program.targets import passages


def string_schema(length: int) -> dict[str, Any]:
    return {"type": "string", "minLength": 8, "maxLength": length}


def object_schema(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def sentence(text: str) -> str:
    text = re.sub(r"^\s*(?:step\s*)?\d+[.):]\s+", "", " ".join(text.split()), flags=re.IGNORECASE)
    return text[:1].upper() + text[1:] if " " in text and "_" not in text.split()[0] else text


def escape(target: Target, text: str) -> str:
    """A named placeholder that the model repeats stays one."""
    if not target.template:
        return text
    text = text.replace("{", "{{").replace("}", "}}")
    for slot in filter(is_named, target.placeholders):
        text = text.replace(f"{{{slot}}}", slot)
    return text


def is_named(placeholder: str) -> bool:
    """Only such a one can be filled in twice."""
    return bool(re.search(r"[{($][^\W\d]", placeholder))


def extended(target: Target, current: str, addition: str) -> str:
    """A template usually ends with the input, so what is added goes before the section that holds it."""
    current, addition = current.strip(), escape(target, addition)
    headings = passages.headings(current)
    last = headings[-1].start if len(headings) > 1 else 0
    if not any(placeholder in current[last:] for placeholder in target.placeholders):
        return f"{current}\n{addition}".strip()
    if not last:
        return f"{addition}\n{current}".strip()
    return f"{current[:last].rstrip()}\n{addition}\n\n{current[last:]}"
