"""The job service behind `optimize serve`. Its client, `optimizer_server.client`, loads no web framework."""

from optimizer_server.settings import Settings

__all__ = ["Settings", "serve"]


def serve(settings: Settings) -> None:
    """Serve until SIGTERM or Ctrl-C, then drain. Call it on the main thread."""
    from optimizer_server.service import run

    run(settings)
