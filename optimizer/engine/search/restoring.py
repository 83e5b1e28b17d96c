"""Puts back each change of the search's best that does not earn its place, before the final test.

A child may change several targets and win by one of them. The others would be applied with nothing to show
for them. This reads the search from the journal, since a resume does not replay one that has ended.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count, islice, zip_longest

from optimizer.core.errors import BudgetSpent
from optimizer.core.values import Step
from optimizer.engine.journal.events import Noted, Proposed, RolledOut
from optimizer.engine.scoring import agreement
from optimizer.engine.scoring.costs import measure
from optimizer.engine.scoring.evaluator import Candidate, Case, Evaluator
from optimizer.engine.search.epochs import AFTER_SEARCH
from optimizer.engine.search.leads import EQUAL, Costs, lead
from optimizer.engine.search.problem import Problem
from optimizer.engine.search.training import BATCH
from optimizer.engine.verdict.splits import Splits

SHORTEST_HEAT, LONGEST_HEAT = 4, 8
HEATS = 4
# In standard errors.
CLEAR = 1.5
ENOUGH = 0.5
"""The lead that a change needs once its heats, or the budget, have run out."""
LARGEST_SHARE = 0.25
"""Of the search's budget."""
PUT_BACK = '"{}" is put back as it was: the best candidate does as well without that change.'
NEVER_SENT = '"{}" is put back as it was: no rollout sent its rewrite to a model.'
UNCHECKED = (
    'Besides those kept for the final test, too few rollouts were left to see whether the change to "{}" '
    "matters, so it stays."
)


def reserve(splits: Splits, targets: int, search: int) -> int:
    """What a search of that many rollouts leaves: two heats of the best and of each of its variants."""
    heat = _heat(splits)
    spare = search + splits.reserved - splits.least
    affordable = min(int(LARGEST_SHARE * search), spare)
    return min(2 * heat * (1 + targets), affordable) if targets > 1 and affordable >= 2 * heat else 0


def without_idle_changes(problem: Problem, evaluator: Evaluator, chosen: int) -> int:
    """The candidate to test. Its last change is left for the final test to judge."""
    return _Restoring(problem, evaluator).pare(chosen)


