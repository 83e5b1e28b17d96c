"""Rollouts to a fixed true score, with the scripted model called in process. It measures no time.

It first picks the peer's best settings for each kind of task, on seeds that nothing else uses.

Our default was tuned on these tasks too, on other seeds and with one setting for all three. Greedy search is
the control. A scripted reflector says nothing of how well a real one writes.
"""

import argparse
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from statistics import fmean, geometric_mean
from types import SimpleNamespace
from typing import Any

from experiments.overhead import peers, world
from experiments.overhead.trial import FINAL_TEST, PeerSettings
from experiments.results import Ledger, Row, publish, ratio, table
from optimizer.core.errors import Stopped
from optimizer.core.values import Outcome, Step, Target, Task, Usage, Values
from optimizer.engine.journal.events import Event, Proposed, Validated
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.scoring.evaluator import Reply
from tests.simulation import new_journal, simulate

CAP = 600
"""Rollouts of search. A run that has not got there by then counts as having needed them all."""
BUDGET = 300
"""The default search's rollouts, after which the true score of each optimizer's best is compared too."""
GRID_SEEDS = range(1000, 1008)
FINALISTS = 10
FINALISTS_SEEDS = range(1000, 1050)
FIRST_SEED = 2000


def _settings(val: int, minibatch: int, parent: str, texts: str) -> PeerSettings:
    choices = {"candidate_selection_strategy": parent, "module_selector": texts}
    return PeerSettings({"reflection_minibatch_size": minibatch, **choices}, val)


TUNED_16 = _settings(16, 8, "current_best", "all")
"""With as many validation tasks as our first heat, and our minibatch."""
GRID = [
    _settings(*point)
    for point in product(
        (4, 8, 16, 32), (3, 8, 16, 32), ("pareto", "current_best", "epsilon_greedy"), ("all", "round_robin")
    )
]
TARGETS = [Target(stage, "text", world.prompt(stage), "program.py", 1) for stage in world.STAGES]


