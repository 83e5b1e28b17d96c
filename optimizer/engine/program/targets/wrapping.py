"""Lays a new text over the lines that an old one was wrapped into, so that a small change is a small diff."""

import re
from collections.abc import Iterable, Sequence

NARROWEST = 60
"""Old lines that are all shorter say nothing of how long a line may be."""


def rewrapped(old: Sequence[str], text: str, unbroken: Iterable[str] = ()) -> list[int | str]:
    """Lines that add up to `text`: the number of each old one that stays, and new ones no longer than those.

    No line ends inside one of the `unbroken`.
    """
    width = max(NARROWEST, *map(len, old))
    lines: list[int | str] = []
    for piece in aligned(old, text):
        lines += [piece] if isinstance(piece, int) else _wrapped(piece, width, unbroken)
    return lines


def aligned(old: Sequence[str], text: str) -> list[int | str]:
    """The numbers of the old lines that the text still has, in their order, and what stands between them."""
    pieces: list[int | str] = []
    pending: list[int | tuple[range, str]] = [(range(len(old)), text)]
    while pending:
        match pending.pop():
            case int(number):
                pieces.append(number)
            case (range() as numbers, str(stretch)) if stretch:
                staying = [number for number in numbers if old[number].strip() and old[number] in stretch]
                if not staying:
                    pieces.append(stretch)
                    continue
                # The longest is the least likely to be there by chance.
                kept = max(staying, key=lambda number: len(old[number]))
                before, _, after = stretch.partition(old[kept])
                pending += [
                    (range(kept + 1, numbers.stop), after),
                    kept,
                    (range(numbers.start, kept), before),
                ]
    return pieces


def _wrapped(text: str, width: int, unbroken: Iterable[str]) -> list[str]:
    """`textwrap` would drop or move the spaces, and knows nothing of what must stay whole."""
    sign = "|".join([*map(re.escape, sorted(unbroken, key=len, reverse=True)), r"[^ \n]"])
    lines: list[str] = []
    for word in filter(None, re.findall(rf"(?:{sign}){{0,{width}}} *\n*", text)):
        if lines and not lines[-1].endswith("\n") and len(lines[-1] + word) <= width:
            lines[-1] += word
        else:
            lines.append(word)
    return lines
