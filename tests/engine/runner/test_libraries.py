from optimizer import Task

PROGRAM = """\
import dspy
from openai import AsyncOpenAI, OpenAI

client = OpenAI()
chat = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "hi"}]}

async def later():
    return (await AsyncOpenAI().chat.completions.create(**chat)).choices[0].message.content

def main(task):
    return eval(task.input)

def metric(task, rollout):
    return 1
"""


def test_programs_on_the_openai_sdk_and_dspy_run_unchanged_and_uncached(bench_for):
    cases = {
        "client.chat.completions.create(**chat).choices[0].message.content": ("hi", 1),
        "client.responses.create(model='gpt-4o-mini', input='hi').output_text": ("hi", 1),
        "later()": ("hi", 1),
        "[dspy.settings.lm('hi'), dspy.settings.lm('hi')]": ([["hi"], ["hi"]], 2),
        "[dspy.LM('openai/gpt-4o-mini')('hi') for _ in range(2)] and 'done'": ("done", 2),
        "dspy.Prediction(answer='a')": ({"answer": "a"}, 0),
    }
    with bench_for(PROGRAM) as rig:
        for code, expected in cases.items():
            outcome = rig.run(Task(code))
            assert (outcome.output, len(outcome.steps)) == expected, outcome.feedback
