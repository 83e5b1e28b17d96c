"""The move that changes text: study a parent's failures, and have the reflector rewrite its prompts."""

from collections.abc import Sequence
from dataclasses import replace

from optimizer.core.values import Target
from optimizer.engine.journal.events import Noted, RolledOut
from optimizer.engine.scoring.evaluator import Candidate, Case
from optimizer.engine.search.leads import shared
from optimizer.engine.search.proposers.reflection.evidence import crash
from optimizer.engine.search.proposers.samples import Samples
from optimizer.engine.search.proposers.writer import Writer
from optimizer.engine.search.strategies.race import Race
from optimizer.engine.search.turns import Attempt, Turns

MOST_AT_ONCE = 3
"""Targets that one child changes."""
PROPOSALS_WHEN_STUCK = 2
FAILURES_SHOWN = 16
FAILURES_SHOWN_IF_SMALL = 6
SAMPLES = 32
"""Other tasks that are shown with their answers, unless there are more labels."""
SAMPLES_ROOM_IF_SMALL = 520
"""Characters of them. A small reflector reads slowly, so it sees the kinds in turns."""
TALLIED = 40
"""How many of a parent's latest training rollouts are searched for mistakes that recur."""
CONTRASTS = 4
"""Failures on which the larger model is run, to show what it does instead."""

COPIED = (
    'After a rewrite of "{}" the model still got the old text, so that comes from a copy elsewhere, and the '
    "search leaves this one alone. `optimize targets PROGRAM --find` shows which is sent."
)


