"""What a rollout was kept from. A program that catches the error goes on, and scores as another would."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from optimizer.sandbox.network.dialer import Dialer
from optimizer.sandbox.policy import THIS_MACHINE

CANNOT_LISTEN = (
    "The program listens on a port, and this system cannot give a rollout a loopback of its own. That needs "
    "Linux 5.14 or later with unprivileged user namespaces, which Docker's defaults and Ubuntu's AppArmor "
    "settings forbid. Allow them, call the service in-process as a test client does, or pass --no-sandbox "
    "--workers 1."
)
_LISTENING = re.compile(r"^ *\d+: \w+:(\w+) \w+:\w+ 0A ", re.MULTILINE)


def of_dialer(dialer: Dialer | None) -> Iterator[str]:
    if dialer and dialer.could_not_listen:
        yield CANNOT_LISTEN
    for host, port in dialer.refused if dialer else ():
        if host not in THIS_MACHINE or _is_listening(port):
            target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            yield f'The program may not reach {target}. To allow it, add access = Access(hosts=["{target}"]).'


def _is_listening(port: int) -> bool:
    """By this machine's own table, since to try the port would be to reach it."""
    tables = ""
    for name in ("tcp", "tcp6"):
        with suppress(OSError):
            tables += Path("/proc/net", name).read_text()
    return not tables or f"{port:04X}" in _LISTENING.findall(tables)
