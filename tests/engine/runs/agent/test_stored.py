import datetime
import enum
import json
import subprocess
import threading
import uuid
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optimizer import Rejected, Request, Task, sandbox
from optimizer.engine.runs.agent import Answer
from optimizer.worker.agent.stored import Unloadable, Unstorable, load, store


def again(value):
    return load(json.loads(json.dumps(store(value), allow_nan=False)))


class Colour(enum.StrEnum):
    RED = "red"


class Pair(NamedTuple):
    left: int
    right: bytes


@dataclass(frozen=True, slots=True)
class Point:
    at: tuple[int, int]


class Order(pydantic.BaseModel):
    point: Point
    due: datetime.date
    note: str = ""


ATOMS = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.just("$"), st.binary(), st.decimals(),
    st.datetimes().map(lambda each: each.replace(fold=0)), st.timedeltas(), st.fractions(), st.uuids(),
)  # fmt: skip


@given(
    st.recursive(
        ATOMS,
        lambda inner: (
            st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner)
        ),
        max_leaves=8,
    )
)
def test_nested_data_comes_back_exactly(value):
    assert repr(again(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        {"$": "tuple", "value": []}, {1, 2}, Path("a/b"), Colour.RED, Pair(1, b"\xff"), Point((1, 2)),
        Order(point=Point((0, 0)), due=datetime.date(2030, 1, 1)), Counter("aab"), defaultdict(list, a=[1]),
        deque([1], 3), uuid.UUID(int=1), subprocess.CompletedProcess(["ls"], 0, b"out"),
    ],
    ids=lambda value: type(value).__name__,
)  # fmt: skip
def test_a_value_keeps_its_type(value):
    assert (type(again(value)), repr(again(value))) == (type(value), repr(value))


def raised(fn):
    with pytest.raises(Exception) as caught:
        fn()
    return caught.value


class Holding(Exception):
    def __init__(self, lock):
        self.lock = lock

    def __str__(self):
        return f"locked: {self.lock.locked()}"


@pytest.mark.parametrize(
    ("error", "attribute"),
    [
        (raised(lambda: Path("/no/such/file").read_text()), "filename"),
        (raised(lambda: json.loads("{")), "pos"),
        (raised(lambda: b"\xff".decode()), "reason"),
        (raised(lambda: {}["key"]), "args"),
        (raised(lambda: Order(point=1)), "title"),
        (subprocess.CalledProcessError(2, ["ls"], b"out"), "output"),
        (Rejected("No.", Request("1", "pay", "Pay?")), "request"),
        (Holding(threading.Lock()), "__doc__"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_an_exception_is_caught_and_read_as_before(error, attribute):
    back = again(error)
    assert isinstance(back, type(error))
    assert (str(back), getattr(back, attribute)) == (str(error), getattr(error, attribute))


def test_what_has_no_plain_form_is_refused():
    loop = []
    loop.append(loop)
    for value in (loop, threading.Lock(), (each for each in ()), [print], Point(lambda: 1), object()):
        with pytest.raises(Unstorable):
            store(value)


def test_a_class_defined_in_a_function_is_found_unless_its_fields_changed():
    @dataclass
    class Local:
        old: int

    saved = store(Local(1))
    assert load(saved) == Local(1)

    @dataclass
    class Local:
        new: int

    with pytest.raises(Unloadable, match="its fields were old"):
        load(saved)


def released(name, **fields):
    return {"$": "object", "type": name, "value": [sorted(fields), fields, {}]}


def test_our_own_classes_are_found_where_they_have_moved_to():
    request = released("optimizer.harness.recorder:Request", id="1", effect="pay", message="Pay?", data=None)
    assert load(request) == Request("1", "pay", "Pay?")
    answer = released("optimizer.harness.recorder:Answer", approve=True, value=1, message="")
    assert load(answer) == Answer(True, 1)
    assert load({"$": "class", "type": "optimizer.sandbox.testrun:TestRun", "value": None}) is sandbox.TestRun


def test_a_field_that_our_own_class_has_gained_takes_its_default():
    assert load(released("optimizer.core.values:Task", input="a", expected=None)) == Task("a")


def test_a_programs_class_is_found_whether_or_not_its_module_was_renamed():
    saved = store(Colour.RED)
    assert load(saved | {"type": saved["type"].replace(":", "_program:")}) is Colour.RED
