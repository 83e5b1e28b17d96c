"""`targets --find`: runs a few tasks, and traces what reached a model back to the project's files.

Matching shows which texts may have been sent. Projects hold copies of their prompts, though, so a task is
then run again with another nonsense word in each of those texts. A text is sent if its word arrives.
"""

import random
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from optimizer.core.errors import BudgetSpent, UsageError
from optimizer.core.values import Target, Usage
from optimizer.engine.journal.events import RolledOut, RunUsage
from optimizer.engine.options import Options
from optimizer.engine.program.targets import Source, traces
from optimizer.engine.program.targets.files.keys import BadKey
from optimizer.engine.program.targets.survey import Survey, marker
from optimizer.engine.program.targets.traces import Match
from optimizer.engine.runs import live, planning
from optimizer.engine.runs.loading import LoadedProgram, read
from optimizer.engine.runs.preparation import Caller, Setup, prepare
from optimizer.engine.scoring.evaluator import Case

USUAL_ROLLOUTS = 12
ROLLOUTS_PER_TASK = 3
"""The first, and those that check what it showed."""
TAGGED_LINES = 3
SAFE_TO_TAG = 80
"""Characters. A shorter text may be one that the program parses by, so it is tagged only if it must be."""
_TAG = re.compile(r"zq\d+qz")


@dataclass(frozen=True)
class SentText:
    file: str
    """From the program's folder."""
    key: str | None
    line: int
    value: str
    marker: str | None
    """The line to paste into the program. None if the text is marked already."""
    confirmed: bool
    """False if no second rollout got as far as this text, so that it may be another's copy."""


@dataclass(frozen=True)
class Findings:
    """What `targets --find --json` prints."""

    sent: tuple[SentText, ...]
    """The longest first."""
    unsent: tuple[Target, ...]
    """The marked texts that no task sent."""
    tasks: int
    usage: RunUsage
    notes: tuple[str, ...] = ()
    kind: Literal["find"] = "find"


@dataclass
class Suspects:
    """The texts that one task seems to have sent."""

    case: Case
    requests: str
    matches: list[Match]
    checked: set[str] = field(default_factory=set)

    @property
    def credited(self) -> list[Match]:
        return traces.credited(self.matches, self.requests)


def find(program: Path, options: Options, caller: Caller) -> Findings:
    options.check_for("eval")
    options = live.settled(options)
    source = read(program, options)
    cap = options.max_rollouts or USUAL_ROLLOUTS
    with _prepare(source, options, caller) as setup:
        tasks, count = setup.loaded.tasks, max(1, cap // ROLLOUTS_PER_TASK)
        cases = [Case(task.id) for task in random.Random(options.seed).sample(tasks, min(count, len(tasks)))]
        records = planning.sample(setup, cases)
        notes = [*setup.notices, *_failures(records)]
        requests = [traces.requested(record.outcome.steps) for record in records]
        wide, unsearched = _with_suspects(setup.loaded, requests)
    texts = [target for target in wide.targets if target.kind == "text"]
    suspects = [
        Suspects(case, said, traces.matches(texts, said)) for case, said in zip(cases, requests, strict=True)
    ]
    confirmed: set[str] = set()
    if any(task.matches for task in suspects):
        # Started anew, since a candidate can change only the files that were marked at the start.
        with _prepare(wide, options, caller) as again:
            confirmed = _confirm(replace(again, began=setup.began), suspects, records, cap)
    seen = dict.fromkeys(match.target for task in suspects for match in task.credited)
    sent = [
        SentText(
            target.file,
            target.key,
            target.line,
            target.value,
            None if target in source.targets else marker(target.file, target.key),
            target.name in confirmed,
        )
        for target in seen
    ]
    unsent = [target for target in texts if target in source.targets and target not in seen]
    usage = RunUsage(len(records), **vars(sum((record.usage for record in records), Usage())))
    sent.sort(key=lambda text: -len(text.value))
    return Findings(tuple(sent), tuple(unsent), len(cases), usage, (*notes, *unsearched))


@contextmanager
def _prepare(source: Source, options: Options, caller: Caller) -> Iterator[Setup]:
    """No score is needed. So no metric is either, and `exact` stands in for one that might call a judge."""
    with prepare("evaluation", [source], options, caller, needs_metric=False) as setup:
        yield replace(setup, programs=[replace(setup.loaded, stand_in="exact")])


def _failures(records: Sequence[RolledOut]) -> list[str]:
    failed = [record.outcome for record in records if record.outcome.fault not in (None, "metric")]
    if not any(record.usage.model_calls for record in records):
        mend = "Call the application in `main`, and let it take its model's address from the environment."
        raise UsageError(f"No task called a model. {failed[0].feedback if failed else mend}")
    if not failed:
        return []
    return [f"{len(failed)} of the tasks failed, so later prompts may be missing. {failed[0].feedback}"]


def _with_suspects(loaded: LoadedProgram, requests: Sequence[str]) -> tuple[Source, list[str]]:
    """The program as if it marked each text of the project that seems to be in the requests, and notices."""
    source, notices = loaded.source, []
    survey = Survey(source.root)
    files = {*survey.files(), *source.files}
    for text in survey.texts(sorted(file for file in files if source.root / file != loaded.tasks_path)):
        if not any(traces.matches([text.target], said) for said in requests):
            continue
        try:
            source = source.marking(text.target, text.place())
        except BadKey as error:
            notices.append(f"A text that seems to be sent cannot be marked: {text.target.file} {error}")
    return source, [*notices, *survey.notices]


def _confirm(setup: Setup, suspects: Sequence[Suspects], records: list[RolledOut], cap: int) -> set[str]:
    """The names of the texts whose tags arrive. Those shown to be copies leave `suspects`."""
    confirmed: set[str] = set()
    suspected = (match.target for task in suspects for match in task.matches)
    tagged = {target.name for target in suspected if len(target.value) >= SAFE_TO_TAG}

    def doubtful(task: Suspects) -> list[Match]:
        return [match for match in task.credited if match.target.name not in confirmed | task.checked]

    while len(records) < cap:
        task = max(suspects, key=lambda task: len(doubtful(task)))
        if not doubtful(task):
            break
        # What a copy hid in one task, it hides in the next, so tags that were needed once are kept.
        tagged |= {match.target.name for match in doubtful(task)}
        chosen = [match for match in task.matches if match.target.name in tagged - confirmed]
        tags = {f"zq{number}qz": match for number, match in enumerate(chosen)}
        values = {match.target.name: _tagged(match, tag) for tag, match in tags.items()}
        spent = sum(record.usage.cost or 0 for record in records)
        try:
            records += planning.sample(setup, [task.case], spent, values)
        except BudgetSpent:
            break
        said = traces.requested(records[-1].outcome.steps)
        for tag, match in tags.items():
            task.checked.add(match.target.name)
            if tag in said:
                confirmed.add(match.target.name)
            elif traces.matches([match.target], _TAG.sub("", said)):
                task.matches.remove(match)
    return confirmed


def _tagged(match: Match, tag: str) -> str:
    """The tag goes inside a line, since programs test how a text begins or ends."""
    text: str = match.target.value
    for line in sorted(match.evidence, key=lambda line: -len(line.bare))[:TAGGED_LINES]:
        first, _, rest = line.written.partition(" ")
        text = text.replace(line.written, f"{first} {tag} {rest}")
    return text
