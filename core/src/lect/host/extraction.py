"""Makes a program of one function of a module."""

from __future__ import annotations

from collections.abc import Mapping

from lect.arrays.conversion import Array, check_values, match_shapes
from lect.errors import LectError, suggestion
from lect.ir.cloning import Cloner, with_symbols
from lect.ir.operation import Operation
from lect.ir.scopes import named_function
from lect.ir.type_interfaces import ShapedType
from lect.program import ENTRY, Program


def extract(program: Program, name: str, parameters: Mapping[str, Array]) -> Program:
    """A program whose `main` is the function `name`, with `parameters` in place of those inputs.

    It shares nothing that can change with `program`, and holds only the functions that it needs.
    """
    ctx, functions = program.ir_context, program.functions
    if name not in functions:
        raise LectError(f"the program has no function @{name}{suggestion(name, functions)}")
    function = functions[name]
    if len(function.subject.regions[0].blocks) != 1:
        raise function.subject.error("can be called only if its body is one block", LectError)
    types = dict(zip(function.input_names, function.signature.inputs, strict=True))
    fixed = {input: types.pop(input) for input in parameters}
    symbols = match_shapes(fixed, list(parameters.values()), role="parameter")
    check_values(fixed, list(parameters.values()))

    result = Program.create(ctx, {input: with_symbols(t, symbols) for input, t in types.items()})
    builder, arguments = result.builder(), result.inputs
    for input, type in fixed.items():
        if not isinstance(type, ShapedType):
            raise LectError(f"the input {input!r} is a {type}, which no tensor can stand for")
        arguments[input] = ctx.foundation.constant(builder, parameters[input], type.element_type)
    ordered = [arguments[input] for input in function.input_names]
    result.set_outputs(builder.inline(function.block, ordered, symbols), function.output_names)

    # The module's own `main` may be among the callees, and must give way.
    spare = ENTRY
    while spare in functions:
        spare += "_"
    module, copied = result.module.regions[0].block, set()
    pending = [result.main.subject]
    while pending:
        for op in pending.pop().walk():
            callee = named_function(op)
            if callee == ENTRY:
                _rename(op, ENTRY, spare)
            if callee in functions and callee not in copied:
                copied.add(callee)
                copy = module.insert(Cloner().op(functions[callee].subject))
                copy.set_attribute("sym_name", spare if callee == ENTRY else callee)
                copy.set_attribute("sym_visibility", "private")
                pending.append(copy)
    return result


def _rename(reference: Operation, old: str, new: str) -> None:
    for key, attribute in reference.attributes.items():
        if attribute.interned and isinstance(name := attribute.to_python(), str) and name == old:
            reference.set_attribute(key, type(attribute).get(reference.ir_context, new))
