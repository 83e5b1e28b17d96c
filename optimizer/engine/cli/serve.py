"""`optimize serve`."""

import os
from typing import Any

from optimizer.engine.cli.flags import with_options
from optimizer_server.settings import Settings


@with_options(of=Settings)
def serve_command(**settings: Any) -> None:
    """Run the job service. Its token is OPTIMIZE_API_TOKEN, generated and printed when unset."""
    from optimizer_server import service

    settings["database"] = settings["database"] or os.environ.get("OPTIMIZE_DATABASE") or None
    service.run(Settings(**settings))
