"""What `optimize ui` adds to MLflow's server: a first page, and the artifacts of a home that has moved."""

import json
from pathlib import Path
from typing import Any

import anyio
from mlflow.exceptions import MlflowException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from optimizer.engine.journal.home import Home
from optimizer.engine.tracking.store import own_artifacts

# The dashboard's pages differ only after the "#", which a server never sees.
# On a first visit MLflow opens its assistant, whose panel would push the verdict off a laptop's screen.
_LANDING = """<title>MLflow</title><script>
localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
location.replace("/?ui" + (location.hash || {page}));
</script>"""
_GET_ARTIFACT = "/get-artifact"
_LIST_ARTIFACTS = "/mlflow/artifacts/list"


class Additions:
    def __init__(self, app: ASGIApp, *, home: Home, client: Any, landing: str | None) -> None:
        self._app = app
        self._home = home
        self._client = client
        self._landing = landing and _LANDING.format(page=json.dumps(landing[landing.index("#") :]))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response: Response | None = None
        if scope["type"] == "http" and scope["method"] == "GET":
            if self._landing and scope["path"] == "/" and not scope["query_string"]:
                response = HTMLResponse(self._landing, headers={"Cache-Control": "no-store"})
            elif scope["path"].endswith((_GET_ARTIFACT, _LIST_ARTIFACTS)):
                response = await anyio.to_thread.run_sync(self._moved_artifact, Request(scope))
        await (response or self._app)(scope, receive, send)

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
