import sqlite3
from contextlib import closing

import pytest

from optimizer import api
from optimizer.core.errors import OptimizerError
from optimizer.engine.labels.store import Item, Label, Labels
from tests.engine.labels.compared import PAIRS, compared

ITEM = Item({"b": 1, "a": "é\ud800"}, "An answer.")


def test_a_label_is_reused_by_every_run_with_that_input_and_output(home):
    compared(home)
    api.label("first", {item.id: True for item in api.unlabelled("first")})
    compared(home, [*PAIRS[:-2], ("old 18", "newer"), ("old 19", "new 0")], "second")
    assert {item.output for item in api.unlabelled("second")} == {"newer", "new 0"}


def test_the_order_is_fixed_by_the_run_and_tells_nothing_of_the_side(home, tmp_path):
    compared(home)
    order = api.unlabelled("first")
    compared(type(home)(tmp_path / "swapped"), [pair[::-1] for pair in PAIRS])
    assert api.unlabelled("first", home=tmp_path / "swapped") == order
    assert len({item.input for item in order[:10]}) == 5
    assert {item.input for item in order[:10]} != {f"question {at}" for at in range(5)}
    api.label("first", {item.id: False for item in order[:7]})
    assert api.unlabelled("first") == order[7:]


def test_nobody_is_asked_about_a_crash_or_twice_about_one_output(home):
    compared(home, [("same", "same"), (None, "alone")])
    assert sorted(item.output for item in api.unlabelled("first")) == ["alone", "same"]


def test_a_rating_in_a_log_yields_to_a_label_which_inherits_its_alignments(home):
    store = Labels(home)
    store.add([Label(ITEM, True, source="log")])
    store.mark_aligned([ITEM.id], "tuning")
    store.add([Label(ITEM, False, "Wrong.")])
    store.add([Label(ITEM, True, source="log")])
    assert store.all() == {ITEM.id: Label(ITEM, False, "Wrong.", aligned=("tuning",))}


def test_a_newer_or_damaged_store_is_refused_untouched(home):
    store = Labels(home)
    store.add([Label(ITEM, True)])
    with closing(sqlite3.connect(store.path)) as db:
        db.execute("PRAGMA user_version = 99")
    for content, said in ((store.path.read_bytes(), "has format 99"), (b"garbage" * 99, "is damaged")):
        store.path.write_bytes(content)
        with pytest.raises(OptimizerError, match=said):
            store.add([Label(ITEM, False)])
        assert store.path.read_bytes() == content
