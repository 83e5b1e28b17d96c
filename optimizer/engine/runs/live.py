"""The real world for a search: rollouts in sandboxes, and models behind the gateway."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from optimizer.core.errors import LostRollout, OptimizerError, UsageError
from optimizer.core.values import Outcome, Step, Task, Usage, Values
from optimizer.engine.gateway import Gateway, Meter, Session
from optimizer.engine.models import Models
from optimizer.engine.models.routing import UNNAMED, replacement, unqualified
from optimizer.engine.options import Options
from optimizer.engine.program.targets import Source
from optimizer.engine.program.tasks import tasks_path
from optimizer.engine.runs import roles
from optimizer.engine.runs.loading import LoadedProgram
from optimizer.engine.scoring.costs import measure
from optimizer.engine.scoring.evaluator import Reply, Sides

REMOTE_WORKERS = 8
_TASKS_TRIED = 3


def settled(options: Options) -> Options:
    """The options with what depends on the environment filled in, so that a resume means the same."""
    tasks = options.tasks and str(tasks_path(options.tasks, Path.cwd()) or options.tasks)
    root = options.root and str(Path(options.root).expanduser().absolute())
    python = options.python
    if python and os.path.exists(python):
        python = os.path.abspath(python)
    return replace(roles.settled(options), tasks=tasks, root=root, python=python)


@dataclass(frozen=True)
class Live:
    loaded: LoadedProgram
    gateway: Gateway
    models: Models
    options: Options
    wasted: Callable[[Usage], object]
    """Is told what a rollout had used when it was lost."""
    model: str | None = None
    """This side's own replacement, which comes before the run's."""
    is_for_search: bool = False
    """Whether the run's model may be there only to write the rewrites."""

    def rollout(self, values: Values, task: Task, seed: int) -> tuple[Outcome, Usage]:
        error = None
        with self.gateway.session(seed, self.model) as session:
            try:
                outcome = self._run(values, task, seed, session)
            except OptimizerError as raised:
                error = raised
        # The program may have caught the gateway's error and carried on, but it had no fair trial.
        if failure := session.failure or error:
            if session.usage.model_calls:
                self.wasted(session.usage)
            raise failure
        if measure(self.options) == "cost":
            self._require_prices(outcome)
        calls = [step for step in session.steps if step.kind == "model"]
        outcome = replace(
            outcome,
            notices=(*outcome.notices, *session.notices),
            named_models=self._named_models(calls, session.usage),
            stand_ins=self._stand_ins(calls),
            judge=", ".join(sorted(session.judges)),
            judging_seconds=time.monotonic() - session.graded_since if session.judges else 0.0,
        )
        return outcome, session.usage

    def main_model(self) -> str:
        """The one on which the program spends most, in the first rollout that calls any."""
        for task in self.loaded.tasks[:_TASKS_TRIED]:
            with self.gateway.session(0) as session, suppress(LostRollout):
                self._run(self.loaded.source.baseline, task, 0, session)
            self.wasted(session.usage)
            used: dict[str, Usage] = defaultdict(Usage)
            for step in session.steps:
                if step.kind == "model" and step.usage:
                    used[step.name] += step.usage
            if used:  # A judge that waits for this very answer may have failed, which does not matter.
                return max(used, key=lambda name: (used[name].least_cost, used[name].output_tokens))
            if session.failure:
                raise session.failure
        raise UsageError(
            "The program's first rollouts called no model that could write the rewrites. `optimize eval` "
            "shows how they end. If they are in order, pass --reflection-model PROVIDER/NAME."
        )

    def reflect(self, request: dict[str, Any]) -> Reply:
        reflector = self.options.reflection_model or roles.agent(self.loaded.source, self.options)
        completion, usage = self.gateway.complete(reflector, request)
        choice = completion["choices"][0]
        content = choice["message"].get("content")
        return Reply(content if isinstance(content, str) else "", choice.get("finish_reason"), usage)

    def cancel(self) -> None:
        self.gateway.cancel()
        self.loaded.runner.cancel()

    def _run(self, values: Values, task: Task, seed: int, session: Session) -> Outcome:
        loaded = self.loaded
        return loaded.runner.run(
            loaded.source.patch(values),
            task,
            session.credentials,
            seed=seed,
            goal=loaded.goal,
            stand_in=loaded.stand_in,
            waiting=session.waiting,
            finish=session.finish,
        )

    def _named_models(self, calls: Sequence[Step], usage: Usage) -> dict[str, bool]:
        options, source = self.options, self.loaded.source
        side_flag = "--move-to" if options.move_to else "--against-model"
        found: dict[str, bool] = {}
        for flag, text in (("--model", options.model), (side_flag, self.model)):
            replacing = replacement(text)
            asked = {replacing.old_name(_asked(call)) for call in calls}
            found |= {f"{flag} {old}={new}": old in asked for old, new in replacing.pairs.items()}
        if every := replacement(self.model).every:
            found[f"{side_flag} {every}"] = any(call.name == every for call in calls)
        # A program may need no model. But one that can reach a model by itself must not pass for this one.
        may_go_round = bool(source.access.hosts) or options.no_sandbox
        is_by_flag = replacement(options.model).every not in (None, os.environ.get("OPTIMIZE_MODEL"))
        if may_go_round and is_by_flag and not (self.model or self.is_for_search):
            found[f"--model {options.model} for {source.entry}"] = usage.model_calls > 0
        return found

    def _stand_ins(self, calls: Sequence[Step]) -> dict[str, str]:
        side, run = replacement(self.model), replacement(self.options.model)
        usual = run.of(UNNAMED) or "local"
        every = side.every or run.every or usual
        found = {}
        for call in calls:
            asked = _asked(call)
            is_paired = side.old_name(asked) or (not side.every and run.old_name(asked))
            if call.name == every and not is_paired:
                found[unqualified(usual if asked == UNNAMED else asked)] = every
        return found

    def _require_prices(self, outcome: Outcome) -> None:
        """A call that has no price would pass for a free one."""
        for step in outcome.steps:
            if step.kind == "model" and step.usage and step.usage.model_calls and step.usage.cost is None:
                self.models[step.name].require_price(roles.cost_objective(self.options))


def _asked(call: Step) -> str:
    return str(call.input.get("model") or UNNAMED)


def sides(worlds: Sequence[Live], *, is_for_search: bool) -> Sides:
    """The first world is the baseline's, and the last that of every other candidate."""
    baseline, challenger = (replace(world, is_for_search=is_for_search) for world in (worlds[0], worlds[-1]))
    return Sides(
        baseline, replace(challenger, model=baseline.options.move_to or baseline.options.against_model)
    )


def open_gateway(source: Source, models: Models, options: Options, meter: Meter) -> Gateway:
    return Gateway(
        models,
        model=options.model,
        provider=options.provider,
        meter=meter,
        keep=roles.choices(source),
        hosts=source.access.hosts,
        judge_model=options.judge_model,
        reflector=options.reflection_model,
        embedding_model=options.embedding_model,
        named=roles.named(source, options),
    )


@contextmanager
def connect(
    loaded: LoadedProgram, models: Models, options: Options, meter: Meter, wasted: Callable[[Usage], object]
) -> Iterator[Live]:
    with open_gateway(loaded.source, models, options, meter) as gateway:
        yield Live(loaded, gateway, models, options, wasted)
