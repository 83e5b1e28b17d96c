"""A run as a tree of its calls, for a terminal."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from optimizer.core.values import Step, Usage
from optimizer.engine.journal import events
from optimizer.engine.journal.agent_events import Asked, Begun, Ended, as_step, pending, result, steps
from optimizer.engine.journal.home import started, status
from optimizer.engine.journal.store import Journal
from optimizer.worker.agent.terminal import as_text, printable

WIDTH = 70
"""How much of a text is shown without --full."""


def lines(journal: Journal, *, full: bool = False, follow: bool = False) -> Iterator[str]:
    """The log, free of control characters. `follow` goes on for as long as the run does."""
    first = started(journal)
    yield printable(f"{first.run_id}  {first.kind}  {first.program}")
    body: Iterator[str]
    if first.kind == "optimization":
        body = (line for each in _events(journal, follow) for line in _search_event(each, full))
    elif follow and status(journal) == "running":
        body = _as_they_happen(journal, full)
    else:
        waiting = {each.path: each.request.id for each in pending(journal)}
        body = _tree(steps(journal), full, waiting)
    yield from map(printable, body)
    if first.kind == "agent":
        ending = result(journal)
        yield f"{ending.status}  {ending.usage.model_calls} model calls  {_tokens(ending.usage)}".rstrip()
        if ending.status == "finished":
            yield from map(printable, _block("output", ending.output, full, ""))
        yield from printable(ending.message).splitlines()


def _events(journal: Journal, follow: bool) -> Iterator[events.Event]:
    seen = 0
    while True:
        going = follow and status(journal) == "running"
        for entry in journal.entries(seen):
            seen = entry.seq
            yield entry.event
        if not going:
            return
        time.sleep(0.2)


def _as_they_happen(journal: Journal, full: bool) -> Iterator[str]:
    """A tree cannot be drawn before it has grown, so a tool gets one line as it begins and one as it ends."""
    begun: dict[str, Begun] = {}
    for event in _events(journal, follow=True):
        if isinstance(event, Begun) and as_step(event, None):
            begun[event.path] = event
        if not isinstance(event, Begun | Ended | Asked) or event.path not in begun:
            continue
        indent = "   " * len(list(_around(event.path, begun)))
        step = as_step(begun[event.path], event if isinstance(event, Ended) else None)
        assert step is not None, "only steps were kept"
        if isinstance(event, Begun):
            if step.kind == "tool":
                yield f"{indent}{_title(step)} ..."
            continue
        yield indent + _headline(step, [], event.request.id if isinstance(event, Asked) else None)
        if full:
            yield from _contents(step, indent + "   ")


def _around(path: str, paths: Iterable[str]) -> Iterator[str]:
    """The steps that this one lies in, innermost first."""
    while path := path.rpartition("/")[0]:
        if path in paths:
            yield path


def _tree(found: Sequence[Step], full: bool, waiting: Mapping[str, str], margin: str = "") -> Iterator[str]:
    paths = {each.path for each in found}
    children: dict[str | None, list[Step]] = {}
    for each in found:
        children.setdefault(next(_around(each.path, paths), None), []).append(each)

    def below(step: Step) -> list[Step]:
        return [deep for each in children.get(step.path, ()) for deep in (each, *below(each))]

    def draw(parent: str | None, margin: str) -> Iterator[str]:
        for step in (siblings := children.get(parent, [])):
            fork, stem = ("└─ ", "   ") if step is siblings[-1] else ("├─ ", "│  ")
            yield margin + fork + _headline(step, below(step), waiting.get(step.path))
            if full:
                yield from _contents(step, margin + stem + ("│ " if step.path in children else "  "))
            yield from draw(step.path, margin + stem)

    return draw(None, margin)


def _headline(step: Step, below: Sequence[Step], waiting: str | None) -> str:
    usages = [each.usage for each in (step, *below) if each.usage]
    title = _title(step)
    if step.kind == "tool" and any(each.kind == "model" for each in below):
        title = title.replace("tool", "agent", 1)
    seconds = f"{step.ended - step.started:.1f}s" if step.ended else ""
    outcome = f"waiting (id {waiting})" if waiting else _outcome(step)
    return "  ".join(filter(None, (title, seconds, _tokens(sum(usages, Usage())), f"→ {outcome}")))


def _title(step: Step) -> str:
    if step.kind == "model":
        return f"model {_short(step.name)}"
    if step.kind == "interrupt":
        return f"interrupt {_short(step.name)}: {_short(_part(step.input, 'message'))}"
    named = step.input.items() if isinstance(step.input, dict) else ()
    arguments = ", ".join(("" if name.isdigit() else f"{name}=") + as_text(each) for name, each in named)
    return f"{step.kind} {_short(step.name)}({_short(arguments)})"


def _outcome(step: Step) -> str:
    if step.error is not None:
        return f"error: {_short(step.error)}"
    if not step.ended:
        return "unfinished"
    if step.kind == "interrupt":
        said = _part(step.output, "value") or _part(step.output, "message")
        return ("approved" if _part(step.output, "approved") else "rejected") + (said and f": {_short(said)}")
    return _short(_said(step.output) if step.kind == "model" else step.output)


def _part(data: Any, name: str) -> Any:
    return (data.get(name) if isinstance(data, dict) else None) or ""


def _said(message: Any) -> str:
    asked = _part(message, "tool_calls")
    calls = [_part(each, "function") for each in asked] if isinstance(asked, list) else []
    texts = [as_text(_part(message, "content"))]
    texts += [f"{_part(each, 'name')}({as_text(_part(each, 'arguments'))})" for each in calls]
    return "\n".join(filter(None, texts))


def _contents(step: Step, margin: str) -> Iterator[str]:
    messages = _part(step.input, "messages")
    if step.kind == "model" and isinstance(messages, list):
        for message in messages:
            yield from _block(as_text(_part(message, "role")), _said(message), True, margin)
    elif isinstance(step.input, dict):
        for name, value in step.input.items():
            yield from _block(name, value, True, margin)
    if step.error is not None:
        yield from _block("error", step.error, True, margin)
    elif step.ended:
        label, value = ("reply", _said(step.output)) if step.kind == "model" else ("result", step.output)
        yield from _block(label, value, True, margin)


def _block(label: str, value: Any, full: bool, margin: str) -> Iterator[str]:
    first, *rest = (as_text(value) if full else _short(value)).split("\n")
    yield f"{margin}{label}: {first}"
    yield from (f"{margin}  {each}" for each in rest)


def _short(value: Any) -> str:
    text = " ".join(as_text(value).split())
    return text if len(text) <= WIDTH else text[: WIDTH - 1] + "…"


def _tokens(usage: Usage) -> str:
    if not usage.model_calls:
        return ""
    return f"{usage.input_tokens}+{usage.output_tokens} tokens" + (
        f" ${usage.cost:.4f}" if usage.cost else ""
    )


def _search_event(event: events.Event, full: bool) -> Iterator[str]:
    match event:
        case events.Planned():
            yield (
                f"plan  {event.train} train, {event.val} val and {event.test} test tasks, "
                f"{event.max_rollouts} rollouts"
            )
        case events.Proposed():
            parents = f" of {', '.join(map(str, event.parents))}" if event.parents else ""
            yield f"candidate {event.id}  {event.origin}{parents}"
            for name, value in event.values.items():
                yield from _block(name, value, full, "   ")
        case events.RolledOut():
            title = f"rollout  candidate {event.candidate}, {event.phase} task {_short(event.task)}"
            parts = (title, f"{event.ended - event.started:.1f}s", _tokens(event.usage))
            yield "  ".join(filter(None, parts)) + f"  → score {event.outcome.score:.2f}"
            yield from _tree(event.outcome.steps, full, {}, "   ")
            if event.outcome.feedback:
                yield from _block("feedback", event.outcome.feedback, full, "   ")
        case events.Reflected():
            outcome = f"refused: {_short(event.refusal)}" if event.refusal else _short(event.value)
            title = f"reflection  {event.target} of candidate {event.parent}"
            yield f"{title}  {_tokens(event.usage)}  → {outcome}"
            if full:
                yield from _block("prompt", event.prompt, full, "   ")
                yield from _block("reply", event.reply, full, "   ")
        case events.Validated():
            mark = "  dropped" if event.dropped else "  best so far" if event.best else ""
            yield f"validated  candidate {event.candidate}  {event.score:.2f} on {event.tasks} tasks{mark}"
        case events.Concluded():
            yield f"verdict  {event.result.verdict}"
        case events.Noted():
            yield f"note  {event.message}"
        case events.StatusChanged() if event.status != "running":
            yield f"{event.status}  {event.message}".rstrip()
