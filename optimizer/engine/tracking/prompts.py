"""Puts a run's baseline and winner in MLflow's prompt registry."""

import json
import re
from typing import Any

from optimizer.core.values import Target
from optimizer.engine.journal.events import Result, Started
from optimizer.engine.journal.home import Home
from optimizer.engine.tracking.family import Family
from optimizer.engine.tracking.names import Names, aliased
from optimizer.engine.tracking.runs import Run
from optimizer.engine.tracking.traces import storable

_EXPERIMENTS = "_mlflow_experiment_ids"
_ALIASES = {"improved": "champion", "cheaper": "cheapest"}


def register(
    client: Any, home: Home, family: Family, started: Started, result: Result, at: float, *, stands: bool
) -> None:
    """Give each text of the baseline and the winner a version, linked to its candidate's run.

    `at` is the time of the verdict, which `stands` until a resume sets it aside.
    """
    names = Names(client, home, started, family.experiment)
    versions: dict[int, list[dict[str, str]]] = {0: [], result.winner.candidate: []}
    contenders = {result.winner.candidate: result.winner, 0: result.baseline}
    for target in (target for target in started.targets if target.kind == "text"):
        prompt = names.claim(target, template(target, target.value))
        name, listed = prompt.name, prompt.tags.get(_EXPERIMENTS, ",")
        if f",{family.experiment}," not in listed:
            client.set_prompt_tag(name, _EXPERIMENTS, f"{listed}{family.experiment},")
        for candidate, contender in sorted(contenders.items()):
            role = f"Winner ({result.verdict})" if candidate else "Baseline"
            model = f", for {contender.model}" if contender.model else ""
            text = template(target, contender.values.get(target.name, target.value))
            version = _ensure_version(client, name, text, f"{role} of run {started.run_id}{model}")
            versions[candidate].append({"name": name, "version": version})
        if alias_name := _ALIASES.get(result.verdict or ""):
            alias = _Alias(client, name, alias_name)
            if stands:
                alias.award(at, versions[result.winner.candidate][-1]["version"])
            else:
                alias.withdraw(at, baseline=versions[0][-1]["version"])
    family.parent.tag({"prompts": ", ".join(version["name"] for version in versions[0]) or None})
    _link(client, family.parent, [version for linked in versions.values() for version in linked])
    for id, linked in versions.items():
        if id in family.children:
            _link(client, family.children[id], linked)


class _Alias:
    """It names the winner of the newest verdict that stands. The prompt's tags remember the ones before."""

    def __init__(self, client: Any, prompt: str, name: str) -> None:
        self._client, self._prompt, self._name = client, prompt, name
        tags = client.get_prompt(prompt).tags
        self._since = float(tags.get(f"{name}_since", 0))
        self._version = aliased(client, prompt, name)
        prefix = f"{name}_before_"
        self._before = {float(tag.removeprefix(prefix)): tags[tag] for tag in tags if tag.startswith(prefix)}
        """Each version that the alias has been won by and has left, by the time of its verdict."""

    def award(self, at: float, version: str) -> None:
        if at < self._since:  # An old run that is synced late.
            self._remember(at, version)
            return
        if self._version and at > self._since:
            self._remember(self._since, self._version)
        self._point(at, version)

    def withdraw(self, at: float, baseline: str) -> None:
        """With no earlier winner it goes to the baseline, since applications load it."""
        if self._before.pop(at, None):
            self._client.delete_prompt_tag(self._prompt, f"{self._name}_before_{at!r}")
        if at == self._since:
            earlier = max(self._before, default=0.0)
            self._point(earlier, self._before.get(earlier, baseline))

    def _remember(self, at: float, version: str) -> None:
        self._client.set_prompt_tag(self._prompt, f"{self._name}_before_{at!r}", version)

    def _point(self, at: float, version: str) -> None:
        self._client.set_prompt_alias(self._prompt, self._name, int(version))
        self._client.set_prompt_tag(self._prompt, f"{self._name}_since", repr(at))


def _link(client: Any, run: Run, versions: list[dict[str, str]]) -> None:
    # The client's own call for this looks for the run in the global store, whichever store the client has.
    unique = list({json.dumps(version): version for version in versions}.values())
    if unique and not run.deleted:
        client.set_tag(run.id, "mlflow.linkedPrompts", json.dumps(unique))


def template(target: Target, text: str) -> str:
    """Python's `{field}` becomes MLflow's `{{field}}`, and an escaped brace becomes the brace."""

    def convert(match: re.Match[str]) -> str:
        return "{{" + match[1] + "}}" if match[1] else match[0][0]

    if target.template and not target.jinja:
        text = re.sub(r"\{\{|\}\}|\{([A-Za-z_][\w.]*)\}", convert, text)
    return storable(text, 100_000)


def _ensure_version(client: Any, name: str, text: str, description: str) -> str:
    """A text has one version, however many runs start from it or find it."""
    token = None
    while True:
        page = client.search_prompt_versions(name, page_token=token)
        for version in page:
            if version.template == text:
                return str(version.version)
        if not (token := page.token):
            return str(client.create_prompt_version(name, text, description).version)
