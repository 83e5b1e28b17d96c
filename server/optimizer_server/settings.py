"""What the operator decides. Nothing in a job can change it."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from optimizer.core.errors import UsageError
from optimizer.engine.options import check_bounds, option


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags of `optimize serve`."""

    host: str = option("127.0.0.1", "The address to listen on.")
    port: int = option(8000, "The port; 0 picks a free one.")
    database: str | None = option(None, "postgresql://... Default: OPTIMIZE_DATABASE, or else SQLite.")
    concurrency: int = option(4, "Jobs that this server runs at a time.", least=0)
    max_queued: int = option(1000, "Waiting jobs past which a submission gets 429.", least=1)
    max_workers: int = option(64, "The most `workers` that a job may ask for.", least=1)
    max_body_mb: float = option(16, "The largest request, in MiB.", least=0.01)
    drain: float = option(10, "Seconds that jobs get to finish after SIGTERM.", least=0)
    lease: float = option(15, "Seconds before a silent server's jobs pass to another.", least=1)
    ray: str | None = option(None, "Address of a Ray cluster to run rollouts on.")
    python: str | None = option(None, "The Python or environment that runs jobs. Default: the server's own.")
    mlflow_url: str | None = option(None, "Where the team reaches MLflow. Default: MLFLOW_TRACKING_URI.")
    allow_model: list[str] | None = option(None, "A model or pattern (repeats). Default: local, openai/*.")
    allow_host: list[str] | None = option(None, "A host, HOST:PORT or pattern for Access(hosts=) (repeats).")
    allow_folder: list[str] | None = option(None, "A server folder for Access(folders=) (repeats).")
    allow_env: list[str] | None = option(None, "A server variable for Access(env=) (repeats).")

    def __post_init__(self) -> None:
        check_bounds(self)
        if not 0 <= self.port <= 65535:
            raise UsageError(f"--port must be from 0 to 65535, not {self.port}.")
        if self.mlflow_url and not self.mlflow_url.startswith(("http://", "https://")):
            raise UsageError("--mlflow-url must be an address such as https://mlflow.example.com.")


@dataclass(frozen=True)
class Allowance:
    """What jobs may ask for. Models and hosts are shell-style patterns."""

    models: tuple[str, ...]
    workers: int
    hosts: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    env: tuple[str, ...] = ()

    def has_model(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.models)

    def has_host(self, name: str, port: int | None) -> bool:
        """A port, which also opens plain TCP, must be in the pattern too."""
        host = f"[{name}]" if ":" in name else name
        asked = host if port is None else f"{host}:{port}"
        patterns = (pattern.lower().rpartition("://")[2].rstrip("/") for pattern in self.hosts)
        return any(asked == pattern or fnmatchcase(asked, pattern) for pattern in patterns)
