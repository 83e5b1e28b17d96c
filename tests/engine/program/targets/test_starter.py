from optimizer.engine.cli.project import init_command
from optimizer.engine.program.targets import read_program
from optimizer.engine.program.targets.starter import starter

FILES = {
    "pyproject.toml": '[project]\ndescription = "For better prompts"\n[tool.a]\nprompt = "Say it all."',
    ".gitignore": "scratch/",
    "README.md": "You are welcome to help.",
    "AGENTS.md": "Run the tests first.",
    "scratch/prompt.md": "An old draft of it.",
    "tests/prompt.md": "Only for the tests.",
    "templates/page.html.j2": "<p>Hello there, {{ name }}</p>",
    "templates/ask.j2": "You are a guide to {{ city }}.",
    "prompts/问.txt": "请简短地回答问题。",
    "newer.py": "type Prompt = = int",
    "prompts/broken.yaml": "a: [",
    "config.json": '{"bots": [{"system": "Be kind to \\"all\\".\\nimport os", "title": "The kind one"}]}',
    "app.py": (
        '"""You are reading the docs."""\n'
        'agent = Agent(name="The first agent", instructions="Plan, then act.")\n'
        'USER_PROMPT = f"Answer {x} in full."\n'
        'ERROR = "It did not work."\n'
        "def ask():\n"
        '    return create(system="Stay on the topic.")\n'
    ),
}


def test_the_starter_marks_what_looks_like_a_prompt(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    found = starter(tmp_path)
    (tmp_path / "evals").mkdir()
    (tmp_path / found.path).write_text(found.text)
    assert {(target.file, target.key) for target in read_program(tmp_path / found.path).targets} == {
        ("../app.py", "agent.instructions"),
        ("../app.py", "USER_PROMPT"),
        ("../app.py", "ask.system"),
        ("../config.json", "bots.0.system"),
        ("../pyproject.toml", "tool.a.prompt"),
        ("../prompts/问.txt", None),
        ("../templates/ask.j2", None),
    }
    assert "newer.py, line 1: syntax error" in found.notices[0]


def test_among_many_texts_that_look_like_prompts_none_is_marked(tmp_path):
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "app.py").write_text("".join(f'PROMPT_{n} = "Do job number {n}."\n' for n in range(11)))
    found = starter(tmp_path)
    assert found.marked == 0 and '\n# optimize(File("../app.py", key="PROMPT_10"))' in found.text


def test_in_a_project_init_writes_one_file_unless_the_examples_are_asked_for(tmp_path):
    (tmp_path / "pyproject.toml").touch()
    init_command(tmp_path)
    assert {path.name for path in tmp_path.rglob("*")} == {"pyproject.toml", "evals", "optimize_prompts.py"}
    init_command(tmp_path, examples=True)
    assert (tmp_path / "programs/median.py").is_file()


def test_a_folder_that_is_no_project_gets_no_starter(tmp_path):
    assert starter(tmp_path) is None
    (tmp_path / "requirements.txt").touch()
    assert starter(tmp_path).path == "optimize_prompts.py"