@dataclass
class Run:
    """The two-prompt program on the scripted model, and the true score of each best so far."""

    kind: str
    seed: int
    least: int
    """It goes on for this many rollouts even if it has got there."""
    rollouts: int = 0
    path: list[tuple[int, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._model = world.Model(self.kind, self.seed)

    def ask(self, user: str, system: str | None = None) -> str:
        messages = [{"role": "system", "content": system}] if system else []
        return self._model({"messages": [*messages, {"role": "user", "content": user}]})

    def program(self, task: str, draft: str, check: str) -> str:
        self.rollouts += 1
        return self.ask(f"{task}\n{self.ask(task, draft)}", check)

    def rollout(self, values: Values, task: Task, seed: int) -> tuple[Outcome, Usage]:
        output = self.program(task.input, **values)
        steps = tuple(
            Step("model", "", [{"role": "system", "content": text}], "") for text in values.values()
        )
        return Outcome(*world.grade(task.input, output), output, steps=steps), Usage(len(steps))

    def reflect(self, request: dict[str, Any]) -> Reply:
        return Reply(self._model(request), "stop", Usage(1))

    def cancel(self) -> None:
        """Nothing is ever in flight for long."""

    def note_best(self, values: Mapping[str, str]) -> None:
        self.path.append((self.rollouts, world.true_score(self.kind, values)))

    @property
    def arrival(self) -> int | None:
        return next((at for at, score in self.path if score >= world.TARGETS[self.kind]), None)

    @property
    def done(self) -> bool:
        return self.arrival is not None and self.rollouts >= self.least

    def row(self) -> Row:
        scores = [score for at, score in self.path if at <= BUDGET]
        return {"rollouts": min(self.arrival or CAP, CAP), "score": scores[-1]}


def ours(optimizer: str, kind: str, seed: int, least: int = BUDGET) -> Row:
    run = Run(kind, seed, least)
    splits: Mapping[Any, list[str]] = world.tasks(seed)
    tasks = [Task(text, id=text.split()[1], split=split) for split in splits for text in splits[split]]

    def watch(event: Event) -> None:
        if isinstance(event, Validated) and event.best:
            best = journal.get(Proposed, str(event.candidate))
            assert best is not None
            run.note_best(best.values)
        if isinstance(event, Proposed) and run.done:
            raise Stopped

    with tempfile.TemporaryDirectory() as folder, new_journal(Home(folder), TARGETS, Options()) as journal:
        journal.listeners.append(watch)
        options = {"optimizer": optimizer, "max_rollouts": CAP + FINAL_TEST, "seed": seed}
        with suppress(Stopped):
            simulate(run, tasks, TARGETS, journal=journal, **options)  # type: ignore[arg-type]
    return run.row()


def peer(settings: PeerSettings, kind: str, seed: int, least: int = BUDGET) -> Row:
    import gepa

    run = Run(kind, seed, least)

    def watch(event: Mapping[str, Any]) -> None:
        if event["is_best_program"]:
            run.note_best(event["candidate"])

    splits = world.tasks(seed)
    search = partial(
        gepa.optimize,
        seed_candidate={stage: world.prompt(stage) for stage in world.STAGES},
        trainset=splits["train"],
        valset=splits["val"][: settings.val],
        adapter=peers.Adapter(run.program, map),
        reflection_lm=run.ask,
        use_merge=True,
        max_metric_calls=CAP,
        stop_callbacks=lambda state: run.done,
        callbacks=[SimpleNamespace(on_valset_evaluated=watch)],
        logger=SimpleNamespace(log=lambda message: None),
        seed=seed,
        **settings.gepa,
    )
    try:
        search()
    except ValueError as error:
        # gepa's merge draws an ancestor by its score, and ends the run if all of them scored 0.
        if "weights" not in str(error):
            raise
    return run.row()


def best_settings(kind: str) -> PeerSettings:
    """The peer's settings that need the fewest rollouts on this kind of task."""
    ledger = Ledger("overhead-grid")

    def measure(settings: PeerSettings, seeds: range) -> Row:
        return {"rollouts": geometric_mean([peer(settings, kind, seed, 0)["rollouts"] for seed in seeds])}

    def rollouts(settings: PeerSettings, seeds: range) -> float:
        key = f"{kind}/{describe(settings)}/{seeds}"
        return float(ledger.measure(key, partial(measure, settings, seeds))["rollouts"])

    finalists = sorted(GRID, key=partial(rollouts, seeds=GRID_SEEDS))[:FINALISTS]
    return min(finalists, key=partial(rollouts, seeds=FINALISTS_SEEDS))


def describe(settings: PeerSettings) -> str:
    return ", ".join(map(str, [settings.val, *settings.gepa.values()]))


def _with_test(name: str, pairs: Sequence[tuple[float, float]]) -> str:
    is_ours = name.startswith("--optimizer")
    return ratio([(spent + FINAL_TEST, best) for spent, best in pairs])[1] if is_ours else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    seeds = range(FIRST_SEED, FIRST_SEED + parser.parse_args().seeds)
    ledger = Ledger("overhead-rollouts")
    lines = []
    overall: dict[str, list[tuple[float, float]]] = {}
    for kind in world.TARGETS:
        settings = best_settings(kind)
        contenders: dict[str, Callable[[str, int], Row]] = {
            f"gepa.optimize at its best: {describe(settings)}": partial(peer, settings),
            f"gepa.optimize: {describe(TUNED_16)}": partial(peer, TUNED_16),
            **{f"--optimizer {name}": partial(ours, name) for name in ("gepa", "greedy", "gepa-stock")},
        }
        best: Sequence[float] = []
        for name, measure in contenders.items():
            rows = [ledger.measure(f"{name}/{kind}/{seed}", partial(measure, kind, seed)) for seed in seeds]
            spent = [row["rollouts"] for row in rows]
            pairs = list(zip(spent, best, strict=False))
            best = best or spent
            overall.setdefault(name, []).extend(pairs)
            arrived = f"{sum(count < CAP for count in spent)} of {len(seeds)}"
            score = fmean(row["score"] for row in rows)
            compared = ratio(pairs)[1] if pairs else ""
            typical = f"{geometric_mean(spent):.0f}"
            lines.append([kind, name, arrived, typical, compared, _with_test(name, pairs), f"{score:.1%}"])
    ratios = {name: ratio(pairs) for name, pairs in overall.items() if pairs}
    for name, (_, text) in ratios.items():
        lines.append(["all", name, "", "", text, _with_test(name, overall[name]), ""])
    header = ["Task", "Optimizer", "Got there", "Rollouts", "Over the best", "With our final test"]
    header.append(f"True score after {BUDGET}")
    publish("overhead-rollouts", table(header, lines), {"ratio": ratios["--optimizer gepa"][0]})


if __name__ == "__main__":
    main()
