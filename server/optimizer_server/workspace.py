"""A job's folder on the server, and the rules for the paths in an upload."""

import base64
import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from optimizer.engine.journal.home import Home, claim_folder
from optimizer_server.schemas import Refusal

MAX_FILES = 10_000
Upload = Mapping[str, Mapping[str, str]]
"""A submission's `files` and `binary_files`, under those two keys."""


def check_path(where: str, path: str) -> None:
    parts = path.split("/")
    if path.startswith(("/", "~")) or path[1:3] in (":/", ":\\"):
        cause = "is absolute"
    elif ".." in parts:
        cause = 'has a ".." in it'
    elif "" in parts or "." in parts:
        cause = 'has an empty or "." part'
    elif "\\" in path or not path.isprintable():
        cause = "has a backslash or a control character"
    elif len(path.encode()) > 700 or len(parts) > 50 or any(len(part.encode()) > 255 for part in parts):
        cause = "is too long"
    else:
        return
    raise Refusal(
        422, f"{where}: the path {path[:200]!r} {cause}. Use a relative one, such as data/tasks.csv."
    )


def decode(upload: Upload) -> dict[str, bytes]:
    if sum(map(len, upload.values())) > MAX_FILES:
        raise Refusal(413, f"A job may have at most {MAX_FILES} files.")
    found: dict[str, bytes] = {}
    for field, files in upload.items():
        for path, text in files.items():
            check_path(field, path)
            if path in found:
                raise Refusal(422, f"{path} is in both files and binary_files. Send it once.")
            try:
                found[path] = text.encode() if field == "files" else base64.b64decode(text, validate=True)
            except ValueError:
                form = "Unicode text" if field == "files" else "base64"
                raise Refusal(422, f"{field}: the content of {path} is not valid {form}.") from None
    if clashes := found.keys() & {str(folder) for path in found for folder in Path(path).parents}:
        raise Refusal(422, f"files: {min(clashes)} is both a file and a folder.")
    return found


def write(files: Mapping[str, bytes], folder: Path) -> None:
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


class Workspace:
    def __init__(self, home: Home, job_id: str) -> None:
        self.folder = home.jobs / job_id
        self.files = self.folder / "files"
        self.log = self.folder / "log"
        self.forecast = self.folder / "forecast.json"
        """A dry run's result, as it has no journal."""
        self.outage = self.folder / "outage"

    def relative(self, text: str) -> str:
        """A message, with paths as the upload has them."""
        return text.replace(f"{self.files}/", "")

    def lock(self) -> AbstractContextManager[None]:
        """The journal's claim, widened to the time before the job has a journal."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return claim_folder(self.folder)

    def unpack(self, upload: Upload) -> None:
        shutil.rmtree(self.files, ignore_errors=True)
        write(decode(upload), self.files)
