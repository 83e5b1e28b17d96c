"""A run's options.

A field of `Options` is all that a new one takes. It becomes a flag of the commands that it names, a keyword
of the Python API and an option of a server's job, and the journal keeps it for a resume.
"""

import math
import re
from dataclasses import dataclass, field, fields
from typing import Any

from optimizer.core.errors import UsageError

OPTIMIZERS = ("gepa", "gepa-stock", "greedy", "tpe")
CAPS = ("max_rollouts", "max_cost", "max_time")
COMMANDS = {"optimization": "run", "evaluation": "eval", "comparison": "compare", "agent": "exec"}
"""The command that starts each kind of run."""


def option(
    default: Any,
    help: str,
    commands: str = "run eval compare",
    *,
    least: float | None = None,
    local: bool = False,
    is_model: bool = False,
) -> Any:
    """`commands` take it, and with "resume" among them a resume may change it.

    `local` marks an option that names something on this machine, which a server's job may not set.
    `is_model` marks one that names a model, which a server must allow.
    """
    about = {"help": help, "commands": commands.split(), "least": least, "local": local, "is_model": is_model}
    return field(default=default, metadata=about)


def check_bounds(options: Any) -> None:
    """For a dataclass whose fields are made by `option`."""
    for declared in fields(options):
        value, least = getattr(options, declared.name), declared.metadata["least"]
        if least is not None and value is not None and not least <= value < math.inf:
            raise UsageError(f"{flag(declared.name)} must be a number of at least {least}, not {value}.")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


_SCORING = "run eval compare align"
_ALL = f"{_SCORING} exec"
_READING = f"{_ALL} tasks"
_ANY = f"{_READING} targets"
_RESUMED = f"{_SCORING} resume"
_ALL_RESUMED = f"{_ALL} resume"


