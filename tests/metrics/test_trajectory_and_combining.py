import pytest

from optimizer import Rollout, Score, Step, Task, UsageError
from optimizer.tools import run_tests, write
from optimizer_metrics import called, called_before, combine, contains, exact, max_steps, never_called


def did(*tools):
    steps = []
    for at, name in enumerate(tools):
        steps += [Step("model", "m", started=at, ended=at), Step("tool", name, started=at, ended=at + 0.5)]
    return Rollout("done", steps=steps)


@pytest.mark.parametrize(
    ("metric", "rollout", "value"),
    [
        (called_before(run_tests, write), did("read", "run_tests", "write"), 1),
        (called_before("run_tests", "write"), did("write", "run_tests", "write"), 0),
        (called_before("run_tests", "write", "edit"), did("edit", "run_tests", "write"), 0),
        (called_before("run_tests", "write"), did(), 0),
        (called_before("run_tests", "write"), did("run_tests"), 1),
        (called("read", write.partial(dir=".")), did("write"), 0.5),
        (never_called("shell"), did("read"), 1),
        (never_called("shell"), did("shell"), 0),
        (max_steps(2), did("read", "read"), 1),
        (max_steps(2), did("read", "read", "read"), 0),
        (max_steps(0, kind="tool"), Rollout(steps=[Step("model", "m")]), 1),
    ],
)
def test_trajectories_are_scored_by_their_calls(metric, rollout, value):
    assert metric(Task(), rollout).value == value


def test_a_call_made_alongside_another_did_not_come_before_it():
    steps = [Step("tool", "run_tests", started=1, ended=3), Step("tool", "write", started=2, ended=2.5)]
    score = called_before("run_tests", "write")(Task(), Rollout(steps=steps))
    assert score == Score(
        0, "The agent must call run_tests before its first write. Its calls were: run_tests, write."
    )


def test_weights_average_and_the_greatest_loss_is_told_first():
    async def half(task, rollout):
        return 0.5

    score = combine(contains("done"), (half, 1), (exact, 2))(Task("", "finished"), did())
    assert score.value == 1.5 / 4
    assert [line.split()[0] for line in score.feedback.splitlines()] == ["exact", "half", "contains"]


def test_a_failed_gate_scores_zero_without_running_the_rest():
    ran = []
    metric = combine(lambda task, rollout: ran.append(1) or True, gates=[never_called("shell")])
    failed = metric(Task(), did("shell"))
    assert (failed.value, ran) == (0, [])
    assert "must not call shell" in failed.feedback
    assert (metric(Task(), did("read")).value, ran) == (1, [1])


@pytest.mark.parametrize("value", [None, float("nan"), 1.5, -1, "1"])
def test_a_part_out_of_range_is_not_averaged_into_range(value):
    with pytest.raises(UsageError, match="from 0 to 1"):
        combine(lambda task, rollout: value, (contains("x"), 9))(Task(), did())


@pytest.mark.parametrize("parts", [(), ((exact, 0),), ((exact, float("inf")),), ((2, exact),), ("exact",)])
def test_a_bad_combination_is_refused_where_it_is_written(parts):
    with pytest.raises(UsageError, match="combine"):
        combine(*parts)


def test_each_metric_and_gate_that_ran_is_a_named_part():
    inner = combine(exact, gates=[max_steps(1)])
    metric = combine(
        contains("done"), contains("x"), answer=(inner, 2), gates={"safe": never_called("shell")}
    )
    score = metric(Task("", "done"), did("read", "read"))
    assert score.parts == {"safe": 1, "contains": 1, "contains_2": 0, "answer": 0, "answer.max_steps": 0}
    assert (score.value, score.gates) == (1 / 4, ("safe", "answer.max_steps"))
    failed = metric(Task("", "done"), did("shell"))
    assert (failed.parts, failed.gates) == ({"safe": 0}, ("safe",))
