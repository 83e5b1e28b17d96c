"""The one way in which a user's files are written: whole, or not at all.

New content goes into a draft beside the file, which is then renamed over it. The file keeps its mode and,
where we may set it, its owner. A symbolic link stays, and the file that it leads to is replaced.
"""

import errno
import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

Content = bytes | Path
"""The bytes themselves, or a file to copy together with its mode."""


def write_file(path: Path, content: Content) -> None:
    write_files({path: content})


def write_files(contents: Mapping[Path, Content]) -> None:
    """Write all of the files, or raise OSError and leave all as they were. Missing folders are made."""
    files = {Path(os.path.realpath(path)): content for path, content in contents.items()}
    with ExitStack() as cleanup, ExitStack() as undo:
        for path in files:
            path.parent.mkdir(parents=True, exist_ok=True)
        drafts = {path: _draft(path, content, cleanup) for path, content in files.items()}
        # Old and new are both on disk before the first rename, so undoing needs no space.
        backups = {path: _draft(path, path, cleanup) for path in list(files)[:-1] if path.exists()}
        for path, draft in drafts.items():
            is_new = not path.exists()
            os.replace(draft, path)
            if is_new:
                undo.callback(path.unlink)
            elif path in backups:
                undo.callback(os.replace, backups[path], path)
        undo.pop_all()


def write_in(folder: int, name: str, content: bytes) -> None:
    """Write a file of the folder that a descriptor holds open. No link is followed."""
    with ExitStack() as cleanup:
        draft = _draft(Path(name), content, cleanup, folder)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


def _draft(path: Path, content: Content, cleanup: ExitStack, folder: int | None = None) -> Path:
    old = _status(path, folder)
    draft = path.with_name(f".optimize-{os.urandom(8).hex()}.tmp")
    model = content.stat() if isinstance(content, Path) else old
    descriptor = os.open(
        draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if model else 0o666, dir_fd=folder
    )
    cleanup.callback(_discard, draft, folder)
    with open(descriptor, "wb") as file:
        if isinstance(content, Path):
            with content.open("rb") as original:
                shutil.copyfileobj(original, file)
        else:
            file.write(content)
        file.flush()
        if old:
            os.fsync(descriptor)  # A power cut must not leave an empty file in place of a good one.
            for user, group in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):  # Only root can give a file away.
                    os.fchown(descriptor, user, group)
        if model:
            with suppress(PermissionError):  # Some file systems have no modes.
                os.fchmod(descriptor, stat.S_IMODE(model.st_mode))
    return draft


def _status(path: Path, folder: int | None) -> os.stat_result | None:
    try:
        status = os.lstat(path, dir_fd=folder)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not an ordinary file", str(path))
    return status


def _discard(draft: Path, folder: int | None) -> None:
    with suppress(FileNotFoundError):
        os.unlink(draft, dir_fd=folder)
