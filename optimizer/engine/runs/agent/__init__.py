"""Running an agent once, pausing it and resuming it."""

from optimizer.engine.journal.agent_events import AgentResult, result
from optimizer.engine.runs.agent.lifecycle import execute, resume
from optimizer.harness.calls.recorder import Answer

__all__ = ["AgentResult", "Answer", "execute", "result", "resume"]
