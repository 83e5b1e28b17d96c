"""The pages' routes. Their forms do what the API's verbs do, and lead back to the job."""

from typing import Annotated, get_args
from urllib.parse import parse_qsl

import anyio
from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.datastructures import URL
from starlette.responses import RedirectResponse, Response

from optimizer.core.values import Status
from optimizer.engine.journal.events import RunKind
from optimizer.engine.options import CAPS
from optimizer.worker.agent.terminal import read_value
from optimizer_server import links, views
from optimizer_server.jobs import Jobs
from optimizer_server.pages import contents, reference
from optimizer_server.pages.listing import OUTCOMES, Filters, Listing
from optimizer_server.pages.rendering import HEADERS, page, static, style
from optimizer_server.schemas import Answer, Refusal, Resumption
from optimizer_server.sessions import Sessions, own_path
from optimizer_server.settings import Settings

Place = Annotated[int | None, Query(ge=0, lt=2**53)]


async def _form(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


Form = Annotated[dict[str, str], Depends(_form)]


def add_to(app: FastAPI, jobs: Jobs, sessions: Sessions, settings: Settings) -> None:
    for router in (_site(sessions), _reading(jobs, settings), _acting(jobs)):
        app.include_router(router, include_in_schema=False)


def _site(sessions: Sessions) -> APIRouter:
    router = APIRouter()

    @router.get("/static/site.css")
    def stylesheet() -> Response:
        return Response(style(), headers=HEADERS, media_type="text/css")

    @router.get("/static/live.js")
    def script() -> Response:
        return Response(static("live.js"), headers=HEADERS, media_type="text/javascript")

    @router.get("/login")
    def login(next: str = "/") -> Response:
        return page("login", next=next, refused=False)

    @router.post("/login")
    def sign_in(request: Request, form: Form) -> Response:
        wanted = own_path(form.get("next", "/"))
        if not sessions.is_token(form.get("token", "").strip().encode()):
            return page("login", 403, next=wanted, refused=True)
        response = RedirectResponse(wanted, 303)
        sessions.sign_in(request, response)
        return response

    @router.post("/logout")
    def sign_out(request: Request) -> Response:
        response = RedirectResponse("/login", 303)
        sessions.sign_out(request, response)
        return response

    @router.get("/docs")
    def documentation(request: Request) -> Response:
        api = request.app.openapi()
        return page(
            "docs", routes=reference.routes(api), types=reference.types(api), base=links.base(request)
        )

    return router


def _reading(jobs: Jobs, settings: Settings) -> APIRouter:
    router = APIRouter()
    home, queue = jobs.home, jobs.queue
    listing = Listing(home, queue)
    # A large run's page is slow to make, and its watchers must not delay the API.
    rendering = anyio.CapacityLimiter(2)

    def list_page(filters: Filters, cursor: int | None, url: URL) -> Response:
        rows, older = listing.page(filters, cursor)
        choices = {"outcomes": OUTCOMES, "statuses": get_args(Status), "kinds": get_args(RunKind)}
        return page("jobs", rows=rows, older=older, filters=filters, url=url, **choices)

    @router.get("/")
    async def list_jobs(
        request: Request, filters: Annotated[Filters, Depends()], cursor: Place = None
    ) -> Response:
        return await anyio.to_thread.run_sync(list_page, filters, cursor, request.url, limiter=rendering)

    def job_page(id: str, request: Request, first: int | None) -> Response:
        ticket = queue.get(id)
        finding = listing.finding(ticket)  # First, since it brings the journal up to date with the labels.
        version = contents.version(home, ticket)
        if request.headers.get("if-none-match") == version:
            return Response(status_code=304)
        dashboard = links.dashboard(request, settings.mlflow_url)
        shown = contents.job(jobs, ticket, dashboard, links.patch_command(request, id), first)
        response = page("job", finding=finding, **shown)
        response.headers["ETag"] = version
        return response

    @router.get("/jobs/{id}")
    async def show_job(id: str, request: Request, first: Place = None) -> Response:
        return await anyio.to_thread.run_sync(job_page, id, request, first, limiter=rendering)

    @router.get("/jobs/{id}/diff")
    def show_diff(id: str, request: Request) -> Response:
        ticket = queue.get(id)
        patch = views.diff(home, ticket)
        return page(
            "diff",
            ticket=ticket,
            finding=listing.finding(ticket),
            lines=contents.patch_lines(patch) if patch else [],
            command=links.patch_command(request, id),
        )

    return router


def _acting(jobs: Jobs) -> APIRouter:
    """A form may be sent twice, or from a page that is out of date. What is so already is no error."""
    router = APIRouter(prefix="/jobs/{id}")

    def back_to(id: str) -> Response:
        return RedirectResponse(f"/jobs/{id}", 303)

    @router.post("/cancel")
    def cancel(id: str) -> Response:
        try:
            jobs.cancel(id)
        except Refusal as refusal:
            if refusal.status != 409:
                raise
        return back_to(id)

    @router.post("/resume")
    def resume(id: str, form: Form) -> Response:
        given = {name: text for name, text in form.items() if name in (*CAPS, "price")}
        try:
            body = Resumption.model_validate({"options": given}, strict=False)
        except ValidationError as error:
            raise RequestValidationError(error.errors()) from None
        try:
            jobs.resume(id, body)
        except Refusal as refusal:
            changes = body.model_dump(exclude_defaults=True).get("options", {})
            if refusal.status != 409 or not jobs.queue.get(id).was_resumed_with(changes):
                raise
        return back_to(id)

    @router.post("/answer")
    def answer(id: str, form: Form) -> Response:
        text = form.get("text", "")
        if form.get("answer") == "approve":
            body = Answer.model_construct(approve=True, value=read_value(text) if text else None)
        else:
            body = Answer(approve=False, message=text)
        return back_to(jobs.answer(id, form.get("interrupt", ""), body).id)

    @router.post("/delete")
    def delete(id: str) -> Response:
        try:
            message = jobs.delete(id)
        except Refusal as refusal:
            if refusal.status != 404:
                raise
            message = f"Job {id} is gone. What MLflow had of it stays there."
        return page("message", title="Deleted", message=message)

    return router
