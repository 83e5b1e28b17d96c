"""An application as its developer has it: its source, its own environment, and one eval file of ours."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from experiments.applications import script
from experiments.environments import CACHE, source_package

EVAL_FILE = "evals/optimize_prompts.py"
NO_TELEMETRY = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
}


@dataclass(frozen=True)
class Application:
    name: str
    version: str
    extras: str = ""

    @property
    def environment(self) -> Path:
        return CACHE / "environments" / f"{self.name}-{self.version}"

    def install(self) -> None:
        """Its environment gets the application and its dependencies, and nothing of ours."""
        if not self.environment.exists():
            _uv("venv", "--python", sys.executable, self.environment)
        requirement = f"{self.name}{self.extras}=={self.version}"
        _uv("pip", "install", "--compile-bytecode", "--python", self.environment, requirement)

    def packages(self) -> list[str]:
        return _uv("pip", "freeze", "--python", self.environment).splitlines()

    def write_project(self, folder: Path) -> None:
        """A copy of its source package, with the eval file and its tasks."""
        shutil.copytree(source_package(self.name, self.version), folder)
        program = folder / EVAL_FILE
        program.parent.mkdir()
        shutil.copy(Path(__file__).parent / "evals" / f"on_{self.name.replace('-', '_')}.py", program)
        program.with_name("tasks.jsonl").write_text(
            "".join(json.dumps(task) + "\n" for task in script.tasks())
        )


APPLICATIONS = {
    application.name: application
    for application in (
        Application("crewai", "1.15.44"),
        Application("mini-swe-agent", "2.4.6"),
        Application("smolagents", "1.26.0", "[openai]"),
    )
}


def _uv(*arguments: str | Path) -> str:
    return subprocess.check_output([sys.executable, "-m", "uv", "--color=never", *arguments], text=True)
