import pytest

from optimizer import UsageError
from optimizer.engine.program.targets import read_program
from optimizer.engine.runner import env_file


def read(folder, data):
    (folder / "p.py").write_text("from optimizer import Access\naccess = Access(env_file='.env')")
    if data is not None:
        (folder / ".env").write_bytes(data)
    return env_file.read(read_program(folder / "p.py"))


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_file_is_read_as_people_write_it(tmp_path, start, end):
    lines = ["NAME=Café # a remark", "# another", "", 'export SIGN="a', 'b"', "URL=db/${NAME}", "EMPTY="]
    found = read(tmp_path, (start + end.join(lines)).encode())
    assert found == {"NAME": "Café", "SIGN": "a\nb", "URL": "db/Café", "EMPTY": ""}


def test_keys_are_withheld_and_the_sandboxs_own_variables_are_ignored(tmp_path):
    data = b"APP_ANTHROPIC_API_KEY=x\nLLM=sk-proj-abc\nSEARCH_API_KEY=kept\nPATH=/x\nOPTIMIZE_HOME=/x\n"
    assert read(tmp_path, data) == {"APP_ANTHROPIC_API_KEY": None, "LLM": None, "SEARCH_API_KEY": "kept"}


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (None, r'names "\.env", but there is no file'),
        (b"A=1\n\nmy secret words\n", r"\.env, line 3: this is no NAME=value"),
        (b'A="secret\n', "line 1"),
        (b"A=1\nB=secr\xe9t\n", "line 2: this is not UTF-8"),
        ("A=secret".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_without_its_values(tmp_path, data, said):
    with pytest.raises(UsageError, match=said) as raised:
        read(tmp_path, data)
    assert "secret" not in str(raised.value).replace(str(tmp_path), "")
