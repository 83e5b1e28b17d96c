import json
import os
from contextlib import closing

import pytest

from optimizer.engine.doctor import check_model
from tests import quiz
from tests.engine.models.providers.minds import failing
from tests.engine.models.providers.standins import EVERY, Anthropic, DeepSeek, Together
from tests.engine.models.providers.wire import KEY, Call, error


def obliging(seen):
    if seen.tools:
        return f"It is {seen.results[0]}." if seen.results else Call(seen.tools[0], {"door": "front"})
    return '{"city": "Paris"}' if "JSON" in seen.text else "The capital is Paris."


@pytest.fixture
def examined(monkeypatch):
    def examined(kind, mind):
        with closing(kind(mind)) as provider:
            for name, value in provider.env.items():
                monkeypatch.setenv(name, value)
            return {check.name: check for check in check_model(provider.name, print)}

    return examined


@pytest.mark.parametrize("kind", EVERY)
def test_a_sound_provider_fails_no_check(examined, kind):
    checks = examined(kind, obliging)
    assert {"A plain call", "A tool loop", "A schema", "A stream"} <= checks.keys()
    assert [check for check in checks.values() if check.works is False] == []
    assert "OPTIMIZE_GATEWAY_URL" not in os.environ


def test_what_fails_has_its_mend_and_the_rest_is_still_tried(examined):
    def without_tools(seen):
        if seen.tools:
            raise error(400, "This model does not support tool use.")
        return obliging(seen)

    checks = examined(Together, without_tools)
    [failed] = [check for check in checks.values() if not check.works]
    assert failed.name == "A tool loop" and "does not support tool use" in failed.detail
    assert 'protocol="' in failed.detail and checks["A stream"].works


def test_a_model_that_ignores_tools_and_schemas_fails_those_checks(examined):
    checks = examined(Together, lambda seen: "I would rather not.")
    assert [name for name, check in checks.items() if not check.works] == ["A tool loop", "A schema"]
    assert "without calling the tool" in checks["A tool loop"].detail


def test_a_spending_cap_is_told_once(examined):
    _, failed = examined(Anthropic, failing(Anthropic.faults["cap"])).values()
    assert failed.works is False and "API usage limits" in failed.detail


def test_the_command_tries_the_sandbox_and_the_model(monkeypatch):
    with closing(DeepSeek(obliging)) as provider:
        environment = os.environ | provider.env
        sound = quiz.cli("doctor", "--model", provider.name, "--json", env=environment)
        wrong = quiz.cli(
            "doctor", "--model", provider.name, env=environment | {"DEEPSEEK_API_KEY": KEY + "x"}
        )
    checks = {check["name"]: check for check in json.loads(sound.stdout)["checks"]}
    assert sound.returncode == 0 and checks["It keeps the network closed"]["works"]
    assert "These 5 calls cost $" in checks["Its price is known"]["detail"]
    assert wrong.returncode == 1 and "Check the key in DEEPSEEK_API_KEY" in wrong.stdout
    assert KEY not in wrong.stdout + wrong.stderr
