"""What the stand-ins' models answer."""

from tests import quiz
from tests.engine.models.providers.wire import Call

BOXES = {"first": "second", "second": "gold"}
FOUND = "The last box holds gold."


def look(box: str) -> str:
    """See what is in a box."""
    return BOXES[box]


def treasure_hunt(seen):
    """With tools, it opens one box and then the one named in it. Without, it knows one city."""
    if not seen.tools:
        return '{"name": "Oslo"}' if "JSON" in seen.text else "The city is Oslo, of course."
    if len(seen.results) < len(BOXES):
        return Call("look", {"box": seen.results[-1] if seen.results else "first"})
    return f"The last box holds {seen.results[-1]}."


def failing(fault, times=None):
    """The treasure hunt, after `times` faults. It fails for ever by default."""
    failures = []

    def mind(seen):
        if times is None or len(failures) < times:
            failures.append(fault)
            raise fault
        return treasure_hunt(seen)

    return mind


def quizzed(seen):
    return quiz.model({"messages": [{"content": text} for text in seen.texts]})
