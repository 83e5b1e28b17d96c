"""In these sections a Python block with `main` is program.py, and the blocks after it are run against it."""

import re
import shlex

import pytest

from tests import manual


@pytest.mark.parametrize("heading", ["Ask first", "Pause for a week"])
def test_the_examples_do_what_the_page_shows(agent, heading, monkeypatch):
    monkeypatch.chdir(agent.folder)
    blocks = manual.blocks("agent.md", heading)
    assert {language for language, _ in blocks} == {"python", "console"}
    for language, text in blocks:
        if language == "console":
            for line, shown in re.findall(r"^\$ optimize (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
                command, echo, _ = line.partition("; echo $?")
                ran = agent.command(*shlex.split(command))
                assert ran.stdout + (f"{ran.returncode}\n" if echo else "") == shown, ran.stderr
                assert echo or ran.returncode == 0
        elif "def main(" in text:
            agent.program.write_text(text)
        else:
            exec(text, {})
