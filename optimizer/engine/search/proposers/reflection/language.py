"""Which human language a prompt is written in, and whether a rewrite has left it."""

import re
from collections.abc import Iterable
from functools import lru_cache

import py3langid

MARGIN = 12.0
"""The log of the odds at which a text is clearly in one language and not in another."""
FEWEST_BYTES = 12
"""Of prose. With less, no language is named."""
_NOT_PROSE = re.compile(
    r"```.*?```|`[^`\n]*`|\{[^{}]*\}|<[^<>\n]*>|\"[^\"\n]*\"|(?<!\w)'[^'\n]*'(?!\w)|[“„«「『][^\n]*?[”“»」』]"
    r"|(?<![!-~])[!-~]*[0-9_/@][!-~]*",
    re.DOTALL,
)
"""Code, placeholders, tags, quotations and identifiers."""
_SENTENCE_END = re.compile(r"\n|(?<=[.!?])\s|(?<=[。！？])")
_NAMES = {
    "ar": "Arabic", "cs": "Czech", "da": "Danish", "de": "German", "el": "Greek", "es": "Spanish",
    "fa": "Persian", "fi": "Finnish", "fr": "French", "he": "Hebrew", "hi": "Hindi", "hu": "Hungarian",
    "id": "Indonesian", "it": "Italian", "ja": "Japanese", "ko": "Korean", "nl": "Dutch", "no": "Norwegian",
    "pl": "Polish", "pt": "Portuguese", "ro": "Romanian", "ru": "Russian", "sv": "Swedish", "th": "Thai",
    "tr": "Turkish", "uk": "Ukrainian", "vi": "Vietnamese", "zh": "Chinese",
}  # fmt: skip


def foreign(text: str) -> str | None:
    """What to call the language of a text that is clearly not English, in which the reflector is asked."""
    odds = _log_odds(_prose([text]))
    if not odds or not _is_clearly(odds, _likeliest(odds), "en"):
        return None
    return _NAMES.get(_likeliest(odds), "the language that it is in now")


def departs(current: str, text: str) -> bool:
    """Whether the sentences that `text` adds are clearly in a language that `current` does not use."""
    old = _sentences(current)
    old_prose, new_prose = _prose(old), _prose(new for new in _sentences(text) if new not in old)
    if not old_prose or not new_prose:
        return False
    before, after = _log_odds(old_prose), _log_odds(new_prose)
    was, now = _likeliest(before), _likeliest(after)
    if not (_is_clearly(before, was, now) and _is_clearly(after, now, was)):
        return False
    parts = (_log_odds(_prose([sentence])) for sentence in old)
    return not any(odds and _likeliest(odds) == now and _is_clearly(odds, now, was) for odds in parts)


def _sentences(text: str) -> dict[str, None]:
    """In order, and quick to search."""
    return dict.fromkeys(map(str.strip, _SENTENCE_END.split(_NOT_PROSE.sub(" ", text))))


def _prose(parts: Iterable[str]) -> str:
    """Each word once, since one that recurs, such as a label, says nothing more."""
    words = dict.fromkeys(_NOT_PROSE.sub(" ", " ".join(parts)).split())
    prose = " ".join(word for word in words if any(map(str.isalpha, word)))
    return prose if len(prose.encode(errors="replace")) > FEWEST_BYTES else ""


@lru_cache(maxsize=32)
def _log_odds(prose: str) -> dict[str, float]:
    return dict(py3langid.rank(prose)) if prose else {}


def _likeliest(odds: dict[str, float]) -> str:
    return max(odds, key=odds.__getitem__)


def _is_clearly(odds: dict[str, float], language: str, other: str) -> bool:
    return odds[language] - odds[other] >= MARGIN
