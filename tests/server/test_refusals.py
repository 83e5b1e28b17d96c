import json

import pytest

from tests.rig import PROGRAM, submission

TASKS = 'tasks = [Task("pear", "PEAR")]'


def with_file(path):
    return submission() | {"files": {"shout.py": PROGRAM, path: ""}}


def with_access(declared):
    return submission(f"from optimizer import Access\naccess = Access({declared})\n{PROGRAM}")


REFUSED = {
    "malformed JSON": ('{"files": ', 422, "not valid JSON"),
    "not an object": ("[]", 422, "body"),
    "bottomless JSON": ("[" * 100_000, 400, "parsing"),
    "no program": ({"files": {}}, 422, "program: Field required"),
    "unknown field": (submission() | {"priority": 1}, 422, "priority: unknown field"),
    "unknown option": (submission(max_rolouts=5), 422, "max_rolouts: unknown option"),
    "option of the wrong type": (submission(max_rollouts="5"), 422, "options.max_rollouts"),
    "option out of range": (submission(max_rollouts=0), 422, "options.max_rollouts"),
    "not a number": (json.dumps(submission(max_cost=float("nan"))), 422, "options.max_cost"),
    "unknown optimizer": (submission(optimizer="best"), 422, "Choose from"),
    "bad price": (submission(price="cheap"), 422, "price"),
    "half a character": (submission(goal="\ud800"), 422, "options.goal"),
    "an agent's option": (submission(input="x"), 422, "is for agents"),
    "too many workers": (submission(workers=10_000), 422, "--max-workers"),
    "sandbox off": (submission(no_sandbox=True), 422, "only the server decides"),
    "a cluster": (submission(ray="127.0.0.1:1"), 422, "only the server decides"),
    "a run's id": (submission(run_id="mine"), 422, "only the server decides"),
    "a folder to work in": (submission(kind="agent", dir="/"), 422, "unknown option"),
    "an endpoint": (submission(base_url="http://127.0.0.1:1"), 422, "unknown option"),
    "a model file": (submission(model="local//srv/x.gguf"), 403, "--allow-model"),
    "a download": (submission(reflection_model="hf/some/repo"), 403, "--allow-model"),
    "a judge": (submission(judge_model="groq/a"), 403, "--allow-model"),
    "a replacement": (submission(model="a=groq/a"), 403, "'groq/a'"),
    "half a replacement": (submission(model="a="), 422, "OLD=NEW"),
    "a provider": (submission(provider="groq"), 403, "options.provider"),
    "a model among choices": (
        submission(f'{PROGRAM}m = optimize("openai/a", choices=["openai/a", "local/x.gguf"])'),
        403,
        "line 14",
    ),
    "a host": (with_access('hosts=["other.invalid"]'), 403, "--allow-host"),
    "a port of an allowed host": (with_access('hosts=["db.allowed.invalid:5432"]'), 403, "--allow-host"),
    "a file of variables": (with_access('env_file=".env"'), 422, "--allow-env"),
    "a project's root": (submission(root="/"), 422, "only the server decides"),
    "a file target above": (
        submission(f'from optimizer import File\n{PROGRAM}optimize(File("../prompt.md"))'),
        422,
        "outside the project",
    ),
    "an optimizer of one's own": (submission(optimizer="mine:Search"), 422, "outside the sandbox"),
    "MLflow's traces": (submission(tasks="mlflow:other"), 422, "cannot read MLflow"),
    "a program's MLflow traces": (
        submission(PROGRAM.replace(TASKS, 'tasks = "mlflow:other"')),
        422,
        "cannot read MLflow",
    ),
    "a model to move to": (submission(move_to="anthropic/large"), 403, "--allow-model"),
    "a model for embeddings": (submission(embedding_model="gemini/vectors"), 403, "--allow-model"),
    "a model to compare with": (submission(kind="comparison", against_model="local"), 403, "--allow-model"),
    "a comparison with nothing": (submission(kind="comparison"), 422, "needs its B"),
    "a B that was not uploaded": (submission(kind="comparison") | {"against": "b.py"}, 422, "not among"),
    "a B for a search": (submission() | {"against": "shout.py"}, 422, "is for comparisons"),
    "a dry run of an agent": (submission(kind="agent", dry_run=True), 422, "is for optimizations"),
    "a variable": (with_access('env=["OPENAI_API_KEY"]'), 403, "--allow-env"),
    "a folder": (with_access('folders=["/srv"]'), 403, "--allow-folder"),
    "a folder above": (with_access('folders=[".."]'), 403, "--allow-folder"),
    "a home folder": (with_access('folders=["~"]'), 403, "--allow-folder"),
    "tasks on the server": (submission(tasks="/srv/tasks.csv"), 422, "is absolute"),
    "tasks not uploaded": (submission(tasks="tasks.csv"), 422, "not among the files"),
    "a program's tasks on the server": (
        submission(PROGRAM.replace(TASKS, 'tasks = "/srv/t.csv"')),
        422,
        "line 5",
    ),
    "a task's files above": (
        submission(PROGRAM.replace(TASKS, 'tasks = [Task(hidden="..")]')),
        422,
        "line 5",
    ),
    "no target": (submission("def main(task): pass"), 422, "has no target"),
    "no main": (submission(PROGRAM.replace("def main", "def other")), 422, "has no main"),
    "a syntax error": (submission("def main(:"), 422, "shout.py, line 1"),
    "bottomless code": (submission("x = " + "-" * 100_000 + "1"), 422, "shout.py"),
    "program not uploaded": (submission() | {"program": "other.py"}, 422, "not among the files"),
    "absolute program": (submission() | {"program": "/shout.py"}, 422, "is absolute"),
    "dots": (with_file("a/../../b"), 422, '".."'),
    "absolute file": (with_file("/tmp/b"), 422, "is absolute"),
    "backslash": (with_file("..\\b"), 422, "backslash"),
    "NUL": (with_file("a\0"), 422, "control character"),
    "long name": (with_file("a" * 300), 422, "too long"),
    "file as folder": (with_file("shout.py/a"), 422, "both a file and a folder"),
    "bad base64": (submission() | {"binary_files": {"a": "?"}}, 422, "base64"),
    "too large": (submission(PROGRAM + "#" * 2**23), 413, "limit of 1 MiB"),
    "too large, of unstated length": ((b" " * 2**16,) * 17, 413, "limit of 1 MiB"),
}


def stored(server):
    return {each["id"] for each in server.request("GET", "/v1/jobs?limit=1000").json["jobs"]}


@pytest.mark.parametrize(("body", "status", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_bad_submission_is_refused_with_its_cause_and_leaves_nothing(server, body, status, cause):
    before = stored(server)
    response = server.request("POST", "/v1/jobs", body)
    assert response.status == status, response.text
    assert cause in response.json["detail"]
    assert "optimize-upload" not in response.text
    assert stored(server) == before
    assert {each.name for each in server.home.glob("jobs/*")} <= before


def test_a_form_is_told_to_be_json(server):
    response = server.request("POST", "/v1/jobs", submission(), {"Content-Type": "text/plain"})
    assert (response.status, "application/json" in response.text) == (422, True)


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer wrong", "Basic rig-token", "Bearer é"])
def test_every_route_but_health_needs_the_token(server, authorization):
    routes = server.request("GET", "/openapi.json").json["paths"] | {"/openapi.json": ["get"]}
    for path, methods in routes.items():
        for method in methods:
            response = server.request(method.upper(), path, "{", {"Authorization": authorization})
            assert response.status == (200 if path == "/health" else 401)
