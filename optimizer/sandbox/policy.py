"""What a sandboxed process may touch, and how much it may use."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

MEMORY = 2 << 30
"""Bytes that one process may allocate. A sandbox's processes may hold twice that together."""
PROCESSES = 256
"""Processes and threads in one sandbox."""
FILE_SIZE = 256 << 20

_SYSTEM = """
    /bin /sbin /lib /lib32 /lib64 /usr/bin /usr/sbin /usr/lib /usr/lib32 /usr/lib64 /usr/libexec /usr/include
    /usr/share /usr/local/bin /usr/local/lib /usr/local/lib64 /usr/local/libexec /usr/local/include
    /usr/local/share /usr/local/go /nix/store /dev/random /dev/urandom /etc/alternatives /etc/ca-certificates
    /etc/fonts /etc/group /etc/hosts /etc/ld.so.cache /etc/localtime /etc/mime.types /etc/nsswitch.conf
    /etc/os-release /etc/passwd /etc/pki/ca-trust /etc/pki/tls/certs /etc/ssl/cert.pem /etc/ssl/certs
    /etc/ssl/openssl.cnf /proc/cpuinfo /proc/meminfo /proc/stat /sys/devices/system/cpu
    /etc/protocols /etc/services
    /System/Library /Library/Developer /opt/homebrew/Cellar /opt/homebrew/lib /opt/homebrew/opt
    /usr/local/Cellar /usr/local/opt /private/var/db/timezone
"""
OURS = ("optimizer", "optimizer_metrics")
"""The packages that every sandbox may import, wherever they lie."""
THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
DEVICES = ("/dev/null", "/dev/zero", "/dev/full")
OTHERWISE = "Or pass --no-sandbox to run the program with your own rights."


class Policy(NamedTuple):
    """Rights beyond the system's files and the Python installation. Paths are real and absolute."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    gateway: tuple[str, int] | None = None
    browse: tuple[str, ...] = ()
    """Folders whose names may be listed, though not all their files may be read."""
    loopback: bool = False
    """Whether it has a network and shared memory of its own, if this system can make them. They lead nowhere
    else. One with a `gateway` has a loopback of its own unasked, for TCP alone."""
    local_ports: tuple[int, ...] = ()
    """Declared ports of this machine, for macOS, which has no supervisor to send them through the gateway."""


def weaknesses(enforced: Collection[str]) -> list[str]:
    """What to tell the user of a sandbox that enforces less than usual."""
    if "seatbelt" in enforced:
        return [
            "The sandbox is weaker on macOS, and untested: a program can look up names and use system "
            "services, has no limit on memory or processes, and listens on this machine's own ports. Plain "
            "TCP reaches only declared ports of this machine. See docs/sandbox.md."
        ]
    if "gateway-port" in enforced:
        return [
            "The sandbox is weaker than usual, since no supervisor can attach to it: the gateway's port is "
            "open on every host, processes are not counted, and a program can neither listen nor use plain "
            "TCP, as a database driver does. Set kernel.yama.ptrace_scope to 0 or 1, outside other sandboxes."
        ]
    return []


def inside(path: str, folders: Iterable[str]) -> bool:
    return any(path == each or path.startswith(each.rstrip("/") + "/") for each in folders)


def is_private(name: str) -> bool:
    """Whether a file or folder of this name is kept from every sandbox, wherever it lies."""
    if name.startswith(".env."):
        return not name.endswith((".example", ".sample", ".template"))
    return name in (".env", ".git", ".optimize", ".ssh", ".aws", ".netrc")


def carve(path: str, secret: Collection[str]) -> Iterator[str]:
    """Cover `path` but for the secrets under it. Landlock can only allow, so this names their siblings."""
    if path in secret:
        return
    below = [each for each in secret if inside(each, [path])]
    if not below:
        yield path
        return
    for entry in os.scandir(path):
        if not entry.is_symlink():
            yield from carve(entry.path, below)


def packages(names: Iterable[str]) -> dict[str, str]:
    """Where the named top-level modules lie, for those outside site-packages, as editable installs are."""
    from importlib.util import find_spec

    installed, found = _python(), {}
    for name in names:
        try:
            spec = find_spec(name)
        except (ImportError, ValueError):
            continue
        if spec and spec.origin and spec.has_location:
            place = os.path.dirname(spec.origin) if spec.submodule_search_locations else spec.origin
            if not inside(os.path.realpath(place), installed):
                found[name] = place
    return found


def base(extra: Iterable[str] = (), secret: Collection[str] = ()) -> list[str]:
    """What every sandbox may read: the system's programs and libraries, Python, and `extra`."""
    settings = [each.path for each in os.scandir("/etc") if each.name.startswith(("java", "python"))]
    paths = {os.path.realpath(each) for each in (*_SYSTEM.split(), *settings, *_python(), *extra)}
    paths = {each for each in paths if os.path.exists(each)}
    return [
        part for each in sorted(paths) if not inside(each, paths - {each}) for part in carve(each, secret)
    ]


def _python() -> list[str]:
    # Never a whole prefix: a project's folder may itself be the virtual environment.
    parts = ("bin", "lib", "lib64", "include", "share", "ssl", "pyvenv.cfg", "Python", "Resources")
    paths = [os.path.join(prefix, part) for prefix in {sys.prefix, sys.base_prefix} for part in parts]
    paths += [each for each in sys.path if each.endswith(("site-packages", "dist-packages"))]
    return [os.path.realpath(each) for each in paths]


def environment(home: str, python: str) -> dict[str, str]:
    """All the variables that a sandbox starts with."""
    kept = {name: os.environ[name] for name in ("TZ", "LD_LIBRARY_PATH") if name in os.environ}
    return kept | {
        "PATH": os.pathsep.join([os.path.dirname(python), os.environ.get("PATH", os.defpath)]),
        "HOME": home,
        "TMPDIR": home,
        "LANG": "C.UTF-8",
        "NO_COLOR": "1",
        "GIT_CONFIG_NOSYSTEM": "1",
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        # Names are looked up over TCP, and as they are written, so that a `Dialer` can answer.
        "RES_OPTIONS": "use-vc ndots:0",
        # Numeric libraries start threads on import, and a process that forks must have only one.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
