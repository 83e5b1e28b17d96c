import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import jinja2
import psutil
import pytest

from optimizer.core import chunks
from optimizer.core.errors import UsageError
from optimizer.engine.models import BadRequest, Models
from optimizer.engine.models.embedded import convert, engine, weights

SMALLEST = "hf/HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def gguf():
    try:
        return weights.locate(SMALLEST, print)
    except UsageError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"The smallest model cannot be had: {error}")


@pytest.fixture(scope="module")
def models(gguf):
    with pytest.MonkeyPatch.context() as patch, Models() as models:
        patch.setenv("OPTIMIZE_THREADS", "1")
        models.check(SMALLEST)
        patch.undo()
        yield models


def ask(prompt, **more):
    return {"messages": [{"role": "user", "content": prompt}], "max_tokens": 12, **more}


def text(completion):
    return completion["choices"][0]["message"]["content"]


def engine_at(url):
    port = int(url.split(":")[2].split("/")[0])
    children = psutil.Process().children()
    return next(child for child in children if any(c.laddr.port == port for c in child.net_connections()))


def test_the_converted_model_answers(models):
    reply = models.complete(SMALLEST, ask("What is the capital of France?", temperature=0))
    assert "Paris" in text(reply)
    assert reply["usage"]["completion_tokens"] > 0 and "cost" not in reply["usage"]


def test_a_seed_fixes_the_sample(models):
    story = ask("Invent a story.", temperature=1.5)
    models.complete(SMALLEST, story)  # A prompt read from the cache rounds differently from one read afresh.
    first, other = (text(models.complete(SMALLEST, {**story, "seed": seed})) for seed in (1, 2))
    assert first == text(chunks.join(models.stream(SMALLEST, {**story, "seed": 1}))) != other


def test_a_grammar_and_a_schema_bind_the_reply(models):
    assert text(models.complete(SMALLEST, ask("Hello.", grammar='root ::= "zebra"'))) == "zebra"
    schema = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"enum": ["yak"]}}}
    assert json.loads(text(models.complete(SMALLEST, ask("Hello.", response_format=schema)))) == "yak"


def test_several_prompts_stay_cached(models):
    prompts = [ask(f"{word} " * 60, max_tokens=1) for word in ("red", "green", "blue")]
    usages = [models.complete(SMALLEST, prompt)["usage"] for prompt in prompts * 2]
    assert all(usage["prompt_tokens_details"]["cached_tokens"] > 60 for usage in usages[3:])


def test_a_request_that_cannot_be_served_is_the_programs_fault(models):
    with pytest.raises(BadRequest) as caught:
        models.complete(SMALLEST, ask("word " * 9000))
    assert caught.value.code == "context_length_exceeded"
    with pytest.raises(BadRequest):
        models.complete(SMALLEST, ask("Hello.", grammar="root ::= ("))


def test_the_engine_needs_its_key_which_can_be_shared(models, monkeypatch):
    [(variable, value)] = models.share(SMALLEST).items()
    request = urllib.request.Request(value.split()[0] + "/chat/completions", json.dumps(ask("Hi")).encode())
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    monkeypatch.setenv(variable, value)
    running = psutil.Process().children()
    with Models() as guest:
        assert text(guest.complete(SMALLEST, ask("Hi")))
        assert psutil.Process().children() == running


def test_a_crashed_engine_comes_back_for_those_who_share_it(models, monkeypatch):
    [(variable, value)] = models.share(SMALLEST).items()
    monkeypatch.setenv(variable, value)
    engine_at(value).kill()
    with Models(patience=120) as guest:
        assert text(guest.complete(SMALLEST, ask("Hi", max_tokens=2)))


def test_the_engine_dies_with_a_killed_parent(gguf):
    code = f"from optimizer.engine.models import shared; shared().share('local/{gguf}'); "
    code += "print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1) as parent:
        parent.stdout.readline()
        [child] = psutil.Process(parent.pid).children()
        parent.kill()
    with pytest.raises(psutil.NoSuchProcess):
        for _ in range(600):
            if child.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(child.pid)
            time.sleep(0.1)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux builds need libgomp.")
def test_a_machine_without_libgomp_borrows_one(gguf, tmp_path, monkeypatch):
    monkeypatch.setenv("OPTIMIZE_CACHE", str(tmp_path))
    monkeypatch.setattr(engine, "_OPENMP", "libabsent.so")
    with Models() as models:
        assert text(models.complete(f"local/{gguf}", ask("Hi", max_tokens=2)))
        process = engine_at(*models.share(f"local/{gguf}").values())
        [library] = [each.path for each in process.memory_maps() if "libgomp" in each.path]
    assert "scikit_learn.libs" in library
    assert not process.is_running()


