"""Finds an embedded model's GGUF file, downloading and converting it the first time.

Work in progress lives in a folder named *.partial and only a finished file is renamed out of it, so a
file that exists is whole. A split model is a folder of that name, renamed in the same way.
"""

import json
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.core.profile import parameters_in

DEFAULT_GGUF = "ggml-org/SmolLM3-3B-GGUF"
DEFAULT_SOURCE = "HuggingFaceTB/SmolLM3-3B"
_FORMAT = "v1"  # A change to the conversion gets a new folder.
_PREFERRED = ("Q4_K_M", "Q4_0", "Q4_K_S", "Q5_K_M", "Q5_K_S", "Q5_0", "Q6_K", "Q8_0", "F16", "BF16")
_QUANTIZATION = re.compile(
    r"(?<![A-Z\d])(?:UD-)?(?:[IT]?Q\d(?:_[A-Z\d]{1,2}(?![A-Z\d]))*|B?FP?(?:16|32)|MXFP4)"
)
_HEADER_BYTES = 1 << 16
_DESCRIPTION = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")

Notify = Callable[[str], None]


def folder() -> Path:
    from platformdirs import user_cache_path

    root = os.environ.get("OPTIMIZE_CACHE")
    return (Path(root).expanduser() if root else user_cache_path("prompt-optimizer")) / "models" / _FORMAT


def locate(name: str, notify: Notify) -> Path:
    """The file for `local`, `local/FILE.gguf` or `hf/OWNER/REPO[:QUANT]`: the first, if it is split."""
    kind, _, rest = name.partition("/")
    if kind == "local" and rest:
        return _given(name, rest)
    if kind == "hf" and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(:\w[\w.-]*)?", rest):
        raise UsageError(f'"{name}" does not name a repository. Write hf/OWNER/REPO or hf/OWNER/REPO:QUANT.')
    repo, _, quantization = (rest or DEFAULT_SOURCE).partition(":")
    stem = "--".join(filter(None, [*repo.split("/"), quantization.upper()]))
    path = folder() / f"{stem}.gguf"
    if not path.exists():
        try:
            _obtain_once(repo, quantization, path, notify)
        except OSError as error:
            raise UsageError(
                f"{name} could not be saved in {path.parent}: {error}. "
                "Free some space there, or set OPTIMIZE_CACHE to another folder."
            ) from None
    return min(path.glob("*.gguf")) if path.is_dir() else path


def parameters(name: str) -> float | None:
    """How large the model is, by its name or by its file's header, without downloading anything."""
    if stated := parameters_in(name.rpartition("/")[2]):
        return stated
    kind, _, file = name.partition("/")
    if kind != "local" or not file:
        return None
    with _given(name, file).open("rb") as stream:
        label = re.search(rb"general\.size_label.{12}([\dx.]+[BMT])", stream.read(_HEADER_BYTES), re.DOTALL)
    return parameters_in(label[1].decode()) if label else None


def _given(name: str, file: str) -> Path:
    for path in (Path(file).expanduser(), Path("/", file), folder() / file):
        if path.is_file() and os.access(path, os.R_OK):
            with path.open("rb") as stream:
                if stream.read(4) != b"GGUF":
                    raise UsageError(f"{path} is not a GGUF file. For safetensors, use hf/OWNER/REPO.")
            return _first_part(path)
    raise UsageError(f'{name}: there is no readable file "{file}" here or in {folder()}. Check the path.')


def _first_part(path: Path) -> Path:
    """llama.cpp finds a split model's other files by the first one's name, so links are not followed."""
    parts = [path.absolute().with_name(name) for name in _parts(path.name)]
    if missing := [part.name for part in parts if not part.is_file()]:
        raise UsageError(
            f"{path} is one file of {len(parts)}, and {missing[0]} is missing. Put it beside it."
        )
    return parts[0]


def _parts(file: str) -> list[str]:
    """All the files of the model that this one belongs to."""
    split = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", file)
    if not split:
        return [file]
    return [f"{split[1]}-{number:05}-of-{split[2]}.gguf" for number in range(1, int(split[2]) + 1)]


