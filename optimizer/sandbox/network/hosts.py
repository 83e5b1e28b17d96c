"""What `Access(hosts=...)` covers."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from optimizer.core.errors import UsageError
from optimizer.sandbox.policy import THIS_MACHINE


def address(text: str) -> tuple[str, int | None]:
    """The host and port of a URL or a HOST:PORT. Raises ValueError."""
    parts = urlsplit(text if "://" in text else f"//{text}")
    if not parts.hostname or not parts.hostname.isprintable() or " " in parts.hostname:
        raise ValueError(f"{text!r} names no host")
    return parts.hostname.rstrip("."), parts.port


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def refusal(host: str, port: int, declaration: str) -> str:
    return (
        f"The program may not reach {authority(host, port)}. To allow it, add "
        f'`access = Access(hosts=["{declaration}"])` to the program.'
    )


class Hosts:
    def __init__(self, declared: Sequence[str]) -> None:
        self._declared = []
        for host in declared:
            try:
                self._declared.append(address(host))
            except ValueError:
                raise UsageError(
                    f'Access(hosts=...) holds "{host}". Write a host as "example.com", "*.example.com" '
                    'or "example.com:8080".'
                ) from None

    def allows(self, host: str, port: int) -> bool:
        """Whether a client of the HTTP proxy may reach it."""
        return any(only in (None, port) and _covers(name, host) for name, only in self._declared)

    def tcp_ports(self, host: str | None = None) -> set[int]:
        """The ports of `host`, or of any host, that are open to plain TCP: those that were spelt out."""
        return {port for name, port in self._declared if port and (host is None or _covers(name, host))}

    def local_ports(self) -> tuple[int, ...]:
        return tuple(sorted(port for host in THIS_MACHINE for port in self.tcp_ports(host)))


def _covers(pattern: str, host: str) -> bool:
    return pattern == host or (pattern.startswith("*.") and host.endswith(pattern[1:]))
