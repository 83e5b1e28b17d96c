"""Everything that the `optimize` command does with a run, as functions.

Keyword `options` are the command's flags (`max_rollouts=200`). `home` defaults to OPTIMIZE_HOME.
`on_event` is called with each event of the journal, from several threads. Setting `stop` ends a run
resumably. `tasks` may also be a list of Tasks or dicts, or a data frame.
An error is an `OptimizerError`, whose `run_id` names the run if one had begun.
"""

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast, overload

from pydantic import TypeAdapter, ValidationError

from optimizer.core.errors import Notice, UsageError
from optimizer.core.values import Target
from optimizer.engine import reports, tracking
from optimizer.engine.journal.events import Comparison, Event, Result
from optimizer.engine.journal.home import Home
from optimizer.engine.labels import items
from optimizer.engine.labels.store import Item
from optimizer.engine.options import Options
from optimizer.engine.program.targets import read_program
from optimizer.engine.reports.markdown import render
from optimizer.engine.reports.summary import Evaluation, summarize
from optimizer.engine.runs import agent, finding, lifecycle, shipping
from optimizer.engine.runs.agent import AgentResult, Answer
from optimizer.engine.runs.finding import Findings
from optimizer.engine.runs.forecast import Forecast
from optimizer.engine.runs.labelling import Sitting
from optimizer.engine.runs.preparation import Caller

__all__ = [
    "AgentResult", "Answer", "Comparison", "Evaluation", "Findings", "Forecast", "Item", "Result", "align",
    "answer", "apply", "compare", "diff", "evaluate", "execute", "export_labels", "import_labels", "label",
    "report", "resume", "run", "runs", "show", "sync", "targets", "unlabelled",
]  # fmt: skip

Location = str | Path
OnEvent = Callable[[Event], None] | None
Stored = Result | Any
"""A Result, or for such a run an Evaluation or a Comparison. `Any` spares typed callers a check."""


@overload
def run(program: Location, *, dry_run: Literal[False] = False, **options: Any) -> Result: ...
@overload
def run(program: Location, *, dry_run: Literal[True], **options: Any) -> Forecast: ...
def run(
    program: Location,
    *,
    dry_run: bool = False,
    home: Location | None = None,
    on_event: OnEvent = None,
    stop: threading.Event | None = None,
    **options: Any,
) -> Result | Forecast:
    """Optimize a program's targets. A dry run only says what that would take, and stores nothing."""
    request = Path(program), *_request(options, home, on_event, stop)
    return lifecycle.dry_run(*request) if dry_run else cast(Result, lifecycle.start("optimization", *request))


def align(
    program: Location,
    *,
    home: Location | None = None,
    on_event: OnEvent = None,
    stop: threading.Event | None = None,
    **options: Any,
) -> Result:
    """Optimize the rubric and examples of a program's judge, to agree with people's labels."""
    return cast(Result, lifecycle.align(Path(program), *_request(options, home, on_event, stop)))


def resume(
    run_id: str,
    *,
    home: Location | None = None,
    on_event: OnEvent = None,
    stop: threading.Event | None = None,
    **options: Any,
) -> Stored:
    """Continue an optimization, an evaluation or a comparison, with a larger budget if one is given."""
    checked, caller = _request(options, home, on_event, stop)
    changes = {name: getattr(checked, name) for name, value in options.items() if value is not None}
    return lifecycle.resume(run_id, changes, caller)


def evaluate(
    program: Location,
    *,
    home: Location | None = None,
    on_event: OnEvent = None,
    stop: threading.Event | None = None,
    **options: Any,
) -> Evaluation:
    """Score a program as it stands, on all its tasks."""
    found = lifecycle.start("evaluation", Path(program), *_request(options, home, on_event, stop))
    return cast(Evaluation, found)


def compare(
    a: Location,
    b: Location | None = None,
    *,
    home: Location | None = None,
    on_event: OnEvent = None,
    stop: threading.Event | None = None,
    **options: Any,
) -> Comparison:
    """Say whether program `b`, or `a` on `against_model`, is better than `a`.

    With `base`, say whether `a` is better than it was at that git revision.
    """
    request = _request(options, home, on_event, stop)
    return cast(Comparison, lifecycle.start("comparison", Path(a), *request, Path(b) if b else None))


def execute(
    program: Location,
    *,
    input: str | None = None,
    dir: Location | None = None,
    approve: Sequence[str] = (),
    reject: Sequence[str] = (),
    home: Location | None = None,
    **options: Any,
) -> AgentResult:
    """Run a program's `main` once. It pauses at an interrupt that nothing answers."""
    return agent.execute(
        Path(program),
        home=Home(home),
        options=_options(options),
        input=input,
        dir=None if dir is None else Path(dir),
        approve=approve,
        reject=reject,
    )