def _obtain_once(repo: str, quantization: str, path: Path, notify: Notify) -> None:
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_suffix(".lock"))
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        notify(f"Another process is getting {repo}; waiting for it.")
        held = lock.acquire()
    with held:
        if path.exists():
            return
        work = path.with_suffix(".partial")
        work.mkdir(exist_ok=True)
        made = _obtain(repo, quantization, work, notify)
        for file in made.iterdir() if made.is_dir() else [made]:
            with file.open("rb") as stream:
                os.fsync(stream.fileno())
        made.replace(path)
        shutil.rmtree(work, ignore_errors=True)


def _obtain(repo: str, quantization: str, work: Path, notify: Notify) -> Path:
    """The finished file, or the folder of a split model's files."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if quantization:
        return _from_hub(repo, work, notify, quantization)
    if repo == DEFAULT_SOURCE:
        try:
            return _from_hub(DEFAULT_GGUF, work, notify)
        except _Unavailable:
            notify(f"{DEFAULT_GGUF} cannot be had, so {repo} will be converted instead.")
    source = _in_hub_cache(repo)
    return _convert(source, repo, work, notify) if source else _from_hub(repo, work, notify)


class _Unavailable(UsageError):
    """The hub does not give out this repository, as opposed to a download that broke half way."""


def _from_hub(repo: str, work: Path, notify: Notify, quantization: str = "") -> Path:
    from huggingface_hub import model_info

    try:
        files = [file.rfilename for file in model_info(repo, timeout=10).siblings or ()]
    except Exception as error:
        raise _Unavailable(
            f"hf/{repo} cannot be had from Hugging Face: {_brief(error)}. Check the name and the network "
            "(a gated model needs HF_TOKEN), or pass --model local/FILE.gguf or --model openai/NAME."
        ) from None
    if chosen := _choose(repo, files, quantization):
        notify(f"Downloading {repo} ({chosen}), once, to {work.parent}.")
        return _gather([_download(repo, part, work) for part in _parts(chosen)], work)
    shards = [file for file in files if re.fullmatch(r"model[^/]*\.safetensors", file)]
    if not shards:
        raise _Unavailable(f"hf/{repo} has no GGUF file and no safetensors. Name another repository.")

    from optimizer.engine.models.embedded import convert

    for file in _DESCRIPTION:
        if file in files:
            _download(repo, file, work)
    convert.read(work, repo)
    notify(f"Downloading {repo}, once, to {work.parent}.")
    for file in shards:
        _download(repo, file, work)
    return _convert(work, repo, work, notify)


def _choose(repo: str, files: list[str], quantization: str) -> str | None:
    """The first file of the GGUF model to get, or None if the repository has none and none was asked for."""
    models = [file for file in sorted(files) if file.endswith(".gguf") and "mmproj" not in file.lower()]
    offered: dict[str, str] = {}
    for file in (file for file in models if file == _parts(file)[0]):
        labels = _QUANTIZATION.findall(file.upper())
        offered.setdefault(labels[-1] if labels else Path(file).stem.upper(), file)
    wanted = [quantization.upper(), f"UD-{quantization.upper()}"] if quantization else _PREFERRED
    if chosen := next((offered[label] for label in wanted if label in offered), None):
        return chosen
    if not quantization and len(offered) <= 1:
        return next(iter(offered.values()), None)
    if not offered:
        raise UsageError(f"hf/{repo} has no GGUF files, so it has no {quantization}. Write hf/{repo}.")
    raise UsageError(
        f"hf/{repo} has no {wanted[0]} file. Write hf/{repo}:QUANT with one of: {', '.join(offered)}."
    )


def _gather(parts: list[Path], work: Path) -> Path:
    if len(parts) == 1:
        return parts[0]
    whole = work / "whole"
    whole.mkdir(exist_ok=True)
    for part in parts:
        part.replace(whole / part.name)
    return whole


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
    from optimizer.engine.models.embedded import convert

    notify(f"Converting {repo} for llama.cpp, once.")
    convert.convert(source, repo, work / "converted")
    return work / "converted"


def _brief(error: Exception) -> str:
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return f"HTTP {status}"
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
