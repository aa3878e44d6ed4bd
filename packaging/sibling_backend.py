"""The build backend of the root distribution: hatchling, with siblings found in this tree.

No `lect-*` name is on PyPI. An installer that builds from source asks for the metadata first, and
is told the siblings' folders. The wheel itself keeps the version pins, so no path leaks into it.
"""

import re
import tempfile
import tomllib
import zipfile
from pathlib import Path
from typing import Any

from hatchling.build import (
    build_editable,
    build_sdist,
    build_wheel,
    get_requires_for_build_editable,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

_PIN = re.compile(r"^Requires-Dist: (lect-[\w-]+)(\[.*\])?==[^;\s]+", re.MULTILINE)


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Any = None) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch, build_wheel(scratch, config_settings))
        with zipfile.ZipFile(built) as wheel:
            members = [name for name in wheel.namelist() if ".dist-info/" in name]
            wheel.extractall(metadata_directory, members)
    dist_info = members[0].partition("/")[0]
    metadata = Path(metadata_directory, dist_info, "METADATA")
    siblings = _siblings()

    def reference(pin: re.Match[str]) -> str:
        # The space at the end parts the address from a marker that may follow.
        return f"Requires-Dist: {pin[1]}{pin[2] or ''} @ {siblings[pin[1]].as_uri()} "

    metadata.write_text(_PIN.sub(reference, metadata.read_text("utf-8")), "utf-8")
    return dist_info


prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel


def _siblings() -> dict[str, Path]:
    """The folder of each member of the workspace, by the name of its distribution."""

    def read(path: Path) -> dict[str, Any]:
        return tomllib.loads(path.read_text("utf-8"))

    patterns = read(Path("pyproject.toml"))["tool"]["uv"]["workspace"]["members"]
    files = [file for pattern in patterns for file in Path.cwd().glob(f"{pattern}/pyproject.toml")]
    return {read(file)["project"]["name"]: file.parent for file in files}
