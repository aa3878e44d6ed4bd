"""The data of tensors that lies outside their messages. It is mapped, never copied."""

from __future__ import annotations

import os
from pathlib import Path, PureWindowsPath

import onnx

from lect import LectError
from lect.files import map_file

# The location of data in the model's own file. No real file has such a name.
OWN_FILE = "\0"


class ExternalData:
    """The files in `folder` that a model refers to. `path` and `content` are the model's own."""

    def __init__(
        self, folder: Path | None, path: Path | None = None, content: memoryview | None = None
    ) -> None:
        self._folder = folder
        self._path = path
        self.paths: list[Path] = []
        self._files = {} if content is None else {OWN_FILE: content}

    def read(self, tensor: onnx.TensorProto, size: int) -> memoryview:
        """The `size` bytes that a tensor refers to."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        offset, length = _count(entries, "offset", 0), _count(entries, "length", size)
        if length != size:
            raise LectError(f"its data has a length of {length} bytes, but its type needs {size}")
        if location not in self._files:
            self._files[location] = self._map(location)
        content = self._files[location]
        if offset + length > len(content):
            raise LectError(
                f"its data is at the bytes {offset} to {offset + length} of {location!r}, "
                f"which has only {len(content)}{_pointer_hint(content)}"
            )
        return content[offset : offset + length]

    def _map(self, location: str) -> memoryview:
        if self._folder is None:
            raise LectError(f"its data is in the file {location!r}, but no folder was given")
        path = self._folder / location
        if self._path is not None and self._path.is_symlink() and not os.path.lexists(path):
            path = self._path.resolve().parent / location
        # Read as a Windows path, a location shows drives and both kinds of slash.
        written = PureWindowsPath(location)
        if written.anchor or ".." in written.parts or "\0" in location or not self._owns(path):
            raise LectError(f"its data is in {location!r}, outside the model's folder")
        try:
            if not path.is_file():  # Opening a pipe would wait for ever.
                raise LectError(f"its data is in {location!r}, but there is no file {path}")
            self.paths.append(path)
            return map_file(path)
        except OSError as error:
            raise LectError(f"cannot read its data in {path}: {error.strerror}") from None

    def _owns(self, path: Path) -> bool:
        """Whether links stay within the folder, or within that of the model's real file.

        In a Hugging Face cache, the model and its data are both links into one folder of blobs.
        """
        assert self._folder is not None
        real = Path(os.path.realpath(path))
        if real.is_relative_to(self._folder.resolve()):
            return True
        return self._path is not None and real.is_relative_to(self._path.resolve().parent)


def _count(entries: dict[str, str], key: str, default: int) -> int:
    text = entries.get(key, str(default))
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise LectError(f"its data has the {key} {text!r:.40}, which is no count of bytes")
    return int(text)


def _pointer_hint(content: memoryview) -> str:
    is_pointer = bytes(content[:64]).startswith(b"version https://git-lfs.")
    return "; it is a Git LFS pointer, so run `git lfs pull`" if is_pointer else ""
