"""Asks a model for a better text, checks the answer, and keeps both in the journal."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from optimizer.core.errors import OptimizerError
from optimizer.core.faults import OVERFLOW
from optimizer.core.values import Task, Usage
from optimizer.engine.journal.events import Reflected
from optimizer.engine.models import BadRequest, Profile
from optimizer.engine.scoring.evaluator import Candidate, Evaluator, Reply, derive_seed
from optimizer.engine.search.proposers.labels import by_label
from optimizer.engine.search.proposers.reflection.evidence import clip
from optimizer.engine.search.proposers.reflection.excerpts import Excerpt, excerpt
from optimizer.engine.search.proposers.reflection.forms import form, read_form
from optimizer.engine.search.proposers.reflection.free_text import free_text
from optimizer.engine.search.proposers.reflection.guards import Checked, check_text
from optimizer.engine.search.proposers.reflection.media import with_stand_ins
from optimizer.engine.search.proposers.reflection.prompts import ReflectionInput, ReflectionPrompt
from optimizer.engine.search.proposers.reflection.replies import Unreadable, finished, proposed_text

PATIENCE = 8
"""Useless answers in a row after which the reflector is given up on."""
CHARACTERS_PER_TOKEN = 2.5
PROMPT_SHARE = 0.5
"""Of the reflector's context. The rest is left for the answer."""
TEXT_SHARE = 0.5
"""Of the prompt, for the text to rewrite."""
LARGEST_PROMPT = 48_000
SMALLEST_PROMPT = 600
LARGEST_SMALL_EVIDENCE = 1400
LONGEST_SMALL_TEXT = 4000
SMALL_EXCERPT = 1200


class Reflector:
    def __init__(
        self, evaluator: Evaluator, model: Profile, train: Sequence[Task], first_number: int = 0
    ) -> None:
        self.evaluator = evaluator
        self.model = model
        self._train = train
        self._label_names = sorted(by_label(train))
        self._next_number = first_number
        self._attempts: Counter[tuple[int, str]] = Counter()
        self._unusable = 0
        self._ever_usable = False
        self.room = min(int(model.context_tokens * CHARACTERS_PER_TOKEN * PROMPT_SHARE), LARGEST_PROMPT)
        """Characters of prompt. It shrinks when the endpoint says that they were too many."""
        self._overflowed = False
        self._sees_images = model.images

    def propose(self, parent: Candidate, inputs: Sequence[ReflectionInput]) -> list[Reflected]:
        numbers = range(self._next_number, self._next_number + len(inputs))
        self._next_number += len(inputs)
        replayed = self.evaluator.journal.get(Reflected, str(numbers[-1])) is not None
        jobs = []
        for number, given in zip(numbers, inputs, strict=True):
            key = parent.id, given.target.name
            jobs.append(partial(self._reflect, number, parent, given, self._attempts[key]))
            self._attempts[key] += 1
        answers = self.evaluator.together(jobs)
        usable = any(each.value is not None for each in answers)
        self._ever_usable |= usable
        # Once it has shown that it can write a proposal, a refusal is a setback and only silence a failure.
        replied = any(answer.reply.strip() for answer in answers)
        failed = not usable and not (self._ever_usable and replied)
        self._unusable = self._unusable + 1 if failed else 0
        if self._unusable >= PATIENCE and not replayed:
            raise OptimizerError(
                f"The reflector, {self.model.name}, gave no usable proposal {self._unusable} times in a row. "
                f"The last was refused: {answers[-1].refusal} Choose another with --reflection-model."
            )
        return answers

    def _reflect(self, number: int, parent: Candidate, given: ReflectionInput, attempt: int) -> Reflected:
        if recorded := self.evaluator.journal.get(Reflected, str(number)):
            return recorded
        paid: list[Reply] = []
        checked = None
        while checked is None:
            room = self.room
            part, asked = self._prepare(given, room, attempt)
            try:
                for prompt in asked.prompts:
                    paid.append(self._ask(number, prompt, asked))
            except BadRequest as error:
                if not self._ask_for_less(error, asked, room):
                    checked = Checked(None, f"The endpoint refused the request: {error}")
            else:
                checked = self._check(given, part, asked, paid[-len(asked.prompts) :])
        event = Reflected(
            number,
            parent.id,
            given.target.name,
            "\n\n".join(asked.prompts),
            "\n\n".join(reply.text for reply in paid),
            sum((reply.usage for reply in paid), Usage()),
            checked.value,
            checked.refusal,
        )
        self.evaluator.journal.append(event)
        return event

    def _prepare(self, given: ReflectionInput, room: int, attempt: int) -> tuple[Excerpt, ReflectionPrompt]:
        if given.own:
            text = clip(given.own.text, room) if self._overflowed else with_stand_ins(given.own.text)
            return Excerpt("", "", given), ReflectionPrompt([text])
        given = replace(given, label_names=self._label_names)
        fits = int(room * TEXT_SHARE)
        if not self.model.small:
            part = excerpt(given, fits, fits, attempt)
            return part, free_text(part.given, room, self._sees_images)
        part = excerpt(given, min(fits, LONGEST_SMALL_TEXT), min(fits, SMALL_EXCERPT), attempt)
        return part, form(part.given, min(room - fits, LARGEST_SMALL_EVIDENCE))

    def _ask_for_less(self, error: BadRequest, asked: ReflectionPrompt, room: int) -> bool:
        """Whether a smaller request is worth sending. Later ones are no larger."""
        if asked.images:
            self._sees_images = False
            return True
        if error.code != OVERFLOW or room <= SMALLEST_PROMPT:
            return False
        halved = min(room, max(map(len, asked.prompts))) // 2
        self.room = min(self.room, max(halved, SMALLEST_PROMPT))
        self._overflowed = True
        return True

    def _check(
        self, given: ReflectionInput, part: Excerpt, asked: ReflectionPrompt, replies: Sequence[Reply]
    ) -> Checked:
        try:
            text = part.whole(_read(part.given, asked, finished(replies)))
        except Unreadable as unreadable:
            return Checked(None, str(unreadable))
        return check_text(given.target, given.current, text, max_length=given.max_length, answers=self._train)

    def _ask(self, number: int, prompt: str, asked: ReflectionPrompt) -> Reply:
        parts: list[dict[str, Any]] = [{"type": "text", "text": prompt}]
        for caption, url in asked.images.items():
            parts += [{"type": "text", "text": caption}, {"type": "image_url", "image_url": {"url": url}}]
        request: dict[str, Any] = {
            "messages": [{"role": "user", "content": parts if asked.images else prompt}],
            "seed": derive_seed(self.evaluator.seed, "reflection", number),
        }
        if asked.schema:
            schema = {"name": "proposal", "schema": asked.schema}
            request |= {"max_tokens": asked.max_tokens}
            request |= {"response_format": {"type": "json_schema", "json_schema": schema}}
            if self.model.reasoning:  # Thinking would use up a form's few tokens.
                request["reasoning_effort"] = "none"
        self.evaluator.budget.admit()
        return self.evaluator.world.reflect(request)


def _read(given: ReflectionInput, asked: ReflectionPrompt, replies: Sequence[str]) -> str:
    if given.own:
        return given.own.read(replies[-1])
    text = read_form(asked, replies)
    return proposed_text(given.current, replies[-1]) if text is None else text
