"""What the operator decides. Nothing in a job can change it."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from optimizer.core.errors import UsageError
from optimizer.engine.options import flag


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags of `optimize serve`."""

    host: str = "127.0.0.1"
    port: int = 8000
    database: str | None = None
    concurrency: int = 4
    max_queued: int = 1000
    max_workers: int = 64
    max_body_mb: float = 16
    drain: float = 10
    lease: float = 15
    ray: str | None = None
    python: str | None = None
    mlflow_url: str | None = None
    allow_model: tuple[str, ...] = ()
    allow_host: tuple[str, ...] = ()
    allow_folder: tuple[str, ...] = ()
    allow_env: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        least = {
            "concurrency": 0,
            "max_queued": 1,
            "max_workers": 1,
            "max_body_mb": 0.01,
            "drain": 0,
            "lease": 1,
        }
        for name, bound in least.items():
            if not bound <= getattr(self, name) < float("inf"):
                raise UsageError(f"{flag(name)} must be at least {bound}, not {getattr(self, name)}.")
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
