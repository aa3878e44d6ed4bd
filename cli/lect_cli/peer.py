"""ONNX Runtime, as something to compare with."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import lect
from lect_cli.files import Array


def import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        raise lect.LectError(
            "ONNX Runtime is not installed; run `pip install onnxruntime`"
        ) from None
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def onnxruntime_call(
    file: Path, program: lect.Program, inputs: Mapping[str, Array], threads: int
) -> Callable[[], list[Array]]:
    """Runs the model with all of ONNX Runtime's optimisations. One that is not ONNX is exported."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    with tempfile.TemporaryDirectory() as folder:
        if file.suffix.lower() != ".onnx":
            lect.save(program, file := Path(folder, "exported.onnx"))
        try:
            session = runtime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
            session.run(None, inputs)
        except Exception as error:  # Its errors share no other base.
            raise lect.LectError(f"ONNX Runtime cannot run the model: {error}") from None
    return lambda: session.run(None, inputs)
