"""How one action of the small-model protocol is written: in the guide, and in a step's grammar."""

import json
from typing import Any

from optimizer.harness.protocols.grammar import Grammar, either, fields, literal, one_of, type_name
from optimizer.harness.protocols.memory import Memory, file_of
from optimizer.harness.protocols.offers import Offer
from optimizer.harness.tool import Tool

LONG_TEXT = frozenset(
    {"content", "contents", "code", "source", "script", "body", "patch", "diff", "old", "new"}
)
"""A required `str` argument with one of these names is written as a fenced block."""
WHOLE_FILE = "Whole new file:"
ONE_FUNCTION = "New function:"

_ANY_PATH = r'"\"" [^")\\\n] [^"\\\n]{0,199} "\""'
_NO_DOCSTRING = r"""[ \t]+ [^"' \t\n] [^\n]* "\n" """


def blocks(tool: Tool[Any]) -> list[str]:
    schema = tool.signature.schema
    parts = ((key, schema["properties"][key]) for key in schema["required"] if key in LONG_TEXT)
    return [
        key for key, part in parts if part.get("type") == "string" and not part.keys() & {"enum", "const"}
    ]


def _inline(tool: Tool[Any]) -> list[str]:
    """The arguments between the brackets. A built-in tool's options would only distract."""
    schema = tool.signature.schema
    return [key for key in schema["required" if tool.role else "properties"] if key not in blocks(tool)]


def usage(tool: Tool[Any]) -> str:
    """The tool's line in the guide."""
    schema = tool.signature.schema
    parts = []
    for key in _inline(tool):
        kind = type_name(schema["properties"][key], schema)
        optional = "" if key in schema["required"] else "?"
        parts.append(key + optional + ("" if kind == "str" else f": {kind}"))
    fenced = f" then {' and '.join(blocks(tool))} in ```" if blocks(tool) else ""
    notes = [
        f"{key}: {schema['properties'][key]['description']}"
        for key in (*_inline(tool), *blocks(tool))
        if "description" in schema["properties"][key]
    ]
    return " ".join([f"{tool.name}({', '.join(parts)}){fenced}:", tool.description, *notes]).rstrip(": ")


def action(grammar: Grammar, offer: Offer, memory: Memory, sentence: str) -> str:
    """An expression for the call, and for what follows it."""
    tool = offer.tool
    required = [*tool.signature.schema["required"], *offer.more]
    parts = [
        (f"{literal(key + '=')} {_value(grammar, offer, key)}", key in required)
        for key in (*_inline(tool), *offer.more)
    ]
    call = f'{literal(tool.name + "(")} {fields(parts)} ")"'
    if tool.role == "write" and offer.longest:
        return _rewrite(grammar, offer, memory, call, sentence)
    for key in blocks(tool):
        label = f"\n{key}:\n" if len(blocks(tool)) > 1 else "\n"
        call += f" {literal(label)} {grammar.block()}"
    return grammar.rule(call)


def _rewrite(grammar: Grammar, offer: Offer, memory: Memory, call: str, sentence: str) -> str:
    """A model that has not said what it will change tends to write the code out as it was, and one that has
    just said so tends to write only the changed lines. So it names the change, and then what it writes."""
    change = rf'"\nChange: " {sentence} "\n"{{1,2}}'
    forms = [rf'{call} {change} {literal(WHOLE_FILE)} "\n" {grammar.block()}']
    for name in offer.paths or ():
        text = memory.text(file_of(offer.tool, {"path": name}))
        found = offer.tool.functions.openings(name, text) if offer.tool.functions and text else []
        if openings := [literal(opening) for opening in found]:
            path = "" if "path" in offer.tool.locked else f"path={json.dumps(name, ensure_ascii=False)}"
            code = rf'"```python\n" {either(openings)} [^\n]* "\n" {_NO_DOCSTRING} line* "```"'
            forms.append(
                rf'{literal(f"{offer.tool.name}({path})")} {change} {literal(ONE_FUNCTION)} "\n" {code}'
            )
    return grammar.rule(either(forms))


def _value(grammar: Grammar, offer: Offer, key: str) -> str:
    if key == "path" and offer.paths is not None:
        return one_of(offer.paths)
    if key == "path" and offer.tool.role:
        return _ANY_PATH
    schema = offer.tool.signature.schema
    return grammar.argument(schema["properties"][key], schema)
