"""The API's routes."""

from collections.abc import Mapping
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, FastAPI, Header, Query, Request, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse, Response, StreamingResponse
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from optimizer.core.errors import OptimizerError, Outage
from optimizer.core.values import Status
from optimizer.engine.journal.agent_events import AgentResult
from optimizer.engine.journal.events import Comparison, Result
from optimizer.engine.reports.summary import Evaluation
from optimizer.engine.runs.forecast import Forecast
from optimizer_server import labels, links, views
from optimizer_server.guard import Guard, is_for_programs, problem, reply
from optimizer_server.jobs import Jobs
from optimizer_server.pages import labelling, rendering, routes
from optimizer_server.privacy import Privacy
from optimizer_server.queue import Ticket
from optimizer_server.schemas import (
    LOCAL_OPTIONS,
    Accepted,
    Answer,
    Deleted,
    Health,
    Job,
    JobOptions,
    Page,
    Problem,
    Refusal,
    Resumption,
    Submission,
)
from optimizer_server.sessions import Sessions
from optimizer_server.settings import Settings
from optimizer_server.streams import Streams

_MEANINGS = {
    400: "The body cannot be parsed.",
    401: "The token is missing or wrong.",
    403: "The job asks for something that the operator does not allow.",
    404: "There is no such job or interrupt.",
    409: "The job's state, or an earlier use of the key, rules this out.",
    413: "The body is too large.",
    422: "The request is malformed.",
    429: "The queue is full.",
    503: "The server is shutting down, or cannot reach its database.",
}
# A report shows what programs and models wrote, so it gets no origin and loads nothing.
_REPORT_POLICY = "sandbox allow-scripts; default-src 'unsafe-inline' data:"


def _refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    schema = {"application/json": {"schema": Problem.model_json_schema()}}
    return {status: {"description": _MEANINGS[status], "content": schema} for status in statuses}


def create_app(jobs: Jobs, token: str, settings: Settings) -> FastAPI:
    app = FastAPI(title="optimize serve", version="1", docs_url=None, redoc_url=None, redirect_slashes=False)
    sessions = Sessions(token, jobs.queue)
    app.add_middleware(Privacy, paths=jobs.paths)
    app.add_middleware(Guard, sessions=sessions, max_body_mb=settings.max_body_mb)
    for kind in (Refusal, OptimizerError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)

    @app.get("/health", operation_id="health")
    async def health() -> Health:
        """Needs no token."""
        return Health()

    app.include_router(_routes(jobs, settings))
    app.include_router(labelling.routes(jobs))
    routes.add_to(app, jobs, sessions, settings)
    return app


