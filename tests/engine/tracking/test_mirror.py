"""What lands in a real MLflow store. The mirror runs in this process, which saves an import of MLflow."""

import json
import shutil
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from html import unescape
from math import isnan
from pathlib import Path

import mlflow
import pytest
from click.testing import CliRunner
from mlflow.cli import gc
from mlflow.tracing.client import TracingClient

from optimizer import api
from optimizer.core.errors import UsageError
from optimizer.core.values import Target, Usage
from optimizer.engine.journal import events
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.program.tasks import read_tasks
from optimizer.engine.tracking import event_traces, mirror, mlflow_run_id, run_url, runs, store
from optimizer.engine.tracking.mirror import Mirror
from optimizer.testing import ScriptedServer, call
from tests.engine.journal.long_agent import long_rollout
from tests.engine.reports import journals


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Home()


def mirrored(home, run_id="first"):
    copier = Mirror(home, run_id)
    copier.catch_up(final=True)
    return copier.client


def family(client, home, run_id="first"):
    parent = client.get_run(mlflow_run_id(home, run_id))
    found = client.search_runs(
        [parent.info.experiment_id], f"tags.mlflow.parentRunId = '{parent.info.run_id}'"
    )
    return parent, sorted(found, key=lambda run: int(run.data.tags["candidate"]))


def traces(client, run):
    return client.search_traces(locations=[run.info.experiment_id], run_id=run.info.run_id)


def artifact(run, name):
    return Path(run.info.artifact_uri.removeprefix("file://"), name).read_text()


def counts(path):
    tables = ("runs", "metrics", "params", "trace_info", "spans", "assessments", "model_versions")
    with closing(sqlite3.connect(path)) as database:
        return {table: database.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables}


def test_an_optimization_is_a_parent_run_with_a_child_for_each_candidate(home, tmp_path):
    long = journals.WINNER | {"system": "Be exact. " * 1000 + "The end."}
    journals.finished(home, winner=long)
    client = mirrored(home)
    parent, children = family(client, home)
    assert parent.info.status == "FINISHED"
    assert parent.data.tags.items() >= {"verdict": "improved", "sandbox": "landlock"}.items()
    assert parent.data.params["model.agent"] == "openai/scripted"
    assert parent.data.metrics["gain_low"] == 0.125
    curve = client.get_metric_history(parent.info.run_id, "best_val_score")
    assert [(point.step, point.value) for point in curve] == [(2, 0.5), (6, 1.0)]
    assert "Tasks fixed: 1" in artifact(parent, "report.html")
    assert json.loads(artifact(parent, "result.json"))["mlflow_run_id"] == parent.info.run_id
    assert [run.data.tags["role"] for run in children] == ["baseline", "candidate", "winner"]
    assert {run.info.status for run in children} == {"FINISHED"}
    assert children[2].data.tags["parent_candidate"] == "0"
    assert children[2].data.metrics["test_score"] == 0.9
    assert artifact(children[2], "targets/system.txt") == long["system"]
    assert "+Guess {question}." in artifact(children[1], "changes.txt")
    assert run_url(home, "first").endswith(f"/runs/{parent.info.run_id}")
    assert [each.name for each in tmp_path.iterdir()] == [".optimize"]


def test_a_rollout_is_a_trace_with_its_calls_times_tokens_and_score(home):
    journal = journals.finished(home)
    client = mirrored(home)
    parent, children = family(client, home)
    assert [len(traces(client, run)) for run in (parent, *children)] == [11, 4, 1, 5]
    [trace], rollout = traces(client, children[1]), journal.get(events.RolledOut, "1/0/c")
    assert (trace.info.state, trace.info.token_usage["total_tokens"]) == ("ERROR", 25)
    [score] = trace.search_assessments("score")
    assert (score.value, score.rationale) == (0.0, "Got Paris.")
    spans = {span.name: span for span in trace.data.spans}
    assert [spans[name].span_type for name in ("quiz", "scripted", "read")] == ["AGENT", "CHAT_MODEL", "TOOL"]
    assert spans["read"].parent_id == spans["look_up"].span_id
    assert spans["look_up"].parent_id == spans["quiz"].span_id
    assert spans["read"].status.description == "No such file."
    assert spans["look_up"].start_time_ns / 1e9 == pytest.approx(rollout.started + 1, abs=1e-4)
    assert spans["scripted"].inputs == rollout.outcome.steps[0].input


