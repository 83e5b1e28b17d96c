"""How often the verdict is `cheaper`: for a model at half the price, and for a rewrite that saves nothing.

The search drops most rewrites that save nothing, so some rows force a final test, by --move-to.
"""

import argparse
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from statistics import fmean
from typing import Any

from experiments.quick import MemoryJournal, without_threads
from experiments.results import Ledger, Row, publish, share, table
from optimizer import Task
from optimizer.core.values import Outcome, Step, Target, Usage, Values
from optimizer.engine.journal.events import Result
from optimizer.engine.scoring.evaluator import Reply, Sides, World
from optimizer.engine.verdict.groups import Grouping, find_groups
from tests.prefix_cache import PrefixCache
from tests.simulation import Simulated, simulate, tasks

MANY, FEW = (40, 40, 500), (12, 12, 100)
"""Tasks for training, validation and the test."""
BASELINE = 0.8
PROMPT = Target("prompt", "text", "Please answer the question about the document above.", "simulated.py", 1)
CACHED_PRICE = 0.25
"""As a share of the usual one."""


@cache
def _tasks(sizes: tuple[int, int, int]) -> tuple[list[Task], Grouping]:
    given = tasks(*sizes)
    return given, find_groups(given)


def run(world: World, sizes: tuple[int, int, int], **options: Any) -> Result:
    given, grouping = _tasks(sizes)
    with without_threads:
        return simulate(world, given, [PROMPT], journal=MemoryJournal(), grouping=grouping, **options)


def model(seed: int, easiest: float, hardest: float, dollars: float) -> Simulated:
    """It gets right the tasks whose difficulty is in that range, whatever the prompt."""
    rng = random.Random(f"{seed} {dollars}")

    def rate(values: Values, task: Task) -> float:
        return float(easiest <= random.Random(f"{seed} {task.id}").random() < hardest)

    return Simulated(rate, usage=lambda values: Usage(1, 10, 2, cost=dollars * rng.lognormvariate(0, 0.5)))


def move(lost: float, won: float, seed: int) -> Result:
    """`lost` is the share of tasks that only the baseline gets right, and `won` the other way round."""
    world = Sides(model(seed, 0, BASELINE, 0.002), model(seed, lost, BASELINE + won, 0.001))
    return run(world, MANY, move_to="simulated/cheaper", seed=seed)


@dataclass
class Rewritten:
    """Every prompt scores alike. A rollout's cost is lognormal, and only `saving` changes its mean."""

    spread: float
    """The deviation of the logarithm of the cost."""
    saving: float = 0.0
    cache: PrefixCache | None = None
    """With one, a rollout also pays to read its task's document, which comes before the prompt."""
    rng: random.Random = field(default_factory=random.Random)

    def rollout(self, values: Values, task: Task, seed: int) -> tuple[Outcome, Usage]:
        is_rewrite = values["prompt"] != PROMPT.value
        cost = (
            self.rng.lognormvariate(-(self.spread**2) / 2, self.spread)
            * (1 - self.saving * is_rewrite)
            / 1000
        )
        score = float(random.Random(task.id).random() < BASELINE)
        if self.cache is None:
            return Outcome(score), Usage(1, 10, 2, cost)
        text = f"{task.id:8}" * 600 + values["prompt"].ljust(100)
        request = {"model": "simulated", "messages": [{"role": "user", "content": text}]}
        tokens, cached = self.cache.read(request)
        discount = cached * (1 - CACHED_PRICE) * 4e-6
        usage = Usage(1, tokens, 2, cost + tokens * 4e-6 - discount)
        step = Step("model", "simulated", request, usage=usage, cached_tokens=cached, cache_discount=discount)
        return Outcome(score, steps=(step,)), usage

    def reflect(self, request: dict[str, Any]) -> Reply:
        words = re.findall(r"\w+", PROMPT.value)
        return Reply(
            f"<new_value>{' '.join(self.rng.sample(words, 3))}</new_value>", "stop", Usage(1, 100, 20)
        )

    def cancel(self) -> None:
        """Nothing is ever in flight for long."""


def rewrite(spread: float, seed: int, saving: float = 0, cached: bool = False) -> Result:
    world = Rewritten(spread, saving, PrefixCache() if cached else None, random.Random(seed))
    return run(world, FEW, minimize="cost", max_rollouts=300, seed=seed)


def always_tested(spread: float, others_spread: float, seed: int, cached: bool = False) -> Result:
    """The search drops most rewrites that save nothing. Under --move-to, a challenger always has a test."""
    shared = partial(Rewritten, cache=PrefixCache() if cached else None, rng=random.Random(seed))
    world = Sides(shared(spread), shared(others_spread))
    return run(world, FEW, move_to="simulated/other", max_rollouts=300, seed=seed)


SETTINGS: dict[str, Callable[[int], Result]] = {
    "Half the price, equal; disagrees on 10%": partial(move, 0.05, 0.05),
    "Half the price, worse by the margin; disagrees on 10%": partial(move, 0.075, 0.025),
    "Half the price, worse by the margin; never better": partial(move, 0.05, 0.0),
    "A rewrite that saves 30%": partial(rewrite, 0.5, saving=0.3),
    "A rewrite that saves nothing; a prefix cache": partial(rewrite, 0.5, cached=True),
    "A rewrite that saves nothing; a prefix cache, skewed costs": partial(rewrite, 1.5, cached=True),
    "Saves nothing, always tested; a prefix cache": partial(always_tested, 0.5, 0.5, cached=True),
    "Saves nothing, always tested; skewed costs": partial(always_tested, 1.5, 1.5),
    "Saves nothing, always tested; only its own costs are skewed": partial(always_tested, 0.2, 1.0),
}


def one_run(setting: Callable[[int], Result], seed: int) -> Row:
    result = setting(seed)
    return {"verdict": result.verdict, "pairs": result.gain.tasks if result.gain else 0}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs, ledger, lines, metrics = parser.parse_args().runs, Ledger("cheaper"), [], {}
    for number, (name, setting) in enumerate(SETTINGS.items()):
        rows = [ledger.measure(f"{name}/{seed}", partial(one_run, setting, seed)) for seed in range(runs)]
        cheaper = sum(row["verdict"] == "cheaper" for row in rows)
        pairs = [row["pairs"] for row in rows if row["pairs"]]
        lines.append([name, share(cheaper, runs), len(pairs), f"{fmean(pairs or [0]):.0f}"])
        metrics[f"cheaper_{number}"] = cheaper / runs
    header = [f"The challenger, {runs} runs each", "`cheaper`", "Final tests", "Mean pairs"]
    publish("cheaper", table(header, lines), metrics)


if __name__ == "__main__":
    main()
