"""The move that mends a format. Code can see that outputs have the wrong shape, so it asks no model."""

from collections.abc import Sequence

from optimizer.core.values import Target
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.scoring.evaluator import Candidate
from optimizer.engine.search.proposers.answers import Format
from optimizer.engine.search.proposers.reflection.forms import extended
from optimizer.engine.search.proposers.writer import Writer
from optimizer.engine.search.strategies.race import Race
from optimizer.engine.search.turns import Attempt

MOST_MENDS = 2


class Reformat:
    def __init__(self, targets: Sequence[Target], answers: Format, writer: Writer, race: Race) -> None:
        self.targets = [target for target in targets if "description" not in target.role]
        self.answers = answers
        self.writer = writer
        self.race = race
        self.training = race.training
        self.evaluator = race.evaluator
        self._examined: set[Candidate] = set()
        self._tried: set[tuple[str, str]] = set()

    def opening(self) -> Attempt | None:
        """Add to a prompt of the best what the answers look like, if its outputs keep looking otherwise."""
        parent = self.race.best
        if parent in self._examined or len(self._tried) >= MOST_MENDS:
            return None
        self._examined.add(parent)
        cases = self.training.latest(parent)
        records = self.evaluator.records(parent, cases)
        child = self._child(parent, records)
        if child is None:
            return None
        failures = sorted((case for case in cases if parent.scores[case] < 1), key=parent.scores.__getitem__)
        _, won = self.training.screen([child], parent, self.training.minibatch(parent, failures))
        if won:
            self.race.offer(child)
        won = child is self.race.best
        self.writer.learn(child, parent, None if won else "did no better")
        return Attempt(parent, child, won)

    def _child(self, parent: Candidate, records: Sequence[RolledOut]) -> Candidate | None:
        flaws = self.answers.recurring(records)
        if not flaws or not self.targets:
            return None
        target = self._answering(parent, records)
        current = parent.values[target.name]
        orders = self.answers.orders(flaws, self.answers.harmless(records), current)
        # The guards refuse our sentences beside a text in another language, where an outline still serves.
        for lines in (orders, self.answers.outlines()):
            new = "\n".join(line for line in lines if not _says(current, line))
            if not new or (target.name, new) in self._tried:
                return None
            text = self.writer.check(parent, target, extended(target, current, new)).value
            if text is not None and not self.evaluator.find(values := parent.values | {target.name: text}):
                self._tried.add((target.name, new))
                return self.evaluator.add(values, [parent], "reformatted")
        return None

    def _answering(self, parent: Candidate, records: Sequence[RolledOut]) -> Target:
        """A text that the last call of a rollout sends, since that call's reply is the output."""
        last_calls = [[step for step in one.outcome.steps if step.kind == "model"][-1:] for one in records]
        sent = self.writer.problem.tracer.sent(parent.values, *last_calls)
        return max(self.targets, key=lambda target: (target.name in sent, "system" in target.role))


def _says(text: str, line: str) -> bool:
    """In a template, its braces are doubled."""
    return line in text or line in text.replace("{{", "{").replace("}}", "}")
