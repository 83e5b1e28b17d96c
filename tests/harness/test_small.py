import json
from typing import Literal

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from optimizer import llm, tool
from optimizer.harness.protocols.grammar import Grammar
from optimizer.harness.schemas import JsonType
from optimizer.testing import Reply
from optimizer.tools import edit, read, read_function, run_tests, write, write_function

TOKEN = regex.compile(r'"(?:[^"\\]|\\.)*"|\[(?:[^\]\\]|\\.)*\]|\{[\d,]+\}|[a-z]\w*|\S')


def allows(grammar, text):
    """Whether GBNF accepts `text`, by translation to a recursive regular expression."""

    def translate(token):
        if token[0] == '"':
            return f"(?:{regex.escape(json.loads(token.replace(chr(92) + 'x', chr(92) + 'u00')))})"
        return f"(?&{token})" if token[0].isalpha() else "(?:" if token == "(" else token

    rules = (line.split(" ::= ") for line in grammar.split("\n") if line)
    defined = "".join(f"(?P<{name}>{''.join(map(translate, TOKEN.findall(body)))})" for name, body in rules)
    return bool(regex.fullmatch(f"(?(DEFINE){defined})(?&root)", text))


def act(*actions):
    return "Thought: Next." + "".join(f"\nAction: {each}" for each in actions)


def writing(path, text="x = 2\n", change="Change: Mend it.\nWhole new file:\n"):
    return f'write(path="{path}")\n{change}```python\n{text}```'


DONE = 'done(answer="Finished.")'
READ = 'read(path="code.py")'
TEST = "run_tests()"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "code.py").write_text("x = 1\n")
    (tmp_path / "test_code.py").write_text("def test_it(): ...\n")
    return tmp_path


@pytest.fixture
def after(scripted, folder):
    """Plays some actions, each of which must be allowed, and gives a test of what may come next."""

    def play(*actions, tools=(read, write, run_tests), **options):
        replies = [*map(act, actions), act(DONE)]
        requests = scripted(*replies)
        locked = [each.partial(dir=folder).preapprove() if tool(each).role else each for each in tools]
        assert llm("Go", tools=locked, protocol="small", **options) == "Finished."
        for request, reply in zip(requests, replies, strict=True):
            assert allows(request["grammar"], reply), reply
        return lambda *actions: allows(requests[-1]["grammar"], act(*actions))

    return play


def test_only_files_that_exist_can_be_read_and_only_once(after):
    may = after(READ)
    assert may('read(path="test_code.py")')
    assert not may('read(path="invented.py")') and not may(READ)


def test_a_file_is_read_before_it_is_written(after):
    assert not after()(writing("code.py")) and not after()(writing("code.py", change=""))
    assert after(READ)(writing("code.py"))


def test_read_only_files_and_the_tests_to_pass_are_not_offered_to_write(after, folder):
    look, change = 'read(path="test_code.py")', writing("test_code.py")
    assert not after(look)(change)
    assert after(look, tools=[read, write])(change)
    assert after(look, tools=[read, write.partial(readonly=()), run_tests])(change)
    (folder / "code.py").chmod(0o444)
    assert not after(READ)(writing("code.py"))


def test_a_rewrite_says_what_it_changes(after):
    assert not after(READ)(writing("code.py", change=""))


def test_an_action_may_end_with_the_line_break_that_its_last_token_holds(after):
    assert after(READ)(writing("code.py") + "\n\n") and after()(TEST + "\n")


def test_no_text_begins_with_the_bracket_that_was_meant_to_end_the_call(after):
    def note(text: str | None) -> None: ...

    may = after(tools=[greet, note])
    assert may('note(text="a")') and not may('note(text=") a")') and not may('greet(name=") Ada")')
    assert may('done(answer="")') and may('done(answer="a) b")') and not may('done(answer=") b")')


