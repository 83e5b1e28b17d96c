"""Submits jobs while servers are killed, and checks that each job finishes exactly once.

python -m experiments.service_kills [--jobs 100] [--postgres]
"""

import argparse
import json
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from tests.rig import postgres
from tests.server.kills import measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--postgres", action="store_true", help="two servers on a throw-away PostgreSQL")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        tally = measure(
            Path(folder), arguments.jobs, stack.enter_context(postgres()) if arguments.postgres else None
        )
    print(json.dumps(asdict(tally)))
    raise SystemExit(not tally.submitted == tally.stored == tally.finished_once)


if __name__ == "__main__":
    main()
