import pytest

from optimizer.repair import BadCode, functions

TEXT = '''import os


class Cache:
    @property
    def size(self):
        """How many."""
        note = """a
b"""
        return len(self.items) - 1

    @size.setter
    def size(self, value):
        def inner():
            return value
        return inner
'''


@pytest.fixture
def size(tmp_path):
    (tmp_path / "cache.py").write_text(TEXT)
    return functions(tmp_path, "cache.py")[0]


def test_a_function_is_shown_at_the_margin_without_its_docstring(size, tmp_path):
    names = [function.name for function in functions(tmp_path, "cache.py")]
    assert names == ["Cache.size", "Cache.size#2", "Cache.size.inner"]
    assert size.code == '@property\ndef size(self):\n    note = """a\nb"""\n    return len(self.items) - 1\n'
    assert size.docstring == "How many."


@pytest.mark.parametrize(
    "code",
    [
        'def size(self):\n    note = """a\nb"""\n    return len(self.items)',
        '    @property\n    def size(self):\n        note = """a\nb"""\n        return len(self.items)\n',
        'class Cache:\n    def size(self):\n        """Mine."""\n        note = """a\nb"""\n'
        "        return len(self.items)\nprint(Cache())",
    ],
)
def test_only_the_function_changes_however_the_model_lays_it_out(size, tmp_path, code):
    size.replace(code)
    assert (tmp_path / "cache.py").read_text() == TEXT.replace(" - 1", "")


def test_an_import_that_the_new_code_needs_comes_with_it(size, tmp_path):
    size.replace("import math\nimport sys\n\ndef size(self):\n    return math.inf\n")
    assert (tmp_path / "cache.py").read_text().startswith("import os\nimport math\n\n\nclass")


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("def size(self):\n    return (", "not valid Python"),
        ("def size(self):\n    break", "not valid Python"),
        ("def length(self):\n    return 1", "does not define size"),
        ('def size(self):\n  note = "a\\nb"\n  return (len(self.items) - 1)  # Fixed.', "the same code"),
    ],
)
def test_code_that_is_broken_or_no_change_is_refused(size, tmp_path, code, reason):
    with pytest.raises(BadCode, match=reason):
        size.replace(code)
    assert (tmp_path / "cache.py").read_text() == TEXT


def test_a_line_is_replaced_once_under_its_own_indentation(size, tmp_path):
    size.line(10).replace("return len(self.items)\n")
    assert (tmp_path / "cache.py").read_text() == TEXT.replace(" - 1", "")
    (tmp_path / "cache.py").write_text(TEXT)
    with pytest.raises(BadCode, match="tried already"):
        size.line(10).replace("  return (len(self.items))")


@pytest.mark.parametrize(
    ("head", "encoding", "end"),
    [("", "utf-8", "\r\n"), ("", "utf-8-sig", "\n"), ("# coding: latin-1\n", "latin-1", "\n")],
)
def test_a_file_keeps_its_encoding_and_line_ends(tmp_path, head, encoding, end):
    def saved(value):
        return f"{head}def f():\n    return {value}\n\f\nNAME = 'é'\n".replace("\n", end).encode(encoding)

    (tmp_path / "old.py").write_bytes(saved(1))
    functions(tmp_path, "old.py")[0].replace("def f():\n    return 2\n")
    assert (tmp_path / "old.py").read_bytes() == saved(2)


def test_of_a_rewritten_file_only_the_changed_functions_are_taken_with_what_they_need(tmp_path):
    old = "import os\n\n\ndef kept():\n    return 1  # Why.\n\n\n"
    old += 'def side(x):\n    """Of a square."""\n    return x\n'
    (tmp_path / "shapes.py").write_text(old)
    source = functions(tmp_path, "shapes.py")[0].source
    with pytest.raises(BadCode, match="same code"):
        source.replace("def kept():\n    return (1)\n\nprint(kept())\n")
    helper = "def root(x):\n    return sqrt(x)\n"
    source.replace(
        f"from math import sqrt\n{helper}def kept(): return 1\ndef side(x):\n    return root(x)\nside(4)"
    )
    new = old.replace("os\n", "os\nfrom math import sqrt\n").replace("return x", "return root(x)")
    assert (tmp_path / "shapes.py").read_text() == new.replace("def side", f"{helper}\n\ndef side")