def _routes(jobs: Jobs, settings: Settings) -> APIRouter:
    router = APIRouter(
        prefix="/v1/jobs",
        dependencies=[Security(HTTPBearer(auto_error=False))],  # For the schema. `Guard` does the checking.
        responses=_refusals(401, 422, 503),
        generate_unique_id_function=lambda route: route.name,
    )
    home, queue = jobs.home, jobs.queue
    # Slow requests have threads of their own, so that a burst of them never delays a status request.
    admitting = anyio.CapacityLimiter(4)
    cancelling = anyio.CapacityLimiter(64)
    streams = Streams(jobs)

    def shown(ticket: Ticket, request: Request) -> Response:
        return reply(views.job(home, ticket, links.dashboard(request, settings.mlflow_url)))

    @router.post("", status_code=202, responses=_refusals(400, 403, 409, 413, 429))
    async def submit_job(
        body: Submission,
        response: Response,
        idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
    ) -> Accepted:
        """Store a job durably. Sent again with the same Idempotency-Key and body, it gives the same job."""
        ticket = await anyio.to_thread.run_sync(jobs.submit, body, idempotency_key, limiter=admitting)
        response.headers["Location"] = f"/v1/jobs/{ticket.id}"
        return Accepted.model_validate(ticket)

    @router.get("", response_model=Page)
    def list_jobs(
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        cursor: Annotated[int | None, Query(ge=0, lt=2**53)] = None,
        status: Status | None = None,
    ) -> Response:
        """Newest first."""
        tickets, more = queue.page(limit, cursor, status)
        return reply(Page.model_validate({"jobs": tickets, "next_cursor": more}))

    @router.get("/{id}", response_model=Job, responses=_refusals(404))
    def get_job(id: str, request: Request) -> Response:
        """Status, progress, any outage, pending interrupts and the link to MLflow."""
        return shown(queue.get(id), request)

    @router.delete("/{id}", responses=_refusals(404, 409))
    def delete_job(id: str) -> Deleted:
        """Delete a job with its files and its run, unless it is queued or running. MLflow keeps its own."""
        return Deleted(id=id, message=jobs.delete(id))

    @router.get(
        "/{id}/events",
        response_class=StreamingResponse,
        responses={200: {"content": {"text/event-stream": {}}}, **_refusals(404, 409)},
    )
    def follow_job(
        id: str, request: Request, last_event_id: Annotated[int, Header(ge=0, lt=2**53)] = 0
    ) -> Response:
        """The journal as server-sent events. When the job is neither queued nor running, `end` closes it.

        An `outage` event says which model the job is waiting for, and is null when that is over.
        """
        with home.look(queue.get(id).id):  # Damage can be told only before the stream begins.
            return streams.response(id, last_event_id, links.dashboard(request, settings.mlflow_url))

    @router.get(
        "/{id}/result",
        response_model=Result | AgentResult | Evaluation | Comparison | Forecast,
        responses=_refusals(404, 409),
    )
    def get_result(id: str) -> Response:
        """What `--json` prints. For a stopped or cancelled job, the best so far."""
        return Response(views.result(home, queue.get(id)), media_type="application/json")

    @router.get("/{id}/diff", response_class=PlainTextResponse, responses=_refusals(404, 409))
    def get_diff(id: str) -> str:
        """A patch for `git apply`, empty if the winner is the baseline. Meanwhile, the best so far."""
        return views.diff(home, queue.get(id))

    @router.get("/{id}/report", response_class=HTMLResponse, responses=_refusals(404, 409))
    def get_report(id: str, request: Request) -> Response:
        """The report, as one self-contained page."""
        page = views.report(home, queue.get(id), links.patch_command(request, id))
        return HTMLResponse(page, headers={"Content-Security-Policy": _REPORT_POLICY})

    @router.get("/{id}/markdown", response_class=PlainTextResponse, responses=_refusals(404, 409))
    def get_markdown(id: str) -> str:
        """What `--markdown` prints: a summary for a pull request."""
        return views.markdown(home, queue.get(id))

    @router.post("/{id}/cancel", response_model=Job, responses=_refusals(404, 409))
    async def cancel_job(id: str, request: Request) -> Response:
        """Stop a job and keep its best so far, or its last verdict. It can be resumed."""
        return await anyio.to_thread.run_sync(lambda: shown(jobs.cancel(id), request), limiter=cancelling)

    @router.post("/{id}/resume", response_model=Job, responses=_refusals(400, 403, 404, 409, 413, 429))
    def resume_job(id: str, request: Request, body: Resumption | None = None) -> Response:
        """Queue a stopped, cancelled or failed job again, or a finished one with a higher cap."""
        return shown(jobs.resume(id, body or Resumption()), request)

    @router.post(
        "/{id}/interrupts/{interrupt_id:path}", response_model=Job, responses=_refusals(400, 404, 409, 413)
    )
    def answer_interrupt(id: str, interrupt_id: str, body: Answer, request: Request) -> Response:
        """Approve or reject a pending interrupt. The same answer may be sent again."""
        return shown(jobs.answer(id, interrupt_id, body), request)

    router.include_router(labels.routes(jobs), responses=_refusals(400, 404, 409, 413))
    return router


async def _explain(request: Request, error: Exception) -> Response:
    status, detail = _status_and_detail(error)
    render = problem if is_for_programs(request.url.path) else rendering.problem
    response = render(status, detail)
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def _status_and_detail(error: Exception) -> tuple[int, str]:
    if isinstance(error, Refusal):
        return error.status, str(error)
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if not isinstance(error, RequestValidationError):
        return 503 if isinstance(error, Outage) else 409, str(error)
    if isinstance(error.body, bytes):
        return 422, "The body must be a JSON object, sent with Content-Type: application/json."
    return 422, " ".join(_cause(fault) for fault in error.errors()[:5])


def _cause(error: Mapping[str, Any]) -> str:
    parts = [str(part)[:200] for part in error["loc"]]
    place = ".".join(parts[1:]) or parts[0]
    if error["type"] == "json_invalid":
        return f"The body is not valid JSON: {error['ctx']['error']} at character {place}."
    if error["type"] != "extra_forbidden":
        return f"{place}: {error['msg']}."
    if parts[-1] in LOCAL_OPTIONS:
        return f"{place}: only the server decides this. Leave it out."
    known = f" A job's options are: {', '.join(JobOptions.model_fields)}." if "options" in parts[:-1] else ""
    return f"{place}: unknown {'option' if known else 'field'}.{known}"
