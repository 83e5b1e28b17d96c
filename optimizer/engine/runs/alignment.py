"""Aligning a judge is an optimization, whose program is the judge and whose tasks are people's labels."""

from collections.abc import Sequence
from dataclasses import replace

from optimizer.core.errors import UsageError
from optimizer.core.values import Step, Task
from optimizer.core.work import work_of
from optimizer.engine.journal.events import Noted, RolledOut
from optimizer.engine.journal.home import Home
from optimizer.engine.journal.store import Journal
from optimizer.engine.labels.store import Item, Label, Labels
from optimizer.engine.options import Options
from optimizer.engine.program.targets import Source, judges
from optimizer.engine.runs import loading, roles
from optimizer.engine.runs.preparation import Caller
from optimizer.engine.verdict.splits import FEWEST_TO_SPLIT

FEWEST_OF_EACH = 3
"""Good labels, and bad ones: one for training, one for validation and one for the test."""
_LABEL_MORE = "`optimize eval PROGRAM` makes outputs, and `optimize label RUN_ID` asks for their labels."


def program(source: Source, options: Options, caller: Caller) -> Source:
    """The user's program is imported only here: for its goal, and for any ratings among its tasks."""
    start = judges.judge_of(source).baseline
    with loading.start_runner(source, options, caller.home) as runner:
        loaded = loading.inspect(source, runner, options, given=caller.tasks)
    loading.store_ratings(loaded, caller.home)
    if not (rubric := start[judges.RUBRIC] or loaded.goal):
        raise UsageError(
            f'{source.entry}: its judge has no rubric to start from. Write judge("what a good output is").'
        )
    return judges.as_program(source, start | {judges.RUBRIC: rubric})


def on_judges_model(options: Options, source: Source) -> Options:
    """The judge is now the program, and gets the model that would grade a run with these options."""
    model = options.judge_model or options.reflection_model
    if not model and roles.keeps_own_models(options):
        raise UsageError("A judge is aligned for one model. Name it: --judge-model PROVIDER/NAME.")
    model = model or roles.agent(source, options)
    options = replace(options, no_controls=True)  # They advise markers, which a judge cannot take.
    return replace(
        options, model=model, judge_model=None, goal=None, tasks=None, input_column=None, expected_column=None
    )


def tasks(source: Source, home: Home) -> list[Task]:
    """The answers to one input are a group, so that the test asks only about inputs that are new.

    A short test takes the first of each group, which in a log may always be good. So hashes give the order.
    """
    every = sorted(Labels(home).all().values(), key=lambda label: label.item.id)
    labels = [label for label in every if label.program == source.entry]
    _check(labels, source, others={label.program for label in every} - {source.entry})
    steps = _steps(labels, home)
    return [
        Task(
            work_of(label.item.input, label.item.expected, steps.get(label.item.id, ()), label.item.output),
            "yes" if label.good else "no",
            id=label.item.id,
            metadata={"why": label.why} if label.why else {},
            group=_group(label),
        )
        for label in labels
    ]


def begin(journal: Journal, tasks: Sequence[Task], home: Home) -> None:
    """Even the test's labels help to choose the judge, so none of them may check it later."""
    Labels(home).mark_aligned([task.id for task in tasks], journal.folder.name)
    good = sum(task.expected == "yes" for task in tasks)
    journal.append(
        Noted(
            f"This run tunes the program's judge on {len(tasks):,} labels, of which {good:,} say good. "
            "A score is the share of labels with which the judge agrees."
        )
    )


def _group(label: Label) -> str:
    return Item(label.item.input, None).id


def _check(labels: Sequence[Label], source: Source, others: set[str]) -> None:
    if not labels:
        elsewhere = f" There are some for {', '.join(sorted(others))}." if others else ""
        raise UsageError(f"No output of {source.entry} has a label.{elsewhere} {_LABEL_MORE}")
    if (inputs := len(set(map(_group, labels)))) < FEWEST_TO_SPLIT:
        raise UsageError(
            f"Too few labels: they are of the outputs for {inputs} different inputs, and it takes "
            f"{FEWEST_TO_SPLIT} to hold some out. About 100 make a gain easy to confirm. {_LABEL_MORE}"
        )
    good = sum(label.good for label in labels)
    if min(good, len(labels) - good) < FEWEST_OF_EACH:
        raise UsageError(
            f"The labels are too much alike: {good:,} say good and {len(labels) - good:,} bad, so a judge "
            f"that always said the same would agree. It takes {FEWEST_OF_EACH} of each. {_LABEL_MORE}"
        )


def _steps(labels: Sequence[Label], home: Home) -> dict[str, Sequence[Step]]:
    """What led to each labelled output, while its run is stored: a judge sees the tool calls too."""
    found: dict[str, Sequence[Step]] = {}
    for run_id in dict.fromkeys(label.run_id for label in labels if label.run_id and home.has(label.run_id)):
        wanted = {label.item.id for label in labels if label.run_id == run_id}
        with home.open(run_id) as journal:
            keys = {Item.of(record).id: record.key for record in journal.all(RolledOut, steps=False)}
            for item in wanted & keys.keys():
                if record := journal.get(RolledOut, keys[item]):
                    found[item] = [step for step in record.outcome.steps if step.kind == "tool"]
    return found
