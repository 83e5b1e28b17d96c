"""Looks at each new rollout for what the user should hear of at once."""

import threading
from collections import Counter

from optimizer.core.errors import UsageError
from optimizer.engine.journal.events import Decided, Noted, RolledOut
from optimizer.engine.journal.store import Journal
from optimizer.engine.reports.faults import NEARLY_ALL, cause_of, is_reference

MOST_NOTICES = 6
"""A metric may have one for each task."""
_MOST_DENIALS = 3
REWRITES = 4
"""If this many fail as the baseline did, the next will too."""


class Watch:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._lock = threading.Lock()
        self._notices: set[str] = set()
        self._rollouts = 0
        self._causes: Counter[str] = Counter()
        self._candidates: set[int] = set()

    def see(self, record: RolledOut, as_shipped: bool) -> None:
        """A program that is denied something is not the one that ships, however it scores."""
        if as_shipped and (denials := record.outcome.denials):
            said = "\n".join(denials[:_MOST_DENIALS])
            raise UsageError(
                f'The sandbox kept the baseline from something on the task "{record.task}", so its score '
                f"would not be the application's.\n{said}"
            )
        if is_reference(record):
            return
        with self._lock:
            self._pass_on(record.outcome.notices + record.outcome.denials)
            self._rollouts += 1
            self._candidates.add(record.candidate)
            if record.outcome.score == 0 and (cause := cause_of(record.outcome)):
                self._causes[cause] += 1

    def check(self) -> None:
        """Stop a run whose rewrites all fail with the baseline's error. Only once: a resume goes on."""
        if len(self._candidates) <= REWRITES:
            return
        for cause, count in self._causes.most_common(1):
            if count >= NEARLY_ALL * self._rollouts and self._journal.append(Decided("hopeless", cause)):
                raise UsageError(
                    f"{count} of {self._rollouts} rollouts failed with one error, which {REWRITES} rewrites "
                    f"did not mend: {cause}\nMend that and start a new run, or to search on all the same: "
                    f"optimize resume {self._journal.folder.name}"
                )

    def _pass_on(self, notices: tuple[str, ...]) -> None:
        for notice in notices:
            if notice in self._notices:
                continue
            if len(self._notices) < MOST_NOTICES:
                self._notices.add(notice)
                self._journal.append(Noted(notice))
            else:
                self._journal.append(Noted("There are more notices like these, on other tasks."))
