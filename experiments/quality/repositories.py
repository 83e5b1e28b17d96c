"""`programs/repair.py` beside `llm`'s tool loop, on bugs planted in three real libraries.

A bug is resolved if the library's whole suite passes, which a wrong fix can achieve too.
"""

import argparse
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from experiments import libraries
from experiments.quality import repairer
from experiments.quality.planted import among_first, planted, ranks
from experiments.quality.study import SPENT, Study, finished, paired, spent
from experiments.results import Row, publish, share, table

ARMS = {"repair": "`repair.py`", "llm": "`llm` with tools"}
MAX_WRITTEN = 600
"""Tokens for one bug, in either arm. The call that passes it is the last."""


def task(id: str, bug: Row, arm: str) -> Row:
    folder = Path(bug["folder"])
    original = libraries.fetch(id.partition("-")[0]) / bug["file"]
    return {
        "id": id,
        "input": (folder / "input.txt").read_text(),
        "files": str(folder / "files"),
        "expected": {"file": bug["file"], "text": original.read_text()},
        "arm": arm,
        "max_written": MAX_WRITTEN,
    }


def report(
    name: str, arms: Mapping[str, Mapping[str, Row]], bugs: Mapping[str, Row], found: Mapping[str, Row]
) -> None:
    def resolved(arm: str, ids: list[str]) -> int:
        return sum(arms[arm][id]["score"] == 1 for id in ids)

    lines = []
    for arm, rows in arms.items():
        count = resolved(arm, list(bugs))
        restored = sum(row["feedback"] == repairer.RESTORED for row in rows.values())
        capped = sum(row["score"] < 1 and row["output_tokens"] >= MAX_WRITTEN for row in rows.values())
        lines.append([ARMS[arm], f"{count}: {share(count, len(bugs))}", restored, capped, *spent(rows)])
    header = ["Arm", f"Resolved, of {len(bugs)}", "As the original", "Missed at the cap", *SPENT]
    text = table(header, lines)
    if len(arms) == len(ARMS):
        text += f"\nGain over the loop: {paired(arms['llm'], arms['repair'])} points.\n"

    kinds = sorted({bug["kind"] for bug in bugs.values()})
    groups = {f"Kind: {kind}": [id for id, bug in bugs.items() if bug["kind"] == kind] for kind in kinds}
    groups["Function ranked first"] = [id for id in bugs if among_first(found[id], 1)]
    groups["Second or third"] = [id for id in bugs if found[id]["rank"] in (2, 3)]
    groups["Lower"] = [id for id in bugs if not among_first(found[id], 3)]
    lines = [[label, len(ids), *(resolved(arm, ids) for arm in arms)] for label, ids in groups.items()]
    text += "\n" + table(["Bugs", "Count", *(f"Resolved by {ARMS[arm]}" for arm in arms)], lines)
    publish(name, text, {arm: resolved(arm, list(bugs)) / len(bugs) for arm in arms})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--development", action="store_true", help="other bugs than the reported ones")
    parser.add_argument("--bugs", type=int, metavar="N", help="only the first N")
    parser.add_argument("--report", action="store_true", help="call no model, and report what is finished")
    parser.add_argument("--model", default="local")
    parser.add_argument("--seed", type=int, default=0, help="of the sampling; the bugs stay the same")
    given = parser.parse_args(namespace=argparse.Namespace(reflection_model=None))
    bugs = dict(islice(planted(given.development).items(), given.bugs))
    study = Study.of_repair("repositories-development" if given.development else "repositories", given)
    if not given.report:
        study.measure({arm: [task(id, bug, arm) for id, bug in bugs.items()] for arm in given.arms})
    arms = finished({arm: study.rows(arm, list(bugs)) for arm in given.arms}, list(bugs))
    done = {id: bugs[id] for id in arms[given.arms[0]]}
    report(study.name, arms, done, ranks(done, given.development))


if __name__ == "__main__":
    main()