def test_a_mixed_verdict_shows_its_harm_and_moves_no_alias(home):
    lost = events.Breakdown("expected=../fraud", 1, 0, 9, events.Gain(-1, -1, -0.25, 9, 1), True, True)
    journal = journals.begin(home)
    journals.search(journal)
    journals.conclude(journal, "mixed", parts=(replace(lost, name="", harmed=False),), slices=(lost,))
    client = mirrored(home)
    recorded = family(client, home)[0].data
    assert recorded.metrics["slices/expected_.__fraud/gain"] == recorded.metrics["parts/_/gain"] == -1
    assert recorded.tags["verdict"] == "mixed" and "&#47;fraud" in recorded.tags["mlflow.note.content"]
    with pytest.raises(mlflow.MlflowException, match="champion"):
        client._get_registry_client().get_prompt_version_by_alias("quiz.system", "champion")


def test_only_a_confirmed_winner_moves_the_champion_and_an_older_one_never_takes_it_back(home):
    def won(run_id, verdict):
        journals.finished(home, run_id, verdict, journals.WINNER | {"system": f"{run_id} {{question}}"})

    def champion():
        return client._get_registry_client().get_prompt_version_by_alias("quiz.system", "champion").version

    for run_id, verdict in (
        ("a", "unconfirmed"),
        ("old", "improved"),
        ("b", "improved"),
        ("c", "unconfirmed"),
    ):
        won(run_id, verdict)
    client = mirrored(home, "a")
    with pytest.raises(mlflow.MlflowException, match="champion"):
        champion()
    for run_id in ("b", "c", "old"):
        mirrored(home, run_id)
    assert client.get_prompt_version("quiz.system", champion()).format(question="Why?") == "b Why?"
    assert client.get_prompt_version("quiz.system", 1).template == "Answer {{question}} as {json}."
    assert len(client.search_prompt_versions("quiz.system")) == 5
    _, children = family(client, home, "b")
    linked = [json.loads(children[id].data.tags["mlflow.linkedPrompts"]) for id in (0, 2)]
    assert linked == [[{"name": "quiz.system", "version": str(version)}] for version in (1, champion())]


def crowned(home, run_id, program="/project/quiz.py"):
    """A run whose winner's text is its id."""
    journal = journals.finished(home, run_id, winner={"system": run_id}, program=str(program))
    mirrored(home, run_id)
    return journal


def champion_of(home, run_id):
    client = store.connect(home)
    name = family(client, home, run_id)[0].data.tags["prompts"]
    return name, client._get_registry_client().get_prompt_version_by_alias(name, "champion").template


