"""Says what each journal event becomes in MLflow.

Every write can be repeated without effect: runs are found again by their tags, and the ids of traces and the
times of metrics come from the journal. So a pass that is killed at any point is simply made again.
"""

import secrets
from dataclasses import asdict
from pathlib import Path

from optimizer.core.values import Status
from optimizer.engine.journal import agent_events, events
from optimizer.engine.journal.home import Home, started, status
from optimizer.engine.journal.store import Entry
from optimizer.engine.labels.store import Item, Labels
from optimizer.engine.reports import wording
from optimizer.engine.reports.changes import shown, unified
from optimizer.engine.reports.summary import comparison, is_concluded, summarize
from optimizer.engine.tracking import (
    assessments,
    description,
    event_traces,
    prompts,
    results,
    store,
    trace_writer,
)
from optimizer.engine.tracking.cursor import Cursor, locked, without_passwords
from optimizer.engine.tracking.family import Family
from optimizer.engine.tracking.runs import DESCRIPTION, safe_names
from optimizer.engine.tracking.traces import Trace
from optimizer.engine.verdict.sample import has_output

REVISION = 3
"""Of what events become. A run that an older one copied is gone through again."""
_PAGE = 400
_STEPS_A_PAGE = 2000
_TAKEN = tuple(kind for kind in events.KINDS.values() if kind.__module__ == events.__name__)
"""An agent's own events are read only when it pauses or ends."""
_STATUSES: dict[Status, str] = {
    "queued": "SCHEDULED",
    "running": "RUNNING",
    "paused": "SCHEDULED",
    "stopped": "KILLED",
    "cancelled": "KILLED",
    "finished": "FINISHED",
    "failed": "FAILED",
}


