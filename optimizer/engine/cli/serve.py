"""`optimize serve`."""

from typing import Annotated

import typer

ALLOW = "What jobs may use (each flag repeats)"


def serve_command(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="The port; 0 picks a free one.")] = 8000,
    database: Annotated[
        str | None,
        typer.Option(
            envvar="OPTIMIZE_DATABASE",
            help="postgresql://... to share jobs between servers. Default: SQLite.",
        ),
    ] = None,
    concurrency: Annotated[int, typer.Option(help="Jobs that this server runs at a time.")] = 4,
    max_queued: Annotated[int, typer.Option(help="Waiting jobs past which a submission gets 429.")] = 1000,
    max_workers: Annotated[int, typer.Option(help="The most `workers` that a job may ask for.")] = 64,
    max_body_mb: Annotated[float, typer.Option(help="The largest request, in MiB.")] = 16,
    drain: Annotated[float, typer.Option(help="Seconds that jobs get to finish after SIGTERM.")] = 10,
    lease: Annotated[float, typer.Option(help="Seconds before a silent server's jobs pass to another.")] = 15,
    ray: Annotated[str | None, typer.Option(help="Address of a Ray cluster to run rollouts on.")] = None,
    python: Annotated[
        str | None, typer.Option(help="The Python or environment that runs jobs. Default: the server's own.")
    ] = None,
    mlflow_url: Annotated[
        str | None, typer.Option(help="Where the team reaches MLflow. Default: MLFLOW_TRACKING_URI.")
    ] = None,
    allow_model: Annotated[
        list[str] | None,
        typer.Option(help="A model or pattern. Default: local and openai/*.", rich_help_panel=ALLOW),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(help="A host, HOST:PORT or pattern for Access(hosts=).", rich_help_panel=ALLOW),
    ] = None,
    allow_folder: Annotated[
        list[str] | None, typer.Option(help="A server folder for Access(folders=).", rich_help_panel=ALLOW)
    ] = None,
    allow_env: Annotated[
        list[str] | None, typer.Option(help="A server variable for Access(env=).", rich_help_panel=ALLOW)
    ] = None,
) -> None:
    """Run the job service. Its token is OPTIMIZE_API_TOKEN, generated and printed when unset."""
    from optimizer_server import Settings, serve

    serve(
        Settings(
            host=host,
            port=port,
            database=database,
            concurrency=concurrency,
            max_queued=max_queued,
            max_workers=max_workers,
            max_body_mb=max_body_mb,
            drain=drain,
            lease=lease,
            ray=ray,
            python=python,
            mlflow_url=mlflow_url,
            allow_model=tuple(allow_model or ()),
            allow_host=tuple(allow_host or ()),
            allow_folder=tuple(allow_folder or ()),
            allow_env=tuple(allow_env or ()),
        )
    )
