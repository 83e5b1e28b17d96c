"""A small optimization, written straight into a journal."""

import time
from dataclasses import replace

from optimizer.core.values import Outcome, Step, Target, Usage
from optimizer.engine.journal import agent_events, events

BASELINE = {"system": "Answer {question} as {{json}}.", "temperature": 0.7}
WINNER = {"system": "Answer {question} as {{json}}.\nUse one word.", "temperature": 0.7}


def begin(home, run_id="first", program="/project/quiz.py", goal="Answer briefly.", **options):
    targets = (
        Target(
            "system", "text", BASELINE["system"], "quiz.py", 3, template=True, placeholders=("{question}",)
        ),
        Target("temperature", "float", 0.7, "quiz.py", 4, low=0, high=1),
    )
    options |= {"optimizer": "gepa", "seed": 0, "max_cost": None}
    models = {"agent": "openai/scripted"}
    started = events.Started(run_id, "optimization", program, options, goal, targets, models, ("landlock",))
    journal = home.create(started, {"quiz.py": b""})
    journal.append(events.StatusChanged("running"))
    journal.append(events.Planned(2, 2, 2, 1, "held_out", 40, 4, 3))
    journal.append(events.Proposed(0, BASELINE, origin="baseline"))
    return journal


def rollout(candidate, task, score, phase="val", text="Paris", fault=None):
    at, usage = time.time() - 3, Usage(1, 20, 5, 0.001)
    request = {"messages": [{"role": "user", "content": f"Capital of {task}?"}]}
    steps = (
        Step(
            "model", "scripted", request, {"role": "assistant", "content": text}, None, "0", at, at + 1, usage
        ),
        Step("tool", "look_up", {"name": task}, text, None, "1", at + 1, at + 2),
        Step("tool", "read", {"path": "atlas"}, None, "No such file.", "1/0/0", at + 1.25, at + 1.5),
    )
    outcome = Outcome(score, f"Got {text}.", text, fault, steps)
    return events.RolledOut(
        candidate, task, 0, phase, outcome, usage, at, at + 2, f"Capital of {task}?", "Paris"
    )


def search(journal, winner=WINNER):
    """Six rollouts. Candidate 1 loses on its minibatch, and 2 leads."""
    for event in (
        rollout(0, "a", 1.0),
        rollout(0, "b", 0.0, text="Lyon"),
        events.Validated(0, 0.5, 2, 2, best=True),
        events.Reflected(0, 0, "system", "Improve it.", "", Usage(1, 90, 9), refusal="The text is empty."),
        events.Proposed(1, BASELINE | {"system": "Guess {question}."}, (0,)),
        rollout(1, "c", 0.0, "train", fault="program"),
        events.Proposed(2, winner, (0,)),
        rollout(2, "c", 1.0, "train"),
        rollout(2, "a", 1.0),
        rollout(2, "b", 1.0),
        events.Validated(2, 1.0, 2, 6, best=True),
    ):
        journal.append(event)


def conclude(journal, verdict="improved", winner=WINNER, text="Lyon", **changes):
    """Four more rollouts, which fix one task and break another. `changes` are fields of the result."""
    for candidate, task, score in (
        (0, "fixed", 0.0),
        (2, "fixed", 1.0),
        (0, "broken", 1.0),
        (2, "broken", 0.8),
    ):
        journal.append(rollout(candidate, task, score, "test", "Paris" if score == 1 else text))
    baseline, challenger = events.Contender(BASELINE, 0.5), events.Contender(winner, 0.9, 2)
    gain = events.Gain(0.4, 0.125 if verdict == "improved" else -0.125, 0.675, 2, 1)
    chosen = baseline if verdict == "no_gain" else challenger
    usage = events.RunUsage(10, 11, 290, 59, 0.01)
    run_id = journal.folder.name
    if "challenger" in changes:
        chosen = changes["challenger"]
    result = events.Result(
        run_id, "finished", "budget", verdict, "held_out", baseline, chosen, gain, usage, challenger
    )
    journal.append(events.Concluded(replace(result, **changes), ("fixed",), ("broken",)))
    journal.append(events.StatusChanged("finished"))


