"""What `optimize ui` adds to MLflow's server: a first page, the reports, and a moved home's artifacts."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anyio
from mlflow.exceptions import MlflowException
from starlette.requests import Request
from starlette.responses import (
    FileResponse,
    HTMLResponse,
    JSONResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
)
from starlette.types import ASGIApp, Receive, Scope, Send

from optimizer.core.errors import OptimizerError
from optimizer.engine import reports
from optimizer.engine.journal.home import Home
from optimizer.engine.tracking.cursor import mlflow_run_id, run_url
from optimizer.engine.tracking.store import own_artifacts

# The dashboard's pages differ only after the "#", which a server never sees.
# On a first visit MLflow opens its assistant, whose panel would push the verdict off a laptop's screen.
# Its pages do not fit a phone, which gets a run's report instead.
_LANDING = """<title>MLflow</title><meta name="viewport" content="width=device-width"><script>
localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
const page = location.hash || {page};
const run = innerWidth < 768 && page.match(/runs\\/(\\w+)$/);
location.replace((run ? "/?report=" + run[1] : "/?ui") + page);
</script>"""
_FRESH = {"Cache-Control": "no-store"}
_REPORTS = "/report/"
_SECTIONS = {"report": "", "changes": "changes"}
"""For each query that a run's description links to, the part of the report that answers it."""
_GET_ARTIFACT = "/get-artifact"
_LIST_ARTIFACTS = "/mlflow/artifacts/list"


class Additions:
    def __init__(self, app: ASGIApp, *, home: Home, client: Any, landing: Callable[[], str | None]) -> None:
        self._app = app
        self._home = home
        self._client = client
        self._landing = landing

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._route(scope["path"]) if scope["type"] == "http" and scope["method"] == "GET" else None
        response = await anyio.to_thread.run_sync(answer, Request(scope)) if answer else None
        await (response or self._app)(scope, receive, send)

    def _route(self, path: str) -> Callable[[Request], Response | None] | None:
        """What may answer in MLflow's place."""
        if path == "/":
            return self._first_page
        if path.startswith(_REPORTS):
            return self._report
        return self._moved_artifact if path.endswith((_GET_ARTIFACT, _LIST_ARTIFACTS)) else None

    def _first_page(self, request: Request) -> Response | None:
        for query, section in _SECTIONS.items():
            if query in request.query_params and (run_id := self._own_run(request.query_params[query])):
                return RedirectResponse(f"{_REPORTS}{run_id}#{section}", 303)
        if not request.query_params and (page := self._landing()):
            return HTMLResponse(_LANDING.format(page=json.dumps(page[page.index("#") :])), headers=_FRESH)
        return None

    def _own_run(self, mlflow_id: str) -> str | None:
        """None if this home has no report of it, as after `optimize rm`. MLflow then shows what it keeps."""
        try:
            tags: dict[str, str] = self._client.get_run(mlflow_id).data.tags
            is_own = mlflow_run_id(self._home, tags["optimize.run_id"]) == mlflow_id
            return tags["optimize.run_id"] if is_own and tags["kind"] != "agent" else None
        except (MlflowException, KeyError, OptimizerError):
            return None

    def _report(self, request: Request) -> Response:
        run_id = request.url.path.removeprefix(_REPORTS)
        try:
            with self._home.open(run_id) as journal:
                recorded = run_url(self._home, run_id, "/")
                page = reports.html(journal, dashboard=f"{recorded}/evaluations" if recorded else "")
        except OptimizerError as error:
            return PlainTextResponse(str(error), 404)
        return HTMLResponse(page, headers=_FRESH)

    def _moved_artifact(self, request: Request) -> Response | None:
        """None for whatever MLflow can answer itself."""
        asked = request.query_params
        try:
            run = self._client.get_run(asked.get("run_uuid") or asked.get("run_id", "")).info
        except MlflowException:
            return None
        folder = own_artifacts(self._home, run)
        if folder is None or folder.as_uri() == run.artifact_uri or "\0" in asked.get("path", ""):
            return None
        folder = folder.resolve()
        path = (folder / asked.get("path", "")).resolve()
        if not path.is_relative_to(folder):
            return None
        if request.url.path.endswith(_LIST_ARTIFACTS):
            files = [_listed(file, folder) for file in sorted(path.glob("*"))]
            return JSONResponse({"root_uri": folder.as_uri(), "files": files})
        return FileResponse(path, filename=path.name) if path.is_file() else None


def _listed(file: Path, folder: Path) -> dict[str, Any]:
    size = {} if file.is_dir() else {"file_size": file.stat().st_size}
    return {"path": file.relative_to(folder).as_posix(), "is_dir": file.is_dir()} | size
