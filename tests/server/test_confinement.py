"""What a job cannot do once it runs. The files that it is kept from are the test's own."""

import json

import pytest

from tests.rig import PROGRAM, TOKEN, Server, submission

TASKS = 'tasks = [Task("pear", "PEAR")]'
KINDS = pytest.mark.parametrize("kind", ["optimization", "agent"])


def replies(server, id):
    return "".join(
        server.request("GET", f"/v1/jobs/{id}{part}").text for part in ("", "/events", "/result", "/report")
    )


@KINDS
def test_import_main_and_metric_are_sandboxed_and_see_only_what_is_granted(
    server, scripted, granted, tmp_path, kind
):
    (tmp_path / "private.txt").write_text("the operator's diary")
    program = f"""
import os
from optimizer import Access, Score, llm, optimize
access = Access(env=["REGION"], folders=[{str(granted)!r}, "data"], hosts=["a.allowed.invalid"])
system = optimize("Repeat the word.")

def look():
    seen = [str(dict(os.environ))]
    data = os.path.join(os.path.dirname(__file__), "data", "own.txt")
    for path in ({str(tmp_path / "private.txt")!r}, {str(granted / "note.txt")!r}, data):
        try:
            seen.append(open(path).read())
        except OSError:
            seen.append("denied")
    try:
        open({str(tmp_path / "written")!r}, "w").close()
    except OSError:
        pass
    return seen

at_import = look()

def main(task):
    return [at_import, look(), llm("x", system=system)]

def metric(task, rollout):
    return Score(1, str(look()))
"""
    body = submission(program, kind=kind)
    body["files"]["data/own.txt"] = "uploaded data"
    job = server.ended(server.submit(body))
    assert job["status"] == "finished", job
    shown = replies(server, job["id"])
    assert all(each in shown for each in ("denied", "shared note", "uploaded data", "'REGION': 'north'"))
    kept = [
        server.log,
        *(server.home / "jobs" / job["id"]).glob("log"),
        *(server.home / "runs" / job["id"]).glob("*.*"),
    ]
    shown += "".join(each.read_text(errors="replace") for each in kept)
    assert not any(each in shown for each in ("diary", scripted.key, TOKEN))
    assert not (tmp_path / "written").exists()


@KINDS
@pytest.mark.parametrize("way", ["task file", "files", "column"])
def test_a_path_that_the_program_computes_cannot_leave_the_upload(server, tmp_path, kind, way):
    (tmp_path / "t.csv").write_text("input,expected\nthe operator's diary,x\n")
    tasks = {
        "task file": f"tasks = {str(tmp_path)!r} + '/t.csv'",
        "files": f"tasks = [Task(files={str(tmp_path)!r} + '')]",
        "column": "tasks = 'own.csv'",
    }
    body = submission(PROGRAM.replace(TASKS, tasks[way]), kind=kind)
    body["files"]["own.csv"] = f"input,files\npear,{tmp_path}\n"
    job = server.ended(server.submit(body))
    assert job["status"] == "failed"
    assert "outside" in job["error"]
    assert "diary" not in replies(server, job["id"])


@pytest.fixture(scope="module")
def strict_server(tmp_path_factory, scripted):
    """It has no default model, and keys for providers that it allows nobody."""
    environment = scripted.env | {"OPTIMIZE_MODEL": "", "HF_HUB_OFFLINE": "1"}
    environment |= dict.fromkeys(
        ["ANTHROPIC_BASE_URL", "GEMINI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"], scripted.url
    )
    environment |= dict.fromkeys(["ANTHROPIC_API_KEY", "GEMINI_API_KEY"], scripted.key)
    with Server(tmp_path_factory.mktemp("strict"), environment, "--allow-model", "openai/cheap") as server:
        yield server


def test_a_model_name_that_the_program_computes_is_checked_too(strict_server, scripted):
    program = "from optimizer import llm\ndef main(task): return llm('x', model='open' + 'ai/costly')"
    job = strict_server.ended(strict_server.submit(submission(program, kind="agent")))
    unnamed = strict_server.ended(strict_server.submit(submission(kind="agent")))
    assert '"local" is not allowed' in unnamed["error"]
    assert job["status"] == "failed"
    assert "openai/costly" in job["error"]
    assert not any(each["model"] == "costly" for each in scripted.requests)


SDK_CALL = """
import json, os, urllib.request

def main(task):
    path, body = json.loads(task.input)
    gateway = os.environ["OPENAI_BASE_URL"].removesuffix("/v1")
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(gateway + path, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))
"""
HELLO = [{"role": "user", "content": "Hello."}]
SDK_CALLS = {
    "anthropic/costly": ("/v1/messages", {"model": "anthropic/costly", "max_tokens": 9, "messages": HELLO}),
    "anthropic/counted": ("/v1/messages/count_tokens", {"model": "anthropic/counted", "messages": HELLO}),
    "gemini/costly": (
        "/v1beta/models/gemini/costly:generateContent",
        {"contents": [{"parts": [{"text": "Hello."}]}]},
    ),
    "gemini/vectors": (
        "/v1beta/models/gemini/vectors:embedContent",
        {"content": {"parts": [{"text": "Hello."}]}},
    ),
    "openai/vectors": ("/v1/embeddings", {"model": "openai/vectors", "input": "Hello."}),
    "openai/costly": ("/v1/responses", {"model": "openai/costly", "input": "Hello."}),
}


def test_allow_model_covers_the_sdks_routes_and_embeddings(strict_server):
    def called(path, body):
        return strict_server.submit(submission(SDK_CALL, kind="agent", input=json.dumps([path, body])))

    refused = {name: called(*call) for name, call in SDK_CALLS.items()}
    allowed = called("/v1/embeddings", {"model": "openai/cheap", "input": "Hello."})
    for name, id in refused.items():
        assert f'The model "{name}" is not allowed' in strict_server.ended(id)["error"]
    assert strict_server.ended(allowed)["status"] == "finished"
