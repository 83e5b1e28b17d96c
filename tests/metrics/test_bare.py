"""The metrics run in the application's Python, which may have nothing installed."""

import subprocess
import sys

from optimizer.testing import ScriptedServer
from tests.paths import ROOT

USING_EACH = """\
from optimizer import Rollout, Step, Task
from optimizer_metrics import *

steps = [Step("tool", "read", {}, ""), Step("tool", "write", {}, "")]
rollout = Rollout("42", steps=steps, goal="Be right.")
metrics = [exact, contains, regex, numeric, token_f1, judge, combine(exact, gates=[numeric])]
metrics += [called("read"), never_called("shell"), called_before("read", "write"), max_steps(1)]
print({metric(Task("q", "42"), rollout).value for metric in metrics})
print(json_fields(Task("q", ["a", "a", "b", "c"]), Rollout(["c", "b", "b", "a"]), ordered=False).value)
"""


def test_the_metrics_need_only_the_standard_library():
    with ScriptedServer(lambda body: "Score: 1") as server:
        env = {"PYTHONPATH": f"{ROOT}:{ROOT / 'metrics'}", "OPTIMIZE_GATEWAY_URL": server.url}
        env["OPTIMIZE_GATEWAY_TOKEN"] = "test-key"
        printed = subprocess.check_output([sys.executable, "-S", "-c", USING_EACH], env=env, text=True)
    assert printed.split() == ["{1.0}", "0.75"]
