"""Prints IR in MLIR's syntax."""

from __future__ import annotations

from lect.ir.operation import Operation, Value
from lect.ir.types import Type, Uniqued


def default_spelling(item: Uniqued) -> str:
    parameters = ", ".join(str(getattr(item, field)) for field in item.fields)
    name = f"{'!' if isinstance(item, Type) else '#'}{item.dialect_class.name}.{item.mnemonic}"
    return f"{name}<{parameters}>" if parameters else name


def summary(op: Operation) -> str:
    """One short line for an op, without its regions or weights."""
    attributes = ", ".join(f"{name} = {a!s:.60}" for name, a in op.attributes.items())
    operands = ", ".join(str(value.type) for value in op.operands)
    results = ", ".join(str(value.type) for value in op.results)
    return f"{op.name}({operands}){f' {{{attributes}}}' if attributes else ''} -> ({results})"


def print_op(op: Operation, *, generic: bool = False) -> str:
    lines: list[str] = []
    _print(op, {}, "", lines)
    return "\n".join(lines) + "\n"


def _print(op: Operation, names: dict[Value, str], indent: str, lines: list[str]) -> None:
    def name(value: Value) -> str:
        return names.setdefault(value, f"%{len(names)}")

    head = f"{', '.join(map(name, op.results))} = " if op.results else ""
    head = f'{indent}{head}"{op.name}"({", ".join(map(name, op.operands))})'
    for at, region in enumerate(op.regions):
        lines.append(f"{indent}}}, {{" if at else f"{head} ({{")
        for number, block in enumerate(region.blocks):
            if block.arguments or number:
                arguments = ", ".join(f"{name(a)}: {a.type}" for a in block.arguments)
                lines.append(f"{indent}^bb{number}({arguments}):")
            for child in block:
                _print(child, names, indent + "  ", lines)
    attributes = ", ".join(f"{key} = {value}" for key, value in op.attributes.items())
    operands = ", ".join(str(value.type) for value in op.operands)
    results = ", ".join(str(value.type) for value in op.results)
    tail = f"{f' {{{attributes}}}' if attributes else ''} : ({operands}) -> ({results})"
    lines.append((f"{indent}}})" if op.regions else head) + tail)
