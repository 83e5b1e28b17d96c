"""Seconds and rollouts until an optimizer's own best candidate truly reaches a fixed test score.

The clock starts at the first model call, and only ours runs in a sandbox. It needs Linux and an idle machine.
"""

import math
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean, median

import psutil

from experiments.overhead import trial, world
from experiments.overhead.rollouts import FIRST_SEED, TUNED_16, best_settings
from experiments.overhead.trial import FINAL_TEST, NAMES, WORKERS, PeerSettings, Trial
from experiments.plots import figure
from experiments.results import Ledger, Row, mean_interval, publish, table
from optimizer.engine.journal.events import StatusChanged
from optimizer.engine.journal.home import Home

PEER_SETTINGS: dict[str, Callable[[str], PeerSettings]] = {
    "default": lambda kind: PeerSettings(),
    "tuned-16": lambda kind: TUNED_16,
    "best": best_settings,
}

Runs = Mapping[str, Sequence[Row]]
"""Each optimizer's runs on one kind of task, in the order of the seeds."""


class Launcher(ExitStack):
    """Starts runs. A peer is imported once and forked for each, since the clock starts at the first call."""

    def __init__(self) -> None:
        super().__init__()
        self._warm: dict[str, subprocess.Popen[str]] = {}

    @contextmanager
    def started(self, run: Trial) -> Iterator[psutil.Process]:
        if run.optimizer == "ours":
            with run.started() as process:
                yield process
                if not trial.alive(process) and not _finished(run):
                    raise run.failure()
            return
        if run.optimizer not in self._warm:
            pipe, env = subprocess.PIPE, trial.environment() | {"PYTHONPATH": run.env["PYTHONPATH"]}
            warm = subprocess.Popen([*run.command, "warm"], stdin=pipe, stdout=pipe, env=env, text=True)
            self._warm[run.optimizer] = self.enter_context(warm)
        warm = self._warm[run.optimizer]
        assert warm.stdin is not None and warm.stdout is not None
        print(run.folder, file=warm.stdin, flush=True)
        with trial.ending(int(warm.stdout.readline())) as process:
            yield process
        if int(warm.stdout.readline()) > 0:
            raise run.failure()


def _finished(run: Trial) -> bool:
    if not (home := Home(run.folder / "home")).has("run"):
        return False
    with home.open("run") as journal:
        return journal.last(StatusChanged) == StatusChanged("finished")


def to_target(
    launcher: Launcher, optimizer: str, kind: str, seed: int, cap: int, latency: float, peers: str
) -> Row:
    def arrival() -> float | None:
        hits = (at for at, values in run.bests() if world.true_score(kind, values) >= world.TARGETS[kind])
        return next(hits, None)

    budget = cap + FINAL_TEST * (optimizer == "ours")
    with trial.prepared(optimizer, kind, seed, budget, latency, PEER_SETTINGS[peers](kind)) as run:
        with launcher.started(run) as process:
            while trial.alive(process) and arrival() is None:
                time.sleep(0.25)
        reached, calls = arrival(), run.server.calls()
        began, end = calls[0][0], reached or calls[-1][0] + latency
        roles = [role for at, role in calls if at <= end]
        path = [
            (at - began, run.rollouts(at), world.true_score(kind, values))
            for at, values in run.bests()
            if at <= end
        ]
    row: Row = {
        "reached": reached is not None,
        "seconds": end - began,
        "rollouts": roles.count("draft"),
        "reflections": roles.count("reflector"),
        "busy": len(roles) * latency / (WORKERS * (end - began)),
        "path": path,
    }
    print(optimizer, kind, seed, {name: round(row[name], 2) for name in list(row)[:-1]}, file=sys.stderr)
    return row


def typical(rows: Sequence[Row], measure: str) -> float:
    """The median, in which a run that never got there is slower than any other."""
    return float(median(row[measure] if row["reached"] else math.inf for row in rows))


def ratio(runs: Runs, measure: str, extra: float = 0) -> tuple[float, str]:
    """Ours over the peer with the best median, as a geometric mean. A run given up counts as it ended."""
    peer = min((name for name in runs if name != "ours"), key=lambda name: typical(runs[name], measure))
    logs = [
        math.log((mine[measure] + extra) / theirs[measure])
        for mine, theirs in zip(runs["ours"], runs[peer], strict=True)
    ]
    mean, low, high = map(math.exp, mean_interval(logs))
    interval = f"{low:.2f} to {high:.2f}, {len(logs)} seeds" if len(logs) > 1 else "1 seed"
    return mean, f"{mean:.2f} × {NAMES[peer]} ({interval})"


