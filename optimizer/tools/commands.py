"""Tools that run code which a model may have written. It runs in a sandbox: its folder, and no network."""

from optimizer.harness.folders import open_folder
from optimizer.harness.interrupts import interrupt
from optimizer.harness.tool import built_in


@built_in("test", settings=("timeout",))
def run_tests(dir: str = ".", timeout: float = 60) -> str:
    """Run the tests."""
    from optimizer.sandbox import run_pytest

    root = open_folder(dir)
    interrupt("run_tests", "Run the tests", {"dir": str(dir)})
    return run_pytest(root, timeout=timeout).summary


@built_in("run", settings=("timeout",))
def shell(command: str, dir: str = ".", timeout: float = 60) -> str:
    """Run a shell command in the folder. There is no network."""
    from optimizer.sandbox import run_command

    root = open_folder(dir)
    interrupt("shell", f"Run: {command}", {"command": command, "dir": str(dir)})
    ran = run_command(command, root, timeout=timeout, loopback=True)
    if ran.timed_out:
        return f"{ran.output}\nStopped after {timeout:g} s.".lstrip()
    return f"{ran.output}\nExit status {ran.status}.".lstrip() if ran.status or not ran.output else ran.output
