"""Reads the manual, so that tests can run what it shows."""

import re

from tests.paths import ROOT


def section(page, heading=None):
    text = (ROOT / "docs" / page).read_text()
    if heading is None:
        return text
    [found] = re.findall(rf"^## {re.escape(heading)}\n(.*?)(?=^## |\Z)", text, re.DOTALL | re.MULTILINE)
    return found


def blocks(page, heading=None):
    """Each fenced block, as its language and its text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", section(page, heading), re.DOTALL | re.MULTILINE)


def code(page, heading=None, language="python"):
    return [text for written_in, text in blocks(page, heading) if written_in == language]
