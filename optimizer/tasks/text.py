"""Decodes a text file as editors and spreadsheets save it, and refuses where that would be a guess."""

import codecs
import re
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.tasks.bounds import check_within

MAX_BYTES = 256 * 2**20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
# What text in some other encoding looks like as Windows-1252: a run of accented letters, a sign in the
# middle of a word, an opening quote that ends one, or a rare capital after a small letter.
_GARBLED = re.compile(r"[À-ÿ]{4}|[^\W\d_][ƒ†‡ˆ‰˜¢£¤¥¦§¨¬¯±³¸¹¼½¾‚„][^\W\d_]|[a-z][‘‰](?!\w)|[a-z][ŽŠŒŸ]")


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UsageError(
            f"{path} holds {size / 2**20:,.0f} MB, and the limit is {MAX_BYTES // 2**20} MB. "
            "Use a sample: a run needs a few thousand tasks at most."
        )


def read_text(path: Path) -> str:
    """The file's text, with every kind of line end as "\\n"."""
    check_within(path)
    check_size(path, path.stat().st_size)
    text = _decoded(path, path.read_bytes())
    if "\0" in text:
        raise _unreadable(path, text[: text.index("\0")], "holds a NUL byte, so it is damaged or is not text")
    text = re.sub(r"\r\r\n|\r\n?", "\n", text) if "\r" in text else text
    # Files that were joined together keep each part's byte-order mark, and DOS ends a file with Ctrl-Z.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")


def _decoded(path: Path, data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if not encoding and data[:16].count(0) >= 4:
        encoding = "utf-16-le" if data[1:16:2].count(0) > data[:16:2].count(0) else "utf-16-be"
    try:
        return data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding or "utf-8", "replace")
    if encoding:
        raise _unreadable(path, before, f"is not valid {encoding.upper()}, although the file begins as such")
    if _has_utf8(data):
        raise _unreadable(path, before, "is not in UTF-8, although other parts of the file look so")
    text = data.decode("cp1252", "replace")
    if odd := re.search("\ufffd", text) or _GARBLED.search(text):
        raise _unreadable(path, text[: odd.start()], "is in neither UTF-8, UTF-16 nor Windows-1252")
    return text


def _has_utf8(data: bytes) -> bool:
    """Whether an accented letter or a typographic sign is there in UTF-8, which is no accident."""
    return bool(re.search(rb"\xc3[\xa0-\xbf]|\xe2[\x80-\x86][\x80-\xbf]|\xf0\x9f[\x80-\xbf]{2}", data))


def _unreadable(path: Path, before: str, fault: str) -> UsageError:
    line = before.count("\n") + 1
    return UsageError(
        f'{path}, line {line}: this line {fault}. Save the file as UTF-8 ("CSV UTF-8" in Excel).'
    )
