"""The eval file that `optimize init` writes into an existing project."""

import json
import os
import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from optimizer.engine.program.targets.files.readers import AGENT_FILES
from optimizer.engine.program.targets.project import enclosing_project
from optimizer.engine.program.targets.survey import Prompt, find_prompts

NAME = "optimize_prompts.py"
MOST_MARKED = 12
"""Each target takes a share of the budget, so the rest are listed as comments."""
_TEMPLATE = '''\
"""Optimizes this project's prompts. The application itself needs no change."""

from optimizer import Access, File, optimize
from optimizer_metrics import exact

# 1. These texts look like prompts. Keep those that may be rewritten, and add any that are missing.
#    keep=["## A heading"] protects a section.
{markers}

# Each rollout works in its own copy of the project. Declare what else it reaches: hosts=["localhost:5432"].
access = Access({access})

# 2. Write the tasks beside this file, one a line: {{"input": "...", "expected": "..."}}
tasks = "tasks.jsonl"
metric = exact


def main(task):
    # 3. Import the application at the top of this file, and return its answer to task.input.
    raise NotImplementedError("Fill in step 3: call the application here.")
'''


@dataclass(frozen=True)
class Starter:
    path: str
    """From the folder that was asked about."""
    text: str
    marked: int
    notice: str
    """Which Python files could not be searched, if any."""


def starter(folder: Path, examples: Collection[Path]) -> Starter | None:
    """None unless the folder belongs to a project. The `examples` are no part of it."""
    root, path = enclosing_project(folder), f"evals/{NAME}"
    if root is None:
        if not (folder / "requirements.txt").is_file():
            return None
        root, path = folder, NAME  # Without a sign of a project, a program's own folder is its root.
    home = (folder / path).parent
    found, unparsed = find_prompts(root)
    prompts = [prompt for prompt in found if root / prompt.file not in examples]
    # Such files are mostly for the developers' own coding agents, and no rollout reads them.
    likely = [one for one in prompts if not one.line and PurePosixPath(one.file).name not in AGENT_FILES]
    marked = sorted(likely, key=lambda prompt: -len(prompt.text))[:MOST_MARKED]
    entries = [
        _entry(prompt, os.path.relpath(root / prompt.file, home), prompt in marked) for prompt in prompts
    ]
    example = '# None was found. Mark one so: optimize(File("../prompts/system.md"))'
    access = "project=True"
    if (root / ".env").is_file():
        access += f", env_file={_quoted(os.path.relpath(root / '.env', home))}"
    text = _TEMPLATE.format(markers="".join(entries).rstrip() or example, access=access)
    notice = f"Python files not searched: {len(unparsed)}. The first is {unparsed[0]}" if unparsed else ""
    return Starter(path, text, len(marked), notice)


def _entry(prompt: Prompt, path: str, marked: bool) -> str:
    printable = "".join(char if char.isprintable() else " " for char in prompt.text)
    opening = textwrap.shorten(printable, 90, placeholder=" ...").removeprefix("...") or printable[:40]
    if prompt.line:
        marker = (
            f"Give the text in {_quoted(path)}, line {prompt.line}, a variable of its own, to name as key=."
        )
    else:
        key = f", key={_quoted(prompt.key)}" if prompt.key else ""
        marker = f"optimize(File({_quoted(path)}{key}))"
    return f"\n# {opening}\n{'' if marked else '# '}{marker}\n"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)
