"""Two things that a user could do in minutes instead of a search, scored beside the winner.

They run after the final test, on tasks where the winner has a score already, so they change no verdict and
spend no held-out task. They are no candidates: nothing descends from one, and `apply` never sees one.
"""

import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, filterfalse
from statistics import fmean
from typing import Any

from optimizer.core.errors import BudgetSpent, OptimizerError, Stopped
from optimizer.core.values import Outcome, Target, Task
from optimizer.engine.journal.events import CONTROL, Control, Result, RolledOut
from optimizer.engine.options import Options
from optimizer.engine.program.targets.examples import joined
from optimizer.engine.reports.faults import LONGEST_CAUSE, NEARLY_ALL, cause_of
from optimizer.engine.reports.summary import spending
from optimizer.engine.scoring.evaluator import Candidate, Case, Evaluator
from optimizer.engine.search.leads import EQUAL
from optimizer.engine.search.problem import Problem
from optimizer.engine.search.proposers.examples import is_pool
from optimizer.engine.verdict import interval
from optimizer.engine.verdict.pairs import Pair
from optimizer.engine.verdict.power import FEWEST_PAIRS
from optimizer.engine.verdict.rounds import OCCURRENCES
from optimizer.engine.verdict.splits import Splits
from optimizer.harness.calls.plain import as_text
from optimizer.harness.examples import nearest

MOST_ROLLOUTS = 30
LARGEST_RESERVE = 0.1
"""Of the search's budget."""
MOST_EXAMPLES = 16
LONGEST_EXAMPLES = 8000
"""Characters, of all together."""
MOST_COPIES = 200
LARGEST_POOL = 2000
OCCURRENCE = OCCURRENCES // 2
"""Between the search's and the final test's."""
POOL_MARKER = 'optimize(File("pool.jsonl"), examples=500)'
_NO_BUDGET = "The budget was spent."


class LeftOut(Exception):
    """Says why a control would mean nothing here."""


def reserve(tasks: Sequence[Task], splits: Splits, options: Options, cap: int) -> int:
    """The rollouts that are kept for the random examples, out of the search's share."""
    training = _training(tasks, splits, options)
    if not training or _obstacle(training, splits):
        return 0
    affordable = min(int(LARGEST_RESERVE * (cap - splits.reserved)), cap - splits.least)
    kept = min(MOST_ROLLOUTS, len(splits.test), affordable)
    return kept if kept >= FEWEST_PAIRS else 0


def with_controls(result: Result, problem: Problem, evaluator: Evaluator, pairs: Sequence[Pair]) -> Result:
    """`pairs` are the final test's, if there was one."""
    training = _training(problem.tasks, problem.splits, problem.options)
    if not (problem.grade and training) or result.unmeasured:
        return result
    controls = _Controls(problem, evaluator, result, pairs, training).measure()
    return replace(result, controls=controls, usage=spending(evaluator.journal)[0])


def _training(tasks: Sequence[Task], splits: Splits, options: Options) -> list[Task]:
    """The tasks that the controls learn from, shuffled. None unless there are answers, and they differ."""
    train = set(splits.train)
    answered = [task for task in tasks if task.id in train and task.expected is not None]
    if options.no_controls or all(task.expected == answered[0].expected for task in answered):
        return []
    return random.Random(options.seed).sample(answered, len(answered))


def _obstacle(training: Sequence[Task], splits: Splits) -> str | None:
    if splits.evidence == "repeats":
        return "There are too few tasks to keep some as examples."
    if any(task.files is not None or task.hidden is not None for task in training):
        return "The tasks have files, which an input and an answer do not show."
    return None


