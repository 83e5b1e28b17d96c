"""Finds an embedded model's GGUF file, downloading and converting it the first time.

Work in progress lives in a folder named *.partial and only a finished file is renamed out of it, so a
file that exists is whole.
"""

import json
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from optimizer.core.errors import UsageError

DEFAULT_GGUF = "ggml-org/SmolLM3-3B-GGUF"
DEFAULT_SOURCE = "HuggingFaceTB/SmolLM3-3B"
_FORMAT = "v1"  # A change to the conversion gets a new folder.
_QUANTIZATIONS = ("q4_k_m", "q4_0", "q5_k_m", "q8_0", "f16")
_DESCRIPTION = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")

Notify = Callable[[str], None]


def folder() -> Path:
    from platformdirs import user_cache_path

    root = os.environ.get("OPTIMIZE_CACHE")
    return (Path(root).expanduser() if root else user_cache_path("prompt-optimizer")) / "models" / _FORMAT


def locate(name: str, notify: Notify) -> Path:
    """The file for `local`, `local/FILE.gguf` or `hf/OWNER/REPO`."""
    kind, _, rest = name.partition("/")
    if kind == "local" and rest:
        return _given(name, rest)
    if kind == "hf" and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", rest):
        raise UsageError(f'"{name}" does not name a repository. Write hf/OWNER/REPO.')
    repo = rest or DEFAULT_SOURCE
    path = folder() / f"{repo.replace('/', '--')}.gguf"
    if not path.exists():
        try:
            _obtain_once(repo, path, notify)
        except OSError as error:
            raise UsageError(
                f"{name} could not be saved in {path.parent}: {error}. "
                "Free some space there, or set OPTIMIZE_CACHE to another folder."
            ) from None
    return path


def _given(name: str, file: str) -> Path:
    for path in (Path(file).expanduser(), Path("/", file), folder() / file):
        if path.is_file() and os.access(path, os.R_OK):
            with path.open("rb") as stream:
                if stream.read(4) != b"GGUF":
                    raise UsageError(f"{path} is not a GGUF file. For safetensors, use hf/OWNER/REPO.")
            return path.resolve()
    raise UsageError(f'{name}: there is no readable file "{file}" here or in {folder()}. Check the path.')


def _obtain_once(repo: str, path: Path, notify: Notify) -> None:
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_suffix(".lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        notify(f"Another process is getting {repo}; waiting for it.")
        lock.acquire()
    try:
        if not path.exists():
            work = path.with_suffix(".partial")
            work.mkdir(exist_ok=True)
            made = _obtain(repo, work, notify)
            with made.open("rb") as stream:
                os.fsync(stream.fileno())
            made.replace(path)
            shutil.rmtree(work, ignore_errors=True)
    finally:
        lock.release()


def _obtain(repo: str, work: Path, notify: Notify) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if repo == DEFAULT_SOURCE:
        try:
            return _from_hub(DEFAULT_GGUF, work, notify)
        except _Unavailable:
            notify(f"{DEFAULT_GGUF} cannot be had, so {repo} will be converted instead.")
    source = _in_hub_cache(repo)
    return _convert(source, repo, work, notify) if source else _from_hub(repo, work, notify)


class _Unavailable(UsageError):
    """The hub does not give out this repository, as opposed to a download that broke half way."""


def _from_hub(repo: str, work: Path, notify: Notify) -> Path:
    from huggingface_hub import model_info

    try:
        files = [each.rfilename for each in model_info(repo, timeout=10).siblings or ()]
    except Exception as error:
        raise _Unavailable(
            f"hf/{repo} cannot be had from Hugging Face: {_brief(error)}. Check the name and the network "
            "(a gated model needs HF_TOKEN), or pass --model local/FILE.gguf or --model openai/NAME."
        ) from None
    if chosen := _best_gguf(files):
        notify(f"Downloading {repo} ({chosen}), once, to {work.parent}.")
        return _download(repo, chosen, work)
    shards = [file for file in files if re.fullmatch(r"model[^/]*\.safetensors", file)]
    if not shards:
        raise _Unavailable(f"hf/{repo} has no single-file GGUF and no safetensors. Name another repository.")

    from optimizer.models.embedded import convert

    for file in _DESCRIPTION:
        if file in files:
            _download(repo, file, work)
    convert.check(work, repo)
    notify(f"Downloading {repo}, once, to {work.parent}.")
    for file in shards:
        _download(repo, file, work)
    return _convert(work, repo, work, notify)


def _best_gguf(files: list[str]) -> str | None:
    whole = [f for f in sorted(files) if f.endswith(".gguf") and not re.search(r"mmproj|-of-\d+", f)]
    preferred = [file for wanted in _QUANTIZATIONS for file in whole if wanted in file.lower()]
    return next(iter(preferred + whole), None)


def _download(repo: str, file: str, work: Path) -> Path:
    """Into `work`, not the hub's shared cache: what is only needed for the conversion can then be deleted."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, file, local_dir=work))
    except Exception as error:
        refused = getattr(getattr(error, "response", None), "status_code", 0) in (401, 403, 404)
        raise (_Unavailable if refused else UsageError)(
            f"The download of {file} from hf/{repo} failed: {_brief(error)}. Check the network and the "
            f"space in {work.parent} (a gated model needs HF_TOKEN), then run the command again."
        ) from None


def _in_hub_cache(repo: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(repo, "config.json")
    if not isinstance(config, str):
        return None
    source = Path(config).parent
    index = source / "model.safetensors.index.json"
    shards = (
        json.loads(index.read_bytes())["weight_map"].values() if index.exists() else ["model.safetensors"]
    )
    needed = {*shards, "tokenizer.json", "tokenizer_config.json"}
    return source if all((source / file).exists() for file in needed) else None


def _convert(source: Path, repo: str, work: Path, notify: Notify) -> Path:
    from optimizer.models.embedded import convert

    notify(f"Converting {repo} for llama.cpp, once.")
    convert.convert(source, repo, work / "converted")
    return work / "converted"


def _brief(error: Exception) -> str:
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return f"HTTP {status}"
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
