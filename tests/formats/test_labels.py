"""Labels that a release stored are found again, under the ids that its exported files hold."""

import json
from pathlib import Path

import pytest

from optimizer.engine.journal.home import Home
from optimizer.engine.labels.store import Item, Label, Labels
from tests.formats.record import restore

SAMPLED = Label(
    Item("Où est-il ?", "Ici.", "Là."), False, "Too short.", "sample", "first", "a.py", ("tuning",)
)
RATED = Label(Item([{"role": "user", "content": "Hi"}], {"b": 1, "a": None}), True, source="log")


@pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("labels-*.json")), ids=lambda path: path.stem
)
def test_stored_labels_open_whole_and_take_more(stored, tmp_path):
    restore(json.loads(stored.read_text()), tmp_path)
    store, new = Labels(Home(tmp_path)), Label(Item("new", "new"), True)
    store.add([new])
    assert store.all() == {label.item.id: label for label in (SAMPLED, RATED, new)}
    assert store.all()[SAMPLED.item.id].item.expected == "Là."
