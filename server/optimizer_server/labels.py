"""The API's routes for labelling a job's outputs."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi import Body as RawBody
from pydantic import BaseModel, Field
from starlette.responses import Response

from optimizer.core.errors import UsageError
from optimizer.engine.labels.items import BATCH, Answer, readable
from optimizer.engine.runs.labelling import Sitting
from optimizer_server.guard import reply
from optimizer_server.jobs import Jobs
from optimizer_server.queue import ACTIVE
from optimizer_server.schemas import Body, Refusal

Count = Annotated[int, Query(ge=1, lt=2**32, description="How many unlabelled outputs to give.")]


class Output(BaseModel):
    item: str
    input: str
    output: str


class Labelling(BaseModel):
    outputs: int = Field(description="How many can be labelled.")
    labelled: int
    next: list[Output] = Field(description="The next ones without a label. Label them in this order.")
    notes: list[str]


class NewLabel(Body):
    item: str
    good: bool
    why: str = ""


class NewLabels(Body):
    labels: list[NewLabel]


def sitting(jobs: Jobs, id: str) -> Sitting:
    ticket = jobs.queue.get(id)
    if ticket.status in ACTIVE or not jobs.home.has(id):
        raise Refusal(409, f"Job {id} is {ticket.status}, and has no outputs to label now.")
    return Sitting(jobs.home, id)


def routes(jobs: Jobs) -> APIRouter:
    router = APIRouter(prefix="/{id}")

    @router.get("/labels", response_model=Labelling)
    def get_labelling(id: str, count: Count = BATCH) -> Response:
        """The outputs to label next, with neither their side nor their score."""
        return _progress(sitting(jobs, id), [], count)

    @router.post("/labels", response_model=Labelling)
    def add_labels(id: str, body: NewLabels) -> Response:
        """Store all of these labels or none, and bring the job's result up to date."""
        found = sitting(jobs, id)
        answers = [Answer(new.item, new.good, new.why, f"labels.{at}") for at, new in enumerate(body.labels)]
        try:
            notes = found.add(answers)
        except UsageError as error:
            raise Refusal(422, str(error)) from None
        found.finish()
        return _progress(found, notes)

    @router.get("/labels.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
    def export_labels(id: str, count: Count = BATCH) -> Response:
        """What `label --export` writes."""
        return Response(sitting(jobs, id).as_sheet(count), media_type="text/csv")

    @router.post("/labels.csv", response_model=Labelling)
    def import_labels(id: str, table: Annotated[bytes, RawBody(media_type="text/csv")]) -> Response:
        """That file, filled in, as for `label --import`."""
        found = sitting(jobs, id)
        with TemporaryDirectory() as folder:
            path = Path(folder, "labels.csv")
            path.write_bytes(table)
            try:
                notes = found.import_file(path)
            except UsageError as error:
                raise Refusal(422, str(error).replace(f"{folder}/", "")) from None
        found.finish()
        return _progress(found, notes)

    return router


def _progress(found: Sitting, notes: list[str], count: int = BATCH) -> Response:
    waiting = found.waiting()
    shown = [
        Output.model_construct(item=item.id, input=readable(item.input), output=readable(item.output))
        for item in waiting[:count]
    ]
    total = len(found.items)
    return reply(Labelling(outputs=total, labelled=total - len(waiting), next=shown, notes=notes))