def test_projects_keep_their_own_champions_and_a_clone_is_the_same_project(home, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/team.db")
    remotes = {"shop": "git@host:acme/shop.git", "bank": "git@host:acme/bank", "ci": "https://host/acme/shop"}
    for name, remote in remotes.items():
        subprocess.run(["git", "init", "-q", name], check=True)
        subprocess.run(["git", "remote", "add", "origin", remote], cwd=name, check=True)
    for name in ("shop", "bank", "loose"):
        crowned(home, name, tmp_path / name / "quiz.py")
    assert champion_of(home, "shop") == ("quiz.system", "shop")
    assert [champion_of(home, name)[1] for name in ("bank", "loose")] == ["bank", "loose"]
    crowned(home, "ci", tmp_path / "ci/quiz.py")
    assert champion_of(home, "ci") == ("quiz.system", "ci")


def test_a_name_from_an_earlier_release_stays_with_the_project_whose_champion_it_has(home, tmp_path):
    for name in ("shop", "bank"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "quiz.py").touch()
    crowned(home, "old", tmp_path / "shop/quiz.py")
    store.connect(home).delete_prompt_tag("quiz.system", "optimize.program")
    crowned(home, "bank", tmp_path / "bank/quiz.py")
    assert champion_of(home, "old") == ("quiz.system", "old")
    crowned(home, "new", tmp_path / "shop/quiz.py")
    assert champion_of(home, "new") == ("quiz.system", "new")


def test_a_withdrawn_verdict_gives_the_alias_to_the_last_that_stands_or_else_to_the_baseline(home):
    def tested_again(run_id):
        journals.conclude(runs[run_id], "no_gain", {"system": run_id})
        mirrored(home, run_id)
        return champion_of(home, run_id)[1]

    runs = {run_id: crowned(home, run_id) for run_id in "abc"}
    assert [tested_again(run_id) for run_id in "bca"] == ["c", "a", "Answer {{question}} as {json}."]
    journals.conclude(runs["b"], winner={"system": "b again"})
    mirrored(home, "b")
    (runs["c"].folder / "mlflow.json").unlink()
    client = mirrored(home, "c")
    assert champion_of(home, "b")[1] == "b again"
    assert descriptions(client)["c"] == "Winner (withdrawn) of run c"


def test_labels_that_change_a_verdict_take_the_champion_away_and_give_it_back(home):
    def labelled(verdict):
        judged = events.Judged("judge", None, corrected=events.Gain(0.1, -0.1, 0.3, 2, 1))
        journal.append(events.Checked(judged, verdict))
        client = mirrored(home)
        parent, _ = family(client, home)
        assert (parent.data.tags["verdict"], parent.data.metrics["gain"]) == (verdict, 0.1)
        return champion_of(home, "first")[1], descriptions(client)["first"]

    journal = crowned(home, "first")
    assert labelled("no_gain") == ("Answer {{question}} as {json}.", "Winner (withdrawn) of run first")
    assert labelled("improved") == ("first", "Winner (improved) of run first")


def descriptions(client):
    return {
        version.template: version.commit_message for version in client.search_prompt_versions("quiz.system")
    }


def test_a_version_tells_each_verdict_on_its_text_and_a_sync_keeps_what_people_changed(home):
    journal = journals.finished(home, verdict="unconfirmed", winner={"system": "new"})
    mirrored(home)
    journals.conclude(journal, winner={"system": "new"})
    client = mirrored(home)
    assert descriptions(client)["new"] == "Winner (improved) of run first"

    client.set_prompt_alias("quiz.system", "champion", 1)
    client.set_tag(mlflow_run_id(home, "first"), "mlflow.note.content", "Rolled back.")
    journals.finished(home, "second", "mixed", {"system": "new"})
    for run_id in ("second", "first"):
        mirrored(home, run_id)
    assert descriptions(client)["new"] == "Winner (mixed) of run second\nWinner (improved) of run first"
    assert champion_of(home, "first")[1].startswith("Answer")
    assert family(client, home)[0].data.tags["mlflow.note.content"] == "Rolled back."


def test_an_applications_experiment_is_left_alone_and_our_traces_are_never_tasks(home, tmp_path, monkeypatch):
    def tasks():
        return [task.input for task in read_tasks("mlflow:quiz", tmp_path, Options()).tasks]

    client = store.connect(home)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    theirs = client.create_experiment("quiz")
    mlflow.tracing.reset()  # It would write to the store of an earlier test.
    mlflow.start_span_no_context("answer", inputs={"question": "Why?"}, experiment_id=theirs).end()
    mlflow.flush_trace_async_logging()
    crowned(home, "first")
    assert client.get_experiment(family(client, home)[0].info.experiment_id).name == "quiz (2)"
    assert (len(client.search_traces(locations=[theirs])), client.search_runs([theirs])) == (1, [])

    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_EXPERIMENT_NAME", "quiz")
        crowned(home, "mixed")
    parent, _ = family(mirrored(home, "mixed"), home, "mixed")
    assert parent.info.experiment_id == theirs
    client.delete_trace_tag(traces(client, parent)[0].info.trace_id, "optimize.parent")  # As at first.
    assert tasks() == ["Why?"]
    mlflow.set_tracking_uri(None)  # Reading has set it for this process.


def test_passes_that_die_midway_or_lose_their_cursor_double_nothing(home, monkeypatch):
    journal = journals.finished(home)
    send = runs.Run._send
    for survived in (0, 2, 3, 7):
        left = iter(range(survived))

        def dying(run, left=left):
            send(run)
            if next(left, None) is None:
                raise ConnectionError

        with monkeypatch.context() as patch, pytest.raises(ConnectionError):
            patch.setattr(runs.Run, "_send", dying)
            mirrored(home)
    mirrored(home)
    after_crashes, run = counts(home.path / "mlflow.db"), mlflow_run_id(home, "first")
    (journal.folder / "mlflow.json").write_text("{")
    mirrored(home)
    assert (counts(home.path / "mlflow.db"), mlflow_run_id(home, "first")) == (after_crashes, run)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home.path / 'other.db'}")
    assert mlflow_run_id(home, "first") is None
    mirrored(home)
    assert counts(home.path / "other.db") == after_crashes
    assert (after_crashes["runs"], after_crashes["trace_info"], after_crashes["model_versions"]) == (4, 11, 2)