def answer(
    run_id: str, answers: Answer | Mapping[str, Answer] | None = None, *, home: Location | None = None
) -> AgentResult:
    """Continue an agent, with one answer for all that it waits for or one for each interrupt's id."""
    return agent.resume(run_id, home=Home(home), answers=answers)


@overload
def targets(program: Location, *, find: Literal[False] = False, **options: Any) -> tuple[Target, ...]: ...
@overload
def targets(program: Location, *, find: Literal[True], **options: Any) -> Findings: ...
def targets(
    program: Location,
    *,
    find: bool = False,
    root: Location | None = None,
    home: Location | None = None,
    on_event: OnEvent = None,
    stop: threading.Event | None = None,
    **options: Any,
) -> tuple[Target, ...] | Findings:
    """What a program marks. With `find`, a few tasks are run, to see which texts reach a model."""
    checked, caller = _request(options | {"root": root}, home, on_event, stop)
    if find:
        return finding.find(Path(program), checked, caller)
    checked.check_for("targets")
    return read_program(Path(program), root).targets


def runs(*, home: Location | None = None) -> list[str]:
    """The ids of the stored runs, newest first."""
    return Home(home).run_ids()


def show(run_id: str, *, home: Location | None = None) -> Stored:
    """A run's result, or what it has found so far."""
    return shipping.show(run_id, Home(home))


def diff(run_id: str, *, home: Location | None = None) -> str:
    """The winner as a patch for `git apply`."""
    with Home(home).open(run_id) as journal:
        return shipping.diff(journal, shipping.local_prefix(journal))


def report(run_id: str, *, markdown: bool = False, home: Location | None = None) -> str:
    """A run as one self-contained HTML page, or as a summary in Markdown for a pull request."""
    with Home(home).open(run_id) as journal:
        return render(summarize(journal)) if markdown else reports.html(journal)


def apply(run_id: str, *, force: bool = False, home: Location | None = None) -> list[Path]:
    """Write the winner into the program, and return the files that changed."""
    return shipping.apply(run_id, Home(home), force=force)


def unlabelled(run_id: str, *, home: Location | None = None) -> list[Item]:
    """A run's outputs that lack a label, each with its `id` and `input`. Label them in this order."""
    return [Item(item.input, item.output) for item in Sitting(Home(home), run_id).waiting()]


def label(
    run_id: str, labels: Mapping[str, bool | tuple[bool, str]], *, home: Location | None = None
) -> Stored:
    """Say for each item's id whether it is good, or that and why. Returns the run's result by its labels."""
    answers = []
    for item, given in labels.items():
        match given:
            case bool(good):
                answers.append(items.Answer(str(item), good))
            case (bool(good), str(why)):
                answers.append(items.Answer(str(item), good, why))
            case _:
                raise UsageError(f'The label of {item} is {given!r}. Give True, False or (False, "why").')
    sitting = Sitting(Home(home), run_id)
    return _finished(sitting, sitting.add(answers))


def export_labels(
    run_id: str, file: Location, *, count: int = items.BATCH, home: Location | None = None
) -> None:
    """Write a CSV file in which someone can label that many more of a run's outputs."""
    Sitting(Home(home), run_id).export_file(Path(file), count)


def import_labels(
    run_id: str, file: Location, *, encoding: str | None = None, home: Location | None = None
) -> Stored:
    """Read that file back. Returns the run's result by its labels."""
    sitting = Sitting(Home(home), run_id)
    return _finished(sitting, sitting.import_file(Path(file), encoding))


def _finished(sitting: Sitting, notices: Sequence[str]) -> Stored:
    found = sitting.finish()
    for notice in notices:
        warnings.warn(notice, Notice, stacklevel=3)
    return found


def sync(run_id: str, *, home: Location | None = None) -> None:
    """Add to MLflow whatever it lacks of a run."""
    tracking.sync(Home(home), run_id)


def _request(
    options: dict[str, Any], home: Location | None, on_event: OnEvent, stop: threading.Event | None
) -> tuple[Options, Caller]:
    caller = Caller(Home(home), on_event or (lambda event: None), stop or threading.Event())
    if isinstance(options.get("tasks"), str | Path | None):
        return _options(options), caller
    return _options(options | {"tasks": None}), replace(caller, tasks=options["tasks"])


def _options(given: dict[str, Any]) -> Options:
    if unknown := given.keys() - Options.__dataclass_fields__.keys():
        raise UsageError(f'No option "{min(unknown)}". There are: {", ".join(Options.__dataclass_fields__)}.')
    plain = {
        name: str(each) if isinstance(each, Path) else each
        for name, each in given.items()
        if each is not None
    }
    try:
        return TypeAdapter(Options).validate_python(plain)
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{first['loc'][0]}={first['input']!r}: {first['msg']}.") from None