def test_a_thought_is_one_sentence(scripted, folder):
    (folder / "MANIFEST.in").touch()
    requests = scripted(act(DONE))
    llm("Go", tools=[read.partial(dir=folder).preapprove()], protocol="small")
    thoughts = dict.fromkeys(["In code.py it is 2.5.", "See MANIFEST.in.", "See new.py"], True)
    thoughts |= dict.fromkeys(
        ["It fails.so read it.", "It fails.2 more do.", "It fails.pytest says so"], False
    )
    thoughts |= dict.fromkeys(
        ["It fails.instead read it.", "It fails.in the end", "See MANIFEST.instead"], False
    )
    assert {
        each: allows(requests[0]["grammar"], f"Thought: {each}\nAction: {DONE}") for each in thoughts
    } == thoughts


def test_a_block_reaches_the_file_as_written(after, folder):
    text = 'x = "a\\n"  # `quoted`\n\nAction: done(answer="no")\n'
    after(READ, writing("code.py", text))
    assert (folder / "code.py").read_text() == text


def test_a_longer_fence_holds_a_fence(after, folder):
    after('write(path="docs/a.md")\n````\n```sh\nls\n```\n````', tools=[write])
    assert (folder / "docs/a.md").read_text() == "```sh\nls\n```\n"


def test_a_new_file_can_be_written_at_once_if_a_prompt_names_it(after):
    may = after(system="Put notes on code.py in docs/notes.md, e.g. with os.getcwd().")
    assert may(writing("docs/notes.md", change=""))
    assert not any(may(writing(each, change="")) for each in ("code.py", "notes.md", "e.g", "other.md"))


def test_tests_run_again_only_after_a_change(after):
    assert not after(TEST, READ)(TEST)
    assert not after(TEST, READ, writing("code.py", "x = 1\n"))(TEST)
    assert after(TEST, READ, writing("code.py"))(TEST)


def test_a_file_is_not_written_twice_without_news(after):
    assert not after(READ, writing("code.py"))(writing("code.py"))
    assert after(READ, writing("code.py", "x = 3\n"), TEST)(writing("code.py"))


def test_a_file_seen_only_in_part_can_be_edited_but_not_replaced(after, folder):
    (folder / "code.py").write_text("x = 1\n" + "#\n" * 500)
    change = 'edit(path="code.py")\nold:\n```\nx = 1\n```\nnew:\n```\nx = 2\n```'
    assert not after(READ, change, tools=[read, write, edit], max_output=100)(writing("code.py"))
    assert (folder / "code.py").read_text().startswith("x = 2\n#")


def greet(name: str, mood: Literal["warm", "dry"] = "warm") -> str:
    """Greet someone."""
    return f"Hello, {name}!"


def research(topic: str) -> str:
    return f"All about {topic}."


def test_any_tool_is_held_to_its_schema(after):
    may = after(tools=[greet])
    assert may('greet(name="Ada")') and may('greet(name="Ada", mood="dry")')
    assert not any(map(may, ["greet()", "greet(name=1)", 'greet(name="Ada", mood="odd")', "wave()"]))


def test_a_tool_that_only_repeats_itself_is_withdrawn(after):
    same = 'greet(name="Ada")'
    assert not after(same, same, tools=[greet, research])(same)
    assert after(same, 'greet(name="Bo")', tools=[greet])('greet(name="Cy")')


def test_two_tools_can_be_called_in_one_step(scripted):
    both = act('greet(name="Ada")', 'research(topic="tea")')
    requests = scripted(both, act('done(answer="One\\nTwo")'))
    assert llm("Go", tools=[greet, research], protocol="small") == "One\nTwo"
    assert allows(requests[0]["grammar"], both)
    told = "Result of greet:\nHello, Ada!\n\nResult of research:\nAll about tea."
    assert requests[1]["messages"][-2:] == [
        {"role": "assistant", "content": both},
        {"role": "user", "content": told},
    ]


def test_with_no_steps_left_only_done_is_offered(after):
    may = after(READ, max_steps=1)
    assert not may(TEST) and not may(writing("code.py"))


