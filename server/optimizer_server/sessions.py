"""A browser's sign-in.

Its cookie is a signed expiry time and name, so it holds no token and any server can check it. The database
remembers the sessions that were ended before their time.
"""

import hmac
import secrets
import time

from starlette.requests import HTTPConnection
from starlette.responses import Response

from optimizer_server.queue import Queue

LIFE_SECONDS = 14 * 24 * 3600


class Sessions:
    def __init__(self, token: str, queue: Queue) -> None:
        self._token = token.encode()
        self._queue = queue
        # Cookies ignore ports, so two servers on one machine need two names.
        self._cookie = f"optimize_session_{self._signature('name')[:4]}"

    def is_token(self, given: bytes) -> bool:
        return hmac.compare_digest(given, self._token)

    def is_signed_in(self, request: HTTPConnection) -> bool:
        session = self._session(request)
        return session is not None and not self._queue.has_signed_out(session)

    def sign_in(self, request: HTTPConnection, response: Response) -> None:
        session = f"{int(time.time()) + LIFE_SECONDS}-{secrets.token_hex(8)}"
        response.set_cookie(
            self._cookie,
            f"{session}.{self._signature(f'until {session}')}",
            max_age=LIFE_SECONDS,
            httponly=True,
            samesite="lax",
            # Behind a TLS proxy, only the browser knows the scheme.
            secure=request.headers.get("origin", "").startswith("https:"),
        )

    def sign_out(self, request: HTTPConnection, response: Response) -> None:
        if session := self._session(request):
            self._queue.sign_out(session, _expiry(session))
        response.delete_cookie(self._cookie, httponly=True)

    def _session(self, request: HTTPConnection) -> str | None:
        """The cookie's, if it is ours and has not expired."""
        session, _, signature = request.cookies.get(self._cookie, "").partition(".")
        is_ours = hmac.compare_digest(signature.encode(), self._signature(f"until {session}").encode())
        return session if is_ours and _expiry(session) > time.time() else None

    def _signature(self, text: str) -> str:
        return hmac.new(self._token, text.encode(), "sha256").hexdigest()


def _expiry(session: str) -> int:
    return int(session.partition("-")[0])


def is_from_elsewhere(request: HTTPConnection) -> bool:
    """Whether another origin's page made the request. SameSite lets in other ports and sibling hosts."""
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    # Over plain HTTP a browser leaves that header out, but it names the origin of every POST.
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def own_path(wanted: str) -> str:
    """Where to go after signing in: a page of this server, whatever a link asked for."""
    is_own = wanted.startswith("/") and wanted.isprintable() and wanted[1:2] not in ("/", "\\")
    return wanted if is_own else "/"
