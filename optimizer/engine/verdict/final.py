"""The final test: the baseline and the search's best candidate, run again on rollouts that chose neither."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

from optimizer.core.errors import BudgetSpent
from optimizer.engine.journal.events import (
    Concluded,
    Contender,
    Gain,
    Noted,
    Ranking,
    RolledOut,
    Saving,
    Verdict,
)
from optimizer.engine.options import Options
from optimizer.engine.reports.faults import is_reference, unmeasured
from optimizer.engine.reports.numbers import counted
from optimizer.engine.reports.summary import judged, so_far
from optimizer.engine.reports.wording import named
from optimizer.engine.scoring import agreement
from optimizer.engine.scoring.costs import measure
from optimizer.engine.scoring.evaluator import Candidate, Case, Evaluator
from optimizer.engine.verdict import power, rounds
from optimizer.engine.verdict.harms import RESERVED_PAIRS, Harms
from optimizer.engine.verdict.interval import quantile
from optimizer.engine.verdict.pairs import Pairs
from optimizer.engine.verdict.schedule import Schedule
from optimizer.engine.verdict.sequential import alpha_after
from optimizer.engine.verdict.splits import Splits


@dataclass(frozen=True)
class Look:
    """What the pairs so far show."""

    gain: Gain
    saving: Saving | None
    margin: float | None
    tail: float

    @property
    def verdict(self) -> Verdict:
        gain, saving = self.gain, self.saving
        if self.margin is None:
            return "improved" if gain.low > 0 else "unconfirmed" if gain.mean > 0 else "no_gain"
        if saving and saving.low > 0 and gain.low > -self.margin:
            return "cheaper"
        if gain.low > 0:
            return "improved"
        return "unconfirmed" if saving and saving.mean > 0 and gain.mean > -self.margin else "no_gain"

    def is_clear(self, detectable: float) -> bool:
        """Whether it is confirmed, or is behind and has ruled out what the test was sized to find."""
        if self.margin is None:
            return self.gain.low > 0 or (self.gain.mean <= 0 and self.gain.high < detectable)
        saves_nothing = self.saving is None or self.saving.high <= 0
        is_worse = self.gain.mean <= -self.margin and self.gain.high < 0
        return self.verdict == "cheaper" or saves_nothing or is_worse

    def more_pairs(self, done: int, alpha: float) -> int:
        """For whichever of the gain and the saving is further from its bound."""
        claims = [(self.gain.mean + (self.margin or 0), self.gain.mean - self.gain.low)]
        if self.saving:
            claims.append((self.saving.mean, self.saving.mean - self.saving.low))
        bound = quantile(done + 1, self.tail)
        needs = (power.more_pairs(done, lead, reach / bound, alpha) for lead, reach in claims if reach)
        return max(needs, default=power.FEWEST_PAIRS)


def comparison_verdict(gain: Gain, is_harmed: bool) -> Ranking:
    if gain.low > 0:
        return "mixed" if is_harmed else "better"
    return "worse" if gain.high < 0 else "unclear"


class FinalTest:
    def __init__(
        self, evaluator: Evaluator, splits: Splits, options: Options, challenger: Candidate, harms: Harms
    ) -> None:
        self.evaluator = evaluator
        self.journal = evaluator.journal
        self.splits = splits
        self.options = options
        self.margin = options.margin if options.seeks_saving else None
        self.baseline = evaluator.candidates[0]
        self.challenger = challenger
        self.number = self.journal.count(Concluded)
        self.pairs = Pairs(splits.evidence, splits.leaders, measure(options))
        self.harms = harms
        self.stopped_early = False

    @property
    def has_judge(self) -> bool:
        """By the search's rollouts, so that a resume in the midst of the test finds the same schedule."""
        records = self.journal.all(RolledOut, steps=False) if judged(self.journal) else ()
        return any(record.outcome.judge for record in records if record.phase != "test")

    def conclude(self, stop_reason: str | None) -> Concluded:
        look = self._run() if self.challenger.id != self.baseline.id else None
        self.evaluator.model_watch.require_calls()
        reason = self._unmeasured()
        verdict = self._verdict(look) if look and not reason else None
        result = replace(
            so_far(self.journal),
            status="finished",
            stop_reason=stop_reason,
            evidence=self.splits.evidence,
            faults=self.pairs.faults,
            commonest_fault=self.pairs.commonest_fault,
            margin=self.margin,
            agreement=self.splits.agreement,
            unmeasured=reason,
        )
        if reason:
            result = replace(result, verdict=None, winner=result.baseline)
        elif self.challenger.id == self.baseline.id:  # The search's best may have failed a gate since.
            result = replace(result, verdict="no_gain", winner=result.baseline)
        if look is None:
            return Concluded(result)
        before, after = self.pairs.scores
        old = Contender(self.baseline.values, before, self.baseline.id, result.baseline.model)
        new = Contender(self.challenger.values, after, self.challenger.id, self.options.move_to)
        next_alpha = alpha_after(rounds.failed_tests(self.journal) + 1)
        unsettled = verdict == "unconfirmed"
        result = replace(
            result,
            verdict=verdict,
            baseline=old,
            winner=old if verdict in (None, "no_gain") else new,
            challenger=new,
            gain=look.gain,
            judged=judged(self.journal, look.gain),
            saving=look.saving,
            served=self.splits.served_before(self.pairs.tasks),
            parts=self.harms.parts(self.pairs.all),
            slices=self.harms.slices(self.pairs.all),
            stopped_early=self.stopped_early,
            more_pairs=look.more_pairs(self.pairs.weight, next_alpha) if unsettled else None,
        )
        return Concluded(result, self.pairs.fixed, self.pairs.broken, look.tail)

    def _unmeasured(self) -> str | None:
        if not self.pairs.ran:
            return self._unmeasured_search()
        if (reason := self.pairs.unmeasured) or self.margin is None or max(self.pairs.scores) > self.margin:
            return reason
        return (
            f"Both sides score within --margin {self.margin:g} of 0, so a program that is never right would "
            "pass for as good. Raise the baseline's score first, or narrow the margin."
        )

    def _unmeasured_search(self) -> str | None:
        records = [record for record in self.journal.all(RolledOut, steps=False) if not is_reference(record)]
        own = [record.outcome for record in records if record.candidate == self.baseline.id]
        others = [record.outcome for record in records if record.candidate > self.baseline.id]
        return unmeasured([own, others], len({record.task for record in records}))

    def _verdict(self, look: Look) -> Verdict:
        """A confirmed winner must also have harmed nothing, and so must one that labels may yet confirm."""
        is_confirmed = look.verdict in ("improved", "cheaper")
        if is_confirmed or (look.verdict == "unconfirmed" and judged(self.journal)):
            with suppress(BudgetSpent):
                self._look_for_harms()
        if not is_confirmed:
            return look.verdict
        if self.harms.any_confirmed(self.pairs.all):
            return "mixed"
        if untested := self.harms.untested(self.harms.slices(self.pairs.all)):
            self._note(f"The test had no task of {counted(len(untested), 'slice')}: {named(untested)}.")
        return look.verdict

    def _look_for_harms(self) -> None:
        """With at most as many pairs as the test was planned to have."""
        budget, splits = self.evaluator.budget, self.splits
        unused = rounds.cases_for_harms(splits, [pair.task for pair in self.pairs.all], self.number)
        most = max(len(splits.test) * splits.repeats, 2 * RESERVED_PAIRS)
        while True:
            affordable = (budget.rollouts - budget.used) // (2 + splits.agreement)
            picked = self.harms.pick(self.pairs.all, unused, min(affordable, most))
            if not picked:
                return
            most -= sum(map(len, picked.values()))
            try:
                self._pay_for(list(chain(*picked.values())))
            finally:
                for name, cases in picked.items():
                    self._collect(self.harms.picked[name], cases)

    def _run(self) -> Look | None:
        """The last look, or None if no pair has scores."""
        schedule = self._begin()
        detectable = power.detectable(schedule.planned_weight, schedule.alpha) or 1.0
        ran_before = self.pairs.ran
        for at, batch in enumerate(schedule.batches):
            try:
                self._pay_for(batch)
            except BudgetSpent:
                self._collect(self.pairs, batch)
                done, planned = self.pairs.ran - ran_before, len(self.splits.test) * self.splits.repeats
                if done < planned:
                    self._note(f"The budget ended the final test after {done} of {planned} pairs.")
                look = self._look(schedule.last_tail(at, self.pairs.weight))
                break
            self._collect(self.pairs, batch)
            look = self._look(schedule.tail(at))
            if self.pairs.ran and self.pairs.unmeasured:
                break
            is_short_of_plan = at + 1 < len(schedule.planned)
            if look and look.is_clear(detectable):
                self.stopped_early = is_short_of_plan
                break
            # What the search left is spent only on a result that more pairs could confirm.
            if not is_short_of_plan and not (look and look.verdict == "unconfirmed"):
                break
        self._note(*self.pairs.notices)
        return look

    def _begin(self) -> Schedule:
        budget, splits = self.evaluator.budget, self.splits
        budget.testing = True
        is_fixed = splits.evidence == "repeats" and self.options.repeats
        left = 0 if is_fixed else budget.rollouts - budget.used - budget.reserved
        longest = rounds.begin(self.journal, splits, self.number, left)
        self._collect(self.pairs, rounds.earlier_cases(self.journal, self.number))
        self._note_earlier_rounds()
        # A judged test runs all its planned pairs. Stopping on the judge's word would leave people few
        # pairs to label, and their labels a small share of the chance of a false verdict.
        smallest = power.MOST_PAIRS if self.has_judge else power.smallest_look(self.margin)
        return Schedule.of(splits, longest, self.pairs, self.number, smallest, rounds.alpha(self.journal))

    def _pay_for(self, cases: list[Case]) -> None:
        if self.splits.agreement:
            answered = agreement.adopt_answers(self.evaluator, [case.task for case in cases], "test")
            cases = [case for case in cases if case.task in answered]
        self.evaluator.run([self.baseline, self.challenger], cases, "test")

    def _collect(self, pairs: Pairs, cases: list[Case]) -> None:
        pairs.collect(self.evaluator, self.baseline, self.challenger, cases)

    def _look(self, tail: float) -> Look | None:
        if not self.pairs.graded:
            return None
        gain = self.pairs.gain(tail, rare_losses=self.margin is not None)
        saving = None if self.evaluator.model_watch.merges_models else self.pairs.saving(tail)
        return Look(gain, saving, self.margin, tail)

    def _note_earlier_rounds(self) -> None:
        if reused := len(set(self.splits.test) - set(rounds.unseen_tasks(self.journal, self.splits))):
            looks = sum(bool(concluded.result.gain) for concluded in self.journal.all(Concluded))
            self._note(
                f"This is look {looks + 1} at the test split: {reused} of its {len(self.splits.test)} tasks "
                "have been in a test before. New tasks would be better evidence."
            )
        if rounds.failed_tests(self.journal):
            self._note(
                "An earlier test of this run confirmed nothing, so later intervals are wider than usual. "
                "That keeps the chance of a false verdict, over all of its tests, under 5%."
            )

    def _note(self, *messages: str) -> None:
        for message in messages:
            self.journal.append(Noted(message))
