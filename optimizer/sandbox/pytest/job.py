"""pytest inside a sandbox. Importing this module runs pytest once, to warm a fork server."""

import os
import random
import socket
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pytest

from optimizer.sandbox import folders
from optimizer.sandbox.commands import move_in
from optimizer.sandbox.forking import wire
from optimizer.sandbox.pytest.reporter import LineReporter, Reporter
from optimizer.sandbox.pytest.testrun import Order
from optimizer.sandbox.pytest.working_copy import WorkingCopy

_UNUSED = ("cacheprovider", "faulthandler", "pastebin", "stepwise", "threadexception", "unraisableexception")
_SETTINGS = {
    "pytest.toml": "",
    ".pytest.toml": "",
    "pytest.ini": "",
    ".pytest.ini": "",
    "pyproject.toml": "[tool.pytest",
    "tox.ini": "[pytest]",
    "setup.cfg": "[tool:pytest]",
}


def _settings() -> str:
    """The folder's own configuration. pytest would go on to look in the folders above it."""
    for name, section in _SETTINGS.items():
        if os.path.isfile(name) and section in Path(name).read_text(errors="replace"):
            return name
    return os.devnull


def _pytest(order: Order, reporters: list[object]) -> int:
    here = os.getcwd()
    arguments = ["-c", _settings(), f"--rootdir={here}", f"--confcutdir={here}", "-qq"]
    arguments += ["--continue-on-collection-errors", "--tb=no", "-rN", "--capture=sys", "--color=no"]
    arguments.append(f"--maxfail={order.stop_after}")
    if order.plugins:
        os.environ.pop("PYTEST_DISABLE_PLUGIN_AUTOLOAD", None)
        arguments += ["-o", f"cache_dir={os.environ['TMPDIR']}/cache"]
        arguments += ["-n0"] if find_spec("xdist") else []  # Its workers would not report here.
    else:
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        arguments += [f"-pno:{name}" for name in _UNUSED]
    if order.collect:
        arguments.append("--collect-only")
    arguments += [f"./{name}" for name in order.only]
    return int(pytest.main(arguments, plugins=reporters))


def job(channel: socket.socket) -> None:
    fields = wire.receive(channel)
    folder, home = fields.pop("dir"), fields.pop("home")
    order = Order(**fields)
    pid = os.getpid()

    def send(event: dict[str, Any]) -> None:
        if os.getpid() == pid:  # A test may fork, and let its child return.
            wire.send(channel, event)

    move_in(folder, home)
    send({"missing": "coverage"} if order.cover and not find_spec("coverage") else {})
    reporter = Reporter(send, folder, order.each)
    reporters = [reporter, LineReporter(send, folder)] if order.cover else [reporter]
    working_copy = WorkingCopy(folder, home)
    random.seed(0)
    status = _pytest(order, list(reporters))
    sys.stdout.flush()
    send({"status": status, "refusal": working_copy.refusal(reporter.missing)})


def _warm() -> None:
    start, path = os.getcwd(), list(sys.path)
    with folders.scratch() as folder:
        os.chdir(folder)
        Path("test_warm_up.py").write_text(
            "def test_a():\n    assert [1] == [2]\n\ndef test_b():\n    pass\n"
        )
        _pytest(Order(), [Reporter(lambda event: None, folder, seconds=60)])
        sys.stdout.flush()
        os.chdir(start)
    sys.modules.pop("test_warm_up", None)
    sys.path[:] = path
    with suppress(AttributeError, TypeError, KeyError):
        _shorten_start()


def _shorten_start() -> None:
    """Do in the server what is most of a short run. This leans on pytest's insides, so it is optional."""
    module, fixtures = sys.modules["_pytest.config"], sys.modules["_pytest.fixtures"]
    build = module.get_config
    ready = [build([f"-pno:{name}" for name in _UNUSED])]
    started = ready[0].invocation_params

    def get_config(args: Any = None, plugins: Any = None, **options: Any) -> Any:
        if not ready or f"-pno:{_UNUSED[0]}" not in (args or ()):
            return build(args, plugins, **options)
        ready[0].invocation_params = type(started)(args=args, plugins=plugins, dir=Path.cwd())
        return ready.pop()

    vars(module)["get_config"] = get_config
    # This looks through every name in pytest's own modules for something to warn about.
    fixtures.FixtureManager._check_for_wrapped_fixture = lambda *_: None


_warm()
