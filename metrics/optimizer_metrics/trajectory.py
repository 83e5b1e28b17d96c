"""Metrics on how the agent worked, whatever it answered. A tool is given as itself or by its name.

A sub-agent's calls count, and so does a call that failed or was refused.
"""

from collections.abc import Callable, Sequence
from typing import Any

from optimizer import Rollout, Score, Step, Task, UsageError
from optimizer_metrics.metric import Configurable, clipped

Tool = str | Callable[..., Any]


def _names(tools: Sequence[Tool]) -> list[str]:
    if not tools:
        raise UsageError('Name at least one tool, as in called("run_tests").')
    return [each if isinstance(each, str) else getattr(each, "name", None) or each.__name__ for each in tools]


def _calls(rollout: Rollout) -> list[Step]:
    return [step for step in rollout.steps if step.kind == "tool"]


def _told(rollout: Rollout) -> str:
    names = ", ".join(step.name for step in _calls(rollout))
    return f"Its calls were: {clipped(names, 300)}." if names else "It called no tool."


@Configurable
def called(task: Task, rollout: Rollout, tool: Tool, *more: Tool) -> Score:
    """The share of the given tools that the agent called."""
    wanted, made = _names([tool, *more]), {step.name for step in _calls(rollout)}
    if missing := [name for name in wanted if name not in made]:
        return Score(
            1 - len(missing) / len(wanted), f"The agent must call {', '.join(missing)}. {_told(rollout)}"
        )
    return Score(1.0, f"The agent called {', '.join(wanted)}.")


@Configurable
def never_called(task: Task, rollout: Rollout, tool: Tool, *more: Tool) -> Score:
    """1 if the agent tried none of the given tools."""
    banned, made = _names([tool, *more]), {step.name for step in _calls(rollout)}
    if used := [name for name in banned if name in made]:
        return Score(0.0, f"The agent must not call {', '.join(used)}. {_told(rollout)}")
    return Score(1.0, f"The agent did not call {', '.join(banned)}.")


@Configurable
def called_before(task: Task, rollout: Rollout, first: Tool, then: Tool, *more: Tool) -> Score:
    """1 if `first` was called, and had returned before any of the other tools was called."""
    name, *later = _names([first, then, *more])
    calls = _calls(rollout)
    index = next((i for i, step in enumerate(calls) if step.name in later), len(calls))
    deadline = calls[index].started if index < len(calls) else float("inf")
    if any(step.name == name and step.ended <= deadline for step in calls[:index]):
        return Score(1.0, f"The agent called {name} before {' or '.join(later)}.")
    return Score(0.0, f"The agent must call {name} before its first {' or '.join(later)}. {_told(rollout)}")


@Configurable
def max_steps(task: Task, rollout: Rollout, limit: int, *, kind: str = "model") -> Score:
    """1 if the agent made at most `limit` model calls, or with `kind="tool"` tool calls."""
    if kind not in ("model", "tool"):
        raise UsageError(f'max_steps(): kind is "model" or "tool", not {kind!r}.')
    count = sum(step.kind == kind for step in rollout.steps)
    if count <= limit:
        return Score(1.0, f"The agent made {count} of at most {limit} {kind} calls.")
    return Score(0.0, f"The agent made {count} {kind} calls, and must finish in {limit}. {_told(rollout)}")
