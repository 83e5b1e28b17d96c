"""The traces that a journal's events become. Between them they account for every model call of the run."""

from dataclasses import replace
from pathlib import Path

from optimizer.core.values import Step
from optimizer.engine.journal import agent_events
from optimizer.engine.journal.events import Reflected, RolledOut, Spent
from optimizer.engine.journal.home import started
from optimizer.engine.journal.store import Journal
from optimizer.engine.reports.faults import is_reference, is_ungraded
from optimizer.engine.tracking.traces import Trace


def of_rollout(event: RolledOut, name: str, key: str, run: str) -> Trace:
    outcome = event.outcome
    phase = "reference" if is_reference(event) else event.phase
    tags = {"candidate": event.candidate, "task": event.task, "phase": phase, "occurrence": event.occurrence}
    tags |= {"fault": outcome.fault, "mishap": outcome.mishap}
    # The dashboard pairs two runs' traces by their inputs, and two tasks may have the same one.
    input = {"task": event.task} | ({} if event.input in (None, "") else {"input": event.input})
    return Trace(
        key=key,
        name=name,
        run=run,
        input=input,
        output=outcome.output,
        error=outcome.feedback if outcome.fault else None,
        started=event.started,
        ended=event.ended,
        steps=outcome.steps,
        usage=event.usage,
        tags={tag: str(value) for tag, value in tags.items() if value is not None},
        score=None if is_reference(event) or is_ungraded(event) else outcome.score,
        feedback=outcome.feedback,
        expected=event.expected,
    )


def of_reflection(event: Reflected, model: str, key: str, run: str, at: float) -> Trace:
    request = {"messages": [{"role": "user", "content": event.prompt}]}
    reply = {"role": "assistant", "content": event.reply}
    return Trace(
        key=key,
        name="reflection",
        run=run,
        input=f"Rewrite {event.target} of candidate {event.parent}",
        output=f"Refused: {event.refusal}" if event.refusal else event.value,
        started=at,
        ended=at,
        steps=[Step("model", model, request, reply, started=at, ended=at, usage=event.usage)],
        usage=event.usage,
        tags={"phase": "reflection", "target": event.target},
    )


def of_spending(event: Spent, key: str, run: str, at: float) -> Trace:
    return Trace(
        key=key,
        name="work cut short",
        run=run,
        input="Model calls of work that was cut short",
        started=at,
        ended=at,
        usage=event.usage,
        tags={"phase": "cut_short"},
    )


def of_agent(journal: Journal, run: str, began: float, ended: float) -> Trace:
    """An agent's whole run, pauses and resumes included."""
    outcome = agent_events.result(journal)
    launched = journal.last(agent_events.Launched)
    return Trace(
        key=run,
        name=Path(started(journal).program).stem,
        run=run,
        input=launched.task if launched else None,
        output=outcome.output,
        error=outcome.message if outcome.status == "failed" else None,
        started=began,
        ended=ended,
        # A call that is still open, as at a pause, has lasted until now.
        steps=[step if step.ended else replace(step, ended=ended) for step in agent_events.steps(journal)],
        usage=outcome.usage,
    )
