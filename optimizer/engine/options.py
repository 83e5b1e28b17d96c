"""A run's options, defined once for the command, the Python API and the HTTP API."""

import math
import re
from dataclasses import dataclass, field, fields
from typing import Any

from optimizer.core.errors import UsageError

OPTIMIZERS = ("gepa", "gepa-stock", "greedy", "tpe")
CAPS = ("max_rollouts", "max_cost", "max_time")
RESUMABLE = (*CAPS, "price", "reflection_model", "embedding_model", "workers", "patience", "ray")
"""The options that a resume may change."""


def option(default: Any, help: str, *, least: float | None = None, local: bool = False) -> Any:
    """`local` marks an option that names something on this machine, which a server's job may not set."""
    return field(default=default, metadata={"help": help, "least": least, "local": local})


def check_bounds(options: Any) -> None:
    """For a dataclass whose fields are made by `option`."""
    for declared in fields(options):
        value, least = getattr(options, declared.name), declared.metadata["least"]
        if least is not None and value is not None and not least <= value < math.inf:
            raise UsageError(f"{flag(declared.name)} must be a number of at least {least}, not {value}.")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Options:
    tasks: str | None = option(None, "A task file or folder, instead of the program's tasks.")
    input_column: str | None = option(None, "The column that holds the input, or several, as a,b.")
    expected_column: str | None = option(None, "The task file's column that holds the expected answer.")
    group_column: str | None = option(None, "The column that names groups of tasks which belong together.")
    encoding: str | None = option(None, "The task file's encoding, such as cp1250. Default: detected.")
    goal: str | None = option(None, "One sentence for the reflector; without a metric, a judge scores it.")
    model: str | None = option(None, "The agent's model: local, hf/OWNER/REPO, openai/NAME, ollama/NAME...")
    reflection_model: str | None = option(None, "The model that rewrites prompts. Default: the agent's.")
    embedding_model: str | None = option(None, "Who serves the program's embeddings, such as openai/NAME.")
    optimizer: str = option("gepa", "gepa, gepa-stock, greedy, tpe, or your own as module:name.")
    max_rollouts: int | None = option(None, "Cap on rollouts, the final test included.", least=1)
    max_cost: float | None = option(None, "Cap in US dollars, reflection included.", least=0)
    max_time: float | None = option(None, "Cap in seconds, the final test included.", least=1)
    price: str | None = option(None, "Dollars per million tokens: IN,OUT, or MODEL=IN,OUT;MODEL=IN,OUT.")
    max_length: int | None = option(None, "Longest text that a rewrite may have, in characters.", least=1)
    detect: float | None = option(None, "Size the final test to confirm a gain of this size.", least=0.001)
    minimize: str | None = option(None, "Find what is no worse for less cost, tokens or time.")
    move_to: str | None = option(None, "Tune the targets for this model, against the baseline on --model.")
    against_model: str | None = option(None, "In a comparison, the model that B runs on.")
    margin: float = option(0.05, "The most score that --minimize or --move-to may lose.", least=0.001)
    repeats: int | None = option(None, "Rollouts of each task in the final test, or in eval.", least=1)
    workers: int | None = option(None, "Rollouts at a time. Default: 8, or 1 on a local model.", least=1)
    timeout: float = option(600.0, "Seconds that one rollout may take, waits for the model aside.", least=1)
    patience: float = option(600.0, "Seconds to wait out an outage before stopping.", least=0)
    seed: int = option(0, "Seeds the splits, the search and the sampling.", least=0)
    root: str | None = option(None, "The project's folder. Default: found above the program.", local=True)
    python: str | None = option(
        None, "The Python or environment that runs the program. Default: the project's.", local=True
    )
    run_id: str | None = option(None, "A name for the run. Default: generated.", local=True)
    no_sandbox: bool = option(False, "Run the program with your own rights. Recorded.", local=True)
    ray: str | None = option(None, "Address of a Ray cluster to run rollouts on.", local=True)

    def __post_init__(self) -> None:
        check_bounds(self)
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
        if self.run_id is not None:
            check_run_id(self.run_id)

    @property
    def seeks_saving(self) -> bool:
        """Whether the run looks for a cheaper candidate instead of a better one."""
        return bool(self.minimize or self.move_to)


def check_run_id(run_id: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", run_id):
        raise UsageError(f"{run_id!r} cannot be a run id. Use up to 100 letters, digits, '.', '_' and '-'.")
