"""A program's judges in its source: targets when one is aligned, and out of reach of every other search."""

import ast
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from optimizer.core.errors import UsageError
from optimizer.core.values import Access, Target, Values
from optimizer.engine.program.targets.python.imports import Local, Project, last_name
from optimizer.engine.program.targets.python.modules import Module, position
from optimizer.engine.program.targets.python.sites import Site
from optimizer.engine.program.targets.source import Source

RUBRIC, EXAMPLES = "judge.rubric", "judge.examples"
ROLE = "judge's rubric"
MOST_EXAMPLES = 8
_SETTINGS = ("binary", "limit")
_WRITE = 'Write `from optimizer_metrics import judge`, and then `metric = judge("what a good output is")`.'
_PROGRAM = """\
from optimizer_metrics.alignment import agrees as metric, verdict
from optimizer_metrics.judging import Judge

goal = "The text is a judge's rubric for what a good output is. The judge is to agree with people."
rubric = {rubric!r}
examples = {examples!r}


def main(task):
    return verdict(Judge(rubric, examples, **{settings!r}), task)
"""


class _Written(NamedTuple):
    module: Module
    node: ast.expr


@dataclass(frozen=True)
class _Use:
    """One mention of a judge: its call, or its bare name."""

    project: Project
    module: Module
    node: ast.expr

    @property
    def arguments(self) -> dict[str, ast.expr]:
        if not isinstance(self.node, ast.Call):
            return {}
        named = {keyword.arg or "**": keyword.value for keyword in self.node.keywords}
        is_scoring = len(self.node.args) > 1 or "rollout" in named  # As in judge(task, rollout, "...").
        return dict(zip(["rubric"], self.node.args[2 * is_scoring :], strict=False)) | named

    def literal(self, name: str) -> tuple[Any, _Written]:
        """An argument's value, and where to write another: in its variable, unless that has other readers."""
        given = _Written(self.module, self.arguments[name])
        written = _assigned(self.project, given) or given
        try:
            value = ast.literal_eval(written.node)
        except (ValueError, TypeError):
            raise self.module.error(
                given.node,
                f"the judge's {name} is read without running the program. Write it out as a literal, in the "
                "call or in a variable of its own.",
            ) from None
        variable = last_name(given.node)
        mentions = sum(last_name(node) == variable for other in self.project.modules for node in other.nodes)
        return value, given if variable == "goal" or mentions > 2 else written


def judge_of(source: Source) -> Source:
    """The program with its judge's rubric and examples as its only targets.

    A judge that goes by the goal has an empty rubric here, so every candidate writes one.
    """
    use = _aligned_use(source)
    folder = posixpath.dirname(source.entry)
    targets, sites = [], {}
    for argument, blank in (
        ("rubric", Target(RUBRIC, "text", "", "", 0, role=ROLE)),
        ("examples", Target(EXAMPLES, "examples", [], "", 0, high=MOST_EXAMPLES)),
    ):
        value, (module, node) = blank.value, (use.module, use.node)
        if argument in use.arguments:
            value, (module, node) = use.literal(argument)
            sites[blank.name] = Site.of(module, node)
        else:
            sites[blank.name] = _new_argument(use, argument)
        if type(value) is not type(blank.value):
            raise module.error(node, f"the judge's {argument} must be a {type(blank.value).__name__}.")
        file = posixpath.relpath(f"/{module.file}", f"/{folder}")
        targets.append(replace(blank, value=value, file=file, line=node.lineno))
    return replace(source, targets=tuple(targets), sites=sites, dspy_modules=())


def as_program(source: Source, start: Values) -> Source:
    """The judge of `source` as a program of its own, whose targets begin with these values.

    It takes the place of the program's own file, and runs none of the application's code.
    """
    judge, use = judge_of(source), _aligned_use(source)
    settings = {name: use.literal(name)[0] for name in _SETTINGS if name in use.arguments}
    text = _PROGRAM.format(rubric=start[RUBRIC], examples=start[EXAMPLES], settings=settings).encode()
    module = Module(source.entry, text)
    literals = [node.value for node in module.tree.body if isinstance(node, ast.Assign)][1:]
    file = posixpath.basename(source.entry)
    return Source(
        source.root,
        source.entry,
        {source.entry: text},
        tuple(replace(target, value=start[target.name], file=file) for target in judge.targets),
        Access(),
        frozenset(),
        has_main=True,
        sites={name: Site.of(module, node) for name, node in zip(judge.sites, literals, strict=True)},
        import_roots=source.import_roots,
        python=source.python,
        aligns=judge,
    )


