"""Takes each application to a verdict and a diff, applies that, and scores the result.

python -m experiments.applications [--only NAME...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from experiments.applications import script
from experiments.applications.projects import APPLICATIONS, EVAL_FILE, NO_TELEMETRY, Application
from experiments.overhead.trial import environment
from experiments.results import Row, publish, table
from optimizer.testing import ScriptedServer

ROLLOUTS = 90


def optimize(project: Path, env: dict[str, str], *arguments: str) -> str:
    command = [sys.executable, "-m", "optimizer", *arguments]
    return subprocess.check_output(command, cwd=project, env=env, text=True)


def measure(application: Application) -> Row:
    application.install()
    packages = application.packages()
    with tempfile.TemporaryDirectory() as folder, ScriptedServer(script.model) as model:
        project = Path(folder, application.name)
        application.write_project(project)
        env = environment() | model.env | NO_TELEMETRY | {"OPTIMIZE_TRACKING": "off"}
        flags = EVAL_FILE, "--python", str(application.environment), "--workers", "2", "--json"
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
    rows = {name: measure(APPLICATIONS[name]) for name in parser.parse_args().only}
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
