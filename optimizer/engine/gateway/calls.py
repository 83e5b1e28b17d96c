"""One model call of a rollout: seeded, sent upstream, recorded, and answered in the form it came in."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from optimizer.core import chunks
from optimizer.core.chunks import Json
from optimizer.core.errors import LostRollout, OptimizerError, UsageError
from optimizer.core.faults import CONTENT_FILTER, MALFORMED_CALL, NoRoute
from optimizer.core.values import Step, Usage
from optimizer.engine.gateway.formats.anthropic import Messages
from optimizer.engine.gateway.formats.base import Request
from optimizer.engine.gateway.formats.embeddings import EmbedContents, Embeddings
from optimizer.engine.gateway.formats.gemini import GenerateContent
from optimizer.engine.gateway.formats.responses import Responses
from optimizer.engine.gateway.session import GAVE_UP, Session
from optimizer.engine.gateway.upstream import Upstream
from optimizer.engine.gateway.wire import Exchange, error_body
from optimizer.engine.models import Attempts, BadRequest, is_embedded, tokens
from optimizer.engine.models.chat import checked

_INPUTS_RECORDED = 5
_CHARACTERS_RECORDED = 500


class Call:
    def __init__(self, exchange: Exchange, session: Session, upstream: Upstream, model: str) -> None:
        self._exchange = exchange
        self._session = session
        self._upstream = upstream
        self._model = model
        self._path = exchange.headers.get("X-Optimize-Path", "")
        self._usage: Usage | None = None
        self._choice: Json = {}

    def chat(self, body: Json) -> None:
        sent = self._prepared(body)
        if body.get("stream"):
            self._stream(body, sent)
            return
        with self._recorded(body) as attempts:
            reply = self._complete(sent, attempts)
        self._exchange.reply(200, reply)

    def serve(self, request: Request) -> None:
        """A stream is delivered once it is whole, so that it can be retried, and held to the cap."""
        with self._recorded(request.chat) as attempts:
            completion = self._unchanged(request, attempts) or self._translated(request, attempts)
        events = completion["events"]
        request.note(events, completion)
        if not request.streamed:
            self._exchange.reply(200, events[0])
            return
        self._exchange.begin_events()
        for event in request.stream_of(events):
            self._exchange.event(event, event.get("type", ""))
        self._exchange.end_events()

    def count_tokens(self, request: Messages | GenerateContent) -> None:
        models = self._upstream.models
        with self._session.calling() as attempts:
            if request.goes_unchanged_to(models.describe(self._model)):
                counting = request.counting(self._model.partition("/")[2])
                [reply] = models.forward(self._model, counting, attempts)["events"]
            else:
                reply = request.count_reply(tokens.estimate(request.chat))
        self._exchange.reply(200, reply)

    def embed(self, request: Embeddings | EmbedContents) -> None:
        if is_embedded(self._model):
            raise UsageError(f"{self._model} makes no embeddings. Pass --embedding-model ollama/NAME, say.")
        first = [str(text)[:_CHARACTERS_RECORDED] for text in request.texts[:_INPUTS_RECORDED]]
        shown = {"model": self._model, "inputs": len(request.texts), "first": first}
        with self._recorded(shown, "step", "embeddings") as attempts:
            vectors = self._upstream.embed(self._model, request.batch(self._model), attempts, self._count)
        read = self._usage.input_tokens if self._usage else 0
        self._exchange.reply(200, request.reply_from(vectors, self._model, read))

    def _unchanged(self, request: Request, attempts: Attempts) -> Json | None:
        """None if the endpoint does not speak the request's format."""
        upstream, route = self._upstream, (self._model, request.api)
        if route in upstream.without_route or not request.goes_unchanged_to(
            upstream.models.describe(self._model)
        ):
            return None
        try:
            completion = upstream.forward(self._model, request, attempts, self._count)
        except NoRoute:
            if not isinstance(request, Responses):
                raise
            upstream.without_route.add(route)
            return None
        self._choice = completion["choices"][0]
        return completion

    def _translated(self, request: Request, attempts: Attempts) -> Json:
        if request.lost:
            raise BadRequest(
                f"The request has {request.lost[0]}, which needs the {request.api} that {self._model} lacks."
            )
        sent = self._prepared(request.chat)
        completion = self._complete(sent, attempts)
        id = f"{self._session.seed_for('reply', sent):08x}"
        return {**completion, "events": [request.reply_from(completion, id)]}

    def _complete(self, sent: Json, attempts: Attempts) -> Json:
        reply = self._upstream.complete(self._model, sent, attempts, self._count)
        self._note(sent, reply)
        return reply

    def _stream(self, body: Json, sent: Json) -> None:
        wants_usage = (body.get("stream_options") or {}).get("include_usage")
        exchange, seen, listening = self._exchange, list[Json](), True
        try:
            with self._recorded(body) as attempts:
                for chunk in self._upstream.stream(self._model, sent, attempts, self._count):
                    seen.append(chunk)
                    if any(choice.get("finish_reason") for choice in chunk["choices"]):
                        self._note(sent, chunks.join(seen))  # The program may ask again on seeing this chunk.
                    try:
                        if len(seen) == 1:
                            self._notice_giving_up(attempts)
                            exchange.begin_events()
                        # A program that did not ask for usage expects every chunk to have a choice.
                        if listening and (chunk["choices"] or wants_usage):
                            exchange.event(chunk)
                    except OSError:  # A program may stop reading early; the call is still counted.
                        listening = False
                self._note(sent, chunks.join(seen))
                attempts.failed = 0
        except OptimizerError as error:
            if not seen:
                raise
            exchange.event(failure_body(error))
        else:
            exchange.event("[DONE]")
        exchange.end_events()

    def _prepared(self, body: Json) -> Json:
        """With a seed, and with the reasoning state that the program did not send back."""
        messages = self._session.thoughts.restored(checked(body)["messages"])
        seed = body.get("seed")
        if seed is None:
            seed = self._session.seed_for(self._path, body)
        return {**body, "messages": messages, "seed": seed}

    def _note(self, sent: Json, reply: Json) -> None:
        self._choice = reply["choices"][0]
        for choice in reply["choices"]:
            self._session.thoughts.remember(sent["messages"][-1], choice["message"])

    def _count(self, usage: Usage) -> None:
        self._usage = self._usage + usage if self._usage else usage
        self._session.count(usage)

    def _notice_giving_up(self, attempts: Attempts) -> None:
        """A program's own time-out that fires during an outage is not the program's fault."""
        if attempts.failed and self._exchange.hung_up():
            self._session.fail(LostRollout(GAVE_UP))

    def _silent_refusal(self) -> BadRequest | None:
        """A provider may refuse in a reply that looks like any other."""
        finish = str(self._choice.get("finish_reason")).lower()
        if finish == CONTENT_FILTER:
            return BadRequest(f"The content filter of {self._model} blocked the request.", CONTENT_FILTER)
        if "malformed" in finish:
            return BadRequest(f"{self._model} wrote a call that its provider could not read.", MALFORMED_CALL)
        return None

    @contextmanager
    def _recorded(
        self, body: Json, kind: Literal["model", "step"] = "model", name: str = ""
    ) -> Iterator[Attempts]:
        started, problem = time.time(), None
        with self._session.calling() as attempts:
            try:
                yield attempts
                self._notice_giving_up(attempts)
            except OptimizerError as error:
                if not isinstance(error, BadRequest):
                    self._session.fail(error)
                problem = error
        refusal = problem if isinstance(problem, BadRequest) else self._silent_refusal()
        failure = problem or refusal
        self._session.record(
            Step(
                kind,
                name or self._model,
                body,
                self._choice.get("message"),
                error=str(failure) if failure else None,
                path=self._path,
                started=started,
                ended=time.time(),
                usage=self._usage,
            ),
            refusal=refusal,
            cut_off=self._choice.get("finish_reason") == "length",
        )
        if problem:
            raise problem


def failure_body(error: OptimizerError) -> Json:
    if not isinstance(error, BadRequest):
        return error_body(str(error), type(error).__name__)
    body = error_body(str(error), error.code)
    if error.generation:
        body["error"]["failed_generation"] = error.generation
    return body
