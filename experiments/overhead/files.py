"""The source files of ours in which a function runs for one `llm("hi")`, on both sides of the gateway.

The call is a rollout's first, to a priced model that the run has already checked.
"""

import os
import sys
import threading
from pathlib import Path
from types import FrameType

import optimizer
from experiments.results import publish, table
from optimizer import llm
from optimizer.engine.gateway import Gateway
from optimizer.engine.models import Models
from optimizer.testing import ScriptedServer

PACKAGE = Path(optimizer.__file__).parent
MODEL = "openai/gpt-4.1-mini"


def crossed() -> dict[str, list[str]]:
    """The files that ran in the program's thread, and those that ran in any other."""
    ran: dict[str, set[str]] = {"Program": set(), "Engine": set()}

    def note(frame: FrameType, event: str, argument: object) -> None:
        side = "Program" if threading.current_thread() is threading.main_thread() else "Engine"
        ran[side].add(frame.f_code.co_filename)

    threading.setprofile(note)
    with ScriptedServer(lambda body: "Hello.") as server, Models() as models:
        os.environ.update(server.env)
        with Gateway(models, model=MODEL) as gateway:
            for seed in range(2):  # The first time, modules are imported and the model is looked up.
                with gateway.session(seed) as session:
                    os.environ["OPTIMIZE_GATEWAY_URL"] = session.credentials.url
                    os.environ["OPTIMIZE_GATEWAY_TOKEN"] = session.credentials.token
                    ran = {side: set() for side in ran}
                    sys.setprofile(note)
                    llm("hi")
                    sys.setprofile(None)
                    found = {side: _ours(set(files)) for side, files in ran.items()}
    return found


def _ours(files: set[str]) -> list[str]:
    """The scripted model stands for a provider."""
    inside = [Path(file).relative_to(PACKAGE) for file in files if Path(file).is_relative_to(PACKAGE)]
    return sorted(str(file) for file in inside if file.parts[0] != "testing")


def main() -> None:
    sides = crossed()
    total = len({file for files in sides.values() for file in files})
    lines = [[side, len(files), ", ".join(files)] for side, files in sides.items()]
    text = table(["Side", "Files", "Which"], lines) + f"\nIn all: {total}.\n"
    publish("overhead-files", text, {"files": total})


if __name__ == "__main__":
    main()