def test_each_request_extends_the_last_so_that_the_engine_can_reuse_it(scripted, folder):
    requests = scripted(act(READ), act(writing("new.py")), act(DONE))
    llm("Go", tools=[each.partial(dir=folder).preapprove() for each in (read, write)], protocol="small")
    assert requests[0]["messages"][1]["content"] == "Go\n\nFiles: code.py, test_code.py"
    assert requests[2]["messages"][:4] == requests[1]["messages"]


def test_a_block_that_was_cut_off_is_not_written_or_sent_back(scripted, folder):
    cut = Reply(act('write(path="code.py")\n```\nHALF'), finish_reason="length")
    requests = scripted(cut, act(DONE))
    llm("Go", tools=[write.partial(dir=folder).preapprove()], protocol="small")
    assert (folder / "code.py").read_text() == "x = 1\n"
    assert "HALF" not in json.dumps(requests) and "cut off" in requests[1]["messages"][-1]["content"]


class Tree(BaseModel):
    label: Literal['a"b', "c\\d"]
    weight: float | None = None
    span: tuple[int, bool] = (0, False)
    notes: dict[str, list[str]] = {}
    children: list["Tree"] = []


def test_done_gives_a_value_of_the_type_asked_for(scripted):
    reply = act('done(answer={"label": "a\\"b", "children": [{"label": "c\\\\d"}]})')
    requests = scripted(reply)
    tree = llm("Go", tools=[greet], protocol="small", returns=Tree)
    assert tree == Tree(label='a"b', children=[Tree(label="c\\d")])
    assert allows(requests[0]["grammar"], reply) and not allows(requests[0]["grammar"], act(DONE))


def trees(children):
    return st.builds(
        Tree,
        weight=st.none() | st.floats(-1e6, 1e6).map(lambda each: round(each, 6)),
        span=st.tuples(st.integers(-(10**9), 10**9), st.booleans()),
        notes=st.dictionaries(st.text(max_size=5), st.lists(st.text(max_size=5), max_size=2), max_size=2),
        children=children,
    )


@settings(max_examples=12)
@given(trees(st.lists(trees(st.just([])), max_size=2)))
def test_a_grammar_accepts_every_value_of_its_type(tree):
    grammar, schema = Grammar(), JsonType(Tree, "").schema
    text = grammar.text(grammar.value(schema, schema))
    written = json.dumps(tree.model_dump(), ensure_ascii=False)
    assert allows(text, written) and not allows(text, written.replace('"label"', '"name"', 1))


def test_one_function_of_a_file_can_be_written_alone(after, folder):
    code = 'def half(x):\n    """Half of x."""\n    return x * 2\n\n\ndef other():\n    return 1\n'
    (folder / "code.py").write_text(code)
    after(READ, writing("code.py", "def half(x):\n    return x / 2\n", "Change: Divide.\nNew function:\n"))
    assert (folder / "code.py").read_text() == code.replace("*", "/")


def test_a_function_is_read_and_changed_by_its_own_tools(after, folder):
    (folder / "code.py").write_text('def half(x):\n  """Half of x."""\n  return x * 2\n')
    reading = 'read_function(path="code.py", name="half")'
    change = 'write_function(path="code.py", name="half")\n```\ndef half(x):\n  return x / 2\n```'
    after(reading, change, tools=[read_function, write_function])
    assert (folder / "code.py").read_text() == 'def half(x):\n  """Half of x."""\n  return x / 2\n'


def test_the_wording_of_a_prompt_changes_nothing_but_the_prompt(scripted, folder):
    tools = [tool.partial(dir=folder).preapprove() for tool in (read, write, run_tests)]
    sent = []
    for prompt in ("Fix the bug.", "Describe the code."):
        requests = scripted(act(READ), act(DONE))
        llm(prompt, tools=tools, protocol="small")
        sent.append([json.dumps(request | {"model": ""}).replace(prompt, "") for request in requests])
    assert sent[0] == sent[1]
