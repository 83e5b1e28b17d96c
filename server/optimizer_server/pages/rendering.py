"""Fills the pages' templates, which escape every value and share the report's parts and style."""

from datetime import UTC, datetime
from functools import cache
from http import HTTPStatus
from importlib.resources import files
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader
from starlette.responses import HTMLResponse

from optimizer.engine.reports.page import encodable, templates
from optimizer.engine.runs.pace import duration

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def page(name: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    text = _templates().get_template(f"{name}.html").render(values)
    return HTMLResponse(encodable(text), status, HEADERS)


def problem(status: int, detail: str) -> HTMLResponse:
    return page("message", status, title=HTTPStatus(status).phrase, message=detail)


@cache
def style() -> str:
    return templates().get_template("style.css").render() + "\n" + static("site.css")


def static(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text("utf-8")


@cache
def _templates() -> Environment:
    loaders = [PackageLoader("optimizer_server.pages"), PackageLoader("optimizer.engine.reports")]
    environment = templates().overlay(loader=ChoiceLoader(loaders))
    environment.filters = environment.filters | {
        "duration": duration,
        "moment": lambda at: datetime.fromtimestamp(at, UTC),
    }
    return environment
