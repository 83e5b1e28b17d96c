"""A finished comparison with the outputs that a test chooses, written straight into a journal."""

from optimizer.core.values import Outcome, Usage
from optimizer.engine.journal import events
from optimizer.engine.verdict import rounds
from optimizer.engine.verdict.splits import Splits

PAIRS = [(f"old {at}", f"new {at}") for at in range(20)]


def compared(home, pairs=PAIRS, run_id="first"):
    """An output of None stands for a crash."""
    models = {"agent": "openai/large", "against": "openai/small"}
    started = events.Started(run_id, "comparison", "/project/quiz.py", {}, "Be brief.", models=models)
    with home.create(started, {"quiz.py": b""}) as journal:
        rounds.record_splits(journal, Splits.all_test([f"t{at}" for at in range(len(pairs))], 1))
        for side in (0, 1):
            journal.append(events.Proposed(side, {}, origin="baseline"))
        for at, pair in enumerate(pairs):
            for side, output in enumerate(pair):
                outcome = Outcome(side, "the judge says so", output, "program" if output is None else None)
                record = events.RolledOut(side, f"t{at}", 0, "test", outcome, Usage(), 1, 2, f"question {at}")
                journal.append(record)
        usage = events.RunUsage(len(pairs))
        a, b = (
            events.Side(started.program, name, side, usage, 1) for side, name in enumerate(models.values())
        )
        gain = events.Gain(1, 0.5, 1, len(pairs), 1)
        journal.append(
            events.Compared(events.Comparison(run_id, "finished", "better", a, b, gain, events.Faults()))
        )
        journal.append(events.StatusChanged("finished"))
