"""Folders as bytes, on their way from the driver to a node."""

import io
import tarfile
from pathlib import Path


def archive(folder: str) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        tar.add(folder, ".")
    return packed.getvalue()


def extract(packed: bytes, target: Path) -> None:
    """The driver made it, and a node runs whatever code its driver sends, so there is nothing to filter."""
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        # Set as an attribute, since `filter=` is unknown before Python 3.11.4.
        tar.extraction_filter = lambda member, folder: member
        tar.extractall(target)
