"""Reads a text file in whichever encoding it was saved."""

import codecs
import re
from pathlib import Path

import chardet

from optimizer.core.errors import UsageError
from optimizer.engine.program.tasks.checks import MAX_BYTES, check_size, check_within


class Decoder:
    """Decodes files, and remembers the encodings that it had to guess."""

    def __init__(self, encoding: str | None) -> None:
        self._encoding = encoding
        self._guessed: dict[str, Path] = {}

    @property
    def notices(self) -> list[str]:
        return [
            f"{path.name} was read as {encoding}. If its letters look wrong, pass --encoding NAME."
            for encoding, path in self._guessed.items()
        ]

    def read(self, path: Path) -> str:
        """The file's text, with every kind of line end as "\\n"."""
        check_within(path)
        check_size(path, path.stat().st_size)
        text = self._decode(path, path.read_bytes())
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise UsageError(f"{path}, line {line}: a NUL byte. The file is damaged, or is not text.")
        text = re.sub(r"\r\r\n|\r\n?", "\n", text) if "\r" in text else text
        # Files that were joined together keep each part's byte-order mark, and DOS ends a file with Ctrl-Z.
        return text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")

    def guess(self, data: bytes) -> str:
        return chardet.detect(data, max_bytes=MAX_BYTES)["encoding"] or "utf-8"

    def _decode(self, path: Path, data: bytes) -> str:
        encoding = self._encoding or self.guess(data)
        try:
            text = data.decode(encoding)
        except LookupError:
            raise UsageError(f'--encoding: no encoding is named "{encoding}". Try utf-8 or cp1252.') from None
        except UnicodeDecodeError as error:
            line = data[: error.start].decode(encoding, "replace").count("\n") + 1
            raise UsageError(
                f"{path}, line {line}: this line is not valid {encoding}. "
                'Name the encoding with --encoding, or save the file as UTF-8 ("CSV UTF-8" in Excel).'
            ) from None
        if not self._encoding and codecs.lookup(encoding).name not in ("ascii", "utf-8", "utf-8-sig"):
            self._guessed.setdefault(encoding, path)
        return text
