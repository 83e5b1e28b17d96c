"""What tiktoken and Hugging Face have downloaded for the user, which a rollout may read."""

import glob
import os
import tempfile

from optimizer.engine.runner.project import is_upload

HUB = "huggingface.co"
_ENCODINGS = "data-gym-cache"
"""Where in the temporary folder tiktoken keeps them, each under the hash of its address."""
_REPOSITORIES = ("models--*", "datasets--*", "spaces--*", "blobs")


class Caches:
    """Only what the libraries wrote is named: a variable may point at a folder that holds a token too."""

    def __init__(self) -> None:
        usual = os.path.join(tempfile.gettempdir(), _ENCODINGS)
        encodings = _setting("TIKTOKEN_CACHE_DIR", "DATA_GYM_CACHE_DIR") or usual
        self._encodings = _found(encodings, "[0-9a-f]" * 40)
        home = _setting("HF_HOME") or os.path.join(_setting("XDG_CACHE_HOME") or "~/.cache", "huggingface")
        hub = _setting("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") or os.path.join(home, "hub")
        repositories = _found(hub, *_REPOSITORIES)
        self.hub = HUB if repositories else None
        """The host that the cache stands in for."""
        self.readable = tuple(map(os.path.realpath, [*self._encodings, *repositories]))
        self.variables = {"HF_HUB_CACHE": os.path.dirname(repositories[0])} if repositories else {}

    def link_into(self, temporary: str) -> None:
        """Links and not a variable, since tiktoken fails on a cache that it is told of and cannot write."""
        for path in self._encodings:
            os.makedirs(f"{temporary}/{_ENCODINGS}", exist_ok=True)
            os.symlink(path, f"{temporary}/{_ENCODINGS}/{os.path.basename(path)}")


def _setting(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def _found(folder: str, *patterns: str) -> list[str]:
    folder = glob.escape(os.path.abspath(os.path.expandvars(os.path.expanduser(folder))))
    return [] if is_upload() else [path for pattern in patterns for path in glob.glob(f"{folder}/{pattern}")]
