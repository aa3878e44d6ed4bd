"""What lect promises, read from the installed packages.

`python packaging/public_api.py page` prints docs/api.md. With `list` it prints the names and
signatures, which a release keeps in tests/project/released/.
"""

from __future__ import annotations

import ast
import enum
import functools
import importlib
import inspect
import itertools
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import click

import lect
from lect import hooks
from lect_cli.main import main as command

MODULES = (
    *("lect", "lect.sizes", "lect.files", "lect.testing", "lect.expr", "lect.host"),
    *("lect_builtin", "lect_kernel", "lect_kernel.loops", "lect_kernel.targets"),
    *("lect_nn_ops", "lect_integer", "lect_gguf", "lect_autodiff"),
    *("lect_onnx", "lect_onnx.backend", "lect_cuda", "lect_torch"),
)

# The modules of which only some names are promised.
ONLY = {
    "lect_kernel.targets": "FUNCTIONS HostBackend HostKernel KernelCode KernelLaunch Machine TASK "
    "TASK_RANGE bound_index byte_count lane_count unpack",
}

# Members that lect's own modules share, and so have no underscore. "()" is the constructor.
INTERNAL = {
    "CudaTensor": "()",
    "Dialect": "attachments conversions lazy_signatures",
    "Dim": "()",
    "HostBackend": "copy link load prepare profile resized schedule stack to_device to_host",
    "KernelCode": "() ops routine scratch_bytes symbols text used_sizes",
    "KernelLaunch": "() fault fault_symbols inputs op origins outputs",
    "NodeInfo": "() assumptions",
    "Memory": "() read_bits",
    "HostRegion": "() run",
    "IrContext": "array_functions attached_model op_kind",
    "OpDefinition": "() build instance normal_keywords verify",
    "Operation": "() kind",
    "Parser": "() define_alias descend excerpt location place program seek unregistered verbatim",
    "Plugin": "() hooks",
    "Printer": "() dialects resources text",
    "Rewrite": "() depth propose starts_at",
    "RewritePass": "cleanup",
    "Scalar": "() emitter literal value",
    "Value": "other_user",
    "Variable": "()",
}


@dataclass(frozen=True)
class Entry:
    """A public name. Only what can be called has a `signature`."""

    name: str
    signature: str = ""
    summary: str = ""
    is_op: bool = False

    def __str__(self) -> str:
        return self.name + self.signature


class _Unspelled:
    """Stands for a default that is no literal."""

    def __repr__(self) -> str:
        return "..."


def _is_literal(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_literal, value))
    return value is None or type(value) in (bool, int, float, str)


def _signature(function: Any) -> str:
    """Without annotations, which may be reworded, and without `self`."""
    empty = inspect.Parameter.empty
    try:
        declared = inspect.signature(function).parameters.values()
    except ValueError:  # A class that inherits a constructor written in C.
        return ""
    parameters = [
        p.replace(
            annotation=empty,
            default=p.default if p.default is empty or _is_literal(p.default) else _Unspelled(),
        )
        for p in declared
        if p.name != "self"
    ]
    return str(inspect.Signature(parameters))


def _summary(subject: Any) -> str:
    text = _first_paragraph(subject.__doc__ or "")
    # A dataclass without a docstring is given its signature as one.
    return "" if text.startswith(f"{getattr(subject, '__name__', '')}(") else text


def _first_paragraph(docstring: str) -> str:
    return " ".join(inspect.cleandoc(docstring).partition("\n\n")[0].split())