class _Controls:
    def __init__(
        self,
        problem: Problem,
        evaluator: Evaluator,
        result: Result,
        pairs: Sequence[Pair],
        training: list[Task],
    ) -> None:
        self.problem = problem
        self.evaluator = evaluator
        self.training = training
        self.lists = [target for target in problem.targets if target.kind == "examples"]
        self.group_of = problem.splits.group_of
        self.result = result
        self.is_baseline = result.winner.candidate == 0
        self.is_tested = bool(pairs)
        self.winner = self._winners_outcomes(pairs)
        self.answers_fail = False
        """Whether the metric has shown that an expected answer is not what the program should reply."""

    def measure(self) -> tuple[Control, ...]:
        self.evaluator.budget.testing = True
        self.evaluator.budget.used = self.evaluator.journal.count(RolledOut)
        copy = self._attempt(Control("nearest_answer"), self._copy_nearest)
        if self.answers_fail:
            return Control("random_examples", left_out=copy.left_out), copy
        return self._attempt(Control("random_examples"), self._show_examples), copy

    def _winners_outcomes(self, pairs: Sequence[Pair]) -> dict[str, Outcome]:
        """On one task of each group. With no test the winner is the baseline, which no luck has picked."""
        found = [(pair.task, pair.before if self.is_baseline else pair.after) for pair in pairs]
        if not pairs:
            baseline, splits = Candidate(0, {}), self.problem.splits
            records = self.evaluator.records(baseline, [Case(task) for task in splits.val + splits.train])
            found = [(record.task, record.outcome) for record in records]
        firsts: dict[str, tuple[str, Outcome]] = {}
        for task, outcome in found:
            if outcome.fault != "ungraded":
                firsts.setdefault(self.group_of(task), (task, outcome))
        return dict(firsts.values())

    def _attempt(self, control: Control, measure: Callable[[Control], Control]) -> Control:
        """No failure here may cost the user a verdict that has been paid for."""
        if obstacle := _obstacle(self.training, self.problem.splits):
            return replace(control, left_out=obstacle)
        try:
            return measure(control)
        except Stopped:
            raise
        except BudgetSpent:
            return replace(control, left_out=_NO_BUDGET)
        except (LeftOut, OptimizerError) as reason:
            return replace(control, left_out=str(reason).partition("\n")[0][:LONGEST_CAUSE])

    def _copy_nearest(self, control: Control) -> Control:
        if self.result.judged:
            raise LeftOut("The metric calls a model, so a copy could not be scored for free.")
        tasks = self._enough(list(self.winner)[:MOST_COPIES])
        as_output = self._form_of_outputs(tasks[:FEWEST_PAIRS])
        pool = [_example(task) | {"group": self.group_of(task.id)} for task in self.training[:LARGEST_POOL]]
        sizes = Counter(example["group"] for example in pool)
        copies = {}
        for task in tasks:
            own = self.group_of(task)
            for example in nearest(pool, self.evaluator.tasks[task].input, sizes[own] + 1):
                if example["group"] != own:
                    copies[task] = as_output(example["output"])  # The nearest comes last.
        scores = {task: score or 0.0 for task, score in zip(copies, self._grade(copies), strict=True)}
        marker = None if any(map(is_pool, self.lists)) else POOL_MARKER
        return self._beside_winner(replace(control, marker=marker), scores, ties_count=True)

    def _form_of_outputs(self, tasks: Sequence[str]) -> Callable[[Any], Any]:
        """A copy means something only if a task's own answer gets full marks, as it is or as text."""
        forms: list[Callable[[Any], Any]] = [lambda answer: answer, as_text]
        for form in forms:
            scores = self._grade({task: form(self.evaluator.tasks[task].expected) for task in tasks})
            if all(score == 1 for score in scores):
                return form
        if None in scores:
            raise LeftOut("The metric fails on a bare answer, so it needs the program to have run.")
        self.answers_fail = True
        raise LeftOut("The metric does not give full marks to an expected answer alone.")

    def _grade(self, outputs: Mapping[str, Any]) -> list[float | None]:
        assert self.problem.grade
        self.evaluator.budget.admit()
        graded = [(self.evaluator.tasks[task], output) for task, output in outputs.items()]
        (scores,) = self.evaluator.together([partial(self.problem.grade, graded)])
        return scores

    def _show_examples(self, control: Control) -> Control:
        if self.is_baseline and all(outcome.score == 1 for outcome in self.winner.values()):
            raise LeftOut("The baseline has full marks without them.")
        target = self._place_for_examples()
        shown = self._draw(min(MOST_EXAMPLES, int(target.high or MOST_EXAMPLES)))
        examples = list(map(_example, shown))
        value = examples if target.kind == "examples" else joined(target, target.value, examples)
        if not examples or value == target.value:
            raise LeftOut(f'"{target.name}" cannot hold these examples.')
        taken = {self.group_of(task.id) for task in shown}
        tasks = self._enough([task for task in self.winner if self.group_of(task) not in taken])
        candidate = Candidate(CONTROL, self.evaluator.candidates[0].values | {target.name: value})
        marker = None if target.kind == "examples" else f"examples={MOST_EXAMPLES}"
        control = replace(control, examples=len(shown), target=target.inside or target.name, marker=marker)
        # Examples cost tokens, so a tie is news only beside a winner that claims a gain.
        ties_count = not (self.is_baseline or self.problem.options.seeks_saving)
        return self._beside_winner(control, self._roll_out(candidate, tasks[:MOST_ROLLOUTS]), ties_count)

    def _place_for_examples(self) -> Target:
        """Where the program takes some, or else its system prompt. A pool would show only the nearest."""
        texts = (target for target in self.problem.targets if target.kind == "text")
        prompts = [target for target in texts if "description" not in target.role]
        prompts.sort(key=lambda target: "system" not in target.role)
        if places := [*filterfalse(is_pool, self.lists), *prompts, *self.lists]:
            return places[0]
        raise LeftOut("The program marks no prompt that could hold them.")

    def _draw(self, most: int) -> list[Task]:
        """Those on which the winner has a score come last, since it cannot be compared on an example."""
        drawn = sorted(self.training, key=lambda task: task.id in self.winner)[:most]
        lengths = accumulate(len(as_text(_example(task))) for task in drawn)
        return [task for task, length in zip(drawn, lengths, strict=True) if length <= LONGEST_EXAMPLES]

    def _roll_out(self, candidate: Candidate, tasks: Sequence[str]) -> dict[str, float]:
        """As far as the budget goes."""
        evaluator, budget = self.evaluator, self.evaluator.budget
        cases = [Case(task, OCCURRENCE) for task in tasks]
        missing = [case for case in cases if not evaluator.record(candidate, case)]
        affordable = missing[: max(0, budget.rollouts - budget.used)]
        if len(cases) - len(missing) + len(affordable) >= FEWEST_PAIRS:
            with suppress(BudgetSpent):
                evaluator.run([candidate], affordable, "control")
        outcomes = {record.task: record.outcome for record in evaluator.records(candidate, cases)}
        if len(outcomes) < FEWEST_PAIRS:
            raise LeftOut(_NO_BUDGET)
        failed = [outcome for outcome in outcomes.values() if outcome.score == 0 and cause_of(outcome)]
        if len(failed) >= NEARLY_ALL * len(outcomes):
            raise LeftOut(f"The program fails with them: {cause_of(failed[0])}")
        return {task: outcome.score for task, outcome in outcomes.items() if outcome.fault != "ungraded"}

    def _enough(self, tasks: list[str]) -> list[str]:
        answered = [task for task in tasks if self.evaluator.tasks[task].expected is not None]
        if len(answered) < FEWEST_PAIRS:
            raise LeftOut("The winner has been scored on too few tasks to compare.")
        return answered

    def _beside_winner(self, control: Control, scores: Mapping[str, float], ties_count: bool) -> Control:
        tasks = self._enough(list(scores))
        lead = interval.gain({task: [(scores[task], self.winner[task].score)] for task in tasks}, "held_out")
        score = fmean(scores[task] for task in tasks)
        return replace(
            control,
            score=round(score, 9),
            beside=self.result.winner.candidate,
            winner=round(fmean(self.winner[task].score for task in tasks), 9),
            lead=lead,
            tasks=tuple(tasks),
            split="test" if self.is_tested else "search",
            as_good=score > 0 and lead.mean < (EQUAL if ties_count else -EQUAL),
        )


def _example(task: Task) -> dict[str, Any]:
    return {"input": task.input, "output": task.expected}
