"""The parts of a text: its front matter, roles and Markdown sections, and the passages that `keep=` names."""

import difflib
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

_COMMENTS = re.compile(r"(?:\s|(?:#|//).*+|(?s:<!--.*?-->|\{\{!.*?\}\}|\{#.*?#\}))*+")
_FRONT_MATTER = re.compile(
    r"(?:---[ \t]*\r?\n(?=(?:.*\n)*?[\w\"-]+:)(?:.*\n)*?---"
    r"|\+\+\+[ \t]*\r?\n(?:.*\n)*?\+\+\+)[ \t]*(?=\r?\n|\Z)"
)
_SETTING = re.compile(r"[a-z_\"][\w.\"-]* *[:=]|[\s#\[\]{}+-]|$")
_ROLE_TAG = r"\{\{\s*role\s[^{}]*\}\}|<message\s+role=[^<>]*>|</message>|<\|im_start\|>\w+|<\|im_end\|>"
_ROLE_LINE = (
    r"(?im:^[ \t]*#?[ \t]*(?:system|developer|user|assistant|tool|function)(?:\[.*\])?:(?=[ \t\r]*$))"
)
ROLE = re.compile(f"{_ROLE_TAG}|{_ROLE_LINE}")
"""What divides a template into messages, in Prompty, Dotprompt, Semantic Kernel and ChatML."""
_PARAMETERS = re.compile(
    r"^(?:(?:Args|Arguments|Parameters):$|Parameters\n-+$|:param\b)(?s:.*)", re.MULTILINE
)


@dataclass(frozen=True)
class Heading:
    start: int
    level: int
    line: str


class Missing(Exception):
    def __init__(self, passage: str, text: str) -> None:
        self.passage = textwrap.shorten(passage, 80, placeholder=" ...")
        lines = [line.strip() for line in text.splitlines()]
        close = difflib.get_close_matches(passage, lines, n=1)
        self.mend = f'Did you mean "{close[0]}"?' if close else "Copy the passage from there, to the letter."


def front_matter(text: str) -> str:
    """The block of YAML or TOML that opens a text, with its fences and any comments above it, or ""."""
    start = _after_comments(text)
    found = _FRONT_MATTER.match(text, start)
    # Below a line such as "# Title", it may as well be prose between two of Markdown's rules.
    if not found or (start and not all(map(_SETTING.match, found[0].splitlines()))):
        return ""
    return text[: found.end()]


def yaml_front_matter(text: str) -> str:
    """The front matter as a YAML document in which every character keeps its position, or ""."""
    front, start = front_matter(text), _after_comments(text)
    if not front.startswith("---", start):
        return ""
    return re.sub(r"[^\r\n]", " ", front[:start]) + front[start:].rstrip().removesuffix("---")


def _after_comments(text: str) -> int:
    comments = _COMMENTS.match(text)
    return comments.end() if comments else 0


def parameters(docstring: str) -> str:
    """A docstring from its list of parameters on, in Google's, NumPy's or Sphinx's style, or ""."""
    found = _PARAMETERS.search(docstring)
    return found[0] if found else ""


def roles(text: str) -> list[re.Match[str]]:
    """A line such as "user:" counts only below front matter, or in a text that opens with one."""
    is_chat = front_matter(text) or ROLE.match(text, _after_comments(text)) or ROLE.match(text.lstrip())
    return list(re.finditer(ROLE if is_chat else _ROLE_TAG, text))


def headings(text: str) -> list[Heading]:
    from markdown_it import MarkdownIt

    lines = text.replace("\r", " ").split("\n")
    starts = list(accumulate((len(line) + 1 for line in lines), initial=0))
    # Indented, as in a Python string, or inside <tags>, a heading is still one to a model.
    skipped = front_matter(text).count("\n") + 1 if front_matter(text) else 0
    shown = [""] * skipped + lines[skipped:]
    source = shown[0] + "\n" + textwrap.dedent("\n".join(shown[1:]))
    tokens = MarkdownIt("commonmark", {"html": False}).disable("inline").parse(source)
    return [
        Heading(starts[token.map[0]], int(token.tag[1]), lines[token.map[0]].strip())
        for token in tokens
        if token.type == "heading_open" and token.level == 0 and token.map
    ]


def sections(text: str, heading: str) -> list[tuple[int, int]]:
    """Where each section under that heading begins and ends, its subsections included."""
    found = headings(text)
    spans = []
    for number, first in enumerate(found):
        if first.line == heading.strip():
            later = (other.start for other in found[number + 1 :] if other.level <= first.level)
            section = text[first.start : next(later, len(text))].rstrip()
            indent = len(section) - len(section.lstrip())
            spans.append((first.start + indent, first.start + len(section)))
    return spans


def occurrences(text: str, passage: str) -> list[tuple[int, int]]:
    """Where a passage stands, however its lines are wrapped."""
    return [found.span() for found in re.finditer(r"\s+".join(map(re.escape, passage.split())), text)]


def kept(text: str, named: Sequence[str]) -> tuple[str, ...]:
    """The front matter, roles and named passages as the text has them, in its order and without overlaps."""
    spans = [(0, len(front_matter(text))), *(role.span() for role in roles(text))]
    for passage in named:
        found = sections(text, passage)
        if not found and not _names_part_of_a_heading(text, passage):
            found = occurrences(text, passage)
        if not found:
            raise Missing(passage, text)
        spans += found
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            first, last = merged.pop()
            start, end = first, max(end, last)
        merged.append((start, end))
    return tuple(text[start:end] for start, end in merged if end > start)


def _names_part_of_a_heading(text: str, passage: str) -> bool:
    """Taken as a passage, "## Refund" would keep two words of "## Refund policy" and none of its section."""
    return passage.startswith("#") and any(passage.strip() in heading.line for heading in headings(text))
