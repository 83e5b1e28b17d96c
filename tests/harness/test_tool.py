import asyncio
import enum
import functools
import threading
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from optimizer import UsageError, interrupt, tool
from optimizer.harness.calls.recorder import Unhandled
from optimizer.harness.calls.recording import collect
from optimizer.harness.schemas import Mismatch


class Colour(enum.Enum):
    RED = "red"


class Book(BaseModel):
    title: str


@dataclass
class Shelf:
    books: list[Book]


def invoke(fn, **arguments):
    made = tool(fn)
    return made.run(made.signature.load(arguments))


def visible(fn):
    return list(tool(fn).signature.schema["properties"])


def test_the_schema_comes_from_the_signature_and_docstring():
    def find(query: str, limit: "int" = 5, order: Literal["new", "old"] = "new"):
        """Find books.

        Args:
            query: Words of the title.
        """

    assert tool(find).description == "Find books."
    assert tool(find).signature.schema == {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "Words of the title."},
            "limit": {"type": "integer", "default": 5},
            "order": {"type": "string", "enum": ["new", "old"], "default": "new"},
        },
        "required": ["query"],
        "additionalProperties": False,
    }


def test_arguments_arrive_as_their_types():
    def take(shelf: Shelf, colour: Colour, day: date, path: Path, pair: tuple[int, float], book: Book):
        return shelf, colour, day, path, pair, book

    shelf = {"books": [{"title": "A"}]}
    got = invoke(
        take, shelf=shelf, colour="red", day="2020-01-02", path="a", pair=["1", 2], book='{"title": "B"}'
    )
    assert got == (
        Shelf([Book(title="A")]),
        Colour.RED,
        date(2020, 1, 2),
        Path("a"),
        (1, 2.0),
        Book(title="B"),
    )
    assert tool(take).signature.schema["$defs"]["Book"]["properties"] == {"title": {"type": "string"}}


def test_every_wrong_argument_is_named():
    def pay(amount: Annotated[int, Field(gt=0)], to: str): ...

    with pytest.raises(Mismatch, match=r"to is missing; amount: .*greater than 0; there is no argument why"):
        invoke(pay, amount=-1, why="because")


def test_a_pydantic_field_may_be_the_default():
    def page(number: int = Field(1, description="From 1.")):
        return number

    assert (invoke(page), invoke(page, number=3)) == (1, 3)


def send(account: threading.Thread, text: str, /, *, urgent: bool = False, **headers):
    """Send a note."""
    return account, text, urgent, headers


@pytest.mark.parametrize(
    "locked",
    [
        tool(send).partial(account="mine").partial(urgent=True),
        functools.partial(send, "mine", urgent=True),
        functools.partial(tool(send).partial(account="mine"), urgent=True),
    ],
)
def test_bound_arguments_are_hidden_even_from_kwargs(locked):
    assert (tool(locked).name, tool(locked).description, visible(locked)) == (
        "send",
        "Send a note.",
        ["text"],
    )
    assert invoke(locked, text="Hi", cc="you") == ("mine", "Hi", True, {"cc": "you"})
    with pytest.raises(Mismatch, match="no argument urgent"):
        invoke(locked, text="Hi", urgent=False)


def test_mistakes_in_making_a_tool_are_explained():
    with pytest.raises(UsageError, match=r'argument "account".*partial'):
        visible(send)
    with pytest.raises(UsageError, match='no argument "dri" to lock'):
        tool(lambda dir: dir).partial(dri=".")
    with pytest.raises(UsageError, match="locked already"):
        tool(send).partial(urgent=True).partial(urgent=False)


def test_methods_and_callable_objects_are_tools():
    class Counter:
        total = 10

        def add(self, amount: int):
            return self.total + amount

        @tool(description="Take away.")
        def remove(self, amount: int):
            return self.total - amount

        def __call__(self, amount: int):
            return self.total * amount

    counter = Counter()
    assert [invoke(each, amount=2) for each in (counter.add, counter.remove, counter)] == [12, 8, 20]


def test_a_direct_call_keeps_locks_and_approval_and_is_recorded():
    @tool
    def pay(to: str, amount: int):
        interrupt("pay", "Pay?")
        return to, amount

    @tool
    async def ask():
        await asyncio.sleep(0)
        return interrupt("ask", "Go on?") or "went on"

    with collect() as collected:
        assert pay.partial(to="Ada").preapprove()(5) == ("Ada", 5)
    assert (collected.steps[0].name, collected.steps[0].input) == ("pay", {"amount": 5})
    assert asyncio.run(ask.preapprove()()) == "went on"
    with pytest.raises(TypeError, match="locked"):
        pay.partial(to="Ada")(amount=5, to="Eve")
    with pytest.raises(Unhandled):
        pay("Ada", 5)
