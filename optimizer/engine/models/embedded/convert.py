"""Turns a Hugging Face safetensors folder into a quantized GGUF file, without torch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  # Teaches numpy the bfloat16 that the weights are stored in.
import numpy as np
from rich.console import Console
from rich.progress import track
from safetensors import safe_open

from optimizer.core.errors import UsageError

_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "smollm3": gguf.MODEL_ARCH.SMOLLM3}
_KIND = gguf.GGMLQuantizationType
_ROWS_AT_A_TIME = 2048
_SMALL_BYTES = 1 << 30  # Four bits a weight ruin a model below this size, and save little.


def convert(folder: Path, name: str, out: Path) -> None:
    config, tokenizer, splitter = read(folder, name)
    architecture = _ARCHITECTURES[config["model_type"]]
    shards = sorted(folder.glob("model*.safetensors"))
    small = sum(shard.stat().st_size for shard in shards) < _SMALL_BYTES
    writer = gguf.GGUFWriter(out, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0 if small else gguf.LlamaFileType.MOSTLY_Q4_0)
    _add_shape(writer, config)
    _add_vocabulary(writer, folder, tokenizer, splitter, config["vocab_size"])

    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    plan = []
    for shard in shards:
        with safe_open(shard, "numpy") as tensors:
            for key in tensors.keys():  # noqa: SIM118  # Not a dict.
                target = names.get_name(key, try_suffixes=(".weight", ".bias"))
                if target is None:
                    raise _unsupported(name, f'a tensor "{key}"')
                shape = tensors.get_slice(key).get_shape()
                kind = _kind(target, shape, small)
                block, size = gguf.GGML_QUANT_SIZES[kind]
                writer.add_tensor_info(
                    target, shape, np.dtype("float32"), int(np.prod(shape)) // block * size, kind
                )
                plan.append((shard, key, kind))
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        console = Console(stderr=True)
        for shard, key, kind in track(plan, "Converting", console=console, disable=not console.is_terminal):
            # Opened for each tensor, so that the pages already read do not pile up in this process.
            with safe_open(shard, "numpy") as tensors:
                weights = _in_rotary_order(tensors.get_tensor(key), key, config)
            writer.write_tensor_data(np.concatenate(list(_quantized(weights, kind))))
    finally:
        writer.close()


def read(folder: Path, name: str) -> tuple[dict[str, Any], dict[str, Any], str]:
    """Refuses a model that `convert` would get wrong. Needs only the folder's JSON files."""
    for needed in ("config.json", "tokenizer.json"):
        if not (folder / needed).exists():
            raise _unsupported(name, f"no {needed}")
    config = json.loads((folder / "config.json").read_bytes())
    if config.get("model_type") not in _ARCHITECTURES:
        raise _unsupported(name, f'the architecture "{config.get("model_type")}"')
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if rope.get("rope_type", rope.get("type", "default")) != "default":
        raise _unsupported(name, "scaled positions")
    config.setdefault("rope_theta", rope.get("rope_theta", 10000))
    config.setdefault("num_key_value_heads", config["num_attention_heads"])
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    kinds = [step["type"] for step in steps]
    if kinds == ["Digits", "ByteLevel"]:
        return config, tokenizer, "smollm"
    if kinds == ["Split", "ByteLevel"] and r"\p{N}{1,3}" in steps[0]["pattern"].get("Regex", ""):
        return config, tokenizer, "smaug-bpe" if config["model_type"] == "smollm3" else "llama-bpe"
    raise _unsupported(name, "a kind of tokenizer that is not known here")


def _unsupported(name: str, what: str) -> UsageError:
    return UsageError(
        f"hf/{name} cannot be converted: it has {what}. Name a repository of GGUF files instead "
        "(often the same name ending in -GGUF), or a file as local/FILE.gguf."
    )


def _add_shape(writer: Any, config: dict[str, Any]) -> None:
    head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_rope_dimension_count(head)
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)


def _add_vocabulary(writer: Any, folder: Path, tokenizer: dict[str, Any], splitter: str, size: int) -> None:
    tokens = [(f"[PAD{index}]", gguf.TokenType.UNUSED) for index in range(size)]
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index] = (text, gguf.TokenType.NORMAL)
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _kind(target: str, shape: list[int], small: bool) -> Any:
    if len(shape) == 1 or shape[-1] % 32:
        return _KIND.F32
    return _KIND.Q8_0 if small or target in ("token_embd.weight", "output.weight") else _KIND.Q4_0


def _in_rotary_order(weights: Any, key: str, config: dict[str, Any]) -> Any:
    """llama.cpp rotates neighbouring rows of a head together; transformers pairs its two halves."""
    for part, heads in ((".q_proj.", "num_attention_heads"), (".k_proj.", "num_key_value_heads")):
        if part in key:
            halves = weights.reshape(config[heads], 2, -1, *weights.shape[1:])
            return halves.swapaxes(1, 2).reshape(weights.shape)
    return weights


def _quantized(weights: Any, kind: Any) -> Iterator[Any]:
    for start in range(0, len(weights), _ROWS_AT_A_TIME):
        yield gguf.quantize(weights[start : start + _ROWS_AT_A_TIME].astype(np.float32), kind)