class Rewrite:
    def __init__(
        self, targets: Sequence[Target], writer: Writer, race: Race, teacher: Candidate | None
    ) -> None:
        """The `teacher` is the baseline, in a run that moves to another model."""
        self.targets = targets
        self.writer = writer
        self.race = race
        self.teacher = teacher
        self.training = race.training
        self.evaluator = race.evaluator
        self._small = writer.problem.reflector.small
        self._turns = Turns(self.evaluator, [target.name for target in targets])
        self._parents: set[Candidate] = set()
        self._stuck = False
        self._samples = Samples(self.training.tasks if self.training.held_out else [])
        self._tracer = writer.problem.tracer
        self._copied: set[str] = set()
        """Targets that only seemed to be sent: their text reaches the model from somewhere else."""

    def turn(self) -> Attempt:
        several = self._stuck and self.training.trusted and not self._small
        attempt = self.improve(self.race.best, PROPOSALS_WHEN_STUCK if several else 1)
        if child := attempt.winner:
            self.race.offer(child)
            if child is not self.race.best:
                gate = self.race.barred.get(child)
                setback = f'failed the gate "{gate}" more often' if gate else "did no better on other tasks"
                self.writer.learn(child, attempt.parent, setback)
                attempt = replace(attempt, won=False)
        self._stuck = not attempt.gained
        return attempt

    def improve(self, parent: Candidate, proposals: int = 1, *, together: bool = False) -> Attempt:
        """Make children, and see whether one beats the parent on training tasks.

        With `together`, a child changes several texts even if it is not the parent's first.
        """
        if self._copied.issuperset(self._turns.due):
            return Attempt(parent)
        failures = self.training.failures(parent, FAILURES_SHOWN_IF_SMALL if self._small else FAILURES_SHOWN)
        if not failures:
            return Attempt(parent)
        names, children = self.propose(parent, failures, proposals, together=together)
        attempt = Attempt(parent)
        if children:
            minibatch = self.training.minibatch(parent, failures)
            attempt = Attempt(parent, *self.training.screen(children, parent, minibatch))
        for child in children:
            setback = None if child is attempt.winner else self._crash(child, parent) or "did no better"
            self.writer.learn(child, parent, setback)
            self._look_for_copies(child, parent)
        self._turns.record(names, attempt)
        return attempt

    def propose(
        self, parent: Candidate, failures: Sequence[Case], count: int, *, together: bool = False
    ) -> tuple[list[str], list[Candidate]]:
        """The targets whose turn it was, and the new candidates."""
        recent = self.training.seen(parent)[-TALLIED:]
        shown = [*failures, *self.training.successes(parent)]
        needed = list(dict.fromkeys([*shown, *recent]))
        records = dict(zip(needed, self.evaluator.records(parent, needed), strict=True))
        first_turn = not self._parents
        chosen = self._choose(parent, [records[case] for case in shown], together)
        contrasts = self._contrasts(failures)
        samples = self._next_samples(shown)
        earlier = [records[case] for case in recent]
        flaws = self.writer.format.recurring(earlier) if self.writer.format else {}
        inputs = [
            replace(
                self.writer.input(parent, target, rollouts),
                earlier=earlier,
                labels=self.training.labels if first_turn else {},
                contrasts=contrasts,
                samples=samples,
                flaws={flaw: len(flawed) for flaw, flawed in flaws.items()},
            )
            for target, rollouts in chosen
        ]
        return [target.name for target, _ in chosen], self.writer.children(parent, inputs, count)

    def _next_samples(self, shown: Sequence[Case]) -> list[str]:
        most = max(SAMPLES, len(self.training.labels))
        room = SAMPLES_ROOM_IF_SMALL if self._small else self.writer.reflector.room // 4
        return self._samples.take(most, room, {case.task for case in shown})

    def _choose(
        self, parent: Candidate, records: list[RolledOut], together: bool
    ) -> list[tuple[Target, list[RolledOut]]]:
        """The targets to rewrite, each with the rollouts that used it."""
        due = self._turns.due
        targets = [target for target in self.targets if target.name in due.keys() - self._copied]
        sent = [self._tracer.sent(parent.values, record.outcome.steps) for record in records]
        uses = []
        for target in targets:
            if rollouts := [one for one, names in zip(records, sent, strict=True) if target.name in names]:
                uses.append((target, rollouts))
        if not uses:  # A program that reshapes all of its prompts hides which were used.
            uses = [(target, records) for target in targets]
        has_tools = any(record.outcome.tools for record in records)

        def turn(target: Target) -> tuple[int, bool]:
            # An agent heeds its request before its system prompt; elsewhere the instructions hold the rules.
            is_system = "system" in target.role
            comes_later = is_system if has_tools else not is_system
            return due[target.name], comes_later

        uses.sort(key=lambda use: turn(use[0]))
        # A parent's first child changes several texts for the price of one trial. Later ones change one,
        # which shows what helps.
        bold = (together or parent not in self._parents) and not self._small
        self._parents.add(parent)
        first, *others = uses
        if not bold or self._turns.must_go_alone(first[0].name):
            return [first]
        return [first, *(use for use in others if not self._turns.must_go_alone(use[0].name))][:MOST_AT_ONCE]

    def _crash(self, child: Candidate, parent: Candidate) -> str | None:
        cases = [case for case in shared(child, parent) if child.scores[case] == 0]
        return crash(self.evaluator.records(child, cases), self.evaluator.records(parent, cases))

    def _look_for_copies(self, child: Candidate, parent: Candidate) -> None:
        """Only a rewrite tells a text from its copy: the old words still arrive, and the new ones never."""
        rollouts = [record.outcome.steps for record in self.evaluator.records(child, list(child.scores))]
        copied = self._tracer.sent(parent.values, *rollouts) - self._tracer.sent(child.values, *rollouts)
        for name in sorted(copied - self._copied):
            if child.values[name] != parent.values[name]:
                self._copied.add(name)
                self.evaluator.journal.append(Noted(COPIED.format(name)))

    def _contrasts(self, failures: Sequence[Case]) -> list[RolledOut]:
        if self.teacher is None:
            return []
        self.training.run([self.teacher], failures[:CONTRASTS])
        passed = [case for case in failures if self.teacher.scores.get(case) == 1]
        return self.evaluator.records(self.teacher, passed)
