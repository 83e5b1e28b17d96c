import pytest

from optimizer import api
from optimizer.core.errors import Notice
from optimizer.engine.journal.home import Home
from optimizer.engine.tracking import mlflow_run_id
from optimizer.engine.tracking.mirror import Mirror
from tests.engine.labels.compared import compared


def test_labels_become_human_assessments_and_follow_a_change_of_mind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    home = Home()
    compared(home, [("old", "new"), ("other", None)])
    ids = {item.output: item.id for item in api.unlabelled("first")}

    def by_people(mirror):
        run = mirror.client.get_run(mlflow_run_id(home, "first")).info
        return sorted(
            (trace.info.response_preview, found.name, found.value, found.rationale or "")
            for trace in mirror.client.search_traces(locations=[run.experiment_id], include_spans=False)
            for found in trace.info.assessments
            if found.source.source_type == "HUMAN"
        )

    api.label("first", {ids["old"]: True, ids["new"]: (False, "A boast.")})
    mirror = Mirror(home, "first")
    assert by_people(mirror) == [("new", "good", False, "A boast."), ("old", "good", True, "")]

    monkeypatch.setenv("OPTIMIZE_TRACKING", "off")
    with pytest.warns(Notice):
        api.label("first", {ids["new"]: True})
    mirror.catch_up(final=True)
    assert by_people(mirror) == [("new", "good", True, ""), ("old", "good", True, "")]
