"""The `FILE` of a subcommand: a program in any format, or a library that `lect build` wrote."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import lect
from lect_cli.inputs import Pins
from lect_cli.terminal import progress

_FROM_TORCH = "torch.onnx.export(model, inputs, 'model.onnx')"
_CONVERSIONS = {
    ".pt": f"load it in PyTorch, and save it with {_FROM_TORCH}",
    ".pth": f"load it in PyTorch, and save it with {_FROM_TORCH}",
    ".pt2": "convert it with torch.onnx.export(torch.export.load(path), f='model.onnx')",
    ".ort": "it is ONNX Runtime's own format; use the .onnx file that it was made from",
    ".onnxtxt": "convert it with onnx.save(onnx.load(path), 'model.onnx')",
}


def load_program(file: Path, pins: Pins, **options: Any) -> lect.Program:
    """A file without an ending is MLIR text."""
    ending = file.suffix.lower()
    if ending in _CONVERSIONS and ending not in lect.IrContext.instance().formats:
        raise lect.LectError(f"cannot read {file}: {_CONVERSIONS[ending]}")
    if is_library(file):
        raise lect.LectError(f"{file} is a library; this needs the model that it was built from")
    with progress(f"Reading {file}"):
        if ending or not file.exists() or file.is_dir():
            return lect.load(file, shapes=pins or None, **options)
        program = parse_program(file.read_bytes(), str(file), pins, **options)
    program.source = replace(program.source, files=(file,))
    return program


def parse_program(text: bytes, name: str, pins: Pins, **options: Any) -> lect.Program:
    if pins:
        return lect.load(text, shapes=pins, **options)
    return lect.parse(text, filename=name, **options)


def is_library(file: Path) -> bool:
    return any(t.library_ending == file.suffix for t in lect.IrContext.instance().targets.values())


def load_library(
    file: Path,
    pins: Pins,
    target: str | None,
    precision: str,
    threads: int | None,
    **others: object,
) -> lect.Executable:
    """Refuses the compiler's options, and `others` that need the model itself, by their flags."""
    refused = {**others, "pin": pins, "target": target, "precision": precision != "full"}
    for flag in (flag for flag, is_given in refused.items() if is_given):
        raise click.UsageError(f"--{flag.replace('_', '-')} needs a model, and {file} is a library")
    return lect.load_executable(file, threads=threads)
