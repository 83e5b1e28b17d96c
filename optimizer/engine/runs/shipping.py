"""What can be done with a run's winner, or its best so far: show it, diff it, apply it."""

import warnings
from pathlib import Path

from optimizer.core.errors import Notice, UsageError
from optimizer.engine.journal.home import Home, started
from optimizer.engine.journal.store import Journal
from optimizer.engine.program import targets
from optimizer.engine.program.targets.judges import judge_of
from optimizer.engine.reports.summary import Summary, result
from optimizer.engine.reports.wording import harms, needed
from optimizer.engine.runs import checking


def show(run_id: str, home: Home) -> Summary:
    return checking.update(home, run_id)


def diff(journal: Journal, prefix: str = "") -> str:
    """The winner as a patch on the program as it was when the run began."""
    source, winner = _as_it_was(journal), result(journal).winner
    return source.diff(winner.values if winner.candidate else {}, prefix)


def _as_it_was(journal: Journal) -> targets.Source:
    start, copy = started(journal), journal.folder / "source"
    source = targets.read_program(copy / start.entry, copy, start.import_roots)
    return judge_of(source) if start.aligns else source


def local_prefix(journal: Journal) -> str:
    """The project's root as `git apply` wants it: from the top of its repository, or else from here."""
    folder, here = started(journal).root, Path.cwd().resolve()
    top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    base = top if top and here.is_relative_to(top) else here
    return folder.relative_to(base).as_posix() if folder.is_relative_to(base) else ""


def apply(run_id: str, home: Home, *, force: bool) -> list[Path]:
    """Without a gain, `force` applies the challenger: the baseline is there already.

    A patch cannot change the model, so a `Notice` names the one that the winner needs.
    """
    checking.update(home, run_id)
    with home.open(run_id) as journal:
        found, start = result(journal), started(journal)
        # A judge that went by the goal began with a rubric that its file does not hold.
        written = _as_it_was(journal).baseline if start.aligns else found.baseline.values
    chosen = found.challenger or found.winner
    if chosen.candidate == 0:
        raise UsageError(
            f"Run {run_id} found nothing better than the baseline, so there is nothing to apply."
        )
    if found.verdict == "mixed" and not force:
        raise UsageError(
            f"Run {run_id}'s verdict is mixed: its winner is worse on {harms(found)}. "
            "Pass --force to apply it anyway."
        )
    if found.verdict not in ("improved", "cheaper") and not force:
        whose = "by people's labels " if found.judged and found.judged.corrected else ""
        state = (
            f"{whose}its verdict is {found.verdict or 'none'}"
            if found.status == "finished"
            else f"it is {found.status}"
        )
        raise UsageError(
            f"Run {run_id} has not shown that its best candidate is better: {state}. "
            "Pass --force to apply that candidate anyway."
        )
    changed = targets.apply(
        Path(start.program), written, chosen.values, start.root, start.import_roots, of_judge=start.aligns
    )
    if chosen.model not in (None, found.baseline.model):
        advice = (
            f"These values were measured on {needed(chosen.model)}. Switch the program to that model too."
        )
        warnings.warn(advice, Notice, stacklevel=3)
    return changed
