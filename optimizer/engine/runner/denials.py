"""What a rollout was kept from. A program that catches the error goes on, and scores as another would."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePath

from optimizer.engine.gateway.declared import MODEL_HOSTS
from optimizer.engine.runner.project import is_upload
from optimizer.sandbox.network.dialer import Dialer
from optimizer.sandbox.network.hosts import authority, refusal
from optimizer.sandbox.policy import THIS_MACHINE
from optimizer.worker.messages import Missed

CANNOT_LISTEN = (
    "The program listens on a port, and this system cannot give a rollout a loopback of its own. That needs "
    "Linux 5.14 or later with unprivileged user namespaces, which Docker's defaults and Ubuntu's AppArmor "
    "settings forbid. Allow them, call the service in-process as a test client does, or pass --no-sandbox "
    "--workers 1."
)
_IF_A_MODEL = (
    "But if it calls a model there, that would not be measured: let its client take the address from its "
    "usual variable instead, such as OPENAI_BASE_URL."
)
_LISTENING = re.compile(r"^ *\d+: \w+:(\w+) \w+:\w+ 0A ", re.MULTILINE)
_HABITS = re.compile(
    r"""(^|[.-])(telemetry|otel|otlp)[.-] | :431[78]$ | ^(169\.254\.169\.254|metadata\.google\.internal):
    | (^|\.)(posthog\.com|sentry\.io|segment\.(io|com)|scarf\.sh|mixpanel\.com|amplitude\.com|datadoghq\.com
      |smith\.langchain\.com|langfuse\.com|pydantic\.dev|agentops\.ai|wandb\.ai|gradio\.app
      |checkip\.amazonaws\.com):""",
    re.VERBOSE,
)
"""Where libraries send telemetry and traces, or ask which cloud they are in. No answer changes a result."""
_UPDATES = ("pypi.org", "raw.githubusercontent.com")
"""Libraries ask these for news of versions and prices, but an application may want them too."""


class Denials:
    """Those of one rollout. The `certain` ones stop a baseline; the `doubtful` are only told."""

    def __init__(self, own_text: bytes, hub: str | None, failed: bool) -> None:
        """`own_text` is the program's files and settings: what is named there is no library's habit."""
        self._own_text, self._hub, self._failed = own_text, hub, failed
        self.certain: list[str] = []
        self.doubtful: list[str] = []

    def add_files(self, misses: Iterable[Missed], root: str) -> None:
        for miss in misses:
            path = PurePath(miss.path)
            names = [path.name] if str(path.parent) == root else [path.name, path.parent.name]
            if is_upload() and not path.is_relative_to(root):  # The server's, which its user may not have.
                self.doubtful += [] if miss.by_library else [miss.text]
            elif not miss.by_library or any(map(self._is_named, names)):
                self.certain.append(miss.text)
            elif path.is_relative_to(root):
                self.doubtful.append(miss.text)

    def add_hosts(self, by_proxy: Iterable[tuple[str, int]], dialer: Dialer | None) -> None:
        for host, port in by_proxy:
            self._add_host(host, port, refusal(host, port, host))
        for host, port in dialer.refused if dialer else ():
            declaration = host if host == self._hub else authority(host, port)
            self._add_host(host, port, refusal(host, port, declaration))
        if dialer and dialer.could_not_listen:
            self.certain.append(CANNOT_LISTEN)

    def _add_host(self, host: str, port: int, text: str) -> None:
        is_absent = host in THIS_MACHINE and not _is_listening(port)
        if is_absent or host == self._hub:  # It would fare the same outside, or has the cache.
            self.doubtful += [text] if self._failed else []
        elif _HABITS.search(f"{host}:{port}") or (host in _UPDATES and not self._is_named(host)):
            self.doubtful.append(text)
        elif MODEL_HOSTS.search(f"{host}:{port}"):
            self.certain.append(f"{text} {_IF_A_MODEL}")
        else:
            self.certain.append(text)

    def _is_named(self, name: str) -> bool:
        spelling = re.escape(os.fsencode(name))
        return bool(name and re.search(rb"""(?m)(["'/]|: |^)%s(["'/]|$)""" % spelling, self._own_text))


def _is_listening(port: int) -> bool:
    """By this machine's own table, since to try the port would be to reach it."""
    tables = ""
    for name in ("tcp", "tcp6"):
        with suppress(OSError):
            tables += Path("/proc/net", name).read_text()
    return not tables or f"{port:04X}" in _LISTENING.findall(tables)
