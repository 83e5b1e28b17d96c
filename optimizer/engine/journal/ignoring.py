"""Keeps a home out of git, since it holds copies of source and the tasks' answers."""

import os
import re
import subprocess
from fnmatch import fnmatch
from pathlib import Path

from optimizer.core.files import write_file

NAME = ".optimize"
_FILES = (
    "mlflow.db*",
    "mlflow-artifacts",
    "jobs.db*",
    "labels.db*",
    "service-id",
    ".mlflow.db.lock",
    ".prompts.lock",
)
_FOLDERS = ("runs", "jobs", "servers")
"""A user may have folders of these names too, so only our part of each is ignored."""
_PARTS = ("runs/.new-*", "runs/.deleted-*", "jobs/????-??????-????????", "servers/" + "[0-9a-f]" * 16)
_HEADING = b"# Stored by optimize"


def hide_from_git(home: Path) -> None:
    """A home that the user named may hold their files too. Those stay as they are, and git sees them."""
    gitignore = home / ".gitignore"
    if home.name == NAME:
        _add(gitignore, ["*"])
        return
    runs = [f"runs/{journal.parent.name}" for journal in home.glob("runs/[!.]*/journal.db")]
    ours = [*_FILES, *_PARTS, *runs]
    if _is_ours_alone(home):
        _add(gitignore, [f"/{name}" for name in (".gitignore", *ours)])
        return
    command = ["git", "rev-parse", "--git-path", "info/exclude", "--show-prefix"]
    git = subprocess.run(command, cwd=home, capture_output=True, check=False)
    if git.returncode == 0:
        exclude, prefix, *_ = os.fsdecode(git.stdout).split("\n")
        prefix = re.sub(r"[\\*?\[]", r"\\\g<0>", prefix)
        _add(home / exclude, [f"/{prefix}{name}" for name in ours])


def _is_ours_alone(home: Path) -> bool:
    if (home / ".gitignore").exists():
        return (home / ".gitignore").read_bytes().lstrip().startswith(_HEADING)
    return all(any(fnmatch(path.name, name) for name in (*_FILES, *_FOLDERS)) for path in home.iterdir())


def _add(file: Path, patterns: list[str]) -> None:
    text = file.read_bytes() if file.exists() else b""
    if missing := [line for line in (_HEADING, *map(os.fsencode, patterns)) if line not in text.splitlines()]:
        write_file(file, b"\n".join([text, *missing, b""]))
