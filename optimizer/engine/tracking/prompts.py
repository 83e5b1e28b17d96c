"""Puts a run's baseline and winner in MLflow's prompt registry."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

from optimizer.core.values import Target
from optimizer.engine.journal.events import Result, Started
from optimizer.engine.tracking.family import Family
from optimizer.engine.tracking.runs import Run, fingerprint
from optimizer.engine.tracking.traces import storable

_EXPERIMENTS = "_mlflow_experiment_ids"
_OWNER = "optimize.target"
_ALIASES = {"improved": "champion", "cheaper": "cheapest"}
_LONGEST_NAME = 240


def register(client: Any, family: Family, started: Started, result: Result, at: float) -> None:
    """Give each text of the baseline and the winner a version, linked to its candidate's run."""
    versions: dict[int, list[dict[str, str]]] = {0: [], result.winner.candidate: []}
    contenders = {result.winner.candidate: result.winner, 0: result.baseline}
    texts = [target for target in started.targets if target.kind == "text"]
    owners = [f"{Path(started.program).stem}.{target.name}" for target in texts]
    for target, owner in zip(texts, owners, strict=True):
        name = _name(client, owner, owners)
        tags = _ensure_prompt(client, name, owner, family.experiment)
        for candidate, contender in sorted(contenders.items()):
            role = f"Winner ({result.verdict})" if candidate else "Baseline"
            model = f", for {contender.model}" if contender.model else ""
            text = template(target, contender.values.get(target.name, target.value))
            version = _ensure_version(client, name, text, f"{role} of run {started.run_id}{model}")
            versions[candidate].append({"name": name, "version": version})
        alias = _ALIASES.get(result.verdict)
        # An old run that is synced late must not take the alias from a newer one.
        if alias and at >= float(tags.get(f"{alias}_since", 0)):
            client.set_prompt_alias(name, alias, int(versions[result.winner.candidate][-1]["version"]))
            client.set_prompt_tag(name, f"{alias}_since", repr(at))
    _link(client, family.parent, [version for linked in versions.values() for version in linked])
    for id, linked in versions.items():
        if id in family.children:
            _link(client, family.children[id], linked)


def _name(client: Any, owner: str, owners: Sequence[str]) -> str:
    """MLflow takes only some ASCII in a name, so one that loses characters gains a fingerprint."""
    plain = _plain(owner)
    marked = f"{plain}-{fingerprint(owner)}"
    prompt = client.get_prompt(plain)
    if prompt is None:
        return plain if plain == owner else marked
    if _OWNER in prompt.tags:
        return plain if prompt.tags[_OWNER] == fingerprint(owner) else marked
    # It is from before prompts had owners. Its users load it by this name, so it stays if it is not shared.
    is_shared = sum(_plain(other) == plain for other in owners) > 1
    return marked if is_shared and plain != owner else plain


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "_", name)[:_LONGEST_NAME]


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


def _ensure_prompt(client: Any, name: str, owner: str, experiment: str) -> Mapping[str, str]:
    if (prompt := client.get_prompt(name)) is None:
        try:
            prompt = client.create_prompt(name)
        except MlflowException:
            if (prompt := client.get_prompt(name)) is None:
                raise
    if _OWNER not in prompt.tags:
        client.set_prompt_tag(name, _OWNER, fingerprint(owner))
    listed = prompt.tags.get(_EXPERIMENTS, ",")
    if f",{experiment}," not in listed:
        client.set_prompt_tag(name, _EXPERIMENTS, f"{listed}{experiment},")
    return dict(prompt.tags)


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
