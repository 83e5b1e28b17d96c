"""The small-model protocol: a thought and an action in plain text, under a grammar rebuilt for every step.

    Thought: The loop stops one item early.
    Action: write(path="walk.py")
    Change: Go on to the last item.
    New function:
    ```python
    ...
    ```

A model of a few billion parameters garbles code that is escaped as JSON, invents file names and repeats
itself. So long text is a fenced block, and the grammar allows only what `offers` finds sensible now.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from optimizer.harness.history import CHARACTERS_PER_TOKEN, Message, Result, ToolCall, Turn, spoken
from optimizer.harness.protocols import actions, replies
from optimizer.harness.protocols.base import CUT_OFF, Ask, Chat, answer_text
from optimizer.harness.protocols.grammar import Grammar, either, literal, type_name
from optimizer.harness.protocols.memory import Memory, file_of
from optimizer.harness.protocols.offers import RANGE, Folders, Offer, offers
from optimizer.harness.tool import Tool, ToolError

_LONGEST_THOUGHT = 200
_MOST_ACTIONS = 4
_TEMPERATURE = 0.3
_TEMPERATURE_WHEN_STUCK = 0.9
_REPLY_TOKENS = 640

_ACTION = re.compile(r"^Action: *([\w-]+) *(\(?)", re.MULTILINE)
_KEYWORD = re.compile(r"\s*,?\s*(?:(\w+) *= *|(\)))")
_BLOCK = re.compile(
    r"[ \t]*\n+((?:[\w ]+:[^\n]*\n+){0,2})(`{3,})[^\n`]*\n(.*?)^\2[ \t]*$", re.DOTALL | re.MULTILINE
)
_FILE_ENDING = re.compile(r"\w(?:\.[a-z][a-z0-9]*)+")
_FORM = 'Reply with a "Thought:" line, then "Action:" and a call with named arguments, as in f(x="text").'


class SmallProtocol(Chat):
    streams = False

    def __init__(self, tools: Mapping[str, Tool[Any]]) -> None:
        super().__init__(tools)
        self._folders = Folders(tools)
        self._done = self._free_name("done")
        self._listing: str | None = None

    def request(self, ask: Ask) -> dict[str, Any]:
        # The guide comes first: it is the same for every candidate, so it stays in the engine's cache.
        return {"messages": self._messages([self._guide(ask), ask.system], ask)}

    def as_sent(self, body: dict[str, Any], ask: Ask) -> dict[str, Any]:
        if self._listing is None:
            self._listing = self._folders.listing()
        messages = list(body["messages"])
        if self._listing:
            messages[1] = {**messages[1], "content": f"{messages[1]['content']}\n\n{self._listing}"}
        memory = Memory.of(ask.history, self._tools)
        offered = [] if ask.closing else offers(self._tools, ask, memory, self._folders)
        rewritten = max((offer.longest for offer in offered), default=0)
        last = ask.history[-1]
        stuck = isinstance(last, Turn) and last.complaint
        defaults = {
            "temperature": _TEMPERATURE_WHEN_STUCK if stuck else _TEMPERATURE,
            "max_tokens": _REPLY_TOKENS + rewritten // CHARACTERS_PER_TOKEN,
        }
        return {**defaults, **body, "messages": messages, "grammar": self._grammar(offered, ask, memory)}

    def read(self, message: Message, cut_off: bool, ask: Ask) -> Turn:
        try:
            return self._turn(spoken(message).strip(), cut_off, ask)
        except (ValueError, ToolError) as error:
            return Turn(complaint=CUT_OFF if cut_off else str(error))

    def _turn(self, written: str, cut_off: bool, ask: Ask) -> Turn:
        first = _ACTION.search(written)
        if not first:
            if cut_off or written.startswith("Thought:"):
                raise ValueError(_FORM)
            return Turn(written)
        calls: list[ToolCall] = []
        position = 0
        while action := _ACTION.search(written, position):
            # With no grammar to stop it, a model goes on to make up the result, and to act on that.
            if calls and (action[1] == self._done or "\nResult" in written[position : action.start()]):
                written = written[:position].rstrip()
                break
            arguments, position = _keywords(written, action)
            if action[1] == self._done:
                answer = arguments.get("answer", written[position:].strip())
                return Turn(answer_text(answer, ask), written=written)
            call, position = self._call(action[1], arguments, written, position, ask)
            if call not in calls:
                calls.append(call)
        thought = written[: first.start()].removeprefix("Thought:").strip()
        return Turn(thought, tuple(calls), written=written)

    def _call(
        self, name: str, arguments: dict[str, Any], written: str, position: int, ask: Ask
    ) -> tuple[ToolCall, int]:
        tool = self._tools.get(name)
        if tool is None:
            raise ValueError(f'There is no tool named "{name}". The tools are: {", ".join(self._tools)}.')
        for key in actions.blocks(tool):
            if key in arguments:
                continue
            block = _BLOCK.match(written, position)
            if not block:
                raise ValueError(f"{name} needs its {key} in a ``` block on the next line.")
            labels, _, text = block.groups()
            if actions.ONE_FUNCTION in labels and tool.functions:
                path = file_of(tool, arguments)
                old = Memory.of(ask.history, self._tools).text(path)
                if old is None:
                    raise ValueError(f"Read all of {path.name} before you change one of its functions.")
                text = tool.functions.replaced(old, text)
            arguments[key] = text if tool.role == "write" else text.removesuffix("\n")
            position = block.end()
        return ToolCall(name, arguments), position

    def render(self, turn: Turn) -> list[Message]:
        return super().render(replace(turn, results=tuple(map(self._with_hint, turn.calls, turn.results))))

    def _with_hint(self, call: ToolCall, result: Result) -> Result:
        if not (result.cut and self._tools[call.name].signature.schema["properties"].keys() >= set(RANGE)):
            return result
        return replace(result, text=f"{result.text}\n{call.name}(path, {', '.join(RANGE)}) shows a part.")

    def _guide(self, ask: Ask) -> str:
        lines = ["Tools:", *map(actions.usage, self._tools.values())]
        answer = "answer" if ask.returns is None else f"answer: {type_name(ask.returns, ask.returns)}"
        lines.append(f"{self._done}({answer}): Finish, with your answer for the user.")
        lines += ["", "Reply in this form:"]
        # The tools are named again because a placeholder such as tool(...) would be copied as it is.
        lines += ["Thought: one short sentence", f"Action: one of {', '.join([*self._tools, self._done])}"]
        lines.append(f"Do only what the user asks. As soon as you can answer, use {self._done}.")
        if sum(not tool.role for tool in self._tools.values()) > 1:
            lines.append("To use several tools at once, write one Action line for each.")
        return "\n".join(lines)

    def _grammar(self, offered: list[Offer], ask: Ask, memory: Memory) -> str:
        grammar = Grammar()
        sentence = self._sentence(grammar)
        alone: list[str] = []
        together: list[str] = []
        for offer in offered:
            (alone if offer.tool.role else together).append(actions.action(grammar, offer, memory, sentence))
        if together:
            one = grammar.rule(either(together))
            alone.append(rf'{one} ("\n"{{1,2}} "Action: " {one}){{0,{_MOST_ACTIONS - 1}}}')
        answer = grammar.argument(
            {"type": "string"} if ask.returns is None else ask.returns, ask.returns or {}
        )
        alone.append(f'{literal(self._done + "(answer=")} {answer} ")"')
        # A closing fence or bracket is often one token with the line break after it.
        return grammar.text(rf'"Thought: " {sentence} "\n"{{1,2}} "Action: " {either(alone)} "\n"{{0,2}}')

    def _sentence(self, grammar: Grammar) -> str:
        """A full stop ends it, unless it is inside a number or a file's name.

        A model would take any other way past it, and go on with ".instead" because there is a MANIFEST.in.
        """
        endings = sorted({".py", *_FILE_ENDING.findall(self._listing or "")})
        ending = grammar.rule(either(map(literal, endings)))
        piece = rf'[^\n.] | [0-9] "." [0-9] | {ending} [^\n.a-zA-Z0-9]'
        return grammar.rule(rf'({piece}){{1,{_LONGEST_THOUGHT}}} {ending}? "."?')

    def _free_name(self, name: str) -> str:
        while name in self._tools:
            name += "_"
        return name


def _keywords(written: str, action: re.Match[str]) -> tuple[dict[str, Any], int]:
    """The `name=JSON` pairs of an action, and where they end."""
    arguments: dict[str, Any] = {}
    position = action.end()
    while action[2]:
        keyword = _KEYWORD.match(written, position)
        if not keyword:
            raise ValueError(_FORM)
        if keyword[2]:
            return arguments, keyword.end()
        try:
            arguments[keyword[1]], position = replies.DECODER.raw_decode(written, keyword.end())
        except ValueError:
            raise ValueError(f"The value of {keyword[1]} must be JSON, with text in double quotes.") from None
    return arguments, position
