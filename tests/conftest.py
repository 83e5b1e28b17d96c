import gc
import os

import pytest
from hypothesis import settings

PREFIXES = ("OPTIMIZE_", "OPENAI_", "MLFLOW_", "AZURE_OPENAI_", "ANTHROPIC_", "GOOGLE_GEMINI_")

# The libraries make many objects, and at its usual pace the collector goes through them again and again.
gc.set_threshold(100_000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test has a home of its own, and none can reach a real endpoint with the developer's keys."""
    for name in list(os.environ):
        ours = name.startswith(PREFIXES) and not name.startswith("OPTIMIZE_TEST_")
        if ours or name.endswith(("_API_KEY", "_BASE_URL")):
            monkeypatch.delenv(name)
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OPTIMIZE_HOME", str(tmp_path / ".optimize"))
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "true")
