"""A system call filter for what Landlock leaves open. Calls that need a look go to the supervisor."""

import ctypes
import errno
import os
import signal
import socket
import struct
from functools import cache
from typing import Literal

from optimizer.sandbox.linux.landlock import syscall

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_TABLE = """
    add_key 248 217  bind 49 200  bpf 321 280  capset 126 91  chmod 90 -  chown 92 -  clone 56 220
    clone3 435 435  connect 42 203  fchmod 91 52  fchmodat 268 53  fchown 93 55  fchownat 260 54  fork 57 -
    fremovexattr 199 16  fsetxattr 190 7  futimesat 261 -  io_uring_setup 425 425  ioctl 16 29
    ioprio_set 251 30  keyctl 250 219  kill 62 129  lchown 94 -  listen 50 201  lremovexattr 198 15
    lsetxattr 189 6  mq_open 240 180  mq_unlink 241 181  msgctl 71 187  msgget 68 186  msgrcv 70 188
    msgsnd 69 189  open 2 -  openat 257 56  openat2 437 437  perf_event_open 298 241
    pidfd_send_signal 424 424  prctl 157 167  prlimit64 302 261  ptrace 101 117  removexattr 197 14
    request_key 249 218  rt_sigaction 13 134  rt_sigqueueinfo 129 138  rt_tgsigqueueinfo 297 240
    sched_setaffinity 203 122  sched_setattr 314 274  sched_setscheduler 144 119  seccomp 317 277
    semctl 66 191  semget 64 190  semop 65 193  semtimedop 220 192  sendmmsg 307 269  sendmsg 46 211
    sendto 44 206  setns 308 268  setpriority 141 140  setxattr 188 5  shmat 30 196  shmctl 31 195
    shmget 29 194  socket 41 198  socketpair 53 199  syslog 103 116  tgkill 234 131  tkill 200 130
    truncate 76 45  unshare 272 97  userfaultfd 323 282  utime 132 -  utimensat 280 88  utimes 235 -
    vfork 58 -  mount 165 40  pidfd_getfd 438 438
"""
_NEWEST = 451
"""Later calls answer as on an older kernel, since some of them change a file's metadata."""

_FORBIDDEN = """add_key bpf ioprio_set keyctl mq_open mq_unlink msgctl msgget msgrcv msgsnd perf_event_open
    ptrace request_key semctl semget semop semtimedop setns shmat shmctl shmget syslog unshare userfaultfd"""
_ABSENT = "clone3 futimesat io_uring_setup openat2"
_XATTRS = "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"
METADATA = (
    "chmod",
    "fchmod",
    "fchmodat",
    "chown",
    "lchown",
    "fchown",
    "fchownat",
    "utime",
    "utimes",
    "utimensat",
)
SIGNALS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
# TIOCSTI, TIOCLINUX, FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR.
_IOCTLS = (0x5412, 0x541C, 0x40086602, 0x401C5820)
_CLONE_PARENT_OR_NAMESPACE, _MSG_FASTOPEN = 0x7E028000, 0x20000000
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 36, 38

Network = Literal["none", "gateway", "own"]
NETWORKS: tuple[Network, ...] = ("none", "gateway", "own")
Code = list[tuple[int, int, int, int]]
_LOAD, _AND, _EQUAL, _ABOVE, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x06
_ALLOW: Code = [(_RETURN, 0, 0, 0x7FFF0000)]
_ASK: Code = [(_RETURN, 0, 0, 0x7FC00000)]


@cache
def numbers() -> dict[str, int]:
    """System call numbers on this machine. Empty on a processor that the table lacks."""
    if os.uname().machine not in _ARCHITECTURES or ctypes.sizeof(ctypes.c_void_p) != 8:
        return {}
    column, words = _ARCHITECTURES[os.uname().machine][0], _TABLE.split()
    return {name: int(n) for name, n in zip(words[::3], words[1 + column :: 3], strict=True) if n != "-"}


def _fail(code: int) -> Code:
    return [(_RETURN, 0, 0, 0x50000 | code)]


def _if(argument: int, values: tuple[int, ...], then: Code, otherwise: Code, mask: int = 0) -> Code:
    code = [(_LOAD, 0, 0, 16 + 8 * argument)] + ([(_AND, 0, 0, mask)] if mask else [])
    code += [(_EQUAL, len(values) - i - 1 + len(otherwise), 0, each) for i, each in enumerate(values)]
    return code + otherwise + then


