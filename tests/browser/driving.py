"""A Chromium confined to loopback, and MLflow's dashboard for it to visit."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
DESKTOP = {"width": 1280, "height": 800}
PHONE = {"width": 390, "height": 844}
_LOOPBACK_ONLY = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextmanager
def chromium() -> Iterator[Any]:
    """A Playwright browser."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_LOOPBACK_ONLY)


@contextmanager
def dashboard(*run_id: str, home: Path | None = None) -> Iterator[str]:
    """The address that `optimize ui [RUN_ID]` prints."""
    command = [sys.executable, "-m", "optimizer", "ui", *run_id, "--port", "0"]
    environment = os.environ | ({"OPTIMIZE_HOME": str(home)} if home else {})
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().split()[2]
        finally:
            process.kill()
