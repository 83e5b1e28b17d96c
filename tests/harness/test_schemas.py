"""The standard library's types are read without pydantic, and as it would read them."""

import enum
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal, NewType
from uuid import UUID

import pytest
from pydantic import TypeAdapter, v1
from typing_extensions import NotRequired, TypedDict  # noqa: UP035  # Before 3.12, pydantic takes no other.

from optimizer import tool
from optimizer.harness import pydantic_types
from optimizer.harness.calls.plain import plain
from optimizer.harness.schemas import JsonType, Mismatch, tidy


class Colour(enum.Enum):
    """A colour of ink."""

    RED = "red"
    BLUE = "blue"


@dataclass
class Pen:
    colour: Colour
    width: float = 0.5
    owner: str | None = None
    tags: list[str] = field(default_factory=list)


@dataclass
class Box:
    """Boxes nest."""

    inside: list["Box"]


class Order(TypedDict):
    pen: Pen
    note: NotRequired[str]


CASES = [
    (int, ["3", 3.0], [3.5, "x", None]),
    (float, [1, "2.5"], ["x", []]),
    (bool, ["true", 0], ["maybe", 2]),
    (list[int], [[1, "2"]], [{}, "12", [None]]),
    (Sequence[str], [["a"]], ["a"]),
    (list, [[1, "a"]], [1]),
    (set[int], [[1, 1]], [["a"]]),
    (tuple[int, str], [[1, "a"]], [[1], [1, "a", 2]]),
    (tuple[int, ...], [[1, 2]], [["a"]]),
    (dict[str, Any], [{"a": [1]}], [[]]),
    (Mapping[int, float], [{"1": 2}], [{"a": 2}]),
    (dict[Colour, int], [{"red": 2}], [{"green": 2}]),
    (Literal["a"], ["a"], ["b"]),
    (Literal["a", 1, None], ["a", 1, None], ["b"]),
    (int | str | None, ["5", 5, None], [[]]),
    (list[int] | list[str], [["5"], [5]], [5]),
    (NewType("Id", int), [1], ["a"]),
    (Path, ["a/b"], [1]),
    (UUID, ["0" * 32], ["0"]),
    (date, ["2020-01-02"], ["January"]),
    (datetime, ["2020-01-02T03:04:05Z"], ["noon"]),
    (Colour, ["red"], ["RED"]),
    (Pen, [{"colour": "red", "more": 1}], [{}, {"colour": "green"}, []]),
    (Box, [{"inside": [{"inside": []}]}], [{"inside": [{}]}]),
    (list[Order], [[{"pen": {"colour": "blue", "width": "1"}}]], [[{"note": "a"}]]),
]


@pytest.mark.parametrize(("annotation", "good", "bad"), CASES)
def test_a_type_has_pydantics_schema_and_values(monkeypatch, annotation, good, bad):
    monkeypatch.delattr(pydantic_types, "adapt")
    ours, theirs = JsonType(annotation, ""), TypeAdapter(annotation)
    assert json.dumps(ours.schema) == json.dumps(tidy(theirs.json_schema(), order=list))
    for data in good:
        assert ours.load(data) == theirs.validate_json(json.dumps(data))
    for data in bad:
        with pytest.raises(Mismatch):
            ours.load(data)


def test_a_mismatch_names_its_place():
    with pytest.raises(Mismatch, match=r'^0: pen: colour: Input should be one of \["red", "blue"\]'):
        JsonType(list[Order], "").load([{"pen": {"colour": "green"}}])


def test_the_types_of_pydantic_1_are_left_to_it():
    class Book(v1.BaseModel):
        pages: int = v1.Field(gt=0)

    def shelve(books: list[Book], shelf: int = v1.Field(2, description="From 1.")): ...

    signature = tool(shelve).signature
    assert signature.schema["$defs"]["Book"]["required"] == ["pages"]
    assert signature.schema["properties"]["shelf"]["description"] == "From 1."
    assert plain(signature.load({"books": [{"pages": "3"}]})) == {"books": [{"pages": 3}], "shelf": 2}
    with pytest.raises(Mismatch, match=r"books: 0.pages: .*greater than 0"):
        signature.load({"books": [{"pages": 0}]})


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n  query (str): Words of\n    the title: any.\n  limit: At most.\n\nReturns:\n  limit: No.",
        "Parameters\n----------\nquery : str\n    Words of\n    the title: any.\nlimit\n    At most.\n",
        ":param str query: Words of\n    the title: any.\n:param limit: At most.\n:returns: Books.",
    ],
)
def test_arguments_are_described_in_any_usual_style(section):
    def find(query: str, limit: int): ...

    find.__doc__ = f"Find books.\n\nNote: by title.\n\n{section}"
    signature = tool(find).signature
    assert signature.description == "Find books.\n\nNote: by title."
    notes = [part["description"] for part in signature.schema["properties"].values()]
    assert notes == ["Words of the title: any.", "At most."]
