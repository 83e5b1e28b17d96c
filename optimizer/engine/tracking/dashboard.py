"""Serves MLflow's dashboard on the store in use."""

import os
import socket
import sys
import warnings
from contextlib import suppress
from functools import cache

from optimizer.core.errors import OptimizerError, UsageError
from optimizer.engine.journal.home import Home
from optimizer.engine.tracking.cursor import run_url, server_url, tracking_uri, without_passwords
from optimizer.engine.tracking.landing import newest, refresh


def ui(home: Home, port: int = 5000, run_id: str | None = None) -> None:
    """Serve on loopback until interrupted. Port 0 takes any free one.

    The address leads to the run's page, or to that of whichever run is the newest when it is visited.
    """
    uri = tracking_uri(home)
    if run_id:
        home.open(run_id).close()
    if server := server_url():
        if run_id := run_id or newest(home):
            refresh(home, run_id)
        page = run_id and run_url(home, run_id)
        print(f"MLFLOW_TRACKING_URI names a server, which has the dashboard: {page or server}")
        return
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise UsageError(f"Cannot serve on port {port}: {reason}. Choose another with --port.") from error
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    import uvicorn
    from starlette.middleware import Middleware

    from optimizer.engine.tracking.additions import Additions
    from optimizer.engine.tracking.store import artifact_root, connect

    with listener:
        try:
            client = connect(home)
            client.search_experiments(max_results=1)
        except Exception as error:
            raise UsageError(without_passwords(f"Cannot open MLflow's store at {uri}: {error}")) from error
        # `mlflow ui` passes these to four workers and a job runner; one process is enough to look at runs.
        os.environ.update(
            _MLFLOW_SERVER_FILE_STORE=uri,
            _MLFLOW_SERVER_REGISTRY_STORE=os.environ.get("MLFLOW_REGISTRY_URI") or uri,
            _MLFLOW_SERVER_ARTIFACT_ROOT=artifact_root(home).as_uri(),
            _MLFLOW_SGI_NAME="uvicorn",
            MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        )
        # It has no sign-in. Its requests would each try to import that, and fail on one another's half.
        sys.modules["mlflow.server.auth"] = None  # type: ignore[assignment]
        with warnings.catch_warnings(action="ignore"):  # MLflow's own deprecated imports.
            from mlflow.server.fastapi_app import app

        address = f"http://127.0.0.1:{listener.getsockname()[1]}"

        @cache
        def page_of(run_id: str, last_event: int) -> str | None:
            try:
                refresh(home, run_id)
            except OptimizerError as error:  # The other runs can still be looked at.
                print(error, file=sys.stderr)
                return None
            return run_url(home, run_id, address)

        def landing() -> str | None:
            chosen = run_id or newest(home)
            if chosen is None or not home.has(chosen):
                return None
            with home.open(chosen) as journal:
                return page_of(chosen, journal.last_seq())

        page = landing()
        # Innermost, so that MLflow's checks of the host and the origin come first.
        app.user_middleware.append(Middleware(Additions, home=home, client=client, landing=landing))
        print(f"MLflow dashboard: {address} (Ctrl-C stops it)", flush=True)
        if page:
            print(f"Run {run_id or newest(home)}: {page}", flush=True)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