def _members(name: str, cls: type) -> Iterator[Entry]:
    """Those that the class adds to its public bases."""
    if issubclass(cls, enum.Enum):
        yield from (Entry(f"{name}.{member}") for member in cls.__members__)
        return
    inherited = {c for base in cls.__mro__[1:] if base in _public_classes() for c in base.__mro__}
    own = [c for c in cls.__mro__ if _is_ours(c) and c not in inherited]
    declared = {n for c in own for n, value in vars(c).items() if hasattr(value, "__get__")}
    # An attribute of an internal base is public only if it has a docstring.
    declared.update(inspect.get_annotations(cls), *map(_attribute_summaries, own))
    declared -= {*_internal(cls), *(n for c in inherited for n in vars(c))}
    for member in sorted(n for n in declared if n[0] != "_" or n == "__call__"):
        found = inspect.getattr_static(cls, member, None)
        if isinstance(found, (property, functools.cached_property)):
            yield Entry(f"{name}.{member}", "", _summary(found))
        elif inspect.isroutine(found):
            method = getattr(cls, member)
            yield Entry(f"{name}.{member}", _signature(method), _summary(method))
        else:
            summaries = (_attribute_summaries(c).get(member) for c in own)
            yield Entry(f"{name}.{member}", "", next(filter(None, summaries), ""))


@functools.cache
def _attribute_summaries(cls: type) -> dict[str, str]:
    """The strings that follow annotated attributes, which only the source has."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    assert isinstance(definition, ast.ClassDef)
    summaries = {}
    for statement, following in itertools.pairwise(definition.body):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                summaries[name] = _first_paragraph(text)
    return summaries


def _internal(cls: type) -> list[str]:
    return INTERNAL.get(cls.__name__, "").split()


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("lect")


def _exports(module: str) -> dict[str, Any]:
    imported = importlib.import_module(module)
    names = ONLY[module].split() if module in ONLY else imported.__all__
    return {name: getattr(imported, name) for name in sorted(names)}


@functools.cache
def _public_classes() -> set[type]:
    return {v for module in MODULES for v in _exports(module).values() if isinstance(v, type)}


def entries(module: str) -> Iterator[Entry]:
    for short, value in _exports(module).items():
        name = f"{module}.{short}"
        if isinstance(value, lect.OpDefinition):
            yield Entry(name, _signature(value.function), is_op=True)
        elif isinstance(value, type) and _is_ours(value) and value.__name__ == short:
            is_made = not issubclass(value, (enum.Enum, lect.Type, lect.Attribute, lect.Dialect))
            is_made &= "()" not in _internal(value)
            yield Entry(name, _signature(value) if is_made else "", _summary(value))
            yield from _members(name, value)
        elif inspect.isroutine(value):
            yield Entry(name, _signature(value), _summary(value))
        else:
            yield Entry(name, "", _summary(value) if isinstance(value, ModuleType) else "")


def hook_entries() -> Iterator[Entry]:
    for name, hook in vars(hooks).items():
        if name.startswith("lect_"):
            yield Entry(name, _signature(hook), _summary(hook))


def flag_entries() -> Iterator[Entry]:
    context = click.Context(command)
    commands = {
        f"lect {n}": command.get_command(context, n) for n in command.list_commands(context)
    }
    for name, found in {"lect": command, **commands}.items():
        assert found is not None
        options = [p for p in found.params if isinstance(p, click.Option)]
        yield from (Entry(f"{name} {flag}") for option in options for flag in option.opts)


def promised() -> list[Entry]:
    return [*(e for module in MODULES for e in entries(module)), *hook_entries(), *flag_entries()]


def listing() -> str:
    return "\n".join(map(str, promised()))


def page() -> str:
    lines = [
        "# API",
        "",
        "Every public name, as `make docs` reads it from the code. A module or a method that is",
        "not here is internal. Ops are in [Ops](ops.md), and `help()` gives the annotations and",
        "the whole of each docstring. `Parser`, `Printer` and `OpSyntax` have",
        "[an example](text-format.md#a-dialects-own-spelling).",
    ]
    sections = {"Hooks": hook_entries(), **{f"`{m}`": entries(m) for m in MODULES}}
    for title, section in sections.items():
        lines += ["", f"## {title}", ""]
        prefix = title.strip("`") + "."
        for entry in section:
            if not entry.is_op:
                indent = "  " * entry.name.removeprefix(prefix).count(".")
                spelled = entry.name.rpartition(".")[2] + entry.signature
                lines.append(f"{indent}- `{spelled}`" + f": {entry.summary}" * bool(entry.summary))
    return "\n".join(lines)


if __name__ == "__main__":
    print({"page": page, "list": listing}[sys.argv[1]]())
