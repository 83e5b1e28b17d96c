"""Puts a run's baseline and winner in MLflow's prompt registry."""

import json
import re
from typing import Any

from optimizer.core.values import Target
from optimizer.engine.journal.events import Contender, Result, Started
from optimizer.engine.journal.home import Home
from optimizer.engine.program.targets.examples import whole
from optimizer.engine.tracking.family import Family
from optimizer.engine.tracking.names import Names, aliased
from optimizer.engine.tracking.runs import Run
from optimizer.engine.tracking.traces import storable

_EXPERIMENTS = "_mlflow_experiment_ids"
_LONGEST_DESCRIPTION = 5000
_ALIASES = {"improved": "champion", "cheaper": "cheapest"}


def register(
    client: Any, home: Home, family: Family, started: Started, result: Result, at: float, *, stands: bool
) -> None:
    """Give each text of the baseline and the winner a version, linked to its candidate's run.

    `at` is the time of the final test, whose verdict `stands` until a later one replaces it.
    """
    names = Names(client, home, started, family.experiment)
    versions: dict[int, list[dict[str, str]]] = {0: [], result.winner.candidate: []}
    winner = result.winner
    so_far = iter(family.parent.tags.get("prompts", "").split(", "))
    for target in (target for target in started.targets if target.kind == "text"):
        prompt = names.claim(target, template(target, whole(target, started.targets, {})), next(so_far, None))
        name, listed = prompt.name, prompt.tags.get(_EXPERIMENTS, ",")
        if f",{family.experiment}," not in listed:
            client.set_prompt_tag(name, _EXPERIMENTS, f"{listed}{family.experiment},")
        base_text = template(target, whole(target, started.targets, result.baseline.values))
        baseline = won = _find(client, name, base_text) or client.create_prompt_version(
            name, base_text, _line("Baseline", started, result.baseline)
        )
        tested = result.challenger or winner
        text = template(target, whole(target, started.targets, tested.values))
        line = _line(
            f"Winner ({result.verdict if stands and winner.candidate else 'withdrawn'})", started, tested
        )
        found = _find(client, name, text)
        if winner.candidate:
            won = found or client.create_prompt_version(name, text, line)
        if found and text != base_text:
            _redescribe(client, found, started, line, is_news=bool(stands and winner.candidate))
        for candidate, version in {winner.candidate: won, 0: baseline}.items():
            versions[candidate].append({"name": name, "version": str(version.version)})
        for verdict, alias_name in _ALIASES.items():
            alias = _Alias(client, name, alias_name)
            if stands and result.verdict == verdict:
                alias.award(at, str(won.version))
            else:
                alias.withdraw(at, baseline=str(baseline.version))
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
        if at == self._since and self._version:  # Whoever has moved it since meant to.
            return
        if self._version:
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


def _find(client: Any, name: str, text: str) -> Any:
    """A text has one version, however many runs start from it or find it. None if it has none yet."""
    token = None
    while True:
        page = client.search_prompt_versions(name, page_token=token)
        for version in page:
            if version.template == text:
                return version
        if not (token := page.token):
            return None


def _line(role: str, started: Started, contender: Contender) -> str:
    return f"{role} of run {started.run_id}" + (f", for {contender.model}" if contender.model else "")


def _redescribe(client: Any, version: Any, started: Started, line: str, *, is_news: bool) -> None:
    """Each run that the text has won keeps a line of its own. Only `is_news` adds one."""
    own = re.compile(rf"Winner \(\w+\) of run {re.escape(started.run_id)}(, for .*)?")
    before = (version.commit_message or "").splitlines()
    lines = [line if own.fullmatch(old) else old for old in before]
    if is_news and line not in lines:
        lines.insert(0, line)
    text = "\n".join(lines)
    if lines != before and len(text) <= _LONGEST_DESCRIPTION:
        # The client's own call for this refuses a prompt.
        client._get_registry_client().update_model_version(version.name, version.version, text)
