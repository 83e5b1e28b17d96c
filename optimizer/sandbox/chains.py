"""An exception, and those that led to it."""

_LONGEST = 20


def chain(error: BaseException) -> list[BaseException]:
    found = [error]
    for link in found:
        grouped = getattr(link, "exceptions", ())  # Before Python 3.11, a group is a library's class.
        causes = [link.__cause__ or link.__context__, *(grouped if isinstance(grouped, tuple | list) else ())]
        fresh = [cause for cause in causes if isinstance(cause, BaseException) and cause not in found]
        found += fresh[: _LONGEST - len(found)]
    return found
