import re
import subprocess
import sys

from tests.paths import ROOT


def test_the_manuals_scripted_example_runs():
    manual = (ROOT / "docs" / "models.md").read_text()
    [example] = [code for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "assert" in code]
    ran = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
