"""CPU that a rollout's trace costs: copied from a journal by us, and written by MLflow's own span API."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from statistics import median

from optimizer.core.values import Outcome, Step, Usage
from optimizer.engine.journal.events import Proposed, RolledOut, Started
from optimizer.engine.journal.home import Home

REQUEST = {"messages": [{"role": "user", "content": "Which word comes next? " * 40}]}
REPLY = {"role": "assistant", "content": "This one."}
CALLS = 2


def ours(home: Home, name: str, rollouts: int) -> Callable[[], None]:
    from optimizer.engine.tracking.mirror import Mirror

    now = time.time()
    usage = Usage(1, 200, 5, 0.001)
    steps = tuple(Step("model", "m", REQUEST, REPLY, None, str(n), now, now, usage) for n in range(CALLS))
    outcome = Outcome(1.0, "Right.", "This one.", steps=steps)
    with home.create(Started(name, "optimization", "program.py", {}), {"program.py": b""}) as journal:
        journal.append(Proposed(0, {}, origin="baseline"))
        mirror = Mirror(home, name)
        mirror.catch_up(final=False)
        for task in range(rollouts):
            journal.append(RolledOut(0, str(task), 0, "val", outcome, usage, now, now, "Next?", "This one."))
    return lambda: mirror.catch_up(final=True)


def peer(home: Home, name: str, rollouts: int) -> Callable[[], None]:
    """The same spans and assessments, exported in the background as MLflow does by default."""
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{home.path / 'mlflow.db'}")
    mlflow.set_experiment("program")

    def write() -> None:
        for _ in range(rollouts):
            with mlflow.start_span("program", "AGENT") as root:
                root.set_inputs("Next?")
                for _ in range(CALLS):
                    with mlflow.start_span("m", "CHAT_MODEL") as span:
                        span.set_inputs(REQUEST)
                        span.set_outputs(REPLY)
                root.set_outputs("This one.")
                mlflow.log_feedback(trace_id=root.trace_id, name="score", value=1.0, rationale="Right.")
                mlflow.log_expectation(trace_id=root.trace_id, name="expected", value="This one.")
        mlflow.flush_trace_async_logging()

    return write


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        del os.environ[name]
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    for writer in (ours, peer):
        with tempfile.TemporaryDirectory() as folder:
            home = Home(folder)
            ours(home, "warm-up", 1)()
            costs = []
            for repeat in range(arguments.repeats):
                write = writer(home, f"run-{repeat}", arguments.rollouts)
                before = time.process_time()
                write()
                costs.append(1000 * (time.process_time() - before) / arguments.rollouts)
        print(f"{writer.__name__}: {median(costs):.1f} ms a trace ({min(costs):.1f} to {max(costs):.1f})")


if __name__ == "__main__":
    main()