def test_a_resumed_run_continues_in_the_same_runs_and_the_last_verdict_counts(home):
    journal = journals.begin(home)
    journals.search(journal)
    stopped, _ = family(mirrored(home), home)
    assert (stopped.info.status, stopped.data.tags["status"]) == ("KILLED", "stopped")
    journals.conclude(journal, "unconfirmed")
    mirrored(home)
    journals.conclude(journal, "no_gain")
    parent, children = family(mirrored(home), home)
    assert (parent.info.run_id, parent.info.status) == (stopped.info.run_id, "FINISHED")
    assert [run.data.tags["role"] for run in children] == ["baseline", "candidate", "candidate"]


def test_what_was_deleted_in_mlflow_is_written_afresh(home):
    journals.finished(home)
    client = mirrored(home)
    old, _ = family(client, home)
    client.delete_experiment(old.info.experiment_id)
    parent, children = family(mirrored(home), home)
    assert parent.info.run_id != old.info.run_id
    assert (len(children), len(traces(client, parent))) == (3, 11)


def test_a_run_that_was_deleted_comes_back_once(home):
    journals.finished(home)
    client = mirrored(home)
    whole, spent = counts(home.path / "mlflow.db"), totals(client, home)
    old, children = family(client, home)
    client.delete_traces(old.info.experiment_id, trace_ids=[traces(client, old)[0].info.trace_id])
    for run in (old, children[1]):
        client.delete_run(run.info.run_id)
    parent, children = family(mirrored(home), home)
    assert (parent.info.run_id, parent.info.lifecycle_stage, len(children)) == (old.info.run_id, "active", 3)
    assert (counts(home.path / "mlflow.db"), totals(client, home)) == (whole, spent)

    client.delete_run(parent.info.run_id)
    CliRunner().invoke(
        gc, ["--backend-store-uri", client.tracking_uri, "--tracking-uri", client.tracking_uri]
    )
    mlflow.set_tracking_uri(None)  # The command has set it for this process.
    parent, _ = family(mirrored(home), home)
    assert parent.info.run_id != old.info.run_id
    assert len(client.search_runs([parent.info.experiment_id])) == 4
    assert totals(client, home) == spent


def totals(client, home):
    """Of the whole experiment: its traces, their cost and tokens, and the cost of their spans."""
    experiment = client.get_run(mlflow_run_id(home, "first")).info.experiment_id
    found = client.search_traces(locations=[experiment])
    span_costs = [span.get_attribute("mlflow.llm.cost") for trace in found for span in trace.data.spans]
    return (
        len(found),
        round(sum((trace.info.cost or {}).get("total_cost", 0) for trace in found), 9),
        round(sum(cost["total_cost"] for cost in span_costs if cost), 9),
        sum(trace.info.token_usage["total_tokens"] for trace in found),
    )


