"""Keep the secrets that a program is handed out of all that the engine stores, shows or sends on."""

import base64
import dataclasses
import html
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar, cast
from urllib.parse import quote, quote_plus, unquote

T = TypeVar("T")

_SECRET_NAME = re.compile(
    r"secret|passw|(key|token|pass|pwd|phrase|credentials?|cookie|salt|signature)(_?\d+)?$|(^|_)(auth|pat|sig)$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/\s:]*:([^/\s]+)@")
_NAMED_PART = re.compile(r"""([\w-]+)["']?\s*[=:]\s*["']?([^\s&;,"']+)""")
_RANDOM = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16}|[a-f\d]{8}(-[a-f\d]{4}){3}", re.IGNORECASE)
_MARK = re.compile(r"\[secret:([^\]\s]+?)(?: (\d+):(\d+))?\]")
_SHORTEST = 6
_FRAGMENT = 12
"""A text may have been cut in the middle of a secret. So much of its start or end is masked too."""


class Secrets:
    """Masks each secret as `[secret:NAME]`. A resume must replay the real text, so that can be undone.

    Of the `inherited` variables only those named like secrets count. A value that stands in the program's
    own `files`, such as a default password, is a word like any other.
    """

    def __init__(
        self, declared: Mapping[str, str | None], inherited: Mapping[str, str], files: Iterable[bytes]
    ) -> None:
        named = {name: value for name, value in inherited.items() if _is_secret_name(name)}
        public = list(files)
        self._forms: dict[str, str] = {}
        """Each spelling of each secret, by its label."""
        for name, value in {**named, **declared}.items():
            parts = [part for part in _secret_parts(name, value or "") if len(part) >= _SHORTEST]
            hidden = [part for part in parts if not any(_encoded(part) in file for file in public)]
            spellings = dict.fromkeys(spelling for part in hidden for spelling in _spellings(part))
            for number, spelling in enumerate(spellings):
                self._forms[f"{name}/{number}" if number else name] = spelling
        ends = {end for form in self._forms.values() for end in (form[:_FRAGMENT], form[-_FRAGMENT:])}
        self._ends = re.compile("|".join(map(re.escape, sorted(ends))))
        self._ends_in_json = [json.dumps(end)[1:-1] for end in ends]

    def mask(self, value: T) -> T:
        return cast(T, _mapped(value, self._masked, {})) if self._forms and self._is_in(value) else value

    def unmask(self, value: T) -> T:
        return cast(T, _mapped(value, self._unmasked, {})) if self._forms else value

    def _is_in(self, value: object) -> bool:
        """One pass over its JSON is many times faster than a walk through a long conversation."""
        written = json.dumps(value, default=lambda part: getattr(part, "__dict__", None))
        return any(end in written for end in self._ends_in_json)

    def _masked(self, text: str) -> str:
        pieces, done = [], 0
        while found := self._ends.search(text, done):
            start, end, mark = max(self._matches(text, found, done), key=lambda match: match[1] - match[0])
            pieces += [text[done:start], mark]
            done = end
        return "".join(pieces) + text[done:] if pieces else text

    def _matches(self, text: str, found: re.Match[str], done: int) -> Iterator[tuple[int, int, str]]:
        """For each spelling that holds what was found: how far the text goes on like it, and its mark."""
        for label, form in self._forms.items():
            if (first := form.find(found[0])) < 0:
                continue
            shift, last = found.start() - first, first + len(found[0])
            while first and shift + first > done and text[shift + first - 1] == form[first - 1]:
                first -= 1
            while last < len(form) and text.startswith(form[last], shift + last):
                last += 1
            span = "" if last - first == len(form) else f" {first}:{last}"
            yield shift + first, shift + last, f"[secret:{label}{span}]"

    def _unmasked(self, text: str) -> str:
        def original(mark: re.Match[str]) -> str:
            form = self._forms.get(mark[1])
            if form is None:
                return mark[0]
            return form[int(mark[2]) : int(mark[3])] if mark[2] else form

        return _MARK.sub(original, text)


def _is_secret_name(name: str) -> bool:
    return name not in ("PWD", "OLDPWD") and bool(_SECRET_NAME.search(name))


def _secret_parts(name: str, value: str) -> list[str]:
    """Of an address or a connection string, only the passwords and keys, so that the rest can be read."""
    parts = [unquote(password) for password in _URL_PASSWORD.findall(value)] + _URL_PASSWORD.findall(value)
    parts += [part for key, part in _NAMED_PART.findall(value) if _is_secret_name(key)]
    parts += [word for word in re.findall(r"[\w+=-]+", value) if _RANDOM.search(word)]
    is_opaque = bool(_RANDOM.search(value)) and not re.search(r"\s|://|^[/~.]", value)
    is_a_path = value.startswith(("/", "~/", "./")) and "." in value
    return [value, *parts] if is_opaque or (_is_secret_name(name) and not is_a_path) else parts


def _spellings(secret: str) -> Iterator[str]:
    yield secret
    data = _encoded(secret)
    yield from (quote(data, safe=""), quote(data), quote_plus(data), html.escape(secret), data.hex())
    yield from (json.dumps(secret)[1:-1], repr(secret)[1:-1], secret.replace("/", "\\/"))
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        # Inside a longer text, as in Basic authentication, it has one of three alignments.
        for offset in range(3):
            encoded = encode(bytes(offset) + data).decode()
            yield encoded[(offset * 8 + 5) // 6 : (offset + len(data)) * 8 // 6]


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _mapped(value: Any, change: Callable[[str], str], done: dict[int, Any]) -> Any:
    """`value` with each text in it changed. What it holds several times, as a message, is changed once."""
    if id(value) in done:
        return done[id(value)]
    changed = value
    if isinstance(value, str):
        changed = change(value)
    elif isinstance(value, dict):
        changed = {_mapped(key, change, done): _mapped(part, change, done) for key, part in value.items()}
    elif isinstance(value, list | tuple):
        changed = type(value)(_mapped(part, change, done) for part in value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        changed = dataclasses.replace(
            value, **{name: _mapped(part, change, done) for name, part in vars(value).items()}
        )
    done[id(value)] = changed
    return changed
