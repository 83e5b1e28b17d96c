"""`pass_rate` on three real libraries with their own suites, fetched as source packages at pinned versions.

python -m experiments.libraries
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

from experiments.environments import source_package
from optimizer import Rollout, Task
from optimizer.core.errors import Notice
from optimizer_metrics import pass_rate

LIBRARIES = {"cachetools": "5.5.2", "sqlparse": "0.5.3", "toolz": "1.0.0"}
"""cachetools has a src/ layout, sqlparse has tests that are expected to fail, and toolz keeps its tests
inside its package. The first two are also installed, in other versions, as dependencies of MLflow."""
BUGS = {
    "cachetools": ("src/cachetools/__init__.py", "move_to_end(key, last=False)", "move_to_end(key)"),
    "sqlparse": ("sqlparse/utils.py", "val = val[1:-1]", "val = val[1:]"),
    "toolz": ("toolz/itertoolz.py", "islice(seq, n, None)", "islice(seq, n + 1, None)"),
}
"""A file, a passage in it, and what replaces that."""


def fetch(name: str) -> Path:
    return source_package(name, LIBRARIES[name])


def plain_pytest(folder: Path) -> str:
    """The control: pytest's own count, with no sandbox, on the folder's code."""
    path = os.pathsep.join([str(folder / "src"), str(folder)])
    env = os.environ | {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    line = [sys.executable, "-B", "-m", "pytest", "-q", "-pno:cacheprovider"]
    ran = subprocess.run(line, cwd=folder, env=env, capture_output=True, text=True, check=False)
    return ran.stdout.splitlines()[-1]


def measure(name: str, scratch: Path) -> bool:
    """Print the library's scores, and return whether they are 1, less than 1, and 1 again."""
    clean, broken = (shutil.copytree(fetch(name), scratch / state) for state in ("clean", "broken"))
    file, right, wrong = BUGS[name]
    (broken / file).write_text((clean / file).read_text().replace(right, wrong))
    print(f"\n{name} {LIBRARIES[name]}")
    shares = []
    for state, given, left in (
        ("untouched", clean, clean),
        ("bug", broken, broken),
        ("fixed", broken, clean),
    ):
        task, rollout = Task(id=name, files=given), Rollout(dir=left)
        with warnings.catch_warnings(record=True, action="always", category=Notice) as notices:
            share = pass_rate(task, rollout)
        started = time.monotonic()
        with warnings.catch_warnings(action="ignore", category=Notice):
            resolved = pass_rate(task, rollout, mode="resolved")
        seconds = time.monotonic() - started
        print(f"  {state}: share {share.value:.4f}, resolved {resolved.value:g}, in {seconds:.1f} s")
        print(f"    {share.feedback.splitlines()[0]} Plain pytest: {plain_pytest(left)}")
        for notice in notices:
            print(f"    Notice: {notice.message}")
        shares.append(share.value)
    return shares[0] == shares[2] == 1 > shares[1]


def main() -> None:
    held = []
    for name in LIBRARIES:
        with tempfile.TemporaryDirectory() as scratch:
            held.append(measure(name, Path(scratch)))
    print(f"\n{sum(held)} of {len(held)} libraries score 1, less than 1, and 1 again.")
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