def test_traces_add_up_to_what_the_run_spent_with_reflections_judges_and_work_cut_short(home):
    journal = journals.begin(home)
    journal.append(replace(journals.rollout(0, "judged", 1.0), usage=Usage(2, 50, 9, 0.003)))
    journal.append(events.Reflected(0, 0, "system", "Improve it.", "Be brief.", Usage(1, 90, 9, 0.0114)))
    journal.append(events.Spent(Usage(1, 7, 0, 0.0005)))
    client = mirrored(home)
    usage = api.show("first").usage
    assert totals(client, home) == (3, 0.0149, 0.0149, usage.input_tokens + usage.output_tokens)
    assert family(client, home)[0].data.metrics["cost"] == usage.cost == pytest.approx(0.0149)


def test_a_verdict_goes_when_the_next_test_replaces_it_and_a_failure_tells_its_cause(home):
    journal = journals.finished(home)
    parent, children = family(mirrored(home), home)
    assert parent.data.tags["mlflow.note.content"].startswith("**Improved.**")
    assert children[2].info.run_name == "winner (improved): candidate 2"
    journal.append(events.StatusChanged("running"))
    journal.append(events.Planned(2, 2, 2, 1, "held_out", 80, 4, 6))
    journal.append(events.StatusChanged("failed", "The key was refused"))
    parent, _ = family(mirrored(home), home)
    assert "The key was refused" in parent.data.tags["mlflow.note.content"]
    assert (parent.data.tags["verdict"], parent.data.metrics["gain"]) == ("improved", 0.4)
    journals.conclude(journal, "no_gain", gain=None)
    parent, children = family(mirrored(home), home)
    assert parent.data.tags["mlflow.note.content"].startswith("**No gain.**")
    assert isnan(parent.data.metrics["gain"]) and isnan(children[2].data.metrics["test_score"])
    assert (children[2].info.run_name, children[2].data.tags["role"]) == ("candidate 2", "candidate")


def test_repeats_pair_up_and_the_curves_run_from_the_baseline_to_the_winner(home):
    def curve(name):
        return sorted(
            (point.step, point.value) for point in client.get_metric_history(parent.info.run_id, name)
        )

    journal = journals.repeated(home)
    journal.append(events.Proposed(3, journals.BASELINE, (2,)))
    journal.append(events.Validated(3, 0.0, 3, 11, best=False))
    client = mirrored(home)
    parent, children = family(client, home)
    baseline, winner = ({trace.info.request_preview for trace in traces(client, run)} for run in children[:2])
    assert baseline == winner and len(winner) == 6
    assert (
        curve("val_score") == [(1, 0.25), (3, 1), (11, 0), (12, 1)] and parent.data.metrics["val_score"] == 1
    )
    assert curve("best_val_score") == [(1, 0.25), (9, 1)]


def test_what_an_earlier_revision_wrote_is_mended_in_place(home, monkeypatch):
    journals.conclude(journals.repeated(home))
    with monkeypatch.context() as patch:
        patch.setattr(mirror, "REVISION", 2)
        patch.setattr(event_traces, "_case", lambda event: event.task)
        client = mirrored(home)
    before = counts(home.path / "mlflow.db")
    _, children = family(mirrored(home), home)
    assert counts(home.path / "mlflow.db") == before
    assert len({trace.info.request_preview for trace in traces(client, children[0])}) == 8


def test_a_candidates_changes_are_against_the_baseline(home):
    journal = journals.finished(home)
    journal.append(events.Proposed(3, journals.WINNER | {"temperature": 0.1}, (2,)))
    parent, children = family(mirrored(home), home)
    assert "+Use one word." in artifact(parent, "changes.txt")
    assert {"+Use one word.", "+0.1"} < set(artifact(children[3], "changes.txt").split("\n"))
    assert "one word" not in artifact(children[3], "changes-from-parent.txt")


def test_a_registered_prompt_holds_its_examples(home):
    shots = Target("ask.examples", "examples", [], "p.py", 1, high=2, inside="ask")
    targets = (Target("ask", "text", "Sort.", "p.py", 1), shots)
    journal = home.create(events.Started("a", "optimization", "/p.py", {}, targets=targets), {"p.py": b""})
    baseline = events.Contender({"ask": "Sort.", shots.name: []}, 0.0)
    journal.append(events.Proposed(0, baseline.values))
    winner = baseline.values | {shots.name: [{"input": "a", "output": "b"}]}
    journals.conclude(journal, winner=winner, baseline=baseline)
    registry = mirrored(home, "a")._get_registry_client()
    champion = registry.get_prompt_version_by_alias("p.ask", "champion")
    assert champion.template == "Sort.\n\n<examples>\nInput: a\nOutput: b\n</examples>"


