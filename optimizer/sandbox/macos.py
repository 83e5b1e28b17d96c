"""Confinement on macOS: a Seatbelt profile, which nono writes.

It has not been tried on a Mac. By nono 0.16's profile, every Mach service but the keychain's can be looked
up, POSIX shared memory is the whole machine's, and a process that calls `setsid` can outlive its rollout.
"""

import os
from collections.abc import Sequence

from optimizer.core.errors import UsageError
from optimizer.sandbox.policy import DEVICES, OTHERWISE, Policy, inside

ENFORCED = ("seatbelt", "files", "connections", "gateway-port", "signals", "file-size")
"""Not "sockets": nono leaves DNS open, and listening too wherever it opens a port."""


def prepare() -> None:
    try:
        import nono_py
    except ImportError as error:
        raise UsageError(f"No sandbox can start: {error}. Install nono-py. {OTHERWISE}") from None
    if not nono_py.is_supported():
        raise UsageError(f"No sandbox can start: {nono_py.support_info().details}. {OTHERWISE}")


def enter(shared: Sequence[str], layers: Sequence[Policy]) -> None:
    import nono_py

    # Seatbelt profiles do not nest, so the last layer is cut down to the others here.
    *outer, policy = layers
    read, write = ([os.path.realpath(path) for path in paths] for paths in (policy.read, policy.write))
    read = [path for path in read if all(inside(path, layer.read + layer.write) for layer in outer)]
    write = [path for path in write if all(inside(path, layer.write) for layer in outer)]
    rights = nono_py.CapabilitySet()
    modes = nono_py.AccessMode
    for paths, mode in (([*shared, *read], modes.READ), ([*DEVICES, *write], modes.READ_WRITE)):
        for path in filter(os.path.exists, paths):
            (rights.allow_path if os.path.isdir(path) else rights.allow_file)(path, mode)
    rights.block_network()
    if policy.gateway and not outer:
        for port in filter(None, (policy.gateway[1], *policy.local_ports)):  # To nono, 0 is every port.
            rights.allow_localhost_port(port)
    nono_py.apply(rights)