class Mirror:
    def __init__(self, home: Home, run_id: str) -> None:
        self.home = home
        self.run_id = run_id
        self.journal = home.open(run_id)
        self.started = started(self.journal)
        self.began = next(self.journal.entries(kinds=(events.Started,))).time
        self.client = store.connect(home)
        self._token = secrets.token_hex(8)
        self._traces: list[Trace] = []
        self._has_new_scores = False

    def catch_up(self, *, final: bool) -> None:
        """Copy what is new. A `final` pass also records how the run stands, its report and labels."""
        with locked(self.journal.folder / "mlflow.lock"):
            cursor = Cursor.load(self.home, self.run_id)
            if cursor.writer != self._token:
                cursor = self._find_runs(cursor)
            while self._copy_page(cursor):
                pass
            if final:
                self._settle()
                self._copy_labels()

    def _copy_page(self, cursor: Cursor) -> bool:
        """True if the page was full, so that there may be more."""
        before = cursor.seq
        steps = 0
        is_full = False
        end = self.journal.last_seq()
        for count, entry in enumerate(self.journal.entries(cursor.seq, _TAKEN), 1):
            self._take(entry)
            cursor.seq = entry.seq
            steps += len(entry.event.outcome.steps) if isinstance(entry.event, events.RolledOut) else 0
            if is_full := count == _PAGE or steps >= _STEPS_A_PAGE:
                break
        else:
            cursor.seq = max(cursor.seq, end)
        if cursor.seq > before:
            self._flush()
            cursor.save(self.home, self.run_id)
        return is_full

    def _find_runs(self, cursor: Cursor) -> Cursor:
        cursor.writer = self._token
        cursor.save(self.home, self.run_id)
        self.family = family = Family(self.client, self.home, self.started, self.began, cursor.experiment)
        is_current = cursor.run == family.parent.id and cursor.revision == REVISION
        if family.parent.deleted:
            # Its traces may have been deleted too, so all is written again.
            Cursor(family.experiment, family.parent.id, 0, self._token).save(self.home, self.run_id)
            family.restore()
            is_current = False
        if cursor.run and cursor.run != family.parent.id:
            family.drop_orphans(cursor.run)
        seq = cursor.seq if is_current else 0
        cursor = Cursor(family.experiment, family.parent.id, seq, self._token, revision=REVISION)
        cursor.save(self.home, self.run_id)
        return cursor

    def _flush(self) -> None:
        if self._traces:
            trace_writer.write(self.client, self.family.experiment, self.family.parent.id, self._traces)
            self._traces = []
        if self._has_new_scores:
            results.trace_search(self.family, self.journal)
            self._has_new_scores = False
        self.family.flush()

    def _take(self, entry: Entry) -> None:
        family, parent, at = self.family, self.family.parent, entry.time
        key = self._key(entry)
        match event := entry.event:
            case events.Started():
                self._started(event)
            case events.Planned():
                parent.tag({f"plan.{name}": value for name, value in vars(event).items()})
            case events.Proposed():
                self._candidate(event, at)
            case events.RolledOut():
                run = family.children.get(event.candidate, parent).id
                self._traces.append(event_traces.of_rollout(event, Path(self.started.program).stem, key, run))
            case events.Reflected():
                model = self.started.models.get("reflector", "reflector")
                self._traces.append(event_traces.of_reflection(event, model, key, parent.id, at))
            case events.Spent():
                self._traces.append(event_traces.of_spending(event, key, parent.id, at))
            case events.Validated():
                self._validated(event, at)
            case events.StatusChanged(status="running"):
                self._set_status("running", at)
                parent.untag("cause", DESCRIPTION)

    def _key(self, entry: Entry) -> str:
        return f"{self.family.parent.id}/{entry.seq}"

    def _copy_labels(self) -> None:
        labels, by_trace = Labels(self.home).all(), {}
        for entry in self.journal.entries(kinds=(events.RolledOut,), steps=False) if labels else ():
            assert isinstance(entry.event, events.RolledOut)
            if has_output(entry.event) and (label := labels.get(Item.of(entry.event).id)):
                by_trace[event_traces.of_rollout(entry.event, "", self._key(entry), "").id] = label
        assessments.write(self.client, by_trace)

    def _started(self, event: events.Started) -> None:
        options = {k: without_passwords(v) if isinstance(v, str) else v for k, v in event.options.items()}
        models = {f"model.{role}": name for role, name in event.models.items()}
        facts = {"program": event.program, "against": event.against, "goal": event.goal or None}
        facts |= {"tasks_digest": event.tasks_digest or None}
        self.family.parent.set_params(options | models | facts)
        self.family.parent.tag({"sandbox": ", ".join(event.sandbox) or "none"})

    def _candidate(self, event: events.Proposed, at: float) -> None:
        tags = {"origin": event.origin, "role": "candidate" if event.id else "baseline"}
        if event.parents:
            tags["parent_candidate"] = ",".join(map(str, event.parents))
        if moved_to := self.started.options.get("move_to"):
            tags["model"] = moved_to if event.id else self.started.models["agent"]
        name = results.child_name(event.id, tags.get("model"))
        if self.started.kind == "comparison":
            compared = comparison(self.journal)
            side = compared.b if event.id else compared.a
            name = wording.sides(compared)[event.id]
            tags |= {"program": side.program, "model": side.model}
        run = self.family.child(event.id, name, at, tags)
        run.tag(tags | {results.NAME: name})  # An earlier revision may have made it.
        run.set_params(event.values)  # MLflow cuts these short, so the files hold them whole.
        for target, file in safe_names(event.values).items():
            run.attach(f"targets/{file}.txt", shown(event.values[target], whole=True))
        # The dashboard previews a .txt, and not a .diff.
        if event.id and (baseline := self.journal.get(events.Proposed, "0")):
            run.attach("changes.txt", unified(baseline.values, event.values))
        if any(event.parents[:1]) and (parent := self.journal.get(events.Proposed, str(event.parents[0]))):
            run.attach("changes-from-parent.txt", unified(parent.values, event.values))

    def _validated(self, event: events.Validated, at: float) -> None:
        self._has_new_scores = True
        name = f"{event.split}_score"
        if run := self.family.children.get(event.candidate):
            run.measure({name: event.score, f"{event.split}_tasks": event.tasks, "val_cost": event.cost}, at)
            run.tag({"dropped": "true" if event.dropped else None})
            run.set_status("FINISHED", at)

    def _set_status(self, state: Status, at: float) -> None:
        self.family.parent.tag({"status": state})
        self.family.parent.set_status(_STATUSES[state], at)

    def _settle(self) -> None:
        family, parent = self.family, self.family.parent
        at = self.journal.time_before()
        last = self.journal.last(events.StatusChanged)
        # The engine holds the run's lock while it waits for this pass, so its own word comes first.
        state = last.status if last and last.status != "running" else status(self.journal)
        cause = last.message if last else ""
        ended = at
        if last and self.journal.count(events.Checked):  # Labels may come days after the run's end.
            ended = self.journal.time_before(self.journal.last_seq(events.StatusChanged) + 1)
        self._set_status(state, ended)
        parent.tag({"cause": cause or None})
        if state != "running":
            for run in family.children.values():
                run.set_status("FINISHED", ended)
        if self.started.kind == "agent":
            outcome = agent_events.result(self.journal)
            self._traces.append(event_traces.of_agent(self.journal, outcome, parent.id, self.began, at))
            parent.measure(asdict(outcome.usage), at)
            parent.describe(description.of_agent(outcome, family))
        else:
            summary = summarize(self.journal)
            if isinstance(summary, events.Comparison) and is_concluded(self.journal):
                results.compare(family, summary, at)
            elif isinstance(summary, events.Result) and wording.has_verdict(summary):
                self._conclude(summary, at)
            results.settle(family, self.journal, summary, state, cause, at)
        self._flush()

    def _conclude(self, result: events.Result, at: float) -> None:
        """Only the last test counts, so a late sync never crowns an earlier winner, even for a moment."""
        *earlier, last = self.journal.entries(kinds=(events.Concluded,))
        for entry in earlier:
            assert isinstance(entry.event, events.Concluded)
            results.withdraw(self.family, entry.event.result, last.time)
            self._register(entry.event.result, entry.time, stands=False)
        results.conclude(self.family, result, at)
        self._register(result, last.time, stands=True)

    def _register(self, result: events.Result, at: float, *, stands: bool) -> None:
        with locked(self.home.path / ".prompts.lock"):
            prompts.register(self.client, self.home, self.family, self.started, result, at, stands=stands)
