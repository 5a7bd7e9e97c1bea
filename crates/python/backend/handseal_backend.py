"""Builds the package with maturin, and puts the native command into each wheel as a script.

An entry point would start Python for every command. maturin builds either a library or a program,
so it runs twice with the same settings, and the second run packs what the first one made.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias
from zipfile import ZipFile

import maturin
from maturin import (
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

_Settings: TypeAlias = Mapping[str, Any] | None

# Its warning, that pip will not use maturin, would be wrong.
os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"

# maturin takes a wheel's data from the folder that is named after the module, if there is one.
_DATA = Path("handseal._native.data")


def build_wheel(
    wheel_directory: str, config_settings: _Settings = None, metadata_directory: str | None = None
) -> str:
    with _command(config_settings):
        return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: _Settings = None, metadata_directory: str | None = None
) -> str:
    with _command(config_settings):
        return maturin.build_editable(wheel_directory, config_settings, metadata_directory)


@contextmanager
def _command(settings: _Settings) -> Iterator[None]:
    arguments = ["--bindings", "bin", *maturin.get_maturin_pep517_args(settings)]
    with TemporaryDirectory() as folder:
        built = maturin.build_wheel(folder, {"build-args": arguments})
        with ZipFile(Path(folder, built)) as wheel:
            [name] = [name for name in wheel.namelist() if name.endswith("/handseal-script")]
            program = wheel.read(name)
    script = _DATA / "scripts/handseal"
    script.parent.mkdir(parents=True, exist_ok=True)
    try:
        script.write_bytes(program)
        script.chmod(0o755)
        yield
    finally:
        shutil.rmtree(_DATA)