def test_targets_whose_names_mlflow_cannot_hold_never_share_a_prompt(home):
    def won(run_id, program, *names):
        targets = tuple(Target(name, "text", f"old {name}", "p.py", 1) for name in names)
        journal = home.create(
            events.Started(run_id, "optimization", program, {}, targets=targets), {"p.py": b""}
        )
        baseline = events.Contender({name: f"old {name}" for name in names}, 0.0)
        journal.append(events.Proposed(0, baseline.values))
        journals.conclude(journal, winner={name: f"new {run_id} {name}" for name in names}, baseline=baseline)
        return mirrored(home, run_id)

    def champions():
        registry = client._get_registry_client()
        names = (prompt.name for prompt in client.search_prompts())
        return {registry.get_prompt_version_by_alias(name, "champion").template: name for name in names}

    client = store.connect(home)
    client.create_prompt("my_quiz.system")  # As the first release named it.
    won("a", "/бот.py", "роль", "тема", "a[0]", "a(0)")
    won("b", "/кот.py", "роль")
    won("c", "/my quiz.py", "system")
    won("d", "/my+quiz.py", "system")
    assert len(champions()) == 7
    assert champions()["new c system"] == "my_quiz.system"
    name = champions()["new a роль"]
    won("e", "/бот.py", "роль")
    assert champions()["new e роль"] == name


def test_tasks_that_share_an_input_have_traces_with_different_inputs(home):
    journal = journals.begin(home)
    for task in ("one", "two"):
        journal.append(replace(journals.rollout(0, task, 1.0), input="Fix the bug. " * 200))
    client = mirrored(home)
    found = traces(client, family(client, home)[0])
    assert len({trace.data.request for trace in found}) == len({t.info.request_preview for t in found}) == 2


def test_a_long_agents_trace_holds_each_message_about_once(home):
    journals.begin(home).append(rollout := long_rollout(40, 2000))
    client = mirrored(home)
    [trace] = traces(client, family(client, home)[0])
    inputs = json.dumps([span.inputs for span in trace.data.spans])
    assert all(step.output in inputs for step in rollout.outcome.steps[1:-1:2])
    assert len(inputs) < 2 * 40 * 2000


def test_after_the_home_has_moved_a_run_keeps_its_prompts_and_new_artifacts_go_into_it(tmp_path):
    before, after = Home(tmp_path / "old/home"), Home(tmp_path / "new/home")
    journals.finished(before, program=str(tmp_path / "old/quiz.py")).close()
    mirrored(before)
    shutil.copytree(before.path, after.path)
    assert [prompt.name for prompt in mirrored(after).search_prompts()] == ["quiz.system"]
    journals.finished(after, "second")
    mirrored(after, "second")
    assert [len(list(home.path.glob("mlflow-artifacts/*/*/report.html"))) for home in (before, after)] == [
        1,
        2,
    ]


def test_a_comparison_an_evaluation_and_a_cheaper_winner_are_recorded(home):
    journals.compared(home, "compared")
    parent, sides = family(mirrored(home, "compared"), home, "compared")
    assert parent.data.tags.items() >= {"verdict": "worse", "commonest_fault": "Timed out."}.items()
    assert parent.data.metrics.items() >= {"a_score": 1, "gain": -1, "challenger_faults": 1}.items()
    assert {side.info.run_name: side.data.metrics["seconds"] for side in sides} == {
        "A: a/quiz.py on openai/large": 2.5,
        "B: b/quiz.py on openai/small": 0.25,
    }
    assert "B is worse" in artifact(parent, "report.html")

    journals.evaluated(home, "evaluated")
    parent, _ = family(mirrored(home, "evaluated"), home, "evaluated")
    assert parent.data.metrics.items() >= {"score": 0.5, "faults": 1, "rollouts": 2}.items()

    journals.moved(home, "moved")
    client = mirrored(home, "moved")
    parent, children = family(client, home, "moved")
    assert parent.data.metrics["saving_low"] == 0.9
    assert children[2].info.run_name == "winner (cheaper): candidate 2 on openai/small"
    assert "Baseline on openai/large scored **90**" in unescape(parent.data.tags["mlflow.note.content"])
    assert client._get_registry_client().get_prompt_version_by_alias("quiz.system", "cheapest").version == 2
    with pytest.raises(mlflow.MlflowException, match="champion"):
        client._get_registry_client().get_prompt_version_by_alias("quiz.system", "champion")


