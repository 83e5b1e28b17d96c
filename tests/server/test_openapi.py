import json
import subprocess
import sys

from tests.rig import TOKEN, Server, submission


def test_schemathesis_finds_no_server_error_and_no_undocumented_reply(tmp_path, scripted):
    with Server(tmp_path / "home", scripted.env, "--allow-model", "openai/scripted") as server:
        asking = "from optimizer import interrupt\ndef main(task): interrupt('send', 'Send?')"
        ids = [server.submit(body) for body in (submission(), submission(asking, kind="agent"))]
        jobs = [server.ended(id) for id in ids]
        # Real ids, or every request for a job would end at a 404.
        (tmp_path / "schemathesis.toml").write_text(f"""
[dictionaries.jobs]
values = {json.dumps(ids)}
[dictionaries.interrupts]
values = ["{jobs[1]["interrupts"][0]["id"]}"]
[parameters]
"path.id" = {{ dictionary = "jobs", probability = 0.8 }}
"path.interrupt_id" = {{ dictionary = "interrupts", probability = 0.5 }}
""")
        checks = (
            "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        )
        command = [
            sys.executable,
            "-m",
            "schemathesis.cli",
            "run",
            f"{server.url}/openapi.json",
            "--checks",
            checks,
        ]
        command += ["-H", f"Authorization: Bearer {TOKEN}", "--max-examples", "25", "--seed", "1"]
        command += [
            "--phases",
            "coverage,fuzzing",
            "--suppress-health-check",
            "all",
            "--request-timeout",
            "120",
        ]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "Tested: 17" in ran.stdout
    assert "Traceback" not in server.log.read_text()