@pytest.mark.parametrize(("content", "says"), [(b"text", "not a GGUF"), (b"GGUF\3\0\0", "could not load")])
def test_a_damaged_file_is_explained(tmp_path, content, says):
    (tmp_path / "m.gguf").write_bytes(content)
    with Models() as models, pytest.raises(UsageError, match=says):
        models.check(f"local/{tmp_path}/m.gguf")


def test_an_engine_killed_as_it_loads_does_not_blame_the_file(tmp_path, monkeypatch):
    (tmp_path / "serve.py").write_text("import os\ninput()\nos.kill(os.getpid(), 9)\n")
    monkeypatch.setattr(engine, "__file__", str(tmp_path / "engine.py"))
    with pytest.raises(UsageError, match="lack of memory"):
        engine.Engine(tmp_path / "m.gguf").url()


def test_the_default_models_template_keeps_tool_calls_and_only_grows():
    template = jinja2.Template(Path(engine.__file__).with_name("smollm3.jinja").read_text())
    made = {"function": {"name": "read", "arguments": {"name": "a.py"}}}
    messages = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": None, "tool_calls": [made]},
        {"role": "tool", "content": "x = 1"},
    ]
    first, later = (template.render(messages=messages[:n], add_generation_prompt=True) for n in (1, 3))
    assert later.startswith(first + '<tool_call>\n{"name": "read", "arguments": {"name": "a.py"}}')
    assert "x = 1" in later


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for Hugging Face: `repos` maps each repository to its files."""
    hub = SimpleNamespace(repos={}, downloads=[], broken=False)

    def model_info(repo, timeout):
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=file) for file in hub.repos[repo]])

    def download(repo, file, local_dir):
        hub.downloads.append(file)
        (local_dir / file).write_bytes(hub.repos[repo][file][: 2 if hub.broken else None])
        if hub.broken:
            raise ConnectionError("reset")
        return local_dir / file

    monkeypatch.setenv("OPTIMIZE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "model_info", model_info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *arguments: None)
    return hub


@pytest.fixture
def source():
    """A model of one tensor, in the files that the hub has."""
    import numpy as np
    from safetensors.numpy import save

    sizes = ("num_hidden_layers", "num_attention_heads", "max_position_embeddings", "intermediate_size")
    config = {"model_type": "llama", "hidden_size": 32, "vocab_size": 2, "rms_norm_eps": 1e-5}
    tokenizer = {
        "pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
        "model": {"vocab": {"a": 0, "aa": 1}, "merges": ["a a"]},
        "added_tokens": [],
    }
    return {
        "config.json": json.dumps(config | dict.fromkeys(sizes, 1)).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "model.safetensors": save({"model.embed_tokens.weight": np.ones((2, 32), np.float32)}),
    }


def test_runs_that_start_together_download_once(hub):
    hub.repos[weights.DEFAULT_GGUF] = {"m-f16.gguf": b"GGUF big", "m-Q4_K_M.gguf": b"GGUF small"}
    with ThreadPoolExecutor(4) as pool:
        [path] = set(pool.map(lambda _: weights.locate("local", print), range(4)))
    assert (path.read_bytes(), hub.downloads) == (b"GGUF small", ["m-Q4_K_M.gguf"])


def test_a_broken_download_is_not_taken_for_the_model(hub):
    hub.repos["a/b"], hub.broken = {"m.gguf": b"GGUF whole"}, True
    with pytest.raises(UsageError, match="run the command again"):
        weights.locate("hf/a/b", print)
    hub.broken = False
    assert weights.locate("hf/a/b", print).read_bytes() == b"GGUF whole"


def test_an_interrupted_conversion_is_redone_and_its_source_deleted(hub, source, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    hub.repos[weights.DEFAULT_SOURCE] = source
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(convert, "_quantized", interrupt)
        weights.locate("local", print)
    assert not list(weights.folder().rglob("*.gguf"))
    assert weights.locate("local", print).read_bytes().startswith(b"GGUF")
    assert not list(weights.folder().rglob("*.safetensors"))


def test_weights_already_in_the_hubs_cache_are_used_and_left(hub, source, tmp_path, monkeypatch):
    for file, content in {**source, "tokenizer_config.json": b"{}"}.items():
        (tmp_path / file).write_bytes(content)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda repo, file: str(tmp_path / file))
    assert weights.locate("hf/a/b", print).exists()
    assert (tmp_path / "model.safetensors").exists() and not hub.downloads


def test_an_unknown_architecture_is_refused_before_its_weights_are_fetched(hub, source):
    hub.repos["a/b"] = {**source, "config.json": b'{"model_type": "t5"}'}
    with pytest.raises(UsageError, match=r'"t5".*GGUF'):
        weights.locate("hf/a/b", print)
    assert "model.safetensors" not in hub.downloads
