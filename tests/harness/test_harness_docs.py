from optimizer.testing import call
from tests import manual


def test_the_examples_run(scripted, capsys):
    def script(body):
        last = body["messages"][-1]
        if last["role"] == "tool" or "tools" not in body:
            return last["content"] if last["role"] == "tool" else "3"
        return call("greet", name="Ada") if "Ada" in last["content"] else call("stock", item="tea")

    scripted(script)
    for example in [manual.code("agent.md")[0], *manual.code("harness.md")]:
        exec(example, {})
    assert capsys.readouterr().out.splitlines() == ["greet {'name': 'Ada'}", "Hello, Ada!", "3 5 2", "3", "3"]
