"""Which candidate is the best. A win on training tasks holds for a few steps, and validation then decides.

Validation is a race: two candidates meet on ever more tasks, until one is clearly ahead.
"""

import math
from collections.abc import Iterator
from itertools import count
from statistics import fmean

from optimizer.engine.journal.events import Noted, Validated
from optimizer.engine.scoring.evaluator import Candidate, Case
from optimizer.engine.search.leads import EQUAL, Costs, Lead, beats, gate_failed_more, lead, shared
from optimizer.engine.search.training import BATCH, Training
from optimizer.engine.verdict.splits import FIRST_HEAT

# In standard errors. They are lenient because a wrong call here costs only progress: the verdict is decided
# on other rollouts. Less is asked of a lead, since a candidate that races has already won on training tasks.
BEHIND = 1.0
AHEAD = 0.25
GROWTH = 1.4
"""Each heat is at least this many times as long as the last."""
LONGEST_REPEAT = 32
STEPS_TO_VALIDATION = 3
"""Wins on whole batches that are validated together. Smaller ones go further, so that races stay rare."""
BARRED = 'A candidate that would have won is passed over, because it fails the gate "{}" more often.'


class Race:
    def __init__(
        self, training: Training, origin: Candidate, best: Candidate, costs: Costs | None, *, lazy: bool
    ) -> None:
        """Unless it is `lazy`, no candidate is the best before it has been validated."""
        self.evaluator = training.evaluator
        self.training = training
        self.costs = costs
        self.lazy = lazy and training.trusted
        splits = training.splits
        self.cases = [Case(task, at) for at in range(splits.search_repeats) for task in splits.val]
        self.baseline = self.evaluator.candidates[0]
        self.origin = origin
        self.best = best
        self.leader: Candidate | None = None
        """A candidate that is ahead in an unfinished race: the better bet if the budget ends there."""
        self.kept: dict[Candidate, bool] = {best: True}
        """For each candidate that has contended, whether it is worth breeding from."""
        self.barred: dict[Candidate, str] = {}
        """For each that would have won, the gate that it failed more often."""
        self._holders = [best]
        """Each best that has been validated, in turn."""
        self._steps = 0
        self._repeated: set[Candidate] = set()
        self._announced = count()

    def heats(self) -> Iterator[list[Case]]:
        size = FIRST_HEAT
        while size < len(self.cases):
            yield self.cases[:size]
            size = FIRST_HEAT * math.ceil(GROWTH * size / FIRST_HEAT)
        yield self.cases

    def introduce(self, candidate: Candidate) -> None:
        """Give a starting point its first score."""
        if self.lazy:
            self.training.run([candidate], self.training.first_batch)
        else:
            self.evaluator.run([candidate], next(self.heats()), "val")
        self._announce(candidate, best=candidate is self.best)

    def least_step(self) -> int:
        """The fewest rollouts with which one more child could become the one to test."""
        splits = self.training.splits
        if self.lazy:
            return self.training.batch
        if not self.training.held_out:
            return splits.heat
        return splits.minibatch + (0 if self.best is self.baseline else splits.heat)

    def minimizing(self) -> bool:
        """Whether a candidate now wins by costing less, instead of by scoring more."""
        return False

    def gain(self, child: Candidate, parent: Candidate) -> float:
        return lead(child, parent, shared(child, parent)).mean

    def offer(self, child: Candidate) -> None:
        """Take a child that has beaten the best on training tasks."""
        if not self.lazy:
            if self.best is self.baseline and child not in self.kept:
                self.leader = child  # Should the budget end before its race, there is nothing else to test.
            self.enter(child)
        elif not self._too_dear(child) and self.keeps_gates(child, self.best):
            self._steps += 1
            self.judge(child, best=True)
            if self._steps * self.training.batch >= STEPS_TO_VALIDATION * BATCH:
                self.settle()

    def settle(self) -> None:
        """If the best has won only on training tasks, race it against the last best that was validated."""
        contender, holder = self.best, self._holders[-1]
        if contender is holder:
            return
        self._steps = 0
        ahead, kept = self._run(contender, holder)
        won = ahead > -EQUAL and self.keeps_gates(contender, holder)
        self.judge(contender, best=won, kept=kept)
        self.judge(holder, best=not won)

    def enter(self, candidate: Candidate) -> None:
        """Race a candidate against the best, whose place it may take."""
        if candidate in self.kept:
            return
        self.settle()
        ahead, kept = self._run(candidate, self.best)
        tied = abs(ahead) <= EQUAL
        # In a tie the training rollouts that both have seen decide; if those are equal too, the shorter wins.
        won = beats(candidate, self.best, shared(candidate, self.best)) if tied else ahead > 0
        won = won and not self._too_dear(candidate) and self.keeps_gates(candidate, self.best)
        self.judge(candidate, best=won, kept=kept)

    def keeps_gates(self, candidate: Candidate, rival: Candidate) -> bool:
        """Whether it fails no gate more often than the rival does, or than the search's starting point."""
        gate = gate_failed_more(candidate, rival) or gate_failed_more(candidate, self.origin)
        if gate:
            self.barred[candidate] = gate
            self.evaluator.journal.append(Noted(BARRED.format(gate)))
        return gate is None

    def challenger(self) -> Candidate:
        """The one to test. A best may have failed a gate on the tasks that it has met since it won."""
        hopefuls = filter(None, (self.leader, self.best, *reversed(self._holders)))
        return next((one for one in hopefuls if self.keeps_gates(one, self.baseline)), self.baseline)

    def judge(self, candidate: Candidate, *, best: bool, kept: bool = True) -> None:
        """Record what has become of a candidate."""
        self.kept[candidate] = kept
        if best:
            self.best = candidate
            if not self._steps:
                self._holders.append(candidate)
        self.leader = None
        self._announce(candidate, best=best)

    def perfect(self) -> bool:
        """Whether the best passes the training tasks, every validation case, and those with new seeds."""
        best = self.best
        if best in self._repeated or _has_failed(best):
            return False
        for cases in self.training.unsearched(best):
            self.training.run([best], cases)
            if _has_failed(best):
                return False
        self.settle()
        for cases in self.heats():
            if _has_failed(best):
                return False
            self.evaluator.run([best], cases, "val")
        if _has_failed(best):
            return False
        self._repeated.add(best)
        fresh = 1 + max(case.occurrence for case in self.cases)
        repeat = [Case(case.task, fresh + case.occurrence) for case in self.cases[:LONGEST_REPEAT]]
        self.evaluator.run([best], repeat, "val")
        # The cases that it failed join the validation set, or no candidate could ever beat it.
        self.cases += [case for case in repeat if best.scores[case] < 1]
        return not _has_failed(best)

    def heat_lead(self, candidate: Candidate, rival: Candidate, cases: list[Case]) -> Lead:
        """The fewer tasks are left, the less they can change what full validation would say."""
        self.evaluator.run([candidate, rival], cases, "val")
        ahead = lead(candidate, rival, cases)
        share_left = 1 - len(cases) / len(self.cases)
        return Lead(ahead.mean, ahead.error * math.sqrt(share_left))

    def _run(self, candidate: Candidate, rival: Candidate) -> tuple[float, bool]:
        """The candidate's lead when the race ends, and whether it stayed in."""
        for cases in self.heats():
            ahead, error = self.heat_lead(candidate, rival, cases)
            leads = ahead > EQUAL and not self._too_dear(candidate)
            self.leader = candidate if leads and not gate_failed_more(candidate, rival) else rival
            if error and ahead < -BEHIND * error:
                return ahead, False
            if ahead > AHEAD * error:
                break
        return ahead, True

    def _too_dear(self, candidate: Candidate) -> bool:
        """A move to another model is in vain if what it adds to the prompts eats the whole saving."""
        if self.costs is None:
            return False
        cost = self.costs.mean(candidate)
        return cost >= self.costs.mean(self.baseline) and cost > self.costs.mean(self.best)

    def _announce(self, candidate: Candidate, *, best: bool) -> None:
        validated = [case for case in self.cases if case in candidate.scores]
        cases = validated or list(candidate.scores)
        event = Validated(
            candidate.id,
            fmean(candidate.scores[case] for case in cases),
            len(cases),
            self.evaluator.budget.used,
            best=best,
            dropped=not self.kept.get(candidate, True),
            epoch=self.evaluator.epoch.number,
            cost=self.costs.mean(candidate) if self.costs else None,
            split="val" if validated else "train",
            number=next(self._announced),
        )
        if not self.evaluator.is_replaying:  # One that is about to stray would bring back an earlier best.
            self.evaluator.journal.append(event)


def _has_failed(candidate: Candidate) -> bool:
    return min(candidate.scores.values()) < 1
