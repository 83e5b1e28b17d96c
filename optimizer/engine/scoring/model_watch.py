"""Whether the rollouts ran on the models that the user named, one for each of the program's own."""

import threading
from collections import Counter, defaultdict

from optimizer.core.errors import UsageError
from optimizer.engine.journal.events import Decided, Noted, RolledOut
from optimizer.engine.journal.store import Journal
from optimizer.engine.reports.summary import JUDGE

WITHOUT_ANY_CALL = 6
WITH_OTHER_CALLS = 30
"""The rollouts after which a model that has had no call is unlikely to get one."""
_STANDS_IN = (
    "{model} stands in for several of the program's models ({names}), so these are not the scores and costs "
    "of the program as it ships, and no saving is claimed. Serve its own models with --provider NAME, and "
    "replace one of them as OLD=NEW."
)


class ModelWatch:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._lock = threading.Lock()
        self._rollouts: Counter[str] = Counter()
        """For each named model, those that ran to their end without calling it."""
        self._called: set[str] = set()
        self._asked: dict[str, set[str]] = defaultdict(set)
        """For each named model, what those rollouts asked for instead."""
        self._stands_for: dict[str, set[str]] = defaultdict(set)
        self._has_judge = False

    @property
    def merges_models(self) -> bool:
        """Whether one model has stood in for several, so that the costs are not the program's."""
        return any(len(names) > 1 for names in self._stands_for.values())

    def see(self, record: RolledOut) -> None:
        outcome = record.outcome
        with self._lock:
            if outcome.judge and not self._has_judge:
                self._has_judge = True
                self._journal.append(Decided(JUDGE, outcome.judge))
            for name, model in outcome.stand_ins.items():
                self._stands_for[model].add(name)
            for named, was_called in outcome.named_models.items():
                if was_called:
                    self._called.add(named)
                elif not outcome.fault:
                    self._rollouts[named] += 1
                    requests = (step.input for step in outcome.steps if step.kind == "model")
                    self._asked[named].update(str(request.get("model")) for request in requests)

    def check(self) -> None:
        """Stop a run that seems to measure nothing. Only once: a resume goes on."""
        self._note_stand_ins()
        for named, rollouts in self._uncalled().items():
            enough = WITH_OTHER_CALLS if self._asked[named] else WITHOUT_ANY_CALL
            if rollouts >= enough and self._journal.append(Decided(f"uncalled/{named}", rollouts)):
                resume = f"If only a few tasks call it: optimize resume {self._journal.folder.name}"
                raise UsageError(f"{self._problem(named)} {resume}")

    def require_calls(self) -> None:
        """Before a result is given."""
        for named in self._uncalled():
            raise UsageError(self._problem(named))

    def _uncalled(self) -> dict[str, int]:
        return {named: count for named, count in self._rollouts.items() if named not in self._called}

    def _problem(self, named: str) -> str:
        problem = (
            f"The model of {named} got no call in {self._rollouts[named]} rollouts, so it was not measured."
        )
        if asked := self._asked[named]:
            return (
                f"{problem} The program asks for {', '.join(sorted(asked))}: write one of those as OLD=NEW."
            )
        return (
            f"{problem} No call of the program's came to the gateway. If its client has a base_url of its "
            "own, let it take the address and the key from its usual variables, such as OPENAI_BASE_URL and "
            "OPENAI_API_KEY, and take that host and key out of Access."
        )

    def _note_stand_ins(self) -> None:
        for model, names in self._stands_for.items():
            if len(names) > 1 and self._journal.append(Decided(f"stand-in/{model}", sorted(names))):
                self._journal.append(Noted(_STANDS_IN.format(model=model, names=", ".join(sorted(names)))))
