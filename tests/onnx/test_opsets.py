"""Every version of an op, from opset 7 on. ONNX's node cases try little but the newest."""

import inspect
import re

import onnx

from lect_onnx.importing.registry import OLDEST_OPSET, all_converters, find_converter


def test_converters_take_all_that_each_version_of_their_op_has():
    missing = set()
    for op in all_converters():
        for opset in range(OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1):
            if not onnx.defs.has(op, opset):
                continue
            schema, found = onnx.defs.get_schema(op, opset), find_converter(op, opset)
            if found is None:
                missing.add(f"{op}-{schema.since_version}")
                continue
            parameters = inspect.signature(found.function).parameters
            kinds = [parameter.kind.name for parameter in parameters.values()]
            names = [] if "VAR_KEYWORD" in kinds else schema.attributes.keys() - parameters.keys()
            if "VAR_POSITIONAL" not in kinds:
                inputs = schema.inputs[kinds.count("POSITIONAL_OR_KEYWORD") :]
                names = [*names, *(input.name for input in inputs)]
            missing |= {f"{op}-{schema.since_version}: {name}" for name in names}
    assert not {name for name in missing if not re.fullmatch(r"Constant-.*: value_strings?", name)}
