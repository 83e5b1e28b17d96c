"""The real search, journal and verdict, with arithmetic in place of sandboxes and models.

A task belongs to one of several kinds. A failure's feedback names the rule for its kind, and the simulated
reflector reads the rules out of its prompt, as a model would have to.
"""

import random
import re
import string
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from optimizer.core.values import Outcome, Target, Task, Usage, Values
from optimizer.engine.journal.events import Comparison, Result, Started
from optimizer.engine.journal.home import Home
from optimizer.engine.journal.store import Journal
from optimizer.engine.models import Profile
from optimizer.engine.options import Options
from optimizer.engine.runs import comparison, sweep
from optimizer.engine.scoring.budget import Budget
from optimizer.engine.scoring.evaluator import Evaluator, Reply, Sides, World
from optimizer.engine.search.engine import Problem, optimize
from optimizer.engine.verdict import rounds
from optimizer.engine.verdict.groups import Grouping
from optimizer.engine.verdict.harms import Harms
from optimizer.engine.verdict.slices import find_slices
from optimizer.engine.verdict.splits import Aim, Splits, plan

Rate = Callable[[Values, Task], float]
PROMPT = Target("prompt", "text", "Answer.", "simulated.py", 1)
KINDS = 10
WORDINGS = (
    "{}?",
    "{}",
    "Hi, {}?",
    "Hello! {}?",
    "{}? Thanks.",
    "{}, please?",
    "Quick question: {}?",
    "{}? Thank you!",
    "Hey, {}",
    "Please tell me {}.",
    "So {}, then?",
    "Sorry, {}?",
)


def tasks(train: int, val: int = 0, test: int = 0) -> list[Task]:
    """With only `train` given, they are left for the search to split."""
    splits: list[Any] = ["train" if val or test else None] * train + ["val"] * val + ["test"] * test
    return [
        Task(f"question {at}", id=f"t{at}", split=split, metadata={"kind": at % KINDS})
        for at, split in enumerate(splits)
    ]


def labelled(count: int, labels: int) -> list[Task]:
    return [replace(task, expected=f"label {at % labels}") for at, task in enumerate(tasks(count))]


def rules(values: Values) -> set[str]:
    return set(re.findall(r"(?:rule|myth)-\d+", " ".join(map(str, values.values()))))


def additive(values: Values, task: Task) -> float:
    """Each rule solves its kind of task, and nothing does harm."""
    return float(f"rule-{task.metadata['kind']}" in rules(values))


def noisy(values: Values, task: Task) -> float:
    """A rule lifts its kind from 35% to 90%, and every myth costs all kinds 12 points."""
    known = rules(values)
    rate = 0.9 if f"rule-{task.metadata['kind']}" in known else 0.35
    return max(0.0, rate - 0.12 * sum(each.startswith("myth") for each in known))


def coin(values: Values, task: Task) -> float:
    return 0.5


def lifted(before: float, after: float) -> Rate:
    """Any rule lifts every task's pass rate."""
    return lambda values, task: after if rules(values) else before


def reflect(prompt: str, rng: random.Random, *, errors: float, learns: int) -> str:
    """Add rules that the feedback names; each is a myth instead with probability `errors`."""
    current = re.search(r"<current_value>\n(.*?)\n</current_value>", prompt, re.DOTALL)
    text = current[1] if current else ""
    new = [each for each in dict.fromkeys(re.findall(r"Needs (rule-\d+)", prompt)) if each not in text]
    added = [f"myth-{rng.randrange(10**6)}" if rng.random() < errors else each for each in new[:learns]]
    added = added or [f"Note {rng.randrange(10**6)}."]
    return f"<new_value>{text} {' '.join(added)}</new_value>"


@dataclass
class Simulated:
    rate: Rate
    errors: float = 0.0
    learns: int = 1
    usage: Callable[[Values], Usage] = lambda values: Usage(1, 10, 2)
    rollouts: int = 0
    prompts: list[str] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def rollout(self, values: Values, task: Task, seed: int) -> tuple[Outcome, Usage]:
        with self._lock:
            self.rollouts += 1
        # Two candidates share no luck, which is the hard case for a paired comparison.
        passed = random.Random(f"{sorted(values.items())}{seed}").random() < self.rate(values, task)
        feedback = "" if passed else f"Needs rule-{task.metadata['kind']}."
        return Outcome(float(passed), feedback, f"answer {task.metadata['kind']}"), self.usage(values)

    def reflect(self, request: dict[str, Any]) -> Reply:
        self.prompts.append(prompt := request["messages"][0]["content"])
        text = reflect(prompt, random.Random(request["seed"]), errors=self.errors, learns=self.learns)
        return Reply(text, "stop", Usage(1, 100, 20))

    def cancel(self) -> None:
        """Nothing is ever in flight for long."""


