"""Has the reflector write new texts, and reminds it of what came of its earlier ones."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from optimizer.core.values import Target, Values
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.scoring.evaluator import Candidate
from optimizer.engine.search.epochs import EpochEvaluator
from optimizer.engine.search.leads import shared
from optimizer.engine.search.problem import Problem
from optimizer.engine.search.proposers.answers import find_format
from optimizer.engine.search.proposers.reflection.evidence import one_line
from optimizer.engine.search.proposers.reflection.free_text import LONG
from optimizer.engine.search.proposers.reflection.guards import Checked, check_text
from optimizer.engine.search.proposers.reflection.prompts import ReflectionInput
from optimizer.engine.search.proposers.reflection.reflector import Reflector
from optimizer.engine.search.training import Training

SETBACKS_SHOWN = 6
QUOTED_LENGTH = 600
QUOTED_LENGTH_IF_SMALL = 240
LEAST_ROOM, MOST_ROOM = 2000, 8000
"""Without --max-length, a text may have a character for each token of the agent's context, within these."""
GROWTH = 2
"""It may always reach this many times its first length."""
REPLY_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class Writer:
    def __init__(self, problem: Problem, training: Training, evaluator: EpochEvaluator) -> None:
        self.problem = problem
        self.training = training
        self.evaluator = evaluator
        self.reflector = Reflector(evaluator, problem.reflector, training.tasks, evaluator.epoch.reflections)
        self.format = find_format(training.tasks, training.labels)
        self._setbacks: dict[str, list[str]] = defaultdict(list)

    def input(self, parent: Candidate, target: Target, rollouts: Sequence[RolledOut]) -> ReflectionInput:
        return ReflectionInput(
            goal=self.problem.goal,
            target=target,
            current=parent.values[target.name],
            others={name: value for name, value in parent.values.items() if name != target.name},
            rollouts=rollouts,
            earlier=rollouts,
            setbacks=self._setbacks[target.name][-SETBACKS_SHOWN:],
            max_length=self._max_length(target),
            agent=self._agent(rollouts),
        )

    def children(
        self, parent: Candidate, inputs: Sequence[ReflectionInput], count: int = 1
    ) -> list[Candidate]:
        """Up to `count` new candidates, each with its own answers to the inputs. All are asked at once."""
        answers = self.reflector.propose(parent, list(inputs) * count)
        children = []
        for start in range(0, len(answers), len(inputs)):
            changes = {}
            for answer in answers[start : start + len(inputs)]:
                if answer.value is None:
                    self._setbacks[answer.target].append(f"A proposal was refused: {answer.refusal}")
                else:
                    changes[answer.target] = answer.value
            if self.evaluator.find(parent.values | changes):
                self._note(parent, changes, "was already tried")
            else:
                children.append(self.evaluator.add(parent.values | changes, [parent], "reflection"))
        return children

    def learn(self, child: Candidate, parent: Candidate, setback: str | None) -> None:
        """A child without a setback has won. A small reflector hears only of what has lost since."""
        changes = {name: text for name, text in child.values.items() if text != parent.values[name]}
        if self.problem.reflector.small and not setback:
            for name in changes:
                self._setbacks[name].clear()
            return
        fate = setback or "did better"
        if self.training.held_out and (cases := shared(child, parent)):
            after, before = (fmean(one.scores[case] for case in cases) for one in (child, parent))
            fate += f" ({after:.0%} against {before:.0%})"
        self._note(parent, changes, fate)

    def check(self, parent: Candidate, target: Target, text: str) -> Checked:
        """The guards, for a text that no reflector wrote."""
        current = parent.values[target.name]
        return check_text(
            target, current, text, max_length=self._max_length(target), answers=self.training.tasks
        )

    def _max_length(self, target: Target) -> int:
        context = self.problem.agent.context_tokens if self.problem.agent else MOST_ROOM
        usual = min(max(context, LEAST_ROOM), MOST_ROOM)
        return self.problem.options.max_length or max(usual, GROWTH * len(target.value))

    def _agent(self, rollouts: Sequence[RolledOut]) -> str:
        facts = []
        if agent := self.problem.agent:
            if agent.small:
                facts.append("is small: it follows a few short, plain rules, and loses track of long ones")
            if not self.problem.reflector.small:
                facts.append(f"has a context of {agent.context_tokens:,} tokens")
        requests = [step.input for one in rollouts for step in one.outcome.steps if step.kind == "model"]
        limits = [body.get(name) for body in requests if isinstance(body, dict) for name in REPLY_LIMITS]
        if limit := max((limit for limit in limits if isinstance(limit, int)), default=None):
            facts.append(f"is cut off after {limit:,} tokens of a reply")
        return f"The model that reads the text {'. It '.join(facts)}." if facts else ""

    def _note(self, parent: Candidate, changes: Values, fate: str) -> None:
        length = QUOTED_LENGTH_IF_SMALL if self.problem.reflector.small else QUOTED_LENGTH
        for name, text in changes.items():
            self._setbacks[name].append(f'"{one_line(_new_part(parent.values[name], text), length)}" {fate}.')


def _new_part(old: str, new: str) -> str:
    """Of a text that was added to or edited, the new lines: its start would tell nothing of the change."""
    before, after = old.strip().splitlines(), new.strip().splitlines()
    is_edit = len(old) >= LONG or set(before) <= set(after)
    return "\n".join(line for line in after if line not in before) or new if is_edit else new
