"""The options of the subcommands that run a program, and the inputs that they describe."""

from __future__ import annotations

import functools
import logging
import math
import os
import re
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, TypeVar

import click
import numpy as np

import lect
from lect import InputError, sizes
from lect.testing import random_tensor
from lect_cli.files import Array
from lect_cli.input_files import Files, read_inputs

F = TypeVar("F", bound=Callable[..., Any])

Shape = tuple[int, ...]
Pins = Mapping[str, Sequence[int | str]]

_NUMBERS = re.compile(r"(\d{1,30}((\s*[xX,*\N{MULTIPLICATION SIGN}]\s*|\s+)\d{1,30})*)?")


class NumberRange(click.FloatRange):
    """Also refuses NaN, which no bound does."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def input_options(command: F) -> F:
    """Adds `--input`, `--shape` and `--seed`, as the parameters of `make_inputs`."""
    command = click.option(
        "--seed", type=click.IntRange(0), default=0, metavar="N", help="Seeds the random inputs."
    )(command)
    command = click.option(
        "--shape",
        "shapes",
        multiple=True,
        metavar="NAME=1x128",
        callback=named(_shape),
        help="The shape of an input that gets random data.",
    )(command)
    return click.option(
        "--input",
        "files",
        multiple=True,
        metavar="[NAME=]FILE",
        help="The data of an input, as .npy or ONNX's .pb, or of several, as .npz.",
    )(command)


def _log_timing(ctx: click.Context, parameter: click.Parameter, is_wanted: bool) -> None:
    if is_wanted:
        log, handler = logging.getLogger("lect.timing"), logging.StreamHandler()
        ctx.call_on_close(functools.partial(log.setLevel, log.level))
        ctx.call_on_close(functools.partial(log.removeHandler, handler))
        log.setLevel(logging.INFO)
        log.addHandler(handler)


def pin_option(command: F) -> F:
    """Adds `--pin`, as the `shapes` of `lect.load`."""
    return click.option(
        "--pin",
        "pins",
        multiple=True,
        metavar="NAME=1x128",
        callback=named(_pinned_shape),
        help="Compile for this shape of an input. In batch,128 the first size stays free.",
    )(command)


timing_option = click.option(
    "--timing",
    is_flag=True,
    expose_value=False,
    callback=_log_timing,
    help="Report the time of each step of the compilation.",
)
precision_option = click.option(
    "--precision",
    type=click.Choice(["full", "bf16", "f16", "int8"]),
    default="full",
    help="What matmuls may round their operands to.",
)


def compile_options(command: F) -> F:
    """Adds `--target`, `--precision` and `--threads`, as in `lect.compile`, and `--timing`."""
    command = click.option(
        "--threads", type=click.IntRange(1), metavar="N", help="By default, every usable core."
    )(timing_option(command))
    command = precision_option(command)
    return click.option("--target", metavar="NAME", help="By default, the best available.")(command)


def converted(program: lect.Program) -> lect.Program:
    """A program with the inputs and outputs that the executable of this one will have."""
    if any(dialect.conversions for dialect in program.ir_context.dialect_classes()):
        program = program.clone()
        lect.apply_passes(program, "convert")
    return program


def make_inputs(
    model: lect.Program | lect.Executable, files: Files, shapes: Mapping[str, Shape], seed: int
) -> dict[str, Array]:
    """An array for each input: from a file, zeros for state, or random, with integers 0 or 1."""
    if isinstance(model, lect.Program):
        declared = {name: value.type for name, value in converted(model).inputs.items()}
    else:
        declared = model.inputs
    types: dict[str, lect.ShapedType] = {}
    for name, type in declared.items():
        if not isinstance(type, lect.ShapedType):
            raise InputError(f"the input {name!r} is {type}, and only tensors can be given")
        types[name] = type
    given = read_inputs(files, [*types])
    for name in (*given, *shapes):
        if name not in types:
            raise InputError(
                f"there is no input {name!r}; the inputs are {', '.join(types) or 'none'}"
            )
        if name in given and name in shapes:
            raise click.UsageError(f"the input {name!r} has both --input and --shape")

    arrays = {name: _as_declared(array, types[name]) for name, array in given.items()}
    known = _all_shapes(types, {**shapes, **{n: a.shape for n, a in arrays.items()}}, model.state)
    random = np.random.default_rng(seed)
    for name, type in types.items():
        if name not in arrays:
            element = type.element_type
            _check_fits(name, known[name], element.dtype)
            if name in model.state:
                arrays[name] = np.zeros(known[name], element.dtype)
                continue
            bounds = (0, 1) if element.kind in "biu" else (-1, 1)
            arrays[name] = random_tensor(known[name], element.dtype, *bounds, seed=random)
    inputs = {name: arrays[name] for name in types}
    # A wrong input is refused before a long compilation.
    lect.match_shapes(types, [lect.as_array(array, name) for name, array in inputs.items()])
    return inputs


def _all_shapes(
    types: Mapping[str, lect.ShapedType], given: Mapping[str, Shape], state: Container[str]
) -> dict[str, Shape]:
    """The shape of each input. A named size that one input settles holds for the others too."""
    extents = {
        size.name: extent
        for name, shape in given.items()
        for size, extent in zip(types[name].shape, shape, strict=False)
        if isinstance(size, lect.Dim) and size.name is not None
    }
    shapes = dict(given)
    for name, type in types.items():
        if name in given:
            continue
        known = dict.fromkeys(sizes.symbols(*type.shape) if name in state else (), 0) | extents
        if not sizes.symbols(*type.shape) <= known.keys():
            example = "x".join(str(size if isinstance(size, int) else 1) for size in type.shape)
            raise InputError(
                f"the input {name!r} has the dynamic shape {list(type.shape)}; "
                f"give its sizes, as in --shape {name}={example}, or its data with --input"
            )
        shapes[name] = tuple(sizes.evaluate(size, known) for size in type.shape)
    return shapes


def _as_declared(array: Array, type: lect.ShapedType) -> Array:
    """A .npy file keeps bfloat16 and the other dtypes that NumPy lacks as plain bytes."""
    dtype = type.element_type.dtype
    return array.view(dtype) if array.dtype == f"V{dtype.itemsize}" and dtype.kind == "V" else array


def _check_fits(name: str, shape: Shape, dtype: np.dtype[Any]) -> None:
    """Refuses at once what the system might grant, only to kill the process as it is filled."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    # Random floats are drawn as float64 first.
    if math.prod(shape) * (dtype.itemsize + 8) > memory:
        raise InputError(
            f"random data of shape {list(shape)} for the input {name!r} needs more memory than "
            f"the {memory / 2**30:.0f} GiB of this machine"
        )


