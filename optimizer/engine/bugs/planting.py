"""Tries mutations on a copy of a repository, and writes those that its tests catch as task folders."""

import json
import random
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from itertools import zip_longest
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.core.files import write_file
from optimizer.engine.bugs.mutations import Kind, Mutation, mutations
from optimizer.engine.program.python import find_python
from optimizer.harness import snapshots
from optimizer.harness.folders import is_test
from optimizer.repair.definitions import BadCode, definitions, parse, span
from optimizer.repair.files import copy_repository, read_source, write_source
from optimizer.repair.suite import failures
from optimizer.sandbox import TestRun, folders, run_pytest
from optimizer.sandbox.forking import host
from optimizer.sandbox.pytest.testrun import HANGING

FORMAT = 1
ANSWERS = "bugs.json"
"""It lies beside the task folders, where no rollout can read it."""
_MOST_NAMED = 10
_TRIES_IN_A_TURN = 3
"""Mutations of one function that are tried before the next function has its turn."""
_SHORTEST_LIMIT = 3.0


@dataclass(frozen=True)
class Bug:
    """One planted bug. `before` and `after` are the lines that it changed."""

    id: str
    file: str
    function: str
    line: int
    kind: Kind
    before: str
    after: str
    failing: list[str]


@dataclass(frozen=True)
class _Site:
    """A function, and its mutations that are still to be tried."""

    file: str
    function: str
    text: str
    waiting: list[Mutation]


def plant(
    repository: Path,
    out: Path,
    count: int,
    *,
    seed: int = 0,
    timeout: float = 600,
    avoid: Collection[tuple[str, str]] = (),
    on_bug: Callable[[Bug], object] = lambda bug: None,
    python: str | None = None,
) -> list[Bug]:
    """Write up to `count` task folders into `out`. `avoid` has the file and name of functions to spare."""
    _check(repository, out, count)
    bugs: list[Bug] = []
    tests_host = host.OwnHost(find_python(repository.resolve(), python))
    with closing(tests_host), host.using(tests_host), folders.scratch() as scratch:
        clean = Path(scratch, "clean")
        copy_repository(repository.resolve(), clean)
        tester = _Tester(repository, clean, Path(scratch, "tested"), timeout)
        sites = _sites(clean, tester.clean_run, random.Random(seed))
        sites = [site for site in sites if (site.file, site.function) not in avoid]
        for site, mutation, failing in _caught(sites, tester):
            bug = _bug(f"bug-{len(bugs) + 1:0{len(str(count))}}", site, mutation, failing)
            _write_task(out / bug.id, clean, bug, mutation.applied(site.text))
            bugs.append(bug)
            answers = {"format": FORMAT, "seed": seed, "bugs": [asdict(bug) for bug in bugs]}
            write_file(out / ANSWERS, f"{json.dumps(answers, indent=2)}\n".encode())
            on_bug(bug)
            if len(bugs) == count:
                break
    if not bugs:
        cause = "caught none of the bugs that were tried" if sites else "run no function that can be changed"
        raise UsageError(f"{repository}: its tests {cause}. They must call code that lies in this folder.")
    return bugs


def _check(repository: Path, out: Path, count: int) -> None:
    if not repository.is_dir():
        raise UsageError(f"{repository} is not a folder. Name the top of a repository that has pytest tests.")
    if count < 1:
        raise UsageError(f"--count must be at least 1, not {count}.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} exists and is not an empty folder. Name a new one with --out.")
    if out.resolve().is_relative_to(repository.resolve()):
        raise UsageError(
            f"{out} lies inside {repository}, where pytest would collect the tests of every copy. "
            "Name a folder outside it with --out."
        )


