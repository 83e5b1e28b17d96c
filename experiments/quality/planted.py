"""The bugs planted in three real libraries, and how well their functions are found. No model is used.

Single planted bugs in well-tested code are easier to find than real ones.
"""

import argparse
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path

from experiments import libraries
from experiments.results import Ledger, Row, publish, share, table
from optimizer.bugs import plant
from optimizer.engine.journal.home import Home
from optimizer.repair import Suite
from optimizer.repair.files import copy_repository
from optimizer.sandbox import folders

BUGS_IN_EACH = 8
REPORTED_SEED = 0
DEVELOPMENT_SEED = 1


def planted(development: bool = False) -> dict[str, Row]:
    """Each bug by its id, with its `folder`, the libraries in turn. Those for development lie elsewhere."""
    seed = DEVELOPMENT_SEED if development else REPORTED_SEED
    reported = planted() if development else {}
    ledger = Ledger("planted")
    bugs: dict[str, Row] = {}
    for library in libraries.LIBRARIES:
        out = Home().path / "experiments" / "planted" / f"{library}-{seed}"
        row = ledger.measure(out.name, partial(_plant, library, out, seed, reported))
        bugs |= {f"{library}-{bug['id']}": bug | {"folder": str(out / bug["id"])} for bug in row["bugs"]}
    return dict(sorted(bugs.items(), key=lambda pair: pair[1]["id"]))


def _plant(library: str, out: Path, seed: int, others: Mapping[str, Row]) -> Row:
    shutil.rmtree(out, ignore_errors=True)
    taken = {(bug["file"], bug["function"]) for bug in others.values()}
    bugs = plant(libraries.fetch(library), out, BUGS_IN_EACH, seed=seed, avoid=taken)
    return {"bugs": [asdict(bug) for bug in bugs]}


def ranks(bugs: Mapping[str, Row], development: bool) -> dict[str, Row]:
    """Where each bug's function comes among the suspects, from 1, and how many there are."""
    ledger = Ledger("ranks-development" if development else "ranks")
    return {id: ledger.measure(id, partial(_rank, bug)) for id, bug in bugs.items()}


def _rank(bug: Row) -> Row:
    with folders.scratch() as copy:
        copy_repository(Path(bug["folder"], "files"), Path(copy))
        suspects = [(function.file, function.name) for function in Suite(copy).suspects]
    right = bug["file"], bug["function"]
    return {"rank": suspects.index(right) + 1 if right in suspects else None, "suspects": len(suspects)}


def among_first(row: Row, count: int) -> bool:
    return row["rank"] is not None and row["rank"] <= count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", action="store_true", help="other bugs than the reported ones")
    given = parser.parse_args()
    rows = ranks(planted(given.development), given.development)
    groups = {name: [row for id, row in rows.items() if id.startswith(name)] for name in libraries.LIBRARIES}
    groups["All"] = list(rows.values())
    lines = []
    for name, group in groups.items():
        found = [sum(among_first(row, count) for row in group) for count in (1, 3)]
        by_chance = sum(1 / row["suspects"] for row in group if row["rank"]) / len(group)
        shares = [f"{hits}: {share(hits, len(group))}" for hits in found]
        lines.append([name, len(group), *shares, f"{by_chance:.0%}"])
    header = ["Library", "Bugs", "Ranked first", "In the top three", "First by chance"]
    metrics = {"first": found[0] / len(rows), "top_three": found[1] / len(rows)}
    publish("ranks-development" if given.development else "ranks", table(header, lines), metrics)


if __name__ == "__main__":
    main()
