"""The Python that sandboxes are forked from, and what it is shown of ours."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Python:
    executable: str
    version: tuple[int, ...]
    path: tuple[str, ...]
    """Its `sys.path`, less the folder that it was started in."""
    runtime: Mapping[str, str] = field(default_factory=dict)
    """For a Python other than ours: the parts of our runtime, each by its name under an import root."""
    lent: Mapping[str, str] = field(default_factory=dict)
    """The small packages that the runtime needs. They come behind any copy of its own."""

    @classmethod
    def running(cls) -> "Python":
        # The first entry is the caller's folder, where a user's file could stand in for a library.
        has_own_folder = not getattr(sys.flags, "safe_path", False)
        is_installed = sys.path[0].endswith(("site-packages", ".zip"))
        entries = sys.path[1:] if has_own_folder and not is_installed else sys.path
        path = [os.path.abspath(entry) for entry in entries if entry]
        path.append(str(Path(__file__).absolute().parents[2]))
        return cls(sys.executable, sys.version_info[:3], tuple(dict.fromkeys(path)))

    def how_to_install(self, package: str) -> str:
        return (
            f"Install {package} in the environment of {self.executable}, "
            "or name the application's own environment with --python."
        )


def linked(parts: Mapping[str, str], folder: str) -> list[str]:
    """Make `folder` an import root that holds only these parts. Returns it, unless there are none."""
    for name, original in parts.items():
        link = Path(folder, name)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(original)
    return [folder] if parts else []
