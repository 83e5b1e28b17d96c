"""Whatever the call tree and wherever it pauses, a resumed run does what an unbroken one would."""

import itertools
import json
import random
from collections import Counter

import pytest

from optimizer.engine.runs.agent import Answer
from optimizer.testing import call

INTERPRETER = """
import json, random

def say(name):
    sys.stdout.write(name + "\\n")

def fail(name):
    raise KeyError(effect(name))

def run(node):
    kind, name, *below = node
    time.sleep(random.random() / 200)  # Unseeded, so that each process has a schedule of its own.
    say(f"enter {name}")
    branches = [lambda each=each: run(each) for each in below]
    if kind == "effect":
        result = step(effect, name)
    elif kind == "fail":
        try:
            step(fail, name)
        except KeyError as error:
            result = error.args[0]
    elif kind == "ask":
        try:
            result = interrupt("ask", name)
        except Rejected as error:
            result = str(error)
    elif kind == "loop":
        result = [each() for each in branches]
    elif kind == "step":
        result = step(lambda: [each() for each in branches])
    elif kind == "parallel":
        result = parallel(*branches)
    elif kind == "tasks":
        async def together():
            return await asyncio.gather(*map(asyncio.to_thread, branches))
        result = asyncio.run(together())
    elif kind == "agent":
        result = json.loads(llm(name, tools=[tool(lambda: [each() for each in branches], name="work")]))
    say(f"leave {name}")
    return result

def main(task):
    return run(json.loads(task.input))
"""


def grow(chance, names, depth):
    name = f"n{next(names)}"
    if depth == 0 or (depth < 3 and chance.random() < 0.25):
        return [chance.choices(["effect", "fail", "ask"], [4, 1, 2])[0], name]
    kind = chance.choice(["loop", "step", "parallel", "parallel", "tasks", "agent"])
    return [kind, name, *(grow(chance, names, depth - 1) for _ in range(chance.randint(2, 3)))]


def nodes(tree):
    return [tree, *(each for below in tree[2:] for each in nodes(below))]


def unbroken(tree):
    kind, name, *below = tree
    return [unbroken(each) for each in below] if below else f"answer to {name}" if kind == "ask" else name


@pytest.mark.parametrize("seed", range(6))
def test_every_effect_happens_once_in_a_random_tree(agent, model, capfd, seed):
    server = model(lambda body: body["messages"][-1]["content"] if body["messages"][1:] else call("work"))
    chance, names = random.Random(seed), itertools.count()
    tree = ["parallel", "root", grow(chance, names, 3), ["ask", "last"]]
    result = agent.write(INTERPRETER).run(input=json.dumps(tree))
    answered = []
    while result.status == "paused":
        chosen = chance.sample(result.interrupts, chance.randint(1, len(result.interrupts)))
        answered += [each.message for each in chosen]
        texts = {each.id: f"answer to {each.message}" for each in chosen}
        result = agent.resume({id: Answer(chance.random() < 0.5, text, text) for id, text in texts.items()})

    def named(*kinds):
        return Counter(name for kind, name, *_ in nodes(tree) if kind in kinds)

    assert result.output == unbroken(tree)
    assert agent.effects == named("effect", "fail")
    assert Counter(answered) == named("ask")
    assert Counter(each["messages"][0]["content"] for each in server.requests) == named("agent") + named(
        "agent"
    )
    printed = Counter(capfd.readouterr().out.splitlines())
    assert printed == {f"{word} {name}": 1 for _, name, *_ in nodes(tree) for word in ("enter", "leave")}
