import subprocess
import sys

from tests import manual


def test_the_manuals_scripted_example_runs():
    [example] = manual.code("models.md", "Testing without a model")
    ran = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
