"""Exports marked DSPy modules in the form that `Module.load` reads. Runs in a sandbox, beside the program."""

import importlib
import inspect
import json
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from optimizer.core.errors import UsageError


def saved(program: ModuleType, modules: Sequence[dict[str, str]]) -> dict[str, Any]:
    """Each marked module's name, and what `Module.save` would write for it to a .json file."""
    from dspy.utils.saving import get_dependency_versions

    states = {}
    for marked in modules:
        state = _instance(program, **marked).dump_state()
        for predictor in [state] if "traces" in state else state.values():
            _make_portable(predictor)
        state["metadata"] = {"dependency_versions": get_dependency_versions()}
        states[marked["name"]] = json.loads(json.dumps(state))
    return states


def _instance(program: ModuleType, name: str, module: str, expression: str, place: str) -> Any:
    home = importlib.import_module(module) if module else program
    try:
        found = eval(expression, dict(vars(home)))  # The user's own expression, never a proposal.
        if isinstance(found, type):
            made = (
                each for each in (*vars(program).values(), *vars(home).values()) if isinstance(each, found)
            )
            return next(made, None) or found()
        return found
    except (NameError, TypeError) as error:
        raise UsageError(
            f'{place}: "{name}" cannot be built outside main ({error}), so its state is not '
            "saved. Build it at the top level of the file."
        ) from None


def _make_portable(predictor: dict[str, Any]) -> None:
    if lm := predictor.get("lm"):  # Its address is this rollout's gateway, which dies with it.
        predictor["lm"] = {key: each for key, each in lm.items() if key not in ("api_base", "base_url")}
    text = predictor.get("signature", {}).get("instructions", "")
    if inspect.cleandoc(text) != text:  # Loading cleans it once more, which would flatten an indented list.
        predictor["signature"]["instructions"] = "\n" + text