@dataclass(frozen=True, kw_only=True)
class Options:
    tasks: str | None = option(None, "A task file or folder, instead of the program's tasks.", _READING)
    input_column: str | None = option(None, "The column that holds the input, or several, as a,b.", _READING)
    expected_column: str | None = option(
        None, "The column that holds the expected answer. `reply` stands for a log's replies.", _READING
    )
    group_column: str | None = option(
        None, "The column that names groups of tasks which belong together.", "run eval compare tasks"
    )
    encoding: str | None = option(None, "The tasks' encoding, such as cp1250. Default: detected.", _READING)
    goal: str | None = option(
        None, "One sentence for the reflector; without a metric, a judge scores it.", _SCORING
    )
    provider: str | None = option(
        None, "Who serves the program's own model names, such as openai. Naming it lets them spend.", _ALL
    )
    model: str | None = option(
        None,
        "Replaces the program's models: local, hf/OWNER/REPO, openai/NAME... Or some: OLD=NEW,OLD=NEW.",
        _ALL,
        is_model=True,
    )
    reflection_model: str | None = option(
        None, "The model that rewrites prompts. Default: the agent's.", _RESUMED, is_model=True
    )
    judge_model: str | None = option(
        None,
        "Serves the metric's calls. Default: the model that they name, or the reflector.",
        _SCORING,
        is_model=True,
    )
    embedding_model: str | None = option(
        None, "Who serves the program's embeddings, such as openai/NAME.", _ALL_RESUMED, is_model=True
    )
    optimizer: str = option("gepa", "gepa, gepa-stock, greedy, tpe, or your own as module:name.", "run align")
    max_rollouts: int | None = option(None, "Cap on rollouts, the final test included.", _RESUMED, least=1)
    max_cost: float | None = option(None, "Cap in US dollars, reflection included.", _ALL_RESUMED, least=0)
    max_time: float | None = option(None, "Cap in seconds, the final test included.", _ALL_RESUMED, least=1)
    price: str | None = option(
        None, "Dollars per million tokens: IN,OUT, or MODEL=IN,OUT;MODEL=IN,OUT.", _ALL_RESUMED
    )
    no_controls: bool = option(
        False, "Do not score random examples and the nearest answer beside the winner.", "run align"
    )
    max_length: int | None = option(None, "Longest text of a rewrite, in characters.", "run align", least=1)
    detect: float | None = option(None, "Size the final test to confirm this gain.", "run align", least=0.001)
    minimize: str | None = option(None, "Find what is no worse for less cost, tokens or time.", "run")
    move_to: str | None = option(
        None, "Tune the targets for this model, or for OLD=NEW, against the baseline.", "run", is_model=True
    )
    base: str | None = option(
        None,
        "A git revision: A is the project as it was then, and B the working tree.",
        "compare",
        local=True,
    )
    against_model: str | None = option(
        None, "The model that B runs on, or OLD=NEW.", "compare", is_model=True
    )
    fail_if_worse: bool = option(
        False, "Repeat the tasks that differ, and exit with status 4 if B is worse on these tasks.", "compare"
    )
    margin: float = option(0.05, "The most score that --minimize or --move-to may lose.", "run", least=0.001)
    slice: str | None = option(None, "Report by this column's values, or by several columns', as a,b.")
    protect: str | None = option(None, "Parts of the score that must not get worse, as a,b.", "run compare")
    repeats: int | None = option(None, "Rollouts of each task in the final test, or in eval.", least=1)
    workers: int | None = option(
        None, "Rollouts at a time. Default: 8, or 1 on a local model.", _RESUMED, least=1
    )
    timeout: float = option(600.0, "Seconds that one rollout may take, waits for the model aside.", least=1)
    patience: float = option(600.0, "Seconds to wait out an outage before stopping.", _ALL_RESUMED, least=0)
    seed: int = option(0, "Seeds the search and the sampling.", _ALL, least=0)
    root: str | None = option(
        None, "The project's folder. Default: found above the program.", _ANY, local=True
    )
    python: str | None = option(
        None,
        "The Python or environment that runs the program. Default: the project's.",
        _ANY,
        local=True,
    )
    run_id: str | None = option(None, "A name for the run. Default: generated.", _ALL, local=True)
    no_sandbox: bool = option(False, "Run the program with your own rights. Recorded.", _READING, local=True)
    ray: str | None = option(None, "Address of a Ray cluster to run rollouts on.", _RESUMED, local=True)

    def __post_init__(self) -> None:
        check_bounds(self)
        for name in ("slice", "protect"):
            if not isinstance(getattr(self, name), str | None):
                raise UsageError(f'{flag(name)} takes one text, with commas between names, as in "a,b".')
        if self.optimizer not in OPTIMIZERS and not re.fullmatch(r"[\w.]+:[\w.]+", self.optimizer):
            raise UsageError(
                f'No optimizer "{self.optimizer}". Choose from: {", ".join(OPTIMIZERS)}. '
                "Name your own as module:name, such as my_search:search for a function in my_search.py."
            )
        if self.optimizer == "gepa-stock" and self.minimize:
            raise UsageError("--optimizer gepa-stock only raises the score. Leave it out to use --minimize.")
        for name in ("detect", "margin"):
            if (share := getattr(self, name)) is not None and share >= 1:
                raise UsageError(f"{flag(name)} is a share: write 0.1 for 10 points, not {share:g}.")
        if self.minimize not in (None, "cost", "tokens", "time"):
            raise UsageError(f'--minimize takes cost, tokens or time, not "{self.minimize}".')
        if self.base == "":
            raise UsageError("--base is empty. Name a git revision, such as origin/main.")
        if self.run_id is not None:
            check_run_id(self.run_id)

    @property
    def seeks_saving(self) -> bool:
        """Whether the run looks for a cheaper candidate instead of a better one."""
        return bool(self.minimize or self.move_to)

    @property
    def slice_columns(self) -> list[str]:
        return _names(self.slice)

    @property
    def protected(self) -> list[str]:
        return _names(self.protect)

    def check_for(self, command: str) -> None:
        """An option that a command would ignore is a misunderstanding."""
        for declared in fields(self):
            name = declared.name
            if command not in declared.metadata["commands"] and getattr(self, name) != declared.default:
                raise UsageError(f"{flag(name)} has no meaning for `optimize {command}`. Leave it out.")
        if self.margin != Options.margin and not self.seeks_saving:
            raise UsageError("--margin is the score that a saving may cost. Add --minimize or --move-to.")


RESUMABLE = tuple(option.name for option in fields(Options) if "resume" in option.metadata["commands"])


def _names(listed: str | None) -> list[str]:
    return [name.strip() for name in (listed or "").split(",") if name.strip()]


def check_run_id(run_id: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", run_id):
        raise UsageError(f"{run_id!r} cannot be a run id. Use up to 100 letters, digits, '.', '_' and '-'.")
