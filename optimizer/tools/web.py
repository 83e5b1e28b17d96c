"""Tools that reach the web. In a rollout they reach only the hosts that the program's `access` declares."""

import json
import os
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from html.parser import HTMLParser
from string import punctuation
from typing import Any
from urllib.parse import quote, urlencode, urljoin, urlsplit

from optimizer.core.faults import Fault
from optimizer.harness.interrupts import interrupt
from optimizer.harness.tool import ToolError, built_in

_WIKIPEDIA = "https://en.wikipedia.org/w/api.php"
_NO_CONTACT = "a Python library for agents"
_LARGEST_PAGE = 2_000_000
_MOST_REDIRECTS = 5
_SHORTEST_WAIT = 0.1
_WAIT_IF_UNSAID = 5.0


class _Busy(ToolError):
    """The site asks to be tried again after `seconds`."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


@built_in(None, settings=("hosts", "timeout"))
def fetch(url: str, hosts: Sequence[str] | None = None, timeout: float = 30) -> str:
    """Get the text of a web page."""
    approved: set[tuple[str, str]] = set()

    def permit(url: str) -> None:
        scheme, host, site = _address(url)
        allowed = [hosts] if isinstance(hosts, str) else hosts
        if allowed is not None and not {host, site} & {name.lower() for name in allowed}:
            raise ToolError(
                f"{host} is not among the hosts that you may reach: {', '.join(allowed) or 'none'}."
            )
        if (scheme, site) not in approved:
            interrupt("fetch", f"Fetch {url}", {"url": url})
            approved.add((scheme, site))

    kind, text = _get(url, timeout, permit)
    return _page_text(text) if "html" in kind else text


@built_in(None, settings=("api", "max_characters", "timeout", "contact"))
def wikipedia(
    query: str,
    api: str | None = None,
    max_characters: int = 1500,
    timeout: float = 60,
    contact: str | None = None,
) -> str:
    """Search Wikipedia, and get the introduction of the best article."""
    api = api or os.environ.get("OPTIMIZE_WIKIPEDIA_API") or _WIKIPEDIA
    if not query.strip():
        raise ToolError("Give some words to search for.")
    ask = partial(_query, api, timeout, contact or os.environ.get("OPTIMIZE_CONTACT"))
    found = ask(list="search", srsearch=query, srlimit=4, srprop="").get("search")
    if not found:
        return f'No article matches "{query}". Try fewer words.'
    title, *others = (article["title"] for article in found)
    pages = ask(prop="extracts", titles=title, exintro=1, explaintext=1, redirects=1).get("pages")
    page: dict[str, Any] = next(iter(pages.values() if isinstance(pages, dict) else pages or ()), {})
    text = re.sub(r"\s+", " ", page.get("extract") or "This article has no introduction.").strip()
    if len(text) > max_characters:
        text = text[:max_characters].rsplit(" ", 1)[0] + " ..."
    return f"{title}\n{text}" + (f"\nOther articles: {'; '.join(others)}" if others else "")


def _query(api: str, timeout: float, contact: str | None, **parameters: object) -> dict[str, Any]:
    query = urlencode({"action": "query", "format": "json", "formatversion": 2, **parameters})
    try:
        answer = dict(json.loads(_get_patiently(f"{api}?{query}", timeout, contact)))
    except (ValueError, TypeError):
        raise ToolError(f"{api} did not answer as the MediaWiki API does.") from None
    if "error" in answer:
        raise ToolError(f"Wikipedia refused the search: {answer['error'].get('info', answer['error'])}")
    return dict(answer.get("query") or {})


def _get_patiently(url: str, timeout: float, contact: str | None) -> str:
    """Waits as long as Wikipedia asks, for up to `timeout` seconds in all."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return _get(url, timeout, _address, contact)[1]
        except _Busy as busy:
            if time.monotonic() + busy.seconds > deadline:
                mend = "" if contact else " It allows more to a client with a contact: set OPTIMIZE_CONTACT."
                raise ToolError(
                    f"Wikipedia is busy, and asks for a wait of {busy.seconds:.0f} s.{mend}"
                ) from None
            time.sleep(busy.seconds)


def _user_agent(contact: str | None) -> str:
    """In the form that Wikimedia asks for. A header holds one line of ASCII."""
    comment = quote(" ".join((contact or _NO_CONTACT).split()), safe=f" {punctuation}")
    return f"prompt-optimizer/0.1 ({comment}) Python-urllib"


def _address(url: str) -> tuple[str, str, str]:
    """The scheme, the host, and the host with its port."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.username is None:
            return parts.scheme, parts.hostname, parts.netloc.lower()
    except ValueError:
        pass
    raise ToolError(f"{url} is not a web address. It must be like https://host/page.")


def _get(
    url: str, timeout: float, permit: Callable[[str], object], contact: str | None = None
) -> tuple[str, str]:
    """A page's content type and text. Redirects are followed here, so that `permit` sees each address."""
    from http.client import HTTPException
    from urllib import request

    opener = request.OpenerDirector()
    for handler in (request.ProxyHandler(), request.HTTPHandler(), request.HTTPSHandler()):
        opener.add_handler(handler)
    for _ in range(_MOST_REDIRECTS + 1):
        permit(url)
        try:
            asked = request.Request(
                quote(url, safe=punctuation), headers={"User-Agent": _user_agent(contact)}
            )
            with opener.open(asked, timeout=timeout) as response:
                status, headers, data = response.status, response.headers, response.read(_LARGEST_PAGE)
        except (OSError, HTTPException, ValueError) as error:
            raise ToolError(
                f"{_address(url)[1]} could not be reached: {getattr(error, 'reason', error)}"
            ) from None
        if 300 <= status < 400 and headers.get("Location"):
            url = urljoin(url, headers["Location"])
            continue
        kind = headers.get_content_type()
        try:
            text = data.decode(headers.get_content_charset() or "utf-8", errors="replace")
        except LookupError:
            text = data.decode(errors="replace")
        if status >= 400:
            said = f"{url} answered {status}: {_page_text(text)[:400]}".removesuffix(": ")
            wait = Fault.read(status, "", headers).retry_after
            if status == 429 or (status == 503 and wait is not None):
                raise _Busy(said, _WAIT_IF_UNSAID if wait is None else max(wait, _SHORTEST_WAIT))
            raise ToolError(said)
        if not re.search(r"^text/|json|xml|javascript", kind):
            raise ToolError(f"{url} is {kind}, not text.")
        return kind, text
    raise ToolError(f"{url} redirects too many times.")


class _Reader(HTMLParser):
    _UNSEEN = frozenset({"script", "style", "noscript", "template", "svg"})
    _INLINE = frozenset(
        {"a", "abbr", "b", "cite", "code", "em", "i", "small", "span", "strong", "sub", "sup", "u"}
    )

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._hidden = 0

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._hidden += tag in self._UNSEEN
        self.pieces.append("" if tag in self._INLINE else "\n")

    def handle_endtag(self, tag: str) -> None:
        self._hidden = max(self._hidden - (tag in self._UNSEEN), 0)
        self.pieces.append("" if tag in self._INLINE else "\n")

    def handle_data(self, data: str) -> None:
        if not self._hidden:
            self.pieces.append(data)


def _page_text(html: str) -> str:
    reader = _Reader()
    reader.feed(html)
    reader.close()
    return "\n".join(filter(None, (" ".join(line.split()) for line in "".join(reader.pieces).splitlines())))
