"""One model call on each framework that a program imports, made in the fork server.

Most of a framework loads on its first call, and builds its validators then. Every rollout would otherwise pay
for that. Each call has a client of its own, so that no address or key stays behind in a shared one.
"""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

_MODEL = "gpt-4o-mini"
_UNLISTED = "unlisted"
"""Pydantic AI looks up the price of the model that answers, and so compiles every pattern of its list."""
_KEY = "none"
_ANSWER = "<a>b</a>"
_CALL = {"name": "look_up", "arguments": '{"word": "a"}'}


def call_frameworks() -> None:
    for name in _BY_MODEL_NAME.keys() & sys.modules.keys():
        with suppress(Exception):
            import_module(_BY_MODEL_NAME[name])
    for name, first_call in _FIRST_CALLS.items():
        if name in sys.modules:
            with suppress(Exception), _stand_in() as url:
                first_call(sys.modules[name], url)


def dspy_lm(dspy: Any, url: str, key: str) -> Any:
    return dspy.LM("openai/default", api_base=url, api_key=key, model_type="chat", cache=False)


def look_up(word: str) -> str:
    """Give the word back.

    Args:
        word: Any word.
    """
    return word


def _openai(openai: Any, url: str) -> None:
    for name in ("httpx", "httpx2"):
        if transports := sys.modules.get(f"{name}._transports.default"):
            _share_certificates(transports)
    with openai.OpenAI(base_url=url, api_key=_KEY, max_retries=0) as client:
        chat = partial(client.chat.completions.create, model=_MODEL, tools=[{"type": "function"}])
        asking = chat(messages=[{"role": "user", "content": ""}]).choices[0].message
        chat(messages=[asking])
        _ = client.responses


def _share_certificates(transports: Any) -> None:
    """Each new client would parse the system's certificates three times, though the gateway needs none."""
    create = transports.create_ssl_context
    usual = lru_cache(create)

    def shared(verify: Any = True, cert: Any = None, trust_env: bool = True) -> Any:
        plain = verify is True and cert is None and not {"SSL_CERT_FILE", "SSL_CERT_DIR"} & os.environ.keys()
        return (usual if plain else create)(verify=verify, cert=cert, trust_env=trust_env)

    transports.create_ssl_context = shared


def _dspy(dspy: Any, url: str) -> None:
    # A cache would make every repeat of a task the same, and hide calls from the record.
    dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=False)
    import_module("optimizer.worker.dspy_tools")
    _ = dspy.Module, dspy.Signature, dspy.ChainOfThought, dspy.Example
    with dspy.context(lm=dspy_lm(dspy, url, _KEY).copy(num_retries=0), disable_history=True):
        dspy.Predict("q -> a")(q="")


def _pydantic_ai(library: Any, url: str) -> None:
    models = import_module("pydantic_ai.models.openai")
    providers = import_module("pydantic_ai.providers.openai")

    async def run(client: Any) -> None:
        provider = providers.OpenAIProvider(openai_client=client)
        for kind in (models.OpenAIChatModel, models.OpenAIResponsesModel):
            await library.Agent(kind(_MODEL, provider=provider), instructions="a", tools=[look_up]).run("a")

    _with_client(run, url)


def _openai_agents(library: Any, url: str) -> None:
    async def run(client: Any) -> None:
        for kind in (library.OpenAIChatCompletionsModel, library.OpenAIResponsesModel):
            tools = [library.function_tool(look_up)]
            agent = library.Agent("a", instructions="a", model=kind(_MODEL, client), tools=tools)
            await library.Runner.run(agent, "a", run_config=library.RunConfig(tracing_disabled=True))

    _with_client(run, url)


def _langchain(library: Any, url: str) -> None:
    model = library.ChatOpenAI(model=_MODEL, base_url=url, api_key=_KEY, max_retries=0)
    try:
        model.invoke("a")
        if agents := sys.modules.get("langchain.agents"):
            agents.create_agent(model, tools=[look_up]).invoke({"messages": ["a"]})
    finally:  # The program may declare LangSmith's variables, which this process lacks.
        sys.modules["langsmith.utils"].get_env_var.cache_clear()


def _with_client(run: Callable[[Any], Any], url: str) -> None:
    import asyncio

    async def connected() -> None:
        async with sys.modules["openai"].AsyncOpenAI(base_url=url, api_key=_KEY, max_retries=0) as client:
            await run(client)

    # Unlike `asyncio.run`, this leaves `asyncio.get_event_loop` as a new process has it.
    with closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete(connected())
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.run_until_complete(loop.shutdown_default_executor())


_FIRST_CALLS = {
    "openai": _openai,
    "dspy": _dspy,
    "pydantic_ai": _pydantic_ai,
    "agents": _openai_agents,
    "langchain_openai": _langchain,
}
_BY_MODEL_NAME = {"langchain": "langchain_openai", "pydantic_ai": "pydantic_ai.models.openai"}
"""What a framework imports only when it meets a name such as "openai:gpt-4o-mini"."""


@contextmanager
def _stand_in() -> Iterator[str]:
    """A loopback endpoint with fixed replies. Its thread ends with it, before anything is forked."""
    from http.server import BaseHTTPRequestHandler
    from socketserver import TCPServer

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = self.rfile.read(int(self.headers["Content-Length"]))
            calls_tool = b'"tools"' in request and b"call_0" not in request
            if self.path.endswith("/responses"):  # That API repeats a request's settings.
                reply = {"tool_choice": "auto"} | json.loads(request) | _response(calls_tool)
            else:
                reply = _completion(calls_tool)
            head = "HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n"
            self.wfile.write((head + json.dumps(reply)).encode())

    with TCPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/v1"
        finally:
            server.shutdown()
            thread.join()


def _completion(calls_tool: bool) -> dict[str, Any]:
    call = {"id": "call_0", "type": "function", "function": _CALL}
    message = {"role": "assistant"} | ({"tool_calls": [call]} if calls_tool else {"content": _ANSWER})
    return {
        "id": "a",
        "object": "chat.completion",
        "created": 1,
        "model": _UNLISTED,
        "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
    }


def _response(calls_tool: bool) -> dict[str, Any]:
    call = {"type": "function_call", "call_id": "call_0", **_CALL}
    text = {"type": "output_text", "text": _ANSWER, "annotations": []}
    message = {"type": "message", "role": "assistant", "content": [text]}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    return {
        "id": "a",
        "object": "response",
        "created_at": 1,
        "model": _UNLISTED,
        "status": "completed",
        "output": [{"id": "a", "status": "completed", **(call if calls_tool else message)}],
        "usage": usage | details,
    }