class _Tester:
    """Runs the tests on a fresh copy each time, since tests leave files behind."""

    def __init__(self, repository: Path, clean: Path, folder: Path, timeout: float) -> None:
        self._clean = clean
        self._folder = folder
        self._timeout = timeout
        snapshots.mirror(clean, folder)
        began = time.monotonic()
        self.clean_run = run_pytest(folder, timeout=timeout, cover=True)
        self._each = max(time.monotonic() - began, _SHORTEST_LIMIT)
        if not self.clean_run.passed:
            raise UsageError(
                f"{repository}: its tests must pass before a bug is planted. {self.clean_run.summary}\n"
                "They run with pytest, in this Python environment and with no network. Install what they "
                "import, skip those that cannot pass, or allow more time with --timeout."
            )

    def failing(self, site: _Site, mutation: Mutation) -> list[str]:
        """The tests that catch a mutation. None do if it breaks an import, hangs or fails only by chance."""
        text = mutation.applied(site.text)
        try:
            parse(text)
        except BadCode:
            return []
        covered = self.clean_run.covered
        near = {
            test.partition("[")[0] for test in covered if mutation.line in covered[test].get(site.file, ())
        }
        first = self._run(site.file, text, only=sorted(near - {""}), stop_after=1)
        if not _is_fair(first):
            return []
        run = self._run(site.file, text)
        failing = [test.id for test in failures(run)]
        return failing if _is_fair(run) and failures(first)[0].id in failing else []

    def _run(self, file: str, text: str, only: Collection[str] = (), stop_after: int = 0) -> TestRun:
        snapshots.mirror(self._clean, self._folder)
        write_source(self._folder / file, text)
        return run_pytest(
            self._folder, timeout=self._timeout, each=self._each, only=list(only), stop_after=stop_after
        )


def _is_fair(run: TestRun) -> bool:
    failed = failures(run)
    imported = all("::" in test.id for test in failed)
    return (
        bool(failed) and imported and not run.problem and not any(HANGING in test.message for test in failed)
    )


def _sites(folder: Path, run: TestRun, rng: random.Random) -> list[_Site]:
    """The functions that tests run, shuffled, each with its mutations on lines that tests run."""
    ran: dict[str, set[int]] = {}
    for test, files in run.covered.items():
        for file, numbers in files.items() if test else ():
            ran.setdefault(file, set()).update(numbers)
    test_files = {test.id.partition("::")[0] for test in run.tests}
    sites = []
    for path in snapshots.walk(folder):
        file = path.relative_to(folder).as_posix()
        if file not in ran or is_test(file) or file in test_files or path.is_symlink():
            continue
        with suppress(BadCode):
            text = read_source(path)
            for function in definitions(text):
                if ran[file].isdisjoint(span(function.node)):
                    continue
                if found := [mutation for mutation in mutations(function) if mutation.line in ran[file]]:
                    sites.append(_Site(file, function.name, text, _mixed(found, rng)))
    rng.shuffle(sites)
    return sites


def _mixed(found: list[Mutation], rng: random.Random) -> list[Mutation]:
    """The kinds take turns, so that the commonest does not crowd out the others."""
    rng.shuffle(found)
    kinds = sorted({mutation.kind for mutation in found})
    rng.shuffle(kinds)
    groups = [[mutation for mutation in found if mutation.kind == kind] for kind in kinds]
    return [mutation for turn in zip_longest(*groups) for mutation in turn if mutation]


def _caught(sites: list[_Site], tester: _Tester) -> Iterator[tuple[_Site, Mutation, list[str]]]:
    """No function gets a second bug before each has had its turn."""
    while sites := [site for site in sites if site.waiting]:
        for site in sites:
            for mutation in site.waiting[:_TRIES_IN_A_TURN]:
                site.waiting.remove(mutation)
                if failing := tester.failing(site, mutation):
                    yield site, mutation, failing
                    break


def _bug(id: str, site: _Site, mutation: Mutation, failing: list[str]) -> Bug:
    head = site.text[: mutation.start].rpartition("\n")[2]
    tail = site.text[mutation.end :].partition("\n")[0] if mutation.new else ""
    before = head + site.text[mutation.start : mutation.end] + tail
    after = head + mutation.new + tail
    return Bug(
        id, site.file, site.function, mutation.line, mutation.kind, before.strip(), after.strip(), failing
    )


def _write_task(folder: Path, clean: Path, bug: Bug, text: str) -> None:
    """It is made under a hidden name, so that an interruption leaves only whole tasks."""
    unfinished = folder.with_name(f".{folder.name}")
    original = (clean / bug.file).read_bytes()
    write_source(clean / bug.file, text)  # Before the copy, or its time of writing would mark the file.
    snapshots.mirror(clean, unfinished / "files")
    write_file(clean / bug.file, original)
    more = [f"... and {len(bug.failing) - _MOST_NAMED} more."] if len(bug.failing) > _MOST_NAMED else []
    lines = [
        "Fix the bug that makes these tests fail. Leave the tests as they are.",
        *bug.failing[:_MOST_NAMED],
        *more,
    ]
    write_file(unfinished / "input.txt", "".join(f"{line}\n" for line in lines).encode())
    unfinished.rename(folder)
