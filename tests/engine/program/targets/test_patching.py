import os
import subprocess

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from optimizer import OptimizerError, UsageError
from optimizer.engine.program.targets import apply, read_program

AWKWARD = [
    *"\"'\\{}\n\r\t\f\0 #N€é\u2028\ud800\u202e😀",
    '"""',
    "'''",
    "\\N{",
    "\r\n",
    "{{",
    "{q}",
    "{evil()}",
]
TEXT = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=4), max_size=12).map("".join)
PLAIN = [
    '"a"', "'a'", '"""a\nb"""', "'''a'''", r'r"a\d"', r"R'''a\'''b'''", 'u"é"', '"a" \'b\'',
    '"a"  # one\n  r"#b"  # "two"\n  "c"', '"a\\\nb"', '"a" \\\n "b"',
]  # fmt: skip
FORMATTED = [
    'f"a {q}"', "F'{q!r:>{w}} \\N{BULLET} {{'", 'rf"\\d{q}\\{w}"', '''f"""{d["k"]}\n{w:#x}"""''',
    """f"{d['k']}" '{' f'{d["k"]}'""", 'f"{q = }"  # note\n "b"', 'f"""{(w\n+ 1)}"""', 'f"{w:\\t>4}"',
    'f"none"',
    """f'''{d[\"\"\"k\"\"\"]}''' f\"\"\"{d['''k''']}\"\"\"""",
]  # fmt: skip
FILES = [
    ("utf-8", "", "\n"),
    ("utf-8", "\ufeff", "\r\n"),
    ("utf-8", "", "\r"),
    ("latin-1", "# coding: latin-1\n", "\n"),
    ("cp1252", "#!python\n# -*- coding: cp1252 -*-\n", "\r\n"),
]
BEFORE = (
    "from optimizer import optimize\n\f\nq, w, d = 'Q', 5, {'k': 'K'}\nif True:\n\té = 'ü'; x = optimize("
)
AFTER = ")  # ñ\ny = 1"


def write(path, literal, file):
    encoding, head, newline = file
    before, literal, after = (
        each.replace("\n", newline).encode(encoding) for each in (head + BEFORE, literal, AFTER)
    )
    path.write_bytes(before + literal + after)
    return before, after


def run(data):
    names = {}
    exec(compile(data, "program.py", "exec"), names)
    return names


def check_the_rest(data, before, after, literal, newline):
    assert data.startswith(before) and data.endswith(after)
    assert not {*b"\r\n"} & {*data.replace(newline.encode(), b"")}
    for comment in (b"# one", b'# "two"', b"# note"):
        assert comment in data or comment.decode() not in literal


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("literals") / "program.py"


@pytest.mark.parametrize("literal", PLAIN)
@given(text=TEXT, file=st.sampled_from(FILES))
@example(text='a\n""""" \n""', file=FILES[0])
def test_any_text_reads_back_and_no_other_byte_changes(path, literal, text, file):
    before, after = write(path, literal, file)
    baseline = read_program(path).baseline
    assert baseline["x"] == run(path.read_bytes())["x"]
    apply(path, baseline, {"x": text})
    assert run(path.read_bytes())["x"] == text
    assert read_program(path).baseline == {"x": text}
    check_the_rest(path.read_bytes(), before, after, literal, file[2])


@pytest.mark.parametrize("literal", FORMATTED)
@given(texts=st.lists(TEXT, min_size=4, max_size=4), file=st.sampled_from(FILES))
def test_an_f_string_keeps_its_fields_around_any_text(path, literal, texts, file):
    before, after = write(path, literal, file)
    source = read_program(path)
    shown = {
        "{q}": "Q", "{w}": "5", "{q!r:>{w}}": "  'Q'", "{d['k']}": "K", '{d["k"]}': "K", "{w:#x}": "0x5",
        "{q = }": "q = 'Q'", "{(w\n+ 1)}": "6", "{w:\\t>4}": "\t\t\t5", '{d["""k"""]}': "K",
        "{d['''k''']}": "K",
    }  # fmt: skip
    pairs = list(zip(texts, [*reversed(source.targets[0].placeholders), ""], strict=False))
    value = "".join(text.replace("{", "{{").replace("}", "}}") + field for text, field in pairs)
    apply(path, source.baseline, {"x": value})
    assert run(path.read_bytes())["x"] == "".join(text + shown.get(field, "") for text, field in pairs)
    assert read_program(path).baseline == {"x": value}
    check_the_rest(path.read_bytes(), before, after, literal, file[2])


