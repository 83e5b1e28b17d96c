"""The eval file that `optimize init` writes into an existing project, with a first guess at its prompts."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from optimizer.core.values import Target
from optimizer.engine.program.targets import jinja, passages
from optimizer.engine.program.targets.files.keys import BadKey
from optimizer.engine.program.targets.files.markers import FORMATS
from optimizer.engine.program.targets.files.readers import AGENT_FILES
from optimizer.engine.program.targets.project import enclosing_project
from optimizer.engine.program.targets.python.sites import is_long
from optimizer.engine.program.targets.survey import Survey, Text, marker, opening, quoted

NAME = "optimize_prompts.py"
MOST_MARKED = 8
"""Among more texts than these, a guess is mostly wrong. They are then only comments."""
MOST_LISTED = 20
_SUFFIXES = (".py", ".md", ".txt", ".prompt", ".prompty", *jinja.SUFFIXES, *FORMATS)
_NOT_APPLICATION = re.compile(r"(?:^|/)(?:\.|docs/|evals/|(?i:README|CHANGELOG|LICENSE|CONTRIBUTING)\.)")
_PROGRAM = re.compile(rb"^from optimizer import", re.MULTILINE)
_NAME = re.compile(r"prompt|instruction|persona(?![a-z])|backstory|system(?:$|[._-]?(?:m|t))", re.IGNORECASE)
_OPENING = re.compile(r"^\W*(?:You are|You're|Your (?:task|job|role) is|Act as) ", re.MULTILINE)
_WORTH_PARSING = re.compile(f"{_NAME.pattern}|system|you|act as".encode(), re.IGNORECASE)
_SETTINGS = re.compile(r"(?:^|\.)(?:model|name|id|version|path|file|url|role|type|__doc__)$", re.IGNORECASE)
_TEMPLATE = '''\
"""Optimizes this project's prompts. The application itself needs no change."""

from optimizer import Access, File, optimize
from optimizer_metrics import exact

# Each rollout works in its own copy of the project. Declare what else it reaches: hosts=["localhost:5432"].
access = Access({access})

# 1. Write the tasks beside this file, one a line: {{"input": "...", "expected": "..."}}
tasks = "tasks.jsonl"
metric = exact


def main(task):
    # 2. Import the application at the top of this file, and return its answer to task.input.
    raise NotImplementedError("Fill in step 2: call the application here.")


# 3. Mark the prompts that may be rewritten; keep=["## A heading"] protects a section.
#    `optimize targets --find`, with this file, prints a marker for each text that reaches a model.
{markers}'''


@dataclass(frozen=True)
class Starter:
    path: str
    """From the folder that was asked about."""
    text: str
    marked: int
    notices: list[str]


def starter(folder: Path) -> Starter | None:
    """None unless the folder belongs to a project."""
    root, path = enclosing_project(folder), f"evals/{NAME}"
    if root is None:
        if not (folder / "requirements.txt").is_file():
            return None
        root, path = folder, NAME  # Without a sign of a project, a program's own folder is its root.
    home = (folder / path).parent
    survey = Survey(root)
    files = [file for file in survey.files() if _may_hold_prompts(root, file)]
    prompts = [
        text.target for text in survey.texts(files) if _seems_a_prompt(text.target) and _can_be_marked(text)
    ]
    marked = prompts if len(prompts) <= MOST_MARKED else []
    listed = marked or sorted(prompts, key=lambda prompt: -len(prompt.value))[:MOST_LISTED]
    markers = "".join(
        f"\n# {opening(prompt.value.removeprefix(passages.front_matter(prompt.value)))}\n"
        f"{'' if marked else '# '}{marker(os.path.relpath(root / prompt.file, home), prompt.key)}\n"
        for prompt in listed
    )
    guess = "#    Those below only look like prompts.\n" if prompts else ""
    access = "project=True"
    if (root / ".env").is_file():
        access += f", env_file={quoted(os.path.relpath(root / '.env', home))}"
    return Starter(
        path, _TEMPLATE.format(markers=guess + markers, access=access), len(marked), survey.notices
    )


def _may_hold_prompts(root: Path, file: str) -> bool:
    """An agent's file is mostly for the developers' own tools, and a program has markers of its own."""
    path = root / file
    if path.suffix.lower() not in _SUFFIXES or path.name in AGENT_FILES or _NOT_APPLICATION.search(file):
        return False
    data = path.read_bytes()
    return bool(_WORTH_PARSING.search(os.fsencode(file) + data)) and not _PROGRAM.search(data)


def _seems_a_prompt(target: Target) -> bool:
    """By its names, its opening words, or what the source passes it to."""
    key = target.key or ""
    path = PurePosixPath(target.file)
    is_front_matter = target.key and path.suffix.lower() not in (".py", *FORMATS)
    body = target.value.removeprefix(passages.front_matter(target.value))
    if is_front_matter or _SETTINGS.search(key) or not is_long(body):
        return False
    names = [*path.with_suffix("").parts, key]
    if path.suffix == ".py":
        # A function or class that deals with prompts holds other strings too, so only the last names count.
        inner = [name for name in key.split(".") if not name.isdigit()] if "#" not in key else []
        is_constant = len(inner) == 1 or (inner and inner[0].isupper())
        names = [path.stem, key] if is_constant else inner[-1:]
    is_named = any(map(_NAME.search, names))
    return is_named or target.role == "system prompt" or bool(_OPENING.search(body[:200]))


def _can_be_marked(text: Text) -> bool:
    try:
        text.place()
    except BadKey:
        return False
    return True
