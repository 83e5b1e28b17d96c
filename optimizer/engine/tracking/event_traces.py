"""The traces that a journal's events become. Between them they account for every model call of the run."""

from pathlib import Path

from optimizer.core.values import Step
from optimizer.engine.journal import agent_events
from optimizer.engine.journal.agent_events import AgentResult
from optimizer.engine.journal.events import Reflected, RolledOut, Spent
from optimizer.engine.journal.home import started
from optimizer.engine.journal.store import Journal
from optimizer.engine.reports.faults import is_reference, is_ungraded
from optimizer.engine.tracking.traces import Trace
from optimizer.engine.verdict.rounds import OCCURRENCES


def of_rollout(event: RolledOut, name: str, key: str, run: str) -> Trace:
    outcome = event.outcome
    phase = "reference" if is_reference(event) else event.phase
    tags = {"candidate": event.candidate, "task": event.task, "phase": phase, "occurrence": event.occurrence}
    tags |= {"fault": outcome.fault, "mishap": outcome.mishap}
    input = {"task": _case(event)} | ({} if event.input in (None, "") else {"input": event.input})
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


def _case(event: RolledOut) -> str:
    """The dashboard pairs two runs' traces by their inputs, so only the two rollouts of a pair share this."""
    if is_reference(event):
        return f"{event.task} (reference {-event.occurrence})"
    test, repeat = divmod(event.occurrence, OCCURRENCES)
    marks = [f"test {test}"] if test > 1 else ["test"] if test else []
    marks += [f"repeat {repeat}"] if repeat else []
    return f"{event.task} ({', '.join(marks)})" if marks else event.task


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


def of_agent(journal: Journal, outcome: AgentResult, run: str, began: float, ended: float) -> Trace:
    """An agent's whole run, pauses and resumes included. Only one that has finished is a success."""
    is_cut_short = outcome.status in ("failed", "stopped", "cancelled")
    launched = journal.last(agent_events.Launched)
    return Trace(
        key=run,
        name=Path(started(journal).program).stem,
        run=run,
        input=launched.task if launched else None,
        output=outcome.output if outcome.status == "finished" else outcome.status.capitalize(),
        error=(outcome.message or f"The run is {outcome.status}.") if is_cut_short else None,
        is_open=outcome.status != "finished" and not is_cut_short,
        started=began,
        ended=ended,
        steps=agent_events.steps(journal),
        usage=outcome.usage,
    )
