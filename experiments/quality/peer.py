"""`gepa.optimize` itself, with its own prompts, on a data set's system prompt and a study's models."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from experiments.quality.datasets import Dataset
from experiments.quality.study import Study
from experiments.results import Row
from optimizer.engine.models import Models

REFLECTION_TOKENS = 1500


@dataclass(frozen=True)
class Settings:
    val: int
    """How many of the labelled tasks it validates on. It trains on the others."""
    minibatch: int
    parent: str

    @classmethod
    def parse(cls, text: str) -> "Settings":
        val, minibatch, parent = text.split(",")
        return cls(int(val), int(minibatch), parent)

    def __str__(self) -> str:
        return f"{self.val},{self.minibatch},{self.parent}"


def search(study: Study, data: Dataset, labelled: Sequence[Row], rollouts: int, settings: Settings) -> Row:
    """Its best "prompt", and the "rollouts" that it took: it looks at its budget only between proposals."""

    def run() -> Row:
        import gepa

        with Models() as models:
            adapter = _Adapter(study, data, models, f"gepa-{settings}")
            result = gepa.optimize(
                seed_candidate={"system": data.prompt},
                trainset=labelled[settings.val :],
                valset=labelled[: settings.val],
                adapter=adapter,
                reflection_lm=adapter.reflect,
                reflection_minibatch_size=settings.minibatch,
                candidate_selection_strategy=settings.parent,
                max_metric_calls=rollouts,
                logger=SimpleNamespace(log=lambda message: None),
                seed=study.seed,
            )
        return {"prompt": result.best_candidate["system"], "rollouts": result.total_metric_calls}

    return study.ledger.measure(f"gepa-{settings}-{rollouts}", run)


class _Adapter:
    """The ledger keeps every reply, so after an interruption the library replays its search for free."""

    propose_new_texts = None

    def __init__(self, study: Study, data: Dataset, models: Models, name: str) -> None:
        self.study, self.data, self.models, self.name = study, data, models, name
        self.reflections = 0

    def evaluate(self, batch: list[Row], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        from gepa import EvaluationBatch

        outputs = [self._answer(candidate["system"], task["input"]) for task in batch]
        grades = list(map(self.data.grade, batch, outputs))
        shown = [
            {"Inputs": task["input"], "Generated Outputs": output, "Feedback": grade.feedback}
            for task, output, grade in zip(batch, outputs, grades, strict=True)
        ]
        return EvaluationBatch(outputs, [grade.value for grade in grades], shown if capture_traces else None)

    def make_reflective_dataset(self, candidate: Any, batch: Any, names: list[str]) -> Any:
        return dict.fromkeys(names, batch.trajectories)

    def reflect(self, prompt: str) -> str:
        self.reflections += 1
        request = {"messages": [{"role": "user", "content": prompt}], "max_tokens": REFLECTION_TOKENS}
        return self._ask(self.study.reflector, request | {"seed": 1000 * self.study.seed + self.reflections})

    def _answer(self, system: str, question: str) -> str:
        """The request that the study's program makes."""
        messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        request = {"messages": messages, "temperature": 0, "max_tokens": self.data.max_tokens}
        return self._ask(self.study.model, request)

    def _ask(self, model: str, request: Row) -> str:
        def complete() -> Row:
            return {"text": self.models.complete(model, request)["choices"][0]["message"]["content"] or ""}

        digest = hashlib.sha256(json.dumps(request).encode()).hexdigest()
        try:
            return str(self.study.ledger.measure(f"{self.name}/{digest}", complete)["text"])
        except Exception as error:  # gepa would swallow it, and spend its budget without a proposal.
            raise SystemExit(f"{model} failed: {error}") from error
