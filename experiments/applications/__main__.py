"""Finds each application's prompts, takes it to a verdict and a diff, applies that, and scores the result.

python -m experiments.applications [--only NAME...] [--find-only]
"""

import argparse
import json
import posixpath
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from experiments.applications import script, truth
from experiments.applications.projects import APPLICATIONS, EVAL_FILE, NO_TELEMETRY, Application
from experiments.overhead.trial import environment
from experiments.results import Row, publish, table
from optimizer.testing import ScriptedServer

ROLLOUTS = 90


def optimize(project: Path, env: dict[str, str], *arguments: str) -> str:
    command = [sys.executable, "-m", "optimizer", *arguments]
    return subprocess.check_output(command, cwd=project, env=env, text=True)


@contextmanager
def installed(application: Application) -> Iterator[tuple[Path, dict[str, str], tuple[str, ...]]]:
    """A fresh copy of the project, with the variables and the flags that our commands need there."""
    application.install()
    with tempfile.TemporaryDirectory() as folder, ScriptedServer(script.model) as model:
        project = Path(folder, application.name)
        application.write_project(project)
        env = environment() | model.env | NO_TELEMETRY | {"OPTIMIZE_TRACKING": "off"}
        yield project, env, (EVAL_FILE, "--python", str(application.environment), "--workers", "2", "--json")


def find(application: Application) -> Row:
    """With no marker left in the eval file, against what is truly sent."""
    with installed(application) as (project, env, flags):
        program = project / EVAL_FILE
        program.write_text(re.sub(r"optimize\(File\(.*", "", program.read_text()))
        sent = truth.sent_strings(application, project)
        found = json.loads(optimize(project, env, "targets", *flags, "--find"))
        unchecked = json.loads(optimize(project, env, "targets", *flags, "--find", "--max-rollouts", "1"))
        program.write_text("\n".join([program.read_text(), *(text["marker"] for text in found["sent"])]))
        pasted = json.loads(optimize(project, env, "targets", EVAL_FILE, "--json"))["targets"]
    if [target["value"] for target in pasted] != [text["value"] for text in found["sent"]]:
        raise SystemExit(f"Pasted into {application.name}'s eval file, the markers name other texts.")
    listed = _places(found)
    return {
        "Sent": sent.total(),
        "Listed": listed.total(),
        "Missed": ", ".join(f"{file}:{line}" for file, line in sent - listed) or 0,
        "Listed, not sent": ", ".join(f"{file}:{line}" for file, line in listed - sent) or 0,
        "Rollouts": found["usage"]["rollouts"],
        "Listed, not sent, by matching alone": (_places(unchecked) - sent).total(),
    }


def _places(found: Row) -> Counter[truth.Place]:
    return Counter((posixpath.normpath(f"evals/{text['file']}"), text["line"]) for text in found["sent"])


def measure(application: Application) -> Row:
    with installed(application) as (project, env, flags):
        packages = application.packages()
        began = time.monotonic()
        result: Row = json.loads(optimize(project, env, "run", *flags, "--max-rollouts", str(ROLLOUTS)))
        seconds = time.monotonic() - began
        diff = optimize(project, env, "show", result["run_id"], "--diff")
        subprocess.run(["git", "apply"], input=diff, cwd=project, text=True, check=True)
        patched = json.loads(optimize(project, env, "eval", *flags))
    if application.packages() != packages:
        raise SystemExit(f"The run changed the packages in {application.environment}.")
    return result | {"packages": len(packages), "seconds": seconds, "diff": diff, "patched": patched["score"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=APPLICATIONS, default=list(APPLICATIONS))
    parser.add_argument("--find-only", action="store_true")
    arguments = parser.parse_args()
    found = {name: find(APPLICATIONS[name]) for name in arguments.only}
    header = ["Application", *next(iter(found.values()))]
    counts = {name: row["Listed"] for name, row in found.items()}
    publish("found", table(header, [[name, *row.values()] for name, row in found.items()]), counts)
    if any(row["Missed"] or row["Listed, not sent"] for row in found.values()):
        raise SystemExit("`targets --find` is wrong.")
    if not arguments.find_only:
        report({name: measure(APPLICATIONS[name]) for name in arguments.only})


def report(rows: dict[str, Row]) -> None:
    lines = [
        [
            f"{name} {APPLICATIONS[name].version}",
            row["packages"],
            row["verdict"],
            f"{row['baseline']['score']:.0%}",
            f"{row['patched']:.0%}",
            row["usage"]["rollouts"],
            f"{row['seconds']:.0f}",
        ]
        for name, row in rows.items()
    ]
    header = ["Application", "Packages", "Verdict", "Baseline", "With the diff", "Rollouts", "Seconds"]
    diffs = "".join(f"\n```diff\n{row['diff']}```\n" for row in rows.values())
    publish(
        "applications", table(header, lines) + diffs, {name: row["patched"] for name, row in rows.items()}
    )


if __name__ == "__main__":
    main()
