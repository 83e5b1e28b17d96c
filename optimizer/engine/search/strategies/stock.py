"""`gepa.optimize` with its default settings. We run its rollouts, ask its prompts and guard its texts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from optimizer.engine.journal.events import RolledOut
from optimizer.engine.scoring.evaluator import Candidate, Case
from optimizer.engine.search.leads import EQUAL, lead
from optimizer.engine.search.proposers.reflection.evidence import clip
from optimizer.engine.search.proposers.reflection.prompts import OwnPrompt
from optimizer.engine.search.search import Search

Texts = dict[str, str]

MINIBATCH = 3
"""The library's default."""
SHARES_OF_CONTEXT = 3 * MINIBATCH
"""Each input, output and feedback may take a character for every so many tokens of context."""


class _Escape(BaseException):
    """Carries an error past gepa, which would log it and go on."""


def run_gepa(search: Search) -> None:
    import gepa

    adapter = _Adapter(search)
    training = search.training
    train = [Case(task) for task in training.splits.train] if training.held_out else adapter.val
    try:
        gepa.optimize(
            seed_candidate={name: search.race.best.values[name] for name in adapter.targets},
            trainset=train,
            valset=adapter.val,
            adapter=adapter,
            logger=adapter,
            callbacks=[adapter],
            stop_callbacks=lambda state: search.over(),
            seed=search.evaluator.seed,
        )
    except _Escape as escape:
        raise escape.args[0] from None


class _Adapter:
    def __init__(self, search: Search) -> None:
        self.search = search
        self.evaluator = search.evaluator
        self.race = search.race
        self.targets = {target.name: target for target in search.problem.targets if target.kind == "text"}
        self.val = list(self.race.cases)
        self._start = self.race.best.values

    def evaluate(self, batch: Sequence[Case], candidate: Texts, capture_traces: bool = False) -> Any:
        from gepa.core.adapter import EvaluationBatch

        found = self._find(candidate)
        (scores,) = self.evaluator.run([found], batch, "val" if batch[0] in self.val else "train")
        return EvaluationBatch(list(batch), scores, trajectories=list(batch))

    def make_reflective_dataset(self, candidate: Texts, batch: Any, names: list[str]) -> Any:
        records = self.evaluator.records(self._find(candidate), batch.trajectories)
        return {name: [self._shown(record) for record in records] for name in names}

    def propose_new_texts(self, candidate: Texts, dataset: Mapping[str, Any], names: list[str]) -> Texts:
        from gepa.strategies.instruction_proposal import InstructionProposalSignature as Signature

        def read(reply: str) -> str:
            return str(Signature.output_extractor(reply.strip())["new_instruction"])

        parent, writer = self._find(candidate), self.search.writer
        inputs = []
        for name in names:
            fields = {"current_instruction_doc": candidate[name], "dataset_with_feedback": dataset[name]}
            prompt = OwnPrompt(str(Signature.prompt_renderer(fields)), read)
            inputs.append(replace(writer.input(parent, self.targets[name], []), own=prompt))
        try:
            children = writer.children(parent, inputs)
        except Exception as error:
            raise _Escape(error) from error
        return {name: child.values[name] for child in children for name in names}

    def on_valset_evaluated(self, event: Mapping[str, Any]) -> None:
        candidate, best = self._find(event["candidate"]), self.race.best
        if candidate is not best:
            is_ahead = lead(candidate, best, self.val).mean > EQUAL
            self.race.judge(candidate, best=is_ahead and self.race.keeps_gates(candidate, best))

    def log(self, message: str) -> None:
        """The journal is the log."""

    def _find(self, texts: Texts) -> Candidate:
        candidate = self.evaluator.find(self._start | texts)
        assert candidate is not None, "gepa has no texts but those that it was given"
        return candidate

    def _shown(self, record: RolledOut) -> dict[str, str]:
        room = self.search.problem.reflector.context_tokens // SHARES_OF_CONTEXT
        outcome = record.outcome
        return {
            "Inputs": clip(record.input, room),
            "Generated Outputs": clip(outcome.output, room),
            "Feedback": clip(outcome.feedback or f"The score was {outcome.score:.2f}.", room),
        }
