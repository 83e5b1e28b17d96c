"""A stored run's options, and what a resume may make of them. None may leave the run unable to go on."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields, replace
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.engine.journal import agent_events
from optimizer.engine.journal.events import Planned, Resumed, RolledOut, StatusChanged
from optimizer.engine.journal.home import started
from optimizer.engine.journal.store import Journal
from optimizer.engine.models import Models
from optimizer.engine.models.names import is_qualified
from optimizer.engine.models.prices import Unpriced
from optimizer.engine.options import CAPS, RESUMABLE, Options, flag
from optimizer.engine.reports.summary import spending
from optimizer.engine.runs import roles
from optimizer.engine.scoring.budget import MARGIN

AGENTS_CHANGES = tuple(
    option.name for option in fields(Options) if {"exec", "resume"} <= set(option.metadata["commands"])
)


def stored_options(journal: Journal) -> Options:
    stored = (journal.last(Resumed) or started(journal)).options
    if journal.last_seq(agent_events.Capped) > journal.last_seq(Resumed):
        stored = stored | vars(journal.last(agent_events.Capped))
    return Options(**{name: value for name, value in stored.items() if name in Options.__dataclass_fields__})


def store_options(journal: Journal, options: Options) -> None:
    if options != stored_options(journal):
        journal.append(Resumed(asdict(options)))


def changed_options(journal: Journal, changes: Mapping[str, Any]) -> Options:
    """Those to go on with. Raises UsageError for a change that cannot work, and stores nothing."""
    is_agent = started(journal).kind == "agent"
    if fixed := changes.keys() - set(AGENTS_CHANGES if is_agent else RESUMABLE):
        raise UsageError(f"A resume cannot change {flag(min(fixed))}. Start a new run for that.")
    options = replace(stored_options(journal), **changes)
    try:
        if options.max_cost is not None:
            _require_prices(journal, options)
    except Unpriced:
        if "max_cost" in changes or _began_with_a_cost_cap(journal):
            raise
        options = replace(options, max_cost=None)  # An earlier resume's, which stopped every call.
    if not is_agent:
        _check_caps(journal, options)
    return options


def drop_failed_cap(journal: Journal, error: BaseException) -> None:
    """A model that has no price may first show when it is called. That undoes a resume's cap on cost."""
    if isinstance(error, Unpriced) and not _began_with_a_cost_cap(journal):
        store_options(journal, replace(stored_options(journal), max_cost=None))


def raises_a_cap(journal: Journal, options: Options) -> bool:
    return any(old is not None and new > old for _, old, new in _caps(journal, options))


def seconds_run(journal: Journal) -> float:
    """From each start to the last event before the next, which also measures a run that was killed."""
    changes = journal.entries(kinds=(StatusChanged,))
    starts = [entry for entry in changes if entry.event == StatusChanged("running")]
    ends = [journal.time_before(start.seq) for start in starts[1:]] + [journal.time_before()]
    return sum(end - start.time for start, end in zip(starts, ends, strict=False))


def _began_with_a_cost_cap(journal: Journal) -> bool:
    return started(journal).options.get("max_cost") is not None


def _require_prices(journal: Journal, options: Options) -> None:
    """Of the models that the run names, and of those that it has been seen to call."""
    start, last = started(journal), journal.last(RolledOut)
    names = roles.models_in(
        start.models[role] for role in ("agent", "moved", "against") if role in start.models
    )
    steps = last.outcome.steps if last else agent_events.steps(journal)
    names += [step.name for step in steps if step.kind == "model" and step.usage and step.usage.cost is None]
    with Models(price=options.price) as models:
        for name in dict.fromkeys(names):
            if is_qualified(name) and not name.endswith("/*"):
                models[name].require_price()


def _caps(journal: Journal, options: Options) -> Iterator[tuple[str, float | None, float]]:
    """Each cap that these options set: its name, what it has been, and what it would be."""
    before = stored_options(journal)
    if planned := journal.last(Planned):
        before = replace(before, max_rollouts=planned.max_rollouts)
    for name in CAPS:
        if (cap := getattr(options, name)) is not None:
            yield name, getattr(before, name), cap


def _check_caps(journal: Journal, options: Options) -> None:
    for name, old, new in _caps(journal, options):
        if old is not None and new < old:
            raise UsageError(f"A resume can only raise {flag(name)}, which is {old:g}.")
        if old is None and name != "max_rollouts" and new < (least := _least(journal, name)):
            raise UsageError(
                f"{flag(name)} counts from the run's start, so {new:g} leaves too little to finish. "
                f"Make it {float(f'{1.1 * least:.2g}'):g} or more, or leave it out."
            )


def _least(journal: Journal, cap: str) -> float:
    """What the run has taken, with room for a final test: one that is cut short would end it with no gain."""
    used, plan = spending(journal)[0], journal.last(Planned)
    taken = seconds_run(journal) if cap == "max_time" else used.cost or used.priced_cost or 0.0
    if plan and used.rollouts and started(journal).kind == "optimization":
        return taken * (1 + MARGIN * plan.reserved / used.rollouts)
    return taken
