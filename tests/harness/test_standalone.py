"""A program with none of our dependencies, as `pip install --no-deps` leaves it."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from optimizer import Conversation, OptimizerError, UsageError, llm
from optimizer.harness import standalone
from optimizer.testing import call
from optimizer.tools import read
from tests.paths import ROOT

PROGRAM = '''
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from optimizer import UsageError, llm, optimize
from optimizer.repair import on_copy
from optimizer.tools import mcp, write_function

@dataclass
class Report:
    mood: Literal["good", "bad"]
    counts: dict[str, int]

def stock(items: list[str], shelf: int | None = None) -> dict[str, int]:
    """Count items.

    Args:
        items: Their names.
    """
    return dict.fromkeys(items, 3)

print(llm(optimize("Count."), tools=[stock, write_function.preapprove()], returns=Report))
llm("Greet.", on_text=lambda piece: print(piece, end=""))
for needy in (lambda: llm("Price?", returns=Decimal), lambda: mcp("server"), lambda: on_copy(".", id)):
    try:
        needy()
    except UsageError as error:
        print(str(error).rpartition(" -m ")[2])
'''


def test_a_program_runs_on_the_standard_library_alone(scripted, tmp_path, monkeypatch):
    (tmp_path / "a.py").write_text("def f():\n    return 1\n")
    requests = scripted(
        call("stock", items=["tea"]),
        call("write_function", path="a.py", name="f", code="def f():\n    return 2"),
        '{"mood": "good", "counts": {"tea": 3}}',
        "Hello.\n",
    )
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    ran = subprocess.run([sys.executable, "-S", "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout.splitlines() == [
        "Report(mood='good', counts={'tea': 3})",
        "Hello.",
        "pip install pydantic",
        "pip install --upgrade mcp",
        "pip install pathspec",
    ], ran.stderr
    assert "Their names." in json.dumps(requests[0]["tools"])
    assert (tmp_path / "a.py").read_text() == "def f():\n    return 2\n"


@pytest.fixture
def answering(monkeypatch):
    """An endpoint that gives these statuses and texts in turn, and then "Hi". Returns the requests made."""
    responses, requests = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(body | {"key": self.headers["Authorization"]})
            usual = json.dumps({"choices": [{"message": {"content": "Hi"}}]})
            status, text = responses.pop(0) if responses else (200, usual)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(standalone, "has_engine", lambda: False)
        monkeypatch.setattr(standalone, "_WAITS", (0, 0, 0))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1/")
        monkeypatch.setenv("OPENAI_API_KEY", "sk-hush")
        monkeypatch.setenv("OPTIMIZE_MODEL", "openai/big")
        yield lambda *given: responses.extend(given) or requests
        server.shutdown()


def test_a_passing_fault_is_tried_again(answering):
    requests = answering((429, "Slow down."), (503, "<html>"), (200, '{"choi'))
    assert llm("Hello") == "Hi"
    assert [(request["model"], request["key"]) for request in requests] == [("big", "Bearer sk-hush")] * 4


def test_a_refused_field_is_left_out_or_renamed(answering):
    requests = answering((400, "Use 'max_completion_tokens'."), (400, "Unsupported value: 'temperature'."))
    assert llm("Hello", temperature=0, max_tokens=9) == "Hi"
    assert requests[-1].keys() == {"model", "key", "messages", "max_completion_tokens"}


def test_an_overflow_shortens_the_history(answering):
    chat = Conversation()
    chat.send("One")
    requests = answering((400, '{"error": {"code": "context_length_exceeded"}}'))
    chat.send("Two")
    assert [len(request["messages"]) for request in requests] == [1, 3, 1]


@pytest.mark.parametrize(
    ("status", "tries", "said"), [(401, 1, "OPENAI_API_KEY"), (400, 1, "HTTP 400"), (500, 4, "tried 4 times")]
)
def test_a_lasting_fault_is_explained_without_the_key(answering, status, tries, said):
    requests = answering(*[(status, "No good, sk-hush.")] * 4)
    with pytest.raises(OptimizerError, match=said) as raised:
        llm("Hello")
    assert len(requests) == tries and "hush" not in str(raised.value)


def test_a_missing_name_or_key_is_explained(answering, monkeypatch):
    monkeypatch.delenv("OPTIMIZE_MODEL")
    with pytest.raises(UsageError, match="Set OPTIMIZE_MODEL"):
        llm("Hello")
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(UsageError, match="Set OPENAI_API_KEY"):
        standalone.OpenAICompatible()


@pytest.mark.parametrize(("name", "is_native"), [("qwen3:4b", False), ("llama-70b", True)])
def test_a_name_that_states_a_small_size_gets_the_small_protocol(answering, monkeypatch, name, is_native):
    monkeypatch.setenv("OPTIMIZE_MODEL", name)
    requests = answering()
    llm("Hello", tools=[read])
    assert ("tools" in requests[0]) == is_native


def test_thinking_gets_room_on_top_of_a_limit_as_it_does_under_the_engine(answering, monkeypatch):
    monkeypatch.setattr(standalone, "_thinkers", set())
    choice = {"message": {"content": ""}, "finish_reason": "length"}
    requests = answering((200, json.dumps({"choices": [choice], "usage": {"completion_tokens": 9}})))
    assert [llm("Hello", max_tokens=9) for _ in range(2)] == ["Hi", "Hi"]
    assert [request["max_tokens"] for request in requests] == [9, 16_393, 16_393]
