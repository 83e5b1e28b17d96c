"""The real world for a search: rollouts in sandboxes, and models behind the gateway."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from optimizer.core.errors import OptimizerError, UsageError
from optimizer.core.values import Outcome, Task, Usage, Values
from optimizer.engine.gateway import Gateway, Meter, require_model
from optimizer.engine.models import Models, is_embedded
from optimizer.engine.models.names import is_qualified
from optimizer.engine.options import Options
from optimizer.engine.program.targets import Source
from optimizer.engine.program.tasks import tasks_path
from optimizer.engine.runs.loading import LoadedProgram, named_models
from optimizer.engine.scoring.costs import measure
from optimizer.engine.scoring.evaluator import Reply

REMOTE_WORKERS = 8


def settled(options: Options) -> Options:
    """The options with what depends on the environment filled in, so that a resume means the same."""
    tasks = options.tasks and str(tasks_path(options.tasks, Path.cwd()) or options.tasks)
    root = options.root and str(Path(options.root).expanduser().absolute())
    model = options.model or os.environ.get("OPTIMIZE_MODEL") or None
    python = options.python
    if python and os.path.exists(python):
        python = os.path.abspath(python)
    return replace(options, model=model, tasks=tasks, root=root, python=python)


def agent_model(source: Source, options: Options) -> str:
    require_model(source.imports, source.access, _named(source, options), source.files.values())
    return options.model or next(iter(named_models(source)), "local")


def roles(source: Source, options: Options, *, rewrites: bool = False) -> dict[str, str]:
    """Which model serves each role."""
    agent = agent_model(source, options)
    if options.move_to == agent:
        raise UsageError(f"The baseline runs on {agent} already. Name its model with --model, or --minimize.")
    second = (
        {"reflector": options.reflection_model or agent} if rewrites else {"judge": options.reflection_model}
    )
    named = {"agent": agent, **second, "moved": options.move_to, "embeddings": options.embedding_model}
    return {role: name for role, name in named.items() if name}


def check(models: Models, names: set[str], options: Options) -> None:
    # Endpoints first: a wrong key should not be found out after a download.
    for name in sorted(names, key=is_embedded):
        if options.max_cost is not None:
            models[name].require_price()
        models.check(name)


def check_prices(models: Models, source: Source, options: Options, agent: str) -> None:
    """A saving in dollars needs the price of every model that either side may call."""
    if measure(options) != "cost":
        return
    for name in filter(None, (agent, options.move_to, *filter(is_qualified, _choices(source)))):
        models[name].require_price(_cost_objective(options))
    price = models[agent].price
    if price is None or not price.cost(1, 1):
        raise UsageError(
            f"{_cost_objective(options)} needs a price, and the baseline's model, {agent}, has none. Pass "
            f"--price '{agent}=IN,OUT', or save something else with --minimize tokens or --minimize time."
        )


def _cost_objective(options: Options) -> str:
    return "--minimize cost" if options.minimize else "--move-to"


def _choices(source: Source) -> list[str]:
    return [choice for target in source.targets for choice in target.choices if isinstance(choice, str)]


def _named(source: Source, options: Options) -> list[str | None]:
    return [options.model, *named_models(source), options.move_to, options.against_model]


@dataclass(frozen=True)
class Live:
    loaded: LoadedProgram
    gateway: Gateway
    models: Models
    options: Options
    wasted: Callable[[Usage], object]
    """Is told what a rollout had used when it was lost."""
    model: str | None = None
    """Serves the program in place of the run's own."""

    def rollout(self, values: Values, task: Task, seed: int) -> tuple[Outcome, Usage]:
        loaded, error = self.loaded, None
        with self.gateway.session(seed, self.model) as session:
            try:
                outcome = loaded.runner.run(
                    loaded.source.patch(values),
                    task,
                    session.credentials,
                    seed=seed,
                    goal=loaded.goal,
                    stand_in=loaded.stand_in,
                    waiting=session.waiting,
                    finish=session.finish,
                )
            except OptimizerError as raised:
                error = raised
        # The program may have caught the gateway's error and carried on, but it had no fair trial.
        if failure := session.failure or error:
            if session.usage.model_calls:
                self.wasted(session.usage)
            raise failure
        if measure(self.options) == "cost":
            self._require_prices(outcome)
        return outcome, session.usage

    def reflect(self, request: dict[str, Any]) -> Reply:
        reflector = self.options.reflection_model or agent_model(self.loaded.source, self.options)
        completion, usage = self.gateway.complete(reflector, request)
        choice = completion["choices"][0]
        content = choice["message"].get("content")
        return Reply(content if isinstance(content, str) else "", choice.get("finish_reason"), usage)

    def cancel(self) -> None:
        self.gateway.cancel()
        self.loaded.runner.cancel()

    def _require_prices(self, outcome: Outcome) -> None:
        """A call that has no price would pass for a free one."""
        for step in outcome.steps:
            if step.kind == "model" and step.usage and step.usage.model_calls and step.usage.cost is None:
                self.models[step.name].require_price(_cost_objective(self.options))


def open_gateway(source: Source, models: Models, options: Options, meter: Meter) -> Gateway:
    return Gateway(
        models,
        model=options.model,
        meter=meter,
        keep=_choices(source),
        hosts=source.access.hosts,
        judge_model=options.reflection_model,
        embedding_model=options.embedding_model,
        named=_named(source, options),
    )


@contextmanager
def connect(
    loaded: LoadedProgram, models: Models, options: Options, meter: Meter, wasted: Callable[[Usage], object]
) -> Iterator[Live]:
    with open_gateway(loaded.source, models, options, meter) as gateway:
        yield Live(loaded, gateway, models, options, wasted)