class _Restoring:
    def __init__(self, problem: Problem, evaluator: Evaluator) -> None:
        self.problem = problem
        self.evaluator = evaluator
        self.journal = evaluator.journal
        self.proposed = {event.id: event for event in self.journal.all(Proposed)}
        budget = evaluator.budget
        search = budget.rollouts - budget.reserved
        reserved = reserve(problem.splits, len(problem.targets), search)
        # Of what an early end of the search has left, half is for the final test.
        self._limit = budget.used + max(reserved, (search - budget.used) // 2)

    def pare(self, chosen: int) -> int:
        best, original = Candidate(chosen, self.proposed[chosen].values), self.proposed[0].values
        changed = [name for name, value in best.values.items() if value != original[name]]
        scores = self._search_scores() if changed else {}
        for name in self._never_sent(best, changed, scores):
            self.journal.append(Noted(NEVER_SENT.format(name)))
            changed.remove(name)
            best = self._variant(best, name)
        if len(changed) < 2:
            return best.id
        wins = {name: self._wins(chosen, name, scores) for name in changed}
        cases = self._cases(wins, scores[chosen])
        for name in sorted(changed, key=lambda name: len(wins[name])):
            if len(changed) == 1:
                break
            variant = self._variant(best, name)
            earns = self._earns(best, variant, cases)
            if earns is None:
                self.journal.append(Noted(UNCHECKED.format(name)))
            elif not earns:
                self.journal.append(Noted(PUT_BACK.format(name)))
                changed.remove(name)
                best = variant
        return best.id

    def _search_scores(self) -> dict[int, dict[Case, float]]:
        scores: dict[int, dict[Case, float]] = defaultdict(dict)
        for record in self.journal.all(RolledOut, steps=False):
            case = Case(record.task, record.occurrence - self.evaluator.first_occurrence)
            if 0 <= case.occurrence < AFTER_SEARCH:
                scores[record.candidate][case] = record.outcome.score
        return scores

    def _never_sent(
        self, best: Candidate, changed: Sequence[str], scores: Mapping[int, Mapping[Case, float]]
    ) -> list[str]:
        """The best's new texts that reached no model, in any candidate that had them."""
        tracer = self.problem.tracer

        def rollouts(id: int) -> Iterator[Sequence[Step]]:
            records = (self.evaluator.record(Candidate(id, {}), case) for case in scores[id])
            return (record.outcome.steps for record in records if record)

        def was_sent(name: str) -> bool:
            having = [event for event in self.proposed.values() if event.values[name] == best.values[name]]
            if not any(scores[one.id] for one in having):  # Its rollouts were set aside with older metrics.
                return True
            return any(name in tracer.sent(one.values, steps) for one in having for steps in rollouts(one.id))

        texts = [target.name for target in tracer.targets if target.kind == "text" and target.name in changed]
        is_traceable = texts and any(map(tracer.sees_any, islice(rollouts(0), BATCH)))
        return [name for name in texts if is_traceable and not was_sent(name)]

    def _wins(self, chosen: int, name: str, scores: Mapping[int, Mapping[Case, float]]) -> list[str]:
        """The tasks that were gained by the steps which changed this target, on the way to the chosen."""
        tasks = set()
        child = self.proposed[chosen]
        while child.parents:
            parent = self.proposed[child.parents[0]]
            if child.values[name] != parent.values[name]:
                before = scores[parent.id]
                tasks |= {
                    case.task for case, score in scores[child.id].items() if score > before.get(case, 1)
                }
            child = parent
        return sorted(tasks)

    def _cases(self, wins: Mapping[str, Sequence[str]], scores: Mapping[Case, float]) -> list[Case]:
        """First where a change is likeliest to show. The seeds are new, since the best's were lucky."""
        in_turn = filter(None, chain.from_iterable(zip_longest(*wins.values())))
        best_first = [case.task for case in sorted(scores, key=lambda case: (-scores[case], case))]
        tasks = list(dict.fromkeys([*in_turn, *best_first])) or self.problem.splits.val
        cases = (Case(task, occurrence) for occurrence in count(AFTER_SEARCH) for task in tasks)
        return list(islice(cases, HEATS * _heat(self.problem.splits)))

    def _variant(self, best: Candidate, name: str) -> Candidate:
        """The best, with one target as it was."""
        values = best.values | {name: self.proposed[0].values[name]}
        # The last, since a run that moves to another model has the baseline's values twice.
        event = next((event for event in reversed(self.proposed.values()) if event.values == values), None)
        if event is None:
            event = Proposed(len(self.proposed), values, (best.id,), "restored")
            self.proposed[event.id] = event
            self.journal.append(event)
        return Candidate(event.id, values)

    def _earns(self, best: Candidate, variant: Candidate, cases: list[Case]) -> bool | None:
        """Whether the best is ahead of its variant. None if the budget ends before that can be told."""
        size, answer = _heat(self.problem.splits), None
        for end in range(size, len(cases) + 1, size):
            heat = cases[:end]
            if not self._run([best, variant], heat):
                break
            ahead = lead(best, variant, heat)
            if ahead.mean > CLEAR * ahead.error or self._saves(best, variant):
                return True
            if all(abs(best.scores[case] - variant.scores[case]) <= EQUAL for case in heat):
                return False
            if end > size:
                answer = ahead.mean > ENOUGH * ahead.error
        return answer

    def _saves(self, best: Candidate, variant: Candidate) -> bool:
        if not self.problem.options.minimize or not (minimized := measure(self.problem.options)):
            return False
        saving = Costs(self.evaluator, minimized).saving(best, variant)
        return saving.mean > CLEAR * saving.error

    def _run(self, candidates: Sequence[Candidate], cases: Sequence[Case]) -> bool:
        wanted = sum(case not in candidate.scores for candidate in candidates for case in cases)
        if self.evaluator.budget.used + wanted > self._limit:
            return False
        try:
            if self.problem.splits.agreement:
                agreement.adopt_answers(self.evaluator, [case.task for case in cases], "train")
            self.evaluator.run(candidates, cases, "val")
        except BudgetSpent:
            return False
        return True


def _heat(splits: Splits) -> int:
    return max(SHORTEST_HEAT, min(splits.heat, LONGEST_HEAT))
