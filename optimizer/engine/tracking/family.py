"""Finds or makes a run's parent in MLflow, and a child for each of its candidates."""

from typing import Any

from mlflow.entities import ViewType

from optimizer.engine.journal.events import Started
from optimizer.engine.journal.home import Home
from optimizer.engine.tracking import store
from optimizer.engine.tracking.runs import Run

_TRACES_A_PAGE = 500


class Family:
    def __init__(
        self, client: Any, home: Home, started: Started, began: float, experiment: str | None
    ) -> None:
        """`experiment` is the one that the run has been recorded in so far."""
        self._client = client
        self._home = home
        self._run_id = started.run_id
        self.experiment = store.experiment_id(client, home, started.program, experiment)
        # Run ids are unique only within a home, and many homes may share a server.
        key = f"{started.run_id}@{began:.6f}"
        found = sorted(self._search("optimize.key", key), key=lambda run: run.deleted)
        tags = {"optimize.key": key, "kind": started.kind, "mlflow.source.name": started.program}
        self.parent = found[0] if found else self._create(started.run_id, began, tags)
        children = self._search("mlflow.parentRunId", self.parent.id)
        self.children = {int(run.tags["candidate"]): run for run in children if "candidate" in run.tags}

    def restore(self) -> None:
        """Deleting a run in MLflow only hides it, and leaves its traces. A new run would have them twice."""
        for run in (*self.children.values(), self.parent):
            if run.deleted:
                self._client.restore_run(run.id)
                run.deleted = False

    def drop_orphans(self, former_parent: str) -> None:
        """Delete what `mlflow gc` left of a parent that it removed for good."""
        for run in self._search("mlflow.parentRunId", former_parent):
            if not run.deleted:
                self._client.delete_run(run.id)
        while traces := self._client.search_traces(
            locations=[self.experiment],
            filter_string=f"tags.`optimize.parent` = '{former_parent}'",
            max_results=_TRACES_A_PAGE,
            include_spans=False,
        ):
            self._client.delete_traces(self.experiment, trace_ids=[trace.info.trace_id for trace in traces])

    def child(self, candidate: int, name: str, at: float, tags: dict[str, str]) -> Run:
        if candidate not in self.children:
            tags = tags | {"mlflow.parentRunId": self.parent.id, "candidate": str(candidate)}
            self.children[candidate] = self._create(name, at, tags)
        return self.children[candidate]

    def page(self, run: Run) -> str:
        return f"#/experiments/{self.experiment}/runs/{run.id}"

    def flush(self) -> None:
        for run in (*self.children.values(), self.parent):
            run.flush()

    def _search(self, tag: str, value: str) -> list[Run]:
        condition = f"tags.`{tag}` = '{value}'"
        runs = []
        token = None
        while True:
            page = self._client.search_runs([self.experiment], condition, ViewType.ALL, page_token=token)
            runs += [Run(self._client, self._home, found) for found in page]
            if not (token := page.token):
                return runs

    def _create(self, name: str, at: float, tags: dict[str, str]) -> Run:
        tags = tags | {"optimize.run_id": self._run_id}
        return Run(
            self._client, self._home, self._client.create_run(self.experiment, int(at * 1000), tags, name)
        )
