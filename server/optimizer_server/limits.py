"""What no job may do, whatever its operator allows. The client checks these before it uploads anything."""

from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.core.values import Access
from optimizer.engine.options import OPTIMIZERS
from optimizer.engine.program.tasks import tasks_path


def check_job_optimizer(name: str) -> None:
    if ":" in name:
        raise UsageError(
            "A job cannot use your own optimizer, which would run outside the sandbox. Run it locally, or "
            f"choose from: {', '.join(OPTIMIZERS)}."
        )


def check_job_tasks(origin: str | None) -> None:
    if origin and tasks_path(origin, Path()) is None:
        raise UsageError("A job cannot read MLflow's traces. Run it locally, or upload a task file.")


def check_job_access(access: Access) -> None:
    if access.env_file is not None:
        raise UsageError(
            f"A job cannot have Access(env_file={access.env_file!r}): that file is never sent. Name its "
            "variables in Access(env=[...]), set them on the server, and start it with --allow-env NAME."
        )
