"""A DSPy module that reads how long a recipe's step takes. Both signatures' docstrings are targets."""

import dspy

from optimizer import Task, optimize
from optimizer_metrics import numeric

dspy.configure(lm=dspy.LM("openai/gpt-4o-mini", model_type="chat", cache=False, max_tokens=100))


class Find(dspy.Signature):
    """Find the cooking time."""

    recipe: str = dspy.InputField()
    time: str = dspy.OutputField()


class Convert(dspy.Signature):
    """Convert the time to minutes."""

    time: str = dspy.InputField()
    minutes: str = dspy.OutputField()


class Timer(dspy.Module):
    def __init__(self) -> None:
        super().__init__()
        self.find = dspy.Predict(Find)
        self.convert = dspy.Predict(Convert)

    def forward(self, recipe: str) -> dspy.Prediction:
        return self.convert(time=self.find(recipe=recipe).time)


timer = optimize(Timer())

goal = "Give the total minutes that a recipe's step takes, as one number."
tasks = "data/recipes.csv"
metric = numeric


def main(task: Task) -> str:
    return timer(recipe=task.input).minutes
