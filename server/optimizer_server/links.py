"""Addresses for a client to follow. They must work from where that client is."""

import re
import shlex
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import URL
from starlette.requests import Request

from optimizer.engine import tracking

NO_DASHBOARD = (
    "The server's MLflow has no address that you could open. Its operator can run `optimize ui {id}` there, "
    "or name one for the team with MLFLOW_TRACKING_URI or --mlflow-url."
)
NOT_RECORDED = "MLflow has nothing of this job yet. If that lasts, run `optimize sync {id}` on the server."


def base(request: Request) -> URL:
    """This server's address, or that of the proxy in front of it. It is only ever shown to that client."""
    url = request.base_url
    said = {part: request.headers.get(f"x-forwarded-{part}", "") for part in ("proto", "host")}
    scheme, host = (text.partition(",")[0].strip() for text in said.values())
    return url.replace(
        scheme="https" if scheme == "https" else url.scheme,
        netloc=host if re.fullmatch(r"[\w.-]+(:\d+)?", host) else url.netloc,
    )


def dashboard(request: Request, stated: str | None) -> str | None:
    """MLflow's address: the operator's, or the tracking server's unless only this machine reaches that."""
    if stated:
        return stated
    server = tracking.server_url()
    if server and _is_loopback(urlsplit(server).hostname) and not _is_loopback(base(request).hostname):
        return None
    return server


def _is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ip_address(host or "").is_loopback or ip_address(host or "").is_unspecified
    return host == "localhost"


def patch_command(request: Request, id: str) -> str:
    """Inside a repository, `git apply` would skip in silence any path that does not start from its top."""
    address = shlex.quote(f"{base(request)}v1/jobs/{id}/diff")
    return (
        f'curl -fsS -H "Authorization: Bearer $OPTIMIZE_API_TOKEN" {address} | '
        'git apply --directory="$(git rev-parse --show-prefix 2>/dev/null)"'
    )