def report(name: str, results: Mapping[str, Runs]) -> None:
    lines, ratios, metrics = [], [], dict[str, float]()
    for kind, runs in results.items():
        for optimizer, rows in runs.items():
            seconds, rollouts, reflections = (
                typical(rows, m) for m in ("seconds", "rollouts", "reflections")
            )
            reached = f"{sum(row['reached'] for row in rows)} of {len(rows)}"
            medians = [f"{seconds:.1f}", f"{rollouts:.0f}", f"{reflections:.0f}"]
            shown = medians if seconds < math.inf else ["never"] * 3
            lines.append([kind, NAMES[optimizer], reached, *shown, f"{fmean(r['busy'] for r in rows):.0%}"])
        if "ours" in runs and len(runs) > 1:
            found = [ratio(runs, "seconds"), ratio(runs, "rollouts"), ratio(runs, "rollouts", FINAL_TEST)]
            ratios.append([kind, *(text for _, text in found)])
            metrics |= {f"{kind}_seconds_ratio": found[0][0], f"{kind}_rollouts_ratio": found[1][0]}
    if len(ratios) > 1:
        names = next(iter(results.values()))
        pooled = {name: [row for runs in results.values() for row in runs[name]] for name in names}
        found = [ratio(pooled, "seconds"), ratio(pooled, "rollouts"), ratio(pooled, "rollouts", FINAL_TEST)]
        ratios.append(["all", *(text for _, text in found)])
    header = ["Task", "Optimizer", "Got there", "Median seconds", "Rollouts", "Reflections", "Workers busy"]
    text = table(header, lines)
    if ratios:
        text += "\n" + table(["Task", "Our time", "Our rollouts", "Our rollouts with the final test"], ratios)
    publish(name, text, metrics, [_plot(name, results)])


def _plot(name: str, results: Mapping[str, Runs]) -> Path:
    with figure(name, len(results), 2) as (axes, path):
        for pair, (kind, runs) in zip(axes, results.items(), strict=True):
            for at, (axis, unit) in enumerate(zip(pair, ("Seconds", "Rollouts"), strict=True)):
                for optimizer, rows in runs.items():
                    for seed, row in enumerate(rows):
                        spent = [*(point[at] for point in row["path"]), row[unit.lower()]]
                        scores = [point[2] for point in [*row["path"], row["path"][-1]]]
                        style = {"color": f"C{list(NAMES).index(optimizer)}", "alpha": 0.6, "where": "post"}
                        axis.step(spent, scores, label=None if seed else NAMES[optimizer], **style)
                axis.axhline(world.TARGETS[kind], color="grey", linestyle=":")
                axis.set(title=kind, xlabel=unit, ylabel="True score of the best so far", xlim=(0, None))
        axes[0][0].legend()
    return path


def main() -> None:
    parser = trial.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--kinds", nargs="+", choices=world.TARGETS, default=list(world.TARGETS))
    parser.add_argument("--latency", type=float, default=0.2, help="seconds per model call")
    parser.add_argument("--cap", type=int, default=600, help="rollouts of search before a run is given up")
    parser.add_argument(
        "--peers", choices=PEER_SETTINGS, default="default", help="the peers' search settings"
    )
    given = parser.parse_args()
    ledger = Ledger("overhead-search")
    results: dict[str, dict[str, list[Row]]] = {k: {o: [] for o in given.optimizers} for k in given.kinds}
    with Launcher() as launcher:
        for seed in range(FIRST_SEED, FIRST_SEED + given.seeds):
            for kind, runs in results.items():
                for optimizer, rows in runs.items():
                    peers = "default" if optimizer == "ours" else given.peers
                    settings = kind, seed, given.cap, given.latency, peers
                    measure = partial(to_target, launcher, optimizer, *settings)
                    rows.append(ledger.measure(trial.key(optimizer, given.label, *settings), measure))
    report("overhead-search" if given.peers == "default" else f"overhead-search-{given.peers}", results)


if __name__ == "__main__":
    main()
