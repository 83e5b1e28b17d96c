"""One graded run of three tests: `pass_rate` in its sandbox, beside a cold pytest with none."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from experiments.overhead.meter import metered
from experiments.plots import bars
from experiments.results import Ledger, Row, publish, table

DEMO = Path(__file__).parents[2] / "programs" / "demo"
FIXED = "from statistics import median\n"
GRADER = """\
import json, sys, time
from pathlib import Path
from optimizer import Rollout, Task
from optimizer_metrics import pass_rate

times = []
for _ in range(int(sys.argv[2])):
    began = time.monotonic()
    score = pass_rate(Task(files=Path(sys.argv[1])), Rollout(output="", dir=Path.cwd()))
    times.append(time.monotonic() - began)
    assert score.value == 1, score
Path("../times.json").write_text(json.dumps(times))
"""
ARMS = {"ours": "pass_rate, sandboxed", "cold": "pytest, cold", "bare": "pytest, cold, no plugins"}
RUNS = 20


def graded(arm: str) -> Row:
    """Ours is the cost of one more run once the first has warmed the sandbox up."""
    with tempfile.TemporaryDirectory() as name:
        folder = shutil.copytree(DEMO, Path(name) / "work", ignore=shutil.ignore_patterns("__pycache__"))
        (folder / "median.py").write_text(FIXED)
        if arm != "ours":
            env = dict(os.environ) | ({"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} if arm == "bare" else {})
            return metered([sys.executable, "-m", "pytest", "-q"], folder, env)
        one, many = (
            metered([sys.executable, "-c", GRADER, str(DEMO), str(n)], folder) for n in (1, 1 + RUNS)
        )
        first, *later = json.loads((Path(name) / "times.json").read_text())
        return {"seconds": median(later), "cpu": (many["cpu"] - one["cpu"]) / RUNS, "first": first}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--label", default="", help="measure afresh under this name")
    given = parser.parse_args()
    ledger = Ledger("overhead-grading")
    rounds = [
        {arm: ledger.measure(f"{arm}:{given.label}/{repeat}", partial(graded, arm)) for arm in ARMS}
        for repeat in range(given.repeats)
    ]
    wall, cpu = ({arm: 1000 * median(r[arm][m] for r in rounds) for arm in ARMS} for m in ("seconds", "cpu"))
    lines = [
        [label, f"{wall[arm]:.0f}", f"{cpu[arm]:.0f}", *(f"{m['ours'] / m[arm]:.2f} ×" for m in (wall, cpu))]
        for arm, label in ARMS.items()
    ]
    text = table(["Run", "Wall ms", "CPU ms", "Our wall time over it", "Our CPU over it"], lines)
    first = 1000 * median(each["ours"]["first"] for each in rounds)
    text += f"\nOur first run, which starts the sandbox: {first:.0f} ms.\n"
    plot = bars("overhead-grading", "Wall ms for three tests", {ARMS[arm]: v for arm, v in wall.items()})
    publish("overhead-grading", text, {f"{arm}_cpu_ms": v for arm, v in cpu.items()}, [plot])


if __name__ == "__main__":
    main()