def test_no_text_can_block_the_mirror(home):
    odd = "\0 \ud800 '%; " + "🙂" * 7000
    winner = {"system": "", "../a b[0]": odd}
    journal = journals.begin(home, program="/project/my quiz (2).py", goal=odd)
    journals.search(journal, winner)
    journal.append(journals.rollout(2, odd.replace("\ud800", ""), 0.0, text=odd, fault="program"))
    journals.conclude(journal, winner=winner)
    client = mirrored(home)
    assert len(traces(client, family(client, home)[0])) == 12


def test_runs_that_start_together_share_one_new_database(home, monkeypatch):
    (home.path.parent / "file").touch()
    monkeypatch.setattr(store.platformdirs, "user_cache_path", lambda name: home.path.parent / "file" / name)
    ids = ["a", "b", "c"]
    for run_id in ids:
        journals.finished(home, run_id)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda run_id: mirrored(home, run_id), [*ids, "a"]))
    found = counts(home.path / "mlflow.db")
    assert (found["runs"], found["trace_info"], found["model_versions"]) == (12, 33, 2)


def test_a_cursor_from_a_newer_release_is_not_overwritten(home):
    (journals.begin(home).folder / "mlflow.json").write_text('{"format": 99}')
    with pytest.raises(UsageError, match="Upgrade"):
        mirrored(home)


def test_an_agents_run_is_one_trace_across_a_pause(home, monkeypatch):
    monkeypatch.setenv("OPTIMIZE_TRACKING", "off")
    Path("agent.py").write_text(
        "from optimizer import interrupt, llm\n"
        "def send(text: str) -> str:\n"
        "    interrupt('send', text)\n"
        "    return 'sent'\n"
        "def main(task):\n"
        "    return llm(task.input, tools=[send])\n"
    )

    def only_trace():
        client = mirrored(home)
        run = client.get_run(mlflow_run_id(home, "first"))
        [trace] = traces(client, run)
        return run.data.tags["status"], trace

    with ScriptedServer(
        lambda body: "Done." if body["messages"][-1]["role"] == "tool" else call("send", text="Hi")
    ) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        api.execute("agent.py", input="Say hi.", run_id="first")
        status, trace = only_trace()
        assert (status, trace.info.state, len(trace.data.spans)) == ("paused", "IN_PROGRESS", 4)
        assert all(span.end_time_ns >= span.start_time_ns > 0 for span in trace.data.spans)
        remark = mlflow.entities.Feedback(name="polite", value=True)
        TracingClient(store.connect(home).tracking_uri).log_assessment(trace.info.trace_id, remark)
        api.answer("first", api.Answer(approve=True))
    status, trace = only_trace()
    root, asked, sent, approval, answered = trace.data.spans
    assert (trace.info.state, [remark.name for remark in trace.info.assessments]) == ("OK", ["polite"])
    assert (status, root.inputs, root.outputs) == ("finished", "Say hi.", "Done.")
    assert (sent.parent_id, approval.parent_id) == (root.span_id, sent.span_id)
    assert all(span.get_attribute("mlflow.chat.tokenUsage")["total_tokens"] for span in (asked, answered))


def test_an_agent_that_was_cancelled_is_no_success(home):
    journals.paused(home).append(events.StatusChanged("cancelled"))
    client = mirrored(home)
    [trace] = traces(client, family(client, home)[0])
    assert (trace.info.state, trace.data.spans[0].status.description) == ("ERROR", "The run is cancelled.")
