"""Whose turn it is. What keeps gaining nothing waits ever longer, and what has no effect gets no more."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from optimizer.engine.journal.events import Noted
from optimizer.engine.scoring.evaluator import Candidate, Evaluator
from optimizer.engine.search.leads import lead, shared

CLEAR = 2.0
"""The lead, in standard errors, from which a win counts as progress."""
LONGEST_WAIT = 16
SHARED_TURNS = 3
"""Turns that a name may share with others, before it has to show an effect of its own."""
TRIES_FOR_AN_EFFECT = 3
NO_EFFECT = 'Changing "{}" changed no output in {} tries, so the search leaves it alone.'


@dataclass(frozen=True)
class Attempt:
    """What a turn made of a parent."""

    parent: Candidate
    child: Candidate | None = None
    won: bool = False
    partial: bool = False
    """Whether parts of a range are still untried, where a change may yet have an effect."""

    @property
    def winner(self) -> Candidate | None:
        return self.child if self.won else None

    @property
    def gained(self) -> bool:
        if self.winner is None:
            return False
        ahead = lead(self.winner, self.parent, shared(self.winner, self.parent))
        return ahead.mean > CLEAR * ahead.error


class Turns:
    def __init__(self, evaluator: Evaluator, names: Sequence[str]) -> None:
        self._evaluator = evaluator
        self.due = dict.fromkeys(names, 0)
        """When each that still gets turns is next."""
        self._waits = dict.fromkeys(names, 1)
        self._vain_tries: Counter[str] = Counter()
        self._effective: set[str] = set()
        self._partly_tried: set[str] = set()
        self._shared_turns: Counter[str] = Counter()

    def must_go_alone(self, name: str) -> bool:
        return self._shared_turns[name] >= SHARED_TURNS and name not in self._effective

    def record(self, names: Sequence[str], attempt: Attempt) -> None:
        gained = attempt.gained
        for name in names:
            self._waits[name] = 1 if gained else min(2 * self._waits[name], LONGEST_WAIT)
            self.due[name] += self._waits[name]
        if len(names) > 1:
            self._shared_turns.update(names)
        if attempt.child is None:
            return
        self._partly_tried.difference_update(names)
        self._partly_tried.update(names if attempt.partial else ())
        if differ(self._evaluator, attempt.child, attempt.parent):
            # When several changed at once, nothing shows which of them had the effect.
            self._effective.add(names[0] if len(names) == 1 else "")
        else:
            self._vain_tries.update(names)
        self._retire()

    def _retire(self) -> None:
        """Until something has had an effect, the tasks may only be too hard. One name always stays."""
        for name, tries in self._vain_tries.items():
            inert = tries >= TRIES_FOR_AN_EFFECT and name not in self._effective | self._partly_tried
            if inert and self._effective and name in self.due and len(self.due) > 1:
                del self.due[name]
                self._evaluator.journal.append(Noted(NO_EFFECT.format(name, tries)))


def differ(evaluator: Evaluator, child: Candidate, parent: Candidate) -> bool:
    """Whether any score or output does, on the cases that both have met."""
    cases = shared(child, parent)
    if any(child.scores[case] != parent.scores[case] for case in cases):
        return True
    new, old = (evaluator.records(candidate, cases) for candidate in (child, parent))
    return [record.outcome.output for record in new] != [record.outcome.output for record in old]
