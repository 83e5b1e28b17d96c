"""DSPy's optimizers in a contest. They reach the models through our gateway, which counts tokens."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stdout
from functools import partial
from sys import stderr
from typing import Any

from experiments.quality.contest import Contest
from experiments.quality.study import Study
from experiments.results import Row
from optimizer.engine.gateway import Gateway
from optimizer.engine.models import Models, is_embedded

os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "true")

import dspy
from dspy.utils.exceptions import AdapterParseError

MIPRO_VALIDATION, MIPRO_BATCH = 100, 25


def compete(
    peer: str, contest: Contest, study: Study, test: Sequence[Row], rollouts: int
) -> tuple[dict[str, Row], int]:
    """Each test task's score, and the tokens that the search took. An interrupted search starts again."""
    module = dspy.ChainOfThought if contest.reasoning else dspy.Predict
    program = module(dspy.Signature("question -> answer", contest.prompt))
    with ExitStack() as stack:
        models, sessions, lms = stack.enter_context(Models()), [], []
        # The margin is for the headings that DSPy has a model write around its answer.
        for name, settings in (
            (study.model, {"temperature": 0, "max_tokens": contest.tokens + 40}),
            (
                study.reflector,
                {"temperature": 1.0, "max_tokens": 1000 if is_embedded(study.reflector) else 8000},
            ),
        ):
            gateway = stack.enter_context(Gateway(models, model=name))
            sessions.append(session := stack.enter_context(gateway.session(study.seed)))
            credentials = {
                "api_base": session.credentials.url,
                "api_key": session.credentials.token,
                "timeout": 3600,
            }
            lms.append(dspy.LM("openai/served", model_type="chat", cache=False, **credentials, **settings))
        stack.enter_context(dspy.context(lm=lms[0]))

        def search() -> Row:
            with redirect_stdout(stderr):
                state = _compile(peer, program, contest, study, lms[1], rollouts).dump_state()
            tokens = sum(each.usage.input_tokens + each.usage.output_tokens for each in sessions)
            return {"state": _plain(state), "tokens": tokens}

        def answer(task: Row) -> Row:
            try:
                with dspy.context(lm=lms[0]):
                    output = program(question=task["input"]).answer
            except AdapterParseError:
                return {"score": 0.0, "unparsed": True}
            return {"score": contest.grade(task["expected"], output).value}

        arm = peer if peer == "dspy" else f"{peer}-{rollouts}"
        found = study.ledger.measure(arm, search)
        program.load_state(found["state"])
        with ThreadPoolExecutor(study.workers) as pool:
            rows = pool.map(
                lambda each: study.ledger.measure(f"{arm}/{each['id']}", partial(answer, each)), test
            )
            return {task["id"]: row for task, row in zip(test, rows, strict=True)}, found["tokens"]


def _compile(peer: str, program: Any, contest: Contest, study: Study, reflector: Any, rollouts: int) -> Any:
    def feedback(
        gold: Any, pred: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None
    ) -> Any:
        score = contest.grade(gold.answer, pred.answer)
        return dspy.Prediction(score=score.value, feedback=score.feedback)

    train, val = (
        [dspy.Example(question=t["input"], answer=t["expected"]).with_inputs("question") for t in tasks]
        for tasks in (contest.splits["train"], contest.splits["val"])
    )
    shared = {"num_threads": study.workers, "seed": study.seed}
    if peer == "gepa":
        gepa = dspy.GEPA(feedback, max_metric_calls=rollouts, reflection_lm=reflector, **shared)
        return gepa.compile(program, trainset=train, valset=val)
    if peer == "mipro":
        # It takes no budget, and validates in full at the start and after every fifth trial.
        val, batch = val[: min(MIPRO_VALIDATION, rollouts // 4)], min(MIPRO_BATCH, rollouts // 8, len(val))
        trials = max(1, 5 * (rollouts - len(val)) // (5 * batch + len(val)))
        mipro = dspy.MIPROv2(
            lambda *given: feedback(*given).score,
            prompt_model=reflector,
            auto=None,
            num_candidates=6,
            **shared,
        )
        return mipro.compile(program, trainset=train, valset=val, num_trials=trials, minibatch_size=batch)
    return program


def _plain(state: Any) -> Any:
    if isinstance(state, list):
        return [_plain(each) for each in state]
    if isinstance(state, dict | dspy.Example):
        return {name: None if name == "lm" else _plain(each) for name, each in state.items()}
    return state