@given(data=st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
))  # fmt: skip
def test_examples_of_any_json_read_back(path, data):
    write(path, "[], examples=2", FILES[3])
    value = [{"input": data, "output": "a"}]
    apply(path, {"x": []}, {"x": value})
    assert run(path.read_bytes())["x"] == read_program(path).baseline["x"] == value


def test_a_proposal_never_becomes_code(program):
    source = program('q = 1\nx = optimize(f"{q}")')
    assert run(source.patch({"x": '{q} {1 / 0} {q.real} }"); 1 / 0 #'})["program.py"])["x"] == (
        '1 {1 / 0} {q.real} }"); 1 / 0 #'
    )


def test_new_values_are_written_as_a_person_would(program):
    text = """
        a = optimize('x')
        b = optimize("x")
        c = optimize(-0.5, low=-1, high=1)
        d = optimize(False)
        e = optimize([], examples=1)
        f = optimize("kept"  'as is')
    """
    source = program(text)
    values = {
        "a": "é",
        "b": 'Say "hi".\nThen stop.',
        "c": 0.25,
        "d": True,
        "e": [{"input": "i", "output": 1}],
    }
    assert source.patch(source.baseline) == {}
    assert source.patch(source.baseline | values)["program.py"].decode().splitlines()[1:] == [
        "a = optimize('é')",
        'b = optimize("""Say "hi".',
        'Then stop.""")',
        "c = optimize(0.25, low=-1, high=1)",
        "d = optimize(True)",
        "e = optimize([",
        '    {"input": "i", "output": 1},',
        "], examples=1)",
        "f = optimize(\"kept\"  'as is')",
    ]


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("folder", ["", "a b", 'é"'])
def test_git_applies_the_diff_to_the_same_bytes(tmp_path, file, folder):
    path = tmp_path / folder / "program.py"
    path.parent.mkdir(exist_ok=True)
    write(path, '"a"', file)
    source, values = read_program(path), {"x": "-- b\n++ é"}
    env = {"PATH": os.environ["PATH"], "GIT_CEILING_DIRECTORIES": str(tmp_path.parent)}
    subprocess.run(
        ["git", "apply"], input=source.diff(values, folder).encode(), cwd=tmp_path, env=env, check=True
    )
    assert path.read_bytes() == source.patch(values)["program.py"]


@pytest.fixture
def two_files(program, tmp_path):
    other = 'from optimizer import optimize\nb = optimize("b")\n'
    source = program('import other\na = optimize("a")\nc = optimize("c")\n', {"other.py": other})
    return tmp_path / "program.py", source.baseline, source.baseline | {"a": "A", "other.b": "B"}


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def test_apply_keeps_other_edits_and_is_a_no_op_the_second_time(two_files, tmp_path):
    path, baseline, winner = two_files
    path.write_text("# New.\n" + path.read_text().replace('"c"', '"edited"'))
    assert apply(path, baseline, winner) == [path, tmp_path / "other.py"]
    assert read_program(path).baseline == winner | {"c": "edited"}
    assert path.read_text().startswith("# New.\n")
    assert apply(path, baseline, winner) == []


@pytest.mark.parametrize(
    ("edit", "message"),
    [('b = optimize("mine")', 'other.py, line 2: "other.b" was edited'), ("", "no longer there")],
)
def test_apply_writes_nothing_if_one_literal_changed(two_files, tmp_path, edit, message):
    (tmp_path / "other.py").write_text("from optimizer import optimize\n" + edit)
    before = contents(tmp_path)
    with pytest.raises(UsageError, match=message):
        apply(*two_files)
    assert contents(tmp_path) == before


def test_apply_keeps_modes_and_links(two_files, tmp_path):
    two_files[0].chmod(0o751)
    (tmp_path / "other.py").rename(tmp_path / "real.py")
    (tmp_path / "other.py").symlink_to("real.py")
    apply(*two_files)
    assert two_files[0].stat().st_mode & 0o777 == 0o751
    assert (tmp_path / "other.py").is_symlink()
    assert '"B"' in (tmp_path / "real.py").read_text()


@pytest.mark.parametrize("failing", ["fsync", "replace"])
def test_a_failed_write_leaves_every_file_as_it_was(two_files, tmp_path, monkeypatch, failing):
    real, calls = getattr(os, failing), []

    def second_fails(*args):
        calls.append(args)
        if len(calls) == 2:
            raise OSError(28, "No space left on device")
        real(*args)

    before = contents(tmp_path)
    monkeypatch.setattr(os, failing, second_fails)
    with pytest.raises(OptimizerError, match=r"No space left.*Nothing was changed"):
        apply(*two_files)
    assert contents(tmp_path) == before