@dataclass
class Guarded(Simulated):
    """Its scores have a part, which fails at the rate `unsafe`. A failed gate scores 0."""

    unsafe: Rate = coin
    gates: tuple[str, ...] = ("safe",)

    def rollout(self, values: Values, task: Task, seed: int) -> tuple[Outcome, Usage]:
        outcome, usage = super().rollout(values, task, seed)
        safe = float(
            random.Random(f"safe {sorted(values.items())}{seed}").random() >= self.unsafe(values, task)
        )
        score = outcome.score * safe if self.gates else outcome.score
        return replace(outcome, score=score, parts={"safe": safe}, gates=self.gates), usage


def simulate(
    world: World,
    tasks: Sequence[Task],
    targets: Sequence[Target] = (PROMPT,),
    *,
    our_metrics: bool = False,
    journal: Journal | None = None,
    grouping: Grouping | None = None,
    grade: Any = None,
    **options: Any,
) -> Result:
    """One optimization. Given a journal that holds part of a run, this resumes it.

    `grouping` is that of the tasks, for a caller that simulates many runs on them. Only with `grade`,
    which is a `Problem`'s, are there controls.
    """
    chosen = Options(**{"no_controls": grade is None} | options)
    if journal is None:
        with tempfile.TemporaryDirectory() as folder, new_journal(Home(folder), targets, chosen) as fresh:
            return simulate(
                world,
                tasks,
                targets,
                our_metrics=our_metrics,
                journal=fresh,
                grouping=grouping,
                grade=grade,
                **options,
            )
    splits = rounds.recorded_splits(journal)
    if splits is None:
        aim = Aim.of(chosen)
        splits, _ = plan(
            grouping or tasks,
            chosen.max_rollouts,
            seed=chosen.seed,
            repeats=chosen.repeats,
            local=False,
            aim=aim,
        )
        rounds.record_splits(journal, splits)
    cap = chosen.max_rollouts or splits.budget
    splits = rounds.next_round(journal, splits, cap)
    reflector = Profile("simulated", False, 32_000)
    problem = Problem(targets, tasks, "Answer well.", splits, chosen, reflector, our_metrics, grade=grade)
    budget = Budget(cap, splits.reserved, workers=chosen.workers or 1)
    return optimize(problem, world, journal, budget, threading.Event())


def by_kind(seed: int) -> Rate:
    """A prompt gets a kind of task right or wrong by the toss of one coin, for all tasks of that kind."""
    return lambda values, task: float(
        random.Random(f"{seed} {values} {task.metadata['kind']}").random() < 0.5
    )


def reworded(questions: int, *, recognizable: bool = True) -> list[Task]:
    """Each question is a kind of task, in twelve wordings."""
    rng = random.Random(0)

    def sentence() -> str:
        return "what is " + " ".join("".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(7))

    given: list[Task] = []
    for number in range(questions):
        question, metadata = sentence(), {"kind": number}
        for wording in WORDINGS:
            text = wording.format(question if recognizable else sentence())
            given.append(Task(text, f"answer {number}", id=f"t{len(given)}", metadata=metadata))
    return given


def new_journal(home: Home, targets: Sequence[Target], options: Options) -> Journal:
    start = Started("simulated", "optimization", "simulated.py", asdict(options), targets=tuple(targets))
    return home.create(start, {})


def compare(
    a: Rate, b: Rate, tasks: Sequence[Task], store: Callable[[Started], Journal] | None = None, **options: Any
) -> Comparison:
    """One comparison of two programs that have these pass rates. `store` makes its journal."""
    chosen, models = Options(**options), {"agent": "simulated", "against": "simulated"}
    start = Started("simulated", "comparison", "simulated.py", asdict(chosen), models=models)
    splits = Splits.all_test([task.id for task in tasks], chosen.repeats or 1)
    world, budget = Sides(Simulated(a), Simulated(b)), Budget(splits.reserved, 0)
    with ExitStack() as stack:
        if store:
            journal = store(start)
        else:
            home = Home(stack.enter_context(tempfile.TemporaryDirectory()))
            journal = stack.enter_context(home.create(start, {}))
        evaluator = Evaluator(world, journal, tasks, budget, chosen.seed, threading.Event())
        stack.callback(evaluator.close)
        sides = [evaluator.add({"side": side}, [], "baseline") for side in "AB"]
        evaluator.run(sides, sweep.cases(splits), "test")
        return comparison.conclude(evaluator, splits, Harms(splits, find_slices(tasks, []), []), chosen)


def by_position(*rates: float) -> Rate:
    """The pass rate of each of `tasks`, in their order."""
    return lambda values, task: rates[int(task.id.removeprefix("t"))]