def _rules(abi: int, supervised: bool, network: Network) -> dict[str, Code]:
    denied, forbidden = _fail(errno.EACCES), _fail(errno.EPERM)
    ask = _ASK if supervised else _ALLOW
    rules = dict.fromkeys(_FORBIDDEN.split(), forbidden)
    rules |= dict.fromkeys(_ABSENT.split(), _fail(errno.ENOSYS))
    rules |= dict.fromkeys(_XATTRS.split(), _fail(errno.ENOTSUP))
    # With nobody to check the path, these do nothing, so that copying a file still works.
    rules |= dict.fromkeys(METADATA, _ASK if supervised else _fail(0))
    tcp = _if(1, (socket.SOCK_STREAM,), _if(2, (0, socket.IPPROTO_TCP), _ALLOW, denied), denied, mask=0xF)
    udp = _if(1, (socket.SOCK_DGRAM,), _if(2, (0, socket.IPPROTO_UDP), _ALLOW, denied), denied, mask=0xF)
    rules |= {
        "socket": _if(0, (socket.AF_INET, socket.AF_INET6), tcp, denied),
        # One end of a datagram pair could send to any path.
        "socketpair": _if(1, (socket.SOCK_STREAM, socket.SOCK_SEQPACKET), _ALLOW, denied, mask=0xF),
        "connect": denied if network == "none" else ask,
        "bind": denied,
        "listen": denied,
        "clone": _if(0, (0,), ask, forbidden, mask=_CLONE_PARENT_OR_NAMESPACE),
        "fork": ask,
        "vfork": ask,
        "rt_sigaction": _if(0, (signal.SIGCHLD,), ask, _ALLOW),
        "ioctl": _if(1, _IOCTLS, forbidden, _ALLOW),
        "prctl": _if(0, (PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER), forbidden, _ALLOW),
        "setpriority": _if(0, (os.PRIO_PROCESS,), _if(1, (0,), _ALLOW, forbidden), forbidden),
    }
    if network == "gateway" and supervised:
        rules |= {"bind": _ASK, "listen": _ASK}
    if network == "own":
        # Files are in no network, so the supervisor checks each connection to a Unix socket's path.
        internet = _if(1, (socket.SOCK_STREAM,), tcp, udp, mask=0xF)
        unix = _if(0, (socket.AF_UNIX,), rules["socketpair"], denied)
        rules["socket"] = _if(0, (socket.AF_INET, socket.AF_INET6), internet, unix)
        rules |= {"bind": _ALLOW, "listen": ask}
    for name in ("prlimit64", "sched_setaffinity", "sched_setattr", "sched_setscheduler"):
        rules[name] = _if(0, (0,), _ALLOW, forbidden)
    for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
        rules[name] = _if(flags, (0,), _ALLOW, denied, mask=_MSG_FASTOPEN)
    if abi < 6:
        rules |= dict.fromkeys(SIGNALS, _ASK if supervised else forbidden)
        rules["pidfd_send_signal"] = _fail(errno.ENOSYS)
    if abi < 3:
        rules["truncate"] = denied
        for name, flags in (("open", 1), ("openat", 2)):
            rules[name] = _if(flags, (os.O_TRUNC, os.O_TRUNC | 3), denied, _ALLOW, mask=os.O_TRUNC | 3)
    return rules


def _search(cases: list[tuple[int, Code]]) -> Code:
    """A binary search, since the kernel runs the filter on every call number when it installs it."""
    if len(cases) > 6:
        half = len(cases) // 2
        low = _search(cases[:half])
        return [(_ABOVE, len(low), 0, cases[half - 1][0]), *low, *_search(cases[half:])]
    return [step for number, code in cases for step in ((_EQUAL, 0, len(code), number), *code)] + _ALLOW


@cache
def program(abi: int, supervised: bool, network: Network) -> bytes:
    rules = _rules(abi, supervised, network)
    code = [(_LOAD, 0, 0, 4), (_EQUAL, 1, 0, _ARCHITECTURES[os.uname().machine][1]), *_fail(errno.ENOSYS)]
    code += [(_LOAD, 0, 0, 0), (_ABOVE, 0, 1, _NEWEST), *_fail(errno.ENOSYS)]
    code += _search(sorted((numbers()[name], rule) for name, rule in rules.items() if name in numbers()))
    return b"".join(struct.pack("=HBBI", *each) for each in code)


def install(code: bytes, supervised: bool) -> int | None:
    """Filter this thread. Returns the descriptor on which a supervisor hears its calls."""
    header = struct.pack("HP", len(code) // 8, ctypes.cast(ctypes.c_char_p(code), ctypes.c_void_p).value)
    if not supervised:
        syscall(numbers()["seccomp"], 1, 0, header)
        return None
    listener, uninterrupted = 8, 32
    try:
        return syscall(numbers()["seccomp"], 1, listener | uninterrupted, header)
    except OSError:  # The second flag is from Linux 5.19.
        return syscall(numbers()["seccomp"], 1, listener, header)
