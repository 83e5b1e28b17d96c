import pytest

from optimizer.engine.journal.home import Home


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPTIMIZE_TRACKING", "off")
    return Home()
