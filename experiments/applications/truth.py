"""Which of a project's strings reach the model, found without the optimizer's reading, matching or sandbox.

The application runs under its own plain Python, twice. Before the second run, a numbered word is typed into
the source of each string that has words in common with the first run's requests. A string was sent if its
number arrives.
"""

import ast
import json
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.tokens import ScalarToken

from experiments.applications import script
from experiments.applications.projects import EVAL_FILE, NO_TELEMETRY, Application
from optimizer.testing import Reply, ScriptedServer
from tests.paths import ROOT

Place = tuple[str, int]
"""A file of the project, and the line in which a string begins."""
_DRIVER = """
import runpy, sys, types

def stay_on_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", "localhost"):
        raise OSError("offline")

sys.addaudithook(stay_on_loopback)
runpy.run_path(sys.argv[1])["main"](types.SimpleNamespace(input=sys.argv[2]))
"""
_OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "true", "HF_HUB_OFFLINE": "1", "OTEL_SDK_DISABLED": "true"}
_CODE = re.compile(rb"\{%.*?%\}|\{\{.*?\}\}|\{[^{}\n]*\}|\\.")
"""A template's tags and fields, and escapes, into which nothing can be typed."""
_WORD = re.compile(rb"[A-Za-z]{2,}")
_BEFORE_A_SPACE = re.compile(rb'([A-Za-z]+)(?:"?[.,:])?(?= +\W*([A-Za-z]*))')


def sent_strings(application: Application, project: Path) -> Counter[Place]:
    copy = Path(
        shutil.copytree(project, project.with_name("numbered"), ignore=shutil.ignore_patterns("tests"))
    )
    before = _requests(application, copy)
    words = _WORD.findall(re.sub(rb"\\.", b" ", b" ".join(before)))
    known, pairs = set(words), set(pairwise(words))
    places: list[Place] = []
    for path in sorted(path for path in copy.rglob("*") if path.is_file()):
        data = path.read_bytes()
        for start, end in sorted(_strings(path.suffix, data), reverse=True):
            gaps = list(_gaps(data[start:end], known, pairs))
            for gap in reversed(gaps):
                data = data[: start + gap] + b" N%dN" % len(places) + data[start + gap :]
            if gaps:
                places.append((path.relative_to(copy).as_posix(), data.count(b"\n", 0, start) + 1))
        path.write_bytes(data)
    after = _requests(application, copy)
    if len(after) != len(before):
        raise SystemExit(f"With its strings numbered, {application.name} makes other calls.")
    return Counter(places[int(number)] for number in set(re.findall(rb"N(\d+)N", b" ".join(after))))


def _requests(application: Application, project: Path) -> list[bytes]:
    bodies = []

    def model(body: dict[str, Any]) -> str | Reply:
        bodies.append(json.dumps([body["messages"], body["tools"]]).encode())
        return script.model(body)

    folders = (project / "src", ROOT, ROOT / "metrics")
    settings = {
        "PATH": "/usr/bin:/bin",
        "HOME": str(project.parent),
        "PYTHONPATH": ":".join(map(str, folders)),
    }
    command = [
        f"{application.environment}/bin/python",
        "-B",
        "-c",
        _DRIVER,
        EVAL_FILE,
        script.tasks()[0]["input"],
    ]
    with ScriptedServer(model) as server:
        env = settings | server.env | NO_TELEMETRY | _OFFLINE
        subprocess.run(
            command, cwd=project, env=env, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        )
    return bodies


def _strings(suffix: str, data: bytes) -> Iterator[tuple[int, int]]:
    """The bytes at which each string of a file begins and ends."""
    if suffix == ".py":
        yield from _python_strings(data)
    elif suffix == ".json":
        strings = re.finditer(rb'"(?:[^"\\]|\\.)*"(\s*:)?', data)
        yield from (string.span() for string in strings if not string[1])
    elif suffix in (".yaml", ".yml"):
        # With one character for each byte, the scanner counts in bytes.
        for token in YAML(typ="safe", pure=True).scan(re.sub(rb"[\x80-\xff]", b"?", data).decode()):
            if isinstance(token, ScalarToken):
                yield token.start_mark.index, token.end_mark.index
    elif suffix in (".md", ".txt", ".j2", ".jinja"):
        yield 0, len(data)


def _python_strings(data: bytes) -> Iterator[tuple[int, int]]:
    starts = list(accumulate(map(len, data.splitlines(keepends=True)), initial=0))
    try:
        pending: list[ast.AST] = [ast.parse(data)]
    except SyntaxError:  # CrewAI has templates of Python files.
        return
    for node in pending:
        if isinstance(node, ast.JoinedStr) or (
            isinstance(node, ast.Constant) and isinstance(node.value, str)
        ):
            end = starts[(node.end_lineno or 1) - 1] + (node.end_col_offset or 0)
            yield starts[node.lineno - 1] + node.col_offset, end
        else:
            pending += ast.iter_child_nodes(node)


def _gaps(source: bytes, known: set[bytes], pairs: set[tuple[bytes, bytes]]) -> Iterator[int]:
    """In each line, the first space after a word that was sent with the next, or with all of the line."""
    text = _CODE.sub(lambda code: b"  " if code[0] == b"\\n" else b"_" * len(code[0]), source)
    for line in re.finditer(rb".+", text):
        all_known = set(_WORD.findall(line[0])) <= known
        for word in _BEFORE_A_SPACE.finditer(text, *line.span()):
            if all_known or (word[1], word[2]) in pairs:
                yield word.end()
                break