def refuse_marked_judges(source: Source) -> None:
    """A search that may edit its grader wins by making it lenient."""
    for use in _uses(source, "judge", "prefer"):
        for module, node in _reached(use):
            for target in source.targets:
                if not target.inside and _holds(source, module, node, target):
                    raise use.module.error(
                        use.node,
                        f'the judge reads the target "{target.name}", so a search could rewrite its own '
                        "grader. Give the judge a text of its own, with no marker. `optimize align` tunes "
                        "that on people's labels.",
                    )


def _project(source: Source) -> Project:
    return Project(source.root, source.entry, source.import_roots)


def _uses(source: Source, *names: str) -> list[_Use]:
    if not any(name.encode() in data for name in names for data in source.modules.values()):
        return []
    project, found = _project(source), []
    for module in project.modules:
        for node in sorted(module.nodes, key=position):
            if not (isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)):
                continue
            dotted = project.resolve(module, node)
            if isinstance(dotted, str) and re.fullmatch(rf"optimizer_metrics\.({'|'.join(names)})", dotted):
                parent = module.parent[node]
                is_called = isinstance(parent, ast.Call) and parent.func is node
                found.append(_Use(project, module, cast(ast.expr, parent) if is_called else node))
    return found


def _aligned_use(source: Source) -> _Use:
    uses = _uses(source, "judge")
    if not uses:
        raise UsageError(f"{source.entry} names no judge whose rubric could be rewritten. {_WRITE}")
    chosen = uses if len(uses) == 1 else [use for use in uses if "examples" in use.arguments]
    if len(chosen) != 1:
        places = "; ".join(use.module.place(use.node) for use in uses)
        raise UsageError(
            f"{source.entry} has {len(uses)} judges ({places}), and a label says only whether an output is "
            'good. Give examples=[] to the one judge that is to learn that: judge("...", examples=[]).'
        )
    (use,) = chosen
    is_unpacked = any(isinstance(node, ast.Starred) for node in getattr(use.node, "args", ()))
    if is_unpacked or "**" in use.arguments or not (isinstance(use.node, ast.Call) or _is_a_metric(use)):
        raise use.module.error(use.node, f"the judge's arguments cannot be read from here. {_WRITE}")
    return use


def _is_a_metric(use: _Use) -> bool:
    """Whether a bare name stands where a configured judge could."""
    holders = ast.Tuple | ast.List | ast.Dict | ast.keyword
    match next(node for node in use.module.ancestors(use.node) if not isinstance(node, holders)):
        case ast.Assign([ast.Name("metric")]) | ast.AnnAssign(ast.Name("metric")):
            return True
        case ast.Call(function):
            return use.project.resolve(use.module, function) == "optimizer_metrics.combine"
    return False


def _new_argument(use: _Use, name: str) -> Site:
    module, node = use.module, use.node
    site = Site(*module.span(node), module.encoding, module.newline(node.lineno), module.indent(node.lineno))
    if isinstance(node, ast.Call) and (given := [*node.args, *(keyword.value for keyword in node.keywords)]):
        last = max(module.span(argument)[1] for argument in given)
        # The last argument may stand in brackets of its own.
        rest = re.sub(rb"#.*", lambda comment: b" " * len(comment[0]), module.data[last : site.end - 1])
        at = last + rest.rfind(b")") + 1
        return replace(site, start=at, end=at, before=f", {name}=")
    # The mention is written anew, in three edits: up to the rubric, the examples, and the closing bracket.
    at = site.end - 1
    if name == "examples":
        return replace(site, start=at, end=at, before=", examples=")
    function = module.text(node.func if isinstance(node, ast.Call) else node)
    return replace(site, end=at, before=f"{function}(", needs=((at, site.end, b")"),))


def _assigned(project: Project, name: _Written) -> _Written | None:
    """What the variable that it names was given."""
    found = project.origin(*name)
    value = found.module.assigned(found.node) if isinstance(found, Local) else None
    return _Written(found.module, value) if isinstance(found, Local) and value else None


def _reached(use: _Use) -> Iterator[_Written]:
    """The literals of which its settings are made, through any variables."""
    given = use.arguments
    found = [_Written(use.module, given[name]) for name in given if name not in ("task", "rollout")]
    for module, expression in found:
        for node in ast.walk(expression):
            if isinstance(node, ast.Constant | ast.JoinedStr | ast.List):
                yield _Written(module, node)
            elif isinstance(node, ast.Name | ast.Attribute):
                value = _assigned(use.project, _Written(module, node))
                if value and value not in found:
                    found.append(value)


def _holds(source: Source, module: Module, node: ast.expr, target: Target) -> bool:
    """Whether the literal is the target, or names the file that is."""
    file = source.file_of(target)
    if file == module.file:
        start, end = module.span(node)
        return start <= source.sites[target.name].start < end
    names_file = isinstance(node, ast.Constant) and posixpath.basename(str(node.value))
    return target.in_file and target.key is None and names_file == posixpath.basename(file)
