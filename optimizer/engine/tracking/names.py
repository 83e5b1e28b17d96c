"""What a target is called in MLflow's prompt registry. A name that one program has is never another's."""

import re
import subprocess
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

from optimizer.core.values import Target
from optimizer.engine.journal.events import Started
from optimizer.engine.journal.home import Home
from optimizer.engine.program.targets.project import enclosing_project
from optimizer.engine.tracking.cursor import own_uri, tracking_uri
from optimizer.engine.tracking.runs import fingerprint

_TARGET, _PROGRAM = "optimize.target", "optimize.program"
_LONGEST = 240


class Names:
    def __init__(self, client: Any, home: Home, started: Started, experiment: str) -> None:
        self._client = client
        self._home = home
        self._experiment = experiment
        self._stem = Path(started.program).stem
        self._texts = [target for target in started.targets if target.kind == "text"]
        self._program = identify(Path(started.program), home)

    def claim(self, target: Target, baseline: str, so_far: str | None) -> Any:
        """The target's prompt, made if it is new. It is PROGRAM.TARGET, unless that name is taken.

        A run keeps the name that it has had `so_far`: in a home that has moved, its program looks another.
        """
        if so_far and (prompt := self._client.get_prompt(so_far)) and _PROGRAM in prompt.tags:
            return prompt
        wanted = f"{self._stem}.{target.name}"
        name = self._spelled(wanted)
        if self._is_another_programs(name, baseline):
            name = f"{_plain(wanted)}-{fingerprint(f'{self._program} {wanted}')}"
        if (prompt := self._client.get_prompt(name)) is None:
            try:
                prompt = self._client.create_prompt(name)
            except MlflowException:
                if (prompt := self._client.get_prompt(name)) is None:
                    raise
        for tag, owner in ((_TARGET, wanted), (_PROGRAM, self._program)):
            if tag not in prompt.tags:
                self._client.set_prompt_tag(name, tag, fingerprint(owner))
        return prompt

    def _spelled(self, wanted: str) -> str:
        """MLflow takes only some ASCII in a name, so one that loses characters gains a fingerprint."""
        plain = _plain(wanted)
        marked = f"{plain}-{fingerprint(wanted)}"
        prompt = self._client.get_prompt(plain)
        if prompt is None:
            return plain if plain == wanted else marked
        if _TARGET in prompt.tags:
            return plain if prompt.tags[_TARGET] == fingerprint(wanted) else marked
        # Its users load it by this name, so it stays if it is not shared.
        is_shared = sum(_plain(f"{self._stem}.{other.name}") == plain for other in self._texts) > 1
        return marked if is_shared and plain != wanted else plain

    def _is_another_programs(self, name: str, baseline: str) -> bool:
        prompt = self._client.get_prompt(name)
        if prompt is None:
            return False
        if _PROGRAM in prompt.tags:
            return bool(prompt.tags[_PROGRAM] != fingerprint(self._program))
        # An earlier release made it. It belongs to the program whose winner its users load today.
        run = self._champions_run(name)
        if run is None:
            return False
        program = Path(run["mlflow.source.name"])
        if program.exists():
            return identify(program, self._home) != self._program
        texts = (version.template for version in self._client.search_prompt_versions(name))
        return not self._home.has(run["optimize.run_id"]) and baseline not in texts

    def _champions_run(self, name: str) -> dict[str, str] | None:
        """The tags of the run that an alias of the prompt comes from."""
        for alias in ("champion", "cheapest"):
            if (version := aliased(self._client, name, alias)) is None:
                continue
            condition = (
                f"""tags.`mlflow.linkedPrompts` LIKE '%{{"name": "{name}", "version": "{version}"}}%'"""
                " AND tags.verdict != ''"
            )
            for run in self._client.search_runs([self._experiment], condition, max_results=1):
                return dict(run.data.tags)
        return None


def aliased(client: Any, name: str, alias: str) -> str | None:
    """The version that an alias names."""
    try:
        # The client's own call for this is answered from a cache.
        return str(client._get_registry_client().get_prompt_version_by_alias(name, alias).version)
    except MlflowException as error:
        if error.error_code not in ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST"):
            raise
        return None


def identify(program: Path, home: Home) -> str:
    """What tells a program from others of its name, and stays the same in a moved or cloned project."""
    if tracking_uri(home) == own_uri(home) and program.is_relative_to(home.path.parent):
        return str(program.relative_to(home.path.parent))
    root = enclosing_project(program.parent)
    project = root and (_repository(root) or _package(root))
    return f"{project}:{program.relative_to(root)}" if root and project else str(program)


def _repository(root: Path) -> str | None:
    """The remote's owner and name, which every way to clone it ends with, and the project's place in it."""

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=root, text=True, stderr=subprocess.DEVNULL)

    with suppress(OSError, subprocess.CalledProcessError):
        remote = git("remote", "get-url", "origin").strip().rstrip("/").removesuffix(".git")
        return "/".join([*re.split("[/:]", remote)[-2:], git("rev-parse", "--show-prefix").strip()])
    return None


def _package(root: Path) -> str | None:
    with suppress(OSError, ValueError, KeyError):
        return str(tomllib.loads((root / "pyproject.toml").read_text("utf-8-sig"))["project"]["name"])
    return None


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "_", name)[:_LONGEST]
