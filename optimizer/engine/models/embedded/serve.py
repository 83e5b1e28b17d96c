"""The engine's process: llama.cpp's server, for as long as the process that started it lives.

It reads its settings as one line of JSON, and answers with one line: the address that it listens on,
and the GPUs that it uses.
"""

import json
import os
import re
import select
import sys
from pathlib import Path
from typing import Any

import xllamacpp


def _parameters(settings: dict[str, Any]) -> Any:
    params = xllamacpp.CommonParams()
    params.model.path = settings["path"]
    params.model_alias = {Path(settings["path"]).stem}
    params.port = settings.get("port", 0)
    params.hostnames = ["127.0.0.1"]
    params.api_keys = [settings["key"]]
    params.cors_origins = "http://127.0.0.1"
    params.ui = params.endpoint_slots = params.warmup = params.fit_params = False
    params.verbosity = 1
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    params.n_parallel = settings["slots"]
    params.n_ctx = settings["context"] * settings["slots"]
    # With a store for each, only slots that are neighbours would share a pass over the weights.
    params.kv_unified, params.cache_idle_slots = True, False
    params.cache_ram_mib = settings["cache_mib"]
    # The weights are repacked for the CPU as they load; mapping the file would keep both copies resident.
    params.load_mode = xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE
    if not _gpus():  # On a CPU, flash attention is slower, and most of all while the model writes.
        params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    params.sampling.temp = 0.6
    params.enable_reasoning = 0
    params.default_template_kwargs = {"enable_thinking": "false"}
    if settings["draft"]:
        params.speculative.types = [xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NGRAM_MOD]
        params.speculative.ngram_mod.n_match = settings["match"]
        params.speculative.ngram_mod.n_min = min(3, settings["draft"])
        params.speculative.ngram_mod.n_max = settings["draft"]
    with open(settings["path"], "rb") as stream:
        if re.search(rb"general\.architecture.{12}smollm3", stream.read(4096), re.DOTALL):
            params.chat_template = Path(__file__).with_name("smollm3.jinja").read_text()
    return params


def _gpus() -> list[str]:
    """llama.cpp puts every layer on them. A wheel built without them lists none."""
    kinds = xllamacpp.ggml_backend_dev_type
    gpus = (kinds.GGML_BACKEND_DEVICE_TYPE_GPU, kinds.GGML_BACKEND_DEVICE_TYPE_IGPU)
    return [device["description"] for device in xllamacpp.get_device_info() if device["type"] in gpus]


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # llama.cpp logs to stdout too.
    server = xllamacpp.Server(_parameters(settings))
    try:
        print(json.dumps({"address": server.listening_address, "gpus": _gpus()}), file=answer, flush=True)
        # The pipe closes however the parent ends, unless a fork of it still holds the other end.
        while not select.select([sys.stdin], [], [], 1)[0] and os.getppid() == settings["parent"]:
            pass
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
