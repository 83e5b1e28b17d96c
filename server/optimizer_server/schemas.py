"""The bodies of requests and replies."""

from dataclasses import fields
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, create_model

from optimizer.core.values import Status
from optimizer.engine.journal.events import RunKind
from optimizer.engine.options import COMMANDS, RESUMABLE, Options

LOCAL_OPTIONS = tuple(option.name for option in fields(Options) if option.metadata["local"])
KIND_OPTIONS: dict[str, str] = {
    "input": "agent",
    "approve": "agent",
    "reject": "agent",
    "dry_run": "optimization",
    **{
        option.name: kind
        for option in fields(Options)
        for kind, command in COMMANDS.items()
        if option.metadata["commands"] == [command]
    },
}
"""The options that only one kind of job takes."""
MODEL_OPTIONS = tuple(option.name for option in fields(Options) if option.metadata["is_model"])
RESUME_OPTIONS = tuple(name for name in RESUMABLE if name not in LOCAL_OPTIONS)


class Refusal(Exception):
    """A request that cannot be met, with the HTTP status that says why."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


def _fields(*names: str) -> dict[str, Any]:
    """Pydantic's form of `Options`, so that a new flag is a new job option with no change here."""
    found = {}
    for option in fields(Options):
        if option.name in names:
            least = option.metadata["least"]
            bounds: dict[str, Any] = {} if least is None else {"ge": least, "lt": 2**32}
            found[option.name] = (
                option.type,
                Field(option.default, description=option.metadata["help"], **bounds),
            )
    return found


class _CommandOptions(Body):
    kind: RunKind | None = Field(default=None, description="The same as the job's `kind`.")
    input: str | None = Field(default=None, description="Agents only: the input. Default: the first task.")
    approve: list[str] = Field(default=[], description="Agents only: effects to approve without asking.")
    reject: list[str] = Field(default=[], description="Agents only: effects to reject without asking.")
    dry_run: bool = Field(default=False, description="Optimizations only: give the plan and its likely cost.")


JobOptions = create_model(
    "JobOptions",
    __base__=_CommandOptions,
    __doc__="The flags of `run`, `eval`, `compare` or `exec`. `tasks` names an uploaded file or folder.",
    **_fields(*(option.name for option in fields(Options) if option.name not in LOCAL_OPTIONS)),
)
ResumeOptions = create_model("ResumeOptions", __base__=Body, **_fields(*RESUME_OPTIONS))


class Submission(Body):
    files: dict[str, str] = Field(
        description="Relative path to text: the program, its modules and its tasks."
    )
    binary_files: dict[str, str] = Field(
        default={},
        description="Relative path to base64, for files that are not text. No file stays executable.",
    )
    program: str = Field(description="Which of `files` is the program.")
    kind: RunKind | None = Field(
        default=None, description="The command: `run` (the default), `exec`, `eval` or `compare`."
    )
    against: str | None = Field(default=None, description="Comparisons only: which of `files` is program B.")
    options: JobOptions = JobOptions()  # type: ignore[valid-type]


class Resumption(Body):
    options: ResumeOptions = ResumeOptions()  # type: ignore[valid-type]


class Answer(Body):
    approve: bool
    value: JsonValue = Field(default=None, description="With an approval: what `interrupt` returns.")
    message: str = Field(default="", description="With a rejection: why.")


class Accepted(BaseModel, from_attributes=True):
    id: str
    status: Status


class Summary(Accepted):
    kind: RunKind
    program: str
    created: datetime
    updated: datetime
    error: str | None = Field(
        description="Why the job failed or stopped, or why its last resume was refused."
    )


class Progress(BaseModel):
    rollouts: int = 0
    max_rollouts: int | None = None
    candidates: int = 0
    best_score: float | None = Field(default=None, description="The best candidate's score in the search.")


class Interrupt(BaseModel):
    id: str
    effect: str
    message: str
    data: Any = None


class Job(Summary):
    progress: Progress = Progress()
    outage: str | None = Field(default=None, description="The model that it is waiting for, and why.")
    interrupts: list[Interrupt] = Field(default=[], description="Requests that wait for an answer.")
    mlflow_run_id: str | None = None
    mlflow_url: str | None = Field(default=None, description="The run's page, if the client can reach it.")
    mlflow_note: str | None = Field(default=None, description="How to get `mlflow_url`, where it is null.")


class Deleted(BaseModel):
    id: str
    message: str = Field(description="What was deleted, and what stays in MLflow.")


class Page(BaseModel):
    jobs: list[Summary]
    next_cursor: int | None = Field(description="Pass as `cursor` for the next page; null on the last.")


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Problem(BaseModel):
    detail: str = Field(description="The place, the cause and the mend.")
