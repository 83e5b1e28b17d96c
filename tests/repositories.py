"""Small git repositories."""

import os
import subprocess

SETTINGS = ("user.name=Test", "user.email=test@example.com", "protocol.file.allow=always")


def git(folder, *arguments):
    settings = [word for setting in SETTINGS for word in ("-c", setting)]
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_MERGE_AUTOEDIT": "no"}
    command = ["git", *settings, *map(str, arguments)]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, files=None):
    """Commit all that is there, with these files. Returns the commit."""
    write(folder, files or {})
    if not (folder / ".git").exists():
        git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--message=Change")
    return git(folder, "rev-parse", "HEAD")


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
