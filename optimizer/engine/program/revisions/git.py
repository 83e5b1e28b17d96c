"""Reads a git repository's history. Its checkout, index and refs are never written."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from optimizer.core.errors import UsageError

_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
"""A hook is started with these, and they would turn every command on the user's repository."""
_OFF = ("core.fsmonitor", "core.sparseCheckout", "core.splitIndex", "submodule.recurse")
_SUBMODULE = "160000"


class GitFailed(UsageError):
    """The message is git's own."""


@dataclass(frozen=True)
class Repository:
    top: Path

    @classmethod
    def holding(cls, file: Path) -> "Repository":
        try:
            return cls(Path(_git(file.parent, "rev-parse", "--show-toplevel")).resolve())
        except GitFailed as error:
            raise UsageError(
                f"--base needs {file} to be in a git repository, and git says: {error}\n"
                "Without one, compare two copies of the project: optimize compare OLD/eval.py NEW/eval.py"
            ) from None

    def commit(self, ref: str) -> str:
        try:
            return _git(self.top, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        except GitFailed:
            mend = "Name a branch, a tag or a commit, or get it with `git fetch`."
            if _git(self.top, "rev-parse", "--is-shallow-repository") == "true":
                mend = (
                    "It is a shallow clone, which lacks older commits and other branches. Fetch more: with "
                    "actions/checkout, `fetch-depth: 2` gives HEAD^, and `fetch-depth: 0` gives origin/main."
                )
            raise UsageError(f"The repository at {self.top} has no revision {ref!r}. {mend}") from None

    def export(self, commit: str, folder: Path) -> None:
        """Check the commit out there, with an index of its own, which tells what it tracks."""
        folder.mkdir(parents=True, exist_ok=True)
        hashes = _git(self.top, "rev-parse", "--show-object-format")
        _git(folder, "init", "--template=", f"--object-format={hashes}")
        index = str(folder / ".git/index")
        _git(self.top, f"--work-tree={folder}", "read-tree", "--reset", "-u", commit, GIT_INDEX_FILE=index)
        for entry in _listed(folder, "ls-files", "--stage"):
            about, name = entry.split("\t", 1)
            mode, pinned, _ = about.split()
            if mode == _SUBMODULE and (self.top / name / ".git").exists():
                submodule = Repository(self.top / name)
                submodule.export(submodule.commit(pinned), folder / name)

    def changed(self, commit: str) -> list[Path]:
        """The tracked files that may differ from the commit's. Some were only touched."""
        return [self.top / name for name in _listed(self.top, "diff-index", "--name-only", commit, "--")]

    def former_path(self, file: Path, commit: str) -> Path:
        """Where a file lay then, if git can tell that it has moved."""
        moves = _listed(self.top, "diff-index", "--name-status", "-M", "--diff-filter=R", commit, "--")
        former = {self.top / new: self.top / old for old, new in zip(moves[1::3], moves[2::3], strict=True)}
        return former.get(file, file)

    def ignored(self, paths: list[Path]) -> list[Path]:
        """The files at or below these paths that no commit holds, because git ignores them."""
        names = [f":(literal){path}" for path in paths if path.is_relative_to(self.top)]
        if not names:
            return []
        found = _listed(self.top, "ls-files", "--others", "--ignored", "--exclude-standard", "--", *names)
        return [self.top / name for name in found]


def _listed(folder: Path, command: str, *arguments: str) -> list[str]:
    return _git(folder, command, "-z", *arguments).split("\0")[:-1]


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in _LOCATING} | variables
    settings = [word for name in _OFF for word in ("-c", f"{name}=false")]
    try:
        ran = subprocess.run(["git", *settings, *arguments], cwd=folder, env=environment, capture_output=True)
    except FileNotFoundError:
        raise UsageError("--base needs git, and there is none on the PATH. Install it.") from None
    if ran.returncode:
        raise GitFailed(ran.stderr.decode(errors="replace").strip())
    return os.fsdecode(ran.stdout).removesuffix("\n")
