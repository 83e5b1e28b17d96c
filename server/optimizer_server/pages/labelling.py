"""The page on which a job's outputs are labelled. Its address holds the labeller's place in their order."""

from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import RedirectResponse, Response

from optimizer.engine.labels.items import BATCH, Answer, readable
from optimizer_server.jobs import Jobs
from optimizer_server.labels import sitting
from optimizer_server.pages.rendering import HEADERS, page, static
from optimizer_server.pages.routes import Form
from optimizer_server.schemas import Refusal


def routes(jobs: Jobs) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/static/label.js")
    def script() -> Response:
        return Response(static("label.js"), headers=HEADERS, media_type="text/javascript")

    @router.get("/jobs/{id}/label")
    def show(
        id: str, at: Annotated[int, Query(ge=0)] = 0, last: str = "", replaced: bool = False
    ) -> Response:
        found = sitting(jobs, id)
        labels = found.labels()
        item = next((item for item in found.items[at:] if item.id not in labels), None)
        return page(
            "label",
            id=id,
            goal=found.goal,
            item=item,
            texts={"Input": readable(item.input), "Output": readable(item.output)} if item else {},
            labelled=len(labels),
            total=len(found.items),
            enough=BATCH,
            last=last,
            replaced=replaced,
        )

    @router.post("/jobs/{id}/label")
    def answer(id: str, form: Form) -> Response:
        found, action = sitting(jobs, id), form.get("action")
        if action == "finish":
            found.finish()
            return RedirectResponse(f"/jobs/{id}", 303)
        item, order = form.get("last" if action == "undo" else "item", ""), [item.id for item in found.items]
        if item not in order:
            raise Refusal(409, f"Job {id} no longer has this output to label. Open its page again.")
        query = f"at={order.index(item) + 1}&last={item}"
        if action == "undo":
            found.undo(item)
            query = f"at={order.index(item)}"
        elif action in ("yes", "no"):
            contradicted = found.add([Answer(item, action == "yes", form.get("why", "").strip())])
            query += "&replaced=1" if contradicted else ""
        found.refresh()  # People leave a page without pressing its last button.
        return RedirectResponse(f"/jobs/{id}/label?{query}", 303)

    return router