def _bare(text: str) -> str:
    """Without the brackets of a list or a tuple."""
    text = text.strip()
    return text[1:-1].strip().removesuffix(",") if text[:1] + text[-1:] in ("[]", "()") else text


def _shape(text: str) -> Shape:
    if not _NUMBERS.fullmatch(_bare(text)):
        raise click.BadParameter(f"{text!r} is not a shape such as 1x128")
    return tuple(map(int, re.findall(r"\d+", text)))


def _pinned_shape(text: str) -> Sequence[int | str]:
    """A name may hold an x, so only commas separate names from other sizes."""
    pinned: list[int | str] = []
    for part in map(str.strip, _bare(text).split(",")) if _bare(text) else ():
        if part.isidentifier():
            pinned.append(part)
        elif part and _NUMBERS.fullmatch(part):
            pinned += _shape(part)
        else:
            raise click.BadParameter(f"{text!r} is not a shape such as 1x128 or batch,128")
    return pinned


def named(convert: Callable[[str], Any]) -> Callable[..., dict[str, Any]]:
    def parse(ctx: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
        values = {}
        for item in given:
            name, equals, text = item.rpartition("=")
            if not equals:
                raise click.BadParameter(f"{item!r} is not of the form {option.metavar}")
            if name in values:
                raise click.BadParameter(f"{name!r} is given twice")
            values[name] = convert(text)
        return values

    return parse
