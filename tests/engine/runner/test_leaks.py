"""What a rollout is handed, or must not find, goes no further."""

import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optimizer import Task
from optimizer.engine.runner.secrets import Secrets

KEY = "Zx9/q+81KpLmw0Tr=&vB3"


def secrets(**declared):
    return Secrets(declared, {}, [b"DEFAULT = 'postgres'"])


@pytest.mark.parametrize(
    "text",
    [
        KEY,
        quote(KEY, safe=""),
        quote(KEY),
        KEY.replace("/", "\\/"),
        KEY.replace("&", "&amp;"),
        KEY.encode().hex(),
        *(base64.b64encode(f"{user}:{KEY}".encode()).decode() for user in ("a", "ab", "abc")),
        KEY[:14],
        KEY[-13:],
    ],
)
def test_a_secret_is_masked_however_it_is_spelled_or_cut(text):
    masking = secrets(SHOP_KEY=KEY)
    masked = masking.mask({"error": [f"GET /?k={text} failed"]})
    assert "[secret:SHOP_KEY" in masked["error"][0] and text[6:18] not in masked["error"][0]
    assert masking.unmask(masked) == {"error": [f"GET /?k={text} failed"]}


@given(st.text(min_size=6), st.lists(st.integers(0, 40) | st.text(max_size=3), max_size=6))
def test_masking_can_be_undone(secret, parts):
    masking = secrets(A_TOKEN=secret)
    text = "".join(secret[:part] if isinstance(part, int) else part for part in parts)
    assert masking.unmask(masking.mask(text)) == text


def test_only_what_is_secret_in_a_setting_is_masked():
    settings = {
        "REGION": "eu-west-1",
        "MAX_TOKENS": "100000",
        "MODEL": "gpt-4o-mini-2024-07-18",
        "DB_PASSWORD": "postgres",
        "DATABASE_URL": "postgresql://shop:p%40ss-word@db.example/orders",
        "HOOK": "https://hooks.example/services/8fK2mQ9xLp4vR7nT1w",
        "ODBC": "Server=db;Pwd=opensesame;",
        "ACCOUNT": "3f2b8c1e-77aa-4c0d-9e21-5b6f0a9d4c11",
    }
    assert secrets(**settings).mask(settings) == settings | {
        "DATABASE_URL": "postgresql://shop:[secret:DATABASE_URL/1]@db.example/orders",
        "HOOK": "https://hooks.example/services/[secret:HOOK]",
        "ODBC": "Server=db;Pwd=[secret:ODBC];",
        "ACCOUNT": "[secret:ACCOUNT]",
    }


LISTING = """\
import json, os
from pathlib import Path
from optimizer import Access, Task
import app

access = Access(project=True, folders={folders})
{tasks}

def main(task):
    return sorted(str(path) for path in Path().rglob("*") if path.is_file() and path.suffix != ".pyc")

def metric(task, rollout):
    return os.path.exists("{read_by_metric}")
"""
ROWS = [[f"Where is my parcel number {number}?", f"depot-{number}"] for number in range(5)]
PRIVATE_KEY = "-----BEGIN " + "PRIVATE KEY-----"
CREDENTIALS = {
    **dict.fromkeys(("prod.env", ".envrc", ".pgpass", ".npmrc", ".git-credentials", "secrets.toml"), "x"),
    "key.pem": PRIVATE_KEY,
    "deploy/account.json": json.dumps({"private_key": PRIVATE_KEY}),
}


def seen(bench_for, files, tasks="tasks = [Task()]", folders=(), read_by_metric="app.py"):
    program = LISTING.format(folders=list(folders), tasks=tasks, read_by_metric=read_by_metric)
    with bench_for(program, {"app.py": "FAQ = 'faq.json'", **files}) as rig:
        rig.runner.hide_tasks(rig.runner.inspect().tasks, None)
        outcome = rig.run(Task())
        assert outcome.score == 1, outcome.feedback
        return set(outcome.output) - {"app.py"}, " ".join(rig.runner.notices)


def test_credential_files_are_left_out_and_named_unless_declared(bench_for):
    harmless = {"ca.pem": "-----BEGIN CERTIFICATE-----", "secrets.example.toml": "", "secrets_page.py": ""}
    files, notices = seen(bench_for, CREDENTIALS | harmless, folders=["key.pem"])
    assert files == {*harmless, "key.pem"}
    assert "look like credentials" in notices and ".envrc" in notices and "key.pem" not in notices


def test_main_cannot_read_the_answers_wherever_the_project_keeps_them(bench_for):
    files = {
        "labels.dat": json.dumps([answer for _, answer in ROWS]),
        "questions.txt": "\n".join(question for question, _ in ROWS),
        "backup.csv": "\n".join(map(",".join, ROWS)),
        "other_eval.py": "from optimizer import Task\ntasks = [Task('a', 'b')]",
        "faq.json": json.dumps(ROWS),
    }
    tasks = (
        "tasks = list(map(Task, open('questions.txt').read().splitlines(), json.load(open('labels.dat'))))"
    )
    files, notices = seen(bench_for, files, tasks, read_by_metric="labels.dat")
    assert files == {"questions.txt", "faq.json"}
    assert "hold the answers, so main runs without them: backup.csv, labels.dat, other_eval.py" in notices


def test_a_module_that_holds_the_tasks_is_gone_once_it_is_imported(bench_for):
    tasks = "from cases import ROWS\ntasks = [Task(*row) for row in ROWS]"
    assert seen(bench_for, {"cases.py": f"ROWS = {ROWS}"}, tasks)[0] == set()
