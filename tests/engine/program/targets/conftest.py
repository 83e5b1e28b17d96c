import textwrap

import pytest

from optimizer.engine.program.targets import read_program

HEADER = "from optimizer import Access, llm, optimize\n"


@pytest.fixture
def program(tmp_path):
    """Writes a program, whose text starts on line 2, with other files beside it, and reads it."""

    def write(text, files=None, header=HEADER):
        for name, content in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(content).lstrip("\n"))
        (tmp_path / "program.py").write_text(header + textwrap.dedent(text).lstrip("\n"))
        return read_program(tmp_path / "program.py")

    return write