def finished(home, run_id="first", verdict="improved", winner=WINNER, **details):
    journal = begin(home, run_id, **details)
    search(journal, winner)
    conclude(journal, verdict, winner)
    return journal


def _measuring(home, run_id, kind, **details):
    models = {"agent": "openai/large", "against": "openai/small"}
    started = events.Started(run_id, kind, "/project/a/quiz.py", {}, models=models, **details)
    journal = home.create(started, {"quiz.py": b""})
    journal.append(events.StatusChanged("running"))
    journal.append(events.Decided("shape", {"test": ["France", "Peru"]}))
    journal.append(events.Proposed(0, BASELINE, origin="baseline"))
    journal.append(rollout(0, "France", 1.0, "test"))
    return journal


def evaluated(home, run_id="first"):
    journal = _measuring(home, run_id, "evaluation")
    journal.append(rollout(0, "Peru", 0.0, "test", "Cusco", fault="program"))
    journal.append(events.Decided("evaluated", True))
    journal.append(events.StatusChanged("finished"))
    return journal


def comparing(home, run_id="first"):
    journal = _measuring(home, run_id, "comparison", against="/project/b/quiz.py")
    journal.append(events.Proposed(1, WINNER, origin="baseline"))
    journal.append(rollout(1, "France", 0.0, "test", "Lyon"))
    return journal


def compared(home, run_id="first"):
    journal = comparing(home, run_id)
    usage = events.RunUsage(1, 1, 20, 5, 0.001)
    a = events.Side("/project/a/quiz.py", "openai/large", 1.0, usage, 2.5)
    b = events.Side("/project/b/quiz.py", "openai/small", 0.0, usage, 0.25)
    gain, faults = events.Gain(-1.0, -1.0, -0.2, 1, 1), events.Faults(0, 1)
    result = events.Comparison(
        run_id, "finished", "worse", a, b, gain, faults, broken=("France",), commonest_fault="Timed out."
    )
    journal.append(events.Compared(result))
    journal.append(events.StatusChanged("finished"))
    return journal


def moved(home, run_id="first"):
    """A run of --move-to, which ends as cheaper."""
    journal = begin(home, run_id, move_to="openai/small")
    search(journal)
    for candidate, score, cost in ((0, 0.9, 0.004), (1, 0.4, 0.0002), (2, 0.9, 0.0003)):
        journal.append(
            events.Validated(candidate, score, 2, 7 + candidate, candidate != 1, epoch=1, cost=cost)
        )
    winner = events.Contender(WINNER, 0.9, 2, "openai/small")
    conclude(
        journal,
        "cheaper",
        baseline=events.Contender(BASELINE, 0.9, 0, "openai/large"),
        challenger=winner,
        gain=events.Gain(0.0, -0.03, 0.03, 200, 1),
        saving=events.Saving(0.925, 0.9, 0.95, "cost", 0.004, 0.0003),
        margin=0.05,
        agreement=True,
    )
    return journal


def repeated(home, run_id="first"):
    """One task, three times in the search and in the test. The baseline is scored again as it loses."""
    journal = begin(home, run_id)
    journal.append(events.Validated(0, 0.0, 1, 1, best=True, split="train"))
    journal.append(events.Proposed(2, WINNER, (0,)))
    journal.append(events.Validated(2, 1.0, 1, 3, best=True, split="train"))
    for phase, first in (("val", 0), ("test", 1_000_000)):
        for repeat, scores in enumerate([(0.0, 1.0), (1.0, 1.0), (0.0, 1.0)]):
            for candidate, score in zip((0, 2), scores, strict=True):
                journal.append(replace(rollout(candidate, "Peru", score, phase), occurrence=first + repeat))
    journal.append(events.Validated(2, 1.0, 3, 9, best=True))
    journal.append(events.Validated(0, 0.25, 3, 9, best=False))
    return journal


def paused(home, run_id="first"):
    journal = home.create(events.Started(run_id, "agent", "/project/mail.py", {}), {"mail.py": b""})
    journal.append(agent_events.Launched("Say hi."))
    journal.append(agent_events.Begun("0", "interrupt", "send", "Send it?", time.time()))
    journal.append(agent_events.Asked("0", agent_events.Interrupt("0", "send", "Send it?")))
    journal.append(events.StatusChanged("paused"))
    return journal
