import json

from tests.quiz import cli

PROGRAM = 'tasks = "tickets.csv"\n\n\ndef main(task):\n    raise SystemExit("main must not run")\n'
TICKETS = [
    ("Zażółć gęślą jaźń, proszę o zwrot pieniędzy", "zwrot"),
    ("Gdzie jest moja paczka? Śledzenie nie działa", "dostawa"),
    ("Towar przyszedł uszkodzony, żądam zwrotu", "zwrot"),
    ("Kurier się spóźnia już trzeci dzień", "dostawa"),
    ("Chcę oddać buty, bo są za małe", "zwrot"),
    ("Chcę oddać buty, bo są za małe", "zwrot"),
]


def project(folder):
    (folder / "program.py").write_text(PROGRAM)
    rows = "".join(f"{text};{label};{number}\r\n" for number, (text, label) in enumerate(TICKETS))
    (folder / "tickets.csv").write_bytes(f"text;label;row\r\n{rows}".encode("cp1250"))


def test_it_shows_the_columns_rows_labels_and_duplicates_without_a_model_metric_or_target(tmp_path):
    project(tmp_path)
    shown = cli("tasks", "program.py", cwd=tmp_path)
    assert shown.returncode == 0, shown.stderr
    for expected in (
        "6 tasks: 6 with an expected answer, 1 duplicate.",
        'task.expected is from "label".',
        '2 labels: "zwrot" 4, "dostawa" 2.',
        TICKETS[0][0],
        "1250",
    ):
        assert expected in shown.stdout
    assert TICKETS[3][0] not in shown.stdout
    assert not (tmp_path / ".optimize" / "runs").exists()


def test_letters_that_the_terminal_lacks_are_escaped(tmp_path, monkeypatch):
    project(tmp_path)
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert r"prosz\u0119 o zwrot" in cli("tasks", "program.py", cwd=tmp_path).stdout


def test_it_takes_the_flags_of_a_run_and_prints_json(tmp_path):
    project(tmp_path)
    flags = ("--input-column", "text,row", "--expected-column", "label", "--rows", 1, "--json")
    found = json.loads(cli("tasks", "program.py", *flags, cwd=tmp_path).stdout)
    assert found["columns"] == {"input": ["text", "row"], "expected": ["label"], "metadata": []}
    assert (found["count"], found["duplicates"]) == (6, 0)
    assert [task["input"] for task in found["tasks"]] == [{"text": TICKETS[0][0], "row": "0"}]
