"""Marks the system prompt in mini-swe-agent's own configuration."""

from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models import get_model

from optimizer import File, optimize
from optimizer_metrics import exact

optimize(File("../src/minisweagent/config/mini.yaml", key="agent.system_template"))

tasks = "tasks.jsonl"
metric = exact


def main(task):
    config = get_config_from_spec("mini.yaml")
    model = get_model("openai/gpt-4.1-mini", config["model"] | {"cost_tracking": "ignore_errors"})
    agent = DefaultAgent(model, LocalEnvironment(**config["environment"]), **config["agent"])
    return agent.run(task.input)["submission"]
