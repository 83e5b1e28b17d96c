"""What the reflector may know, and what it is asked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from optimizer.core.values import Target, Values
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.search.proposers.labels import Labels
from optimizer.engine.search.proposers.reflection.evidence import confusions, one_line


@dataclass(frozen=True)
class OwnPrompt:
    """An optimizer's own request, sent as it is. The guards still check the text that it yields."""

    text: str
    read: Callable[[str], str]
    """Takes the new text out of the reply."""


@dataclass(frozen=True)
class ReflectionInput:
    """All that the reflector may know. The rollouts are training ones that used the target, worst first."""

    goal: str
    target: Target
    current: str
    others: Values
    rollouts: Sequence[RolledOut]
    earlier: Sequence[RolledOut]
    setbacks: Sequence[str]
    """What the last proposals for this target changed, and what came of them."""
    max_length: int
    labels: Labels = field(default_factory=dict)
    """A classification's labels, when it is time to have them defined."""
    contrasts: Sequence[RolledOut] = ()
    """A larger model's successes on tasks that `rollouts` failed."""
    minimize: str | None = None
    """With "cost", "tokens" or "time", the text is to do as well for less of it, within `max_length`."""
    own: OwnPrompt | None = None
    outline: str = ""
    """Where `current` stands in the target's text, if it is only a part of it."""
    label_names: Sequence[str] = ()
    """A classification's labels, on every turn."""
    samples: Sequence[str] = ()
    """Other training tasks with their expected answers, a line for each."""
    flaws: Mapping[str, int] = field(default_factory=dict)
    """How many of the `earlier` outputs miss the answers' format, in each way."""
    agent: str = ""
    """What is known of the size and the limits of the model that reads the text."""

    @property
    def mistakes(self) -> str:
        flaws = [f"- {count} of {len(self.earlier)} outputs {flaw}" for flaw, count in self.flaws.items()]
        return "\n".join([*flaws, confusions(self.earlier)]).strip()

    @property
    def tools(self) -> Mapping[str, str]:
        return {name: text for each in self.rollouts for name, text in each.outcome.tools.items()}

    def tool_list(self, width: int) -> str:
        return "\n".join(f"- {name}: {one_line(text, width)}" for name, text in self.tools.items())

    @property
    def failures(self) -> list[RolledOut]:
        """The rollouts that fell short, or all of them if none did."""
        return [rollout for rollout in self.rollouts if rollout.outcome.score < 1] or list(self.rollouts)


@dataclass(frozen=True)
class ReflectionPrompt:
    prompts: Sequence[str]
    """Each is asked on its own."""
    max_tokens: int | None = None
    schema: dict[str, Any] | None = None
    render: Callable[..., str] | None = None
    """Turns the answer to each of the prompts into one text."""
    images: Mapping[str, str] = field(default_factory=dict)
    """Captions, and the addresses of the images that follow the prompt under them."""


def paragraphs(*parts: str | tuple[str, str]) -> str:
    """Paragraphs; a (heading, text) pair is left out when its text is empty."""
    return "\n\n".join(
        part if isinstance(part, str) else "".join(part) for part in parts if part and part[-1]
    )
