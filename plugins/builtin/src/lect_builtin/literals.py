"""Reads MLIR's builtin types and attributes. Those that lect lacks are kept as foreign text."""

from __future__ import annotations

import re

import lect
from lect import Parser, Size, sizes
from lect_builtin import attributes
from lect_builtin.containers import UNNAMED, ForeignType, FunctionType, TensorType, VectorType
from lect_builtin.dense import read_dense, read_resource
from lect_builtin.narrow_floats import NARROW_FLOATS
from lect_builtin.numerals import NUMBER, SCALAR, fitted, is_integer, read_integer, read_numbers
from lect_builtin.scalars import MACHINE_SCALARS, Float64Type, Int64Type, ScalarType

_SCALARS = {t.keyword: t for t in (*MACHINE_SCALARS, *NARROW_FLOATS)}
_SYMBOL = re.compile(r"[\w$.-]++")
_OWN_WEIGHTS = re.compile(r"dense_resource<lect_[0-9]+>")
_EXTENT = re.compile(r"(\?|[0-9]++)\s*x")
_FOREIGN_SCALAR = re.compile(r"[su]?i[0-9]+|f[0-9]+(E[0-9]+M[0-9]+\w*)?|tf32|none")
_FOREIGN_TYPES = ("memref", "vector")
_FOREIGN_ATTRIBUTES = ("affine_map", "affine_set", "strided", "sparse", "distinct", "loc")


def parse_type(parser: Parser) -> lect.Type:
    ctx, start = parser.ir_context, parser.position
    if parser.at("("):
        return FunctionType.get(ctx, *parser.signature())
    word = parser.next_word()
    if not _starts_type(word):
        raise parser.expected("a type")
    parser.accept(word)
    if word in _SCALARS:
        return _SCALARS[word].get(ctx)
    if word == "tuple":
        return VectorType.get(ctx, parser.items("<", parser.type, ">"))
    if _FOREIGN_SCALAR.fullmatch(word):
        return ForeignType.get(ctx, _foreign(parser, word, start))
    opening, depth = parser.position, parser.depth
    if word not in _FOREIGN_TYPES:
        parser.descend()
        parser.expect("<")
        found = _tensor(parser) if word == "tensor" else _complex(parser)
        parser.depth = depth
        if found is not None:
            parser.expect(">")
            return found
        parser.seek(opening)
    return ForeignType.get(ctx, _foreign(parser, word + parser.verbatim(), start))


def _starts_type(word: str) -> bool:
    containers = ("tensor", "tuple", "complex", *_FOREIGN_TYPES)
    return word in _SCALARS or word in containers or _FOREIGN_SCALAR.fullmatch(word) is not None


def _foreign(parser: Parser, text: str, start: int) -> str:
    if not parser.allow_unregistered:
        raise parser.unregistered(lect.LectError(f"lect has no {text:.60}"), start)
    return text


def _complex(parser: Parser) -> lect.Type | None:
    known = _SCALARS.get(f"complex<{parser.type()}>")
    return known.get(parser.ir_context) if known else None


def _tensor(parser: Parser) -> lect.Type | None:
    shape: list[Size] = []
    while extent := parser.match(_EXTENT):
        if len(extent[1]) > 20:
            raise parser.error("this extent does not fit in 64 bits", extent.start())
        shape.append(UNNAMED if extent[1] == "?" else int(extent[1]))
    if parser.at("*"):
        return None
    element = parser.type()
    if not isinstance(element, lect.ElementType):
        return None
    if parser.accept(","):
        start = parser.position
        if not parser.accept("#lect.dims<"):
            return None
        named = parser.items("[", lambda: _extent(parser), "]")
        parser.expect(">")
        if [size if isinstance(size, int) else UNNAMED for size in named] != shape:
            raise parser.error("these sizes do not agree with the tensor's shape", start)
        shape = named
    return TensorType.get(parser.ir_context, shape, element)


def _extent(parser: Parser) -> Size:
    return sizes.parse(parser.string()) if parser.at('"') else parser.integer()


def parse_attribute(parser: Parser) -> lect.Attribute:
    ctx, start = parser.ir_context, parser.position
    if number := parser.match(NUMBER):
        return _number(parser, number[0], start)
    if parser.at('"'):
        text = parser.string()
        if parser.accept(":"):
            return _foreign_attribute(
                parser, f"{lect.Printer.string(text)} : {parser.type()}", start
            )
        return attributes.StringAttr.get(ctx, text)
    if parser.at("["):
        return attributes.ArrayAttr.get(ctx, parser.items("[", parser.attribute, "]"))
    if parser.at("{"):
        return parser.foundation.attribute(parser.dictionary())
    if parser.at("@"):
        path = [attributes.SymbolRefAttr.get(ctx, symbol_name(parser))]
        while parser.accept("::"):
            path.append(attributes.SymbolRefAttr.get(ctx, symbol_name(parser)))
        if len(path) > 1:
            return _foreign_attribute(parser, "::".join(map(str, path)), start)
        return path[0]
    word = parser.next_word()
    if parser.at(("(", "!")) or _starts_type(word):
        return attributes.TypeAttr.get(ctx, parser.type())
    return _by_keyword(parser, word, start)


def symbol_name(parser: Parser) -> str:
    """Reads `@name`."""
    parser.expect("@")
    return parser.string() if parser.at('"') else parser.take(_SYMBOL, "a name")[0]


def _foreign_attribute(parser: Parser, text: str, start: int) -> lect.Attribute:
    return attributes.ForeignAttr.get(parser.ir_context, _foreign(parser, text, start))


def _number(parser: Parser, text: str, start: int) -> lect.Attribute:
    ctx = parser.ir_context
    if parser.accept(":"):
        type = parser.type()
    else:
        type = (Int64Type if is_integer(text) else Float64Type).get(ctx)
    if isinstance(type, ForeignType):
        return _foreign_attribute(parser, f"{text} : {type}", start)
    if not isinstance(type, ScalarType) or type.kind == "c":
        raise parser.error(f"a number cannot have the type {type}", start)
    if type.kind in "iu":
        return attributes.IntegerAttr.get(ctx, fitted(read_integer(text), type), type)
    (value,) = read_numbers([text], type)
    if type.kind == "b":
        return attributes.BoolAttr.get(ctx, value)
    return attributes.FloatAttr.get(ctx, value, type)


def _by_keyword(parser: Parser, word: str, start: int) -> lect.Attribute:
    plain = {"true": True, "false": False, "unit": None}
    if word not in (*plain, "dense", "dense_resource", "array", *_FOREIGN_ATTRIBUTES):
        raise parser.expected("an attribute")
    parser.accept(word)
    if word in plain:
        return parser.foundation.attribute(plain[word])
    # What a literal means depends on its type, which mostly comes after it.
    opening, text = parser.position, word + parser.verbatim()
    end, found = parser.end, None
    if word == "distinct":
        text += parser.verbatim()
    elif word == "array":
        parser.seek(opening)
        found = _number_array(parser)
        parser.seek(end)
    elif word in ("dense", "dense_resource", "sparse"):
        parser.expect(":")
        type = parser.type()
        text, end = f"{text} : {type}", parser.end
        if isinstance(type, TensorType):
            parser.seek(opening)
            if word == "dense_resource":
                found = read_resource(parser, type)
            elif word == "dense" and isinstance(type.element_type, ScalarType):
                found = read_dense(parser, type)
            parser.seek(end)
        elif _OWN_WEIGHTS.match(text):
            raise lect.LectError(f"cannot keep the weights of {type} without its dialect")
    return found or _foreign_attribute(parser, text, start)


def _number_array(parser: Parser) -> lect.Attribute | None:
    parser.expect("<")
    type = parser.type()
    if not isinstance(type, ScalarType) or type.kind == "c":
        return None
    texts = []
    if not parser.accept(">"):
        texts = parser.items(":", lambda: parser.take(SCALAR, "a number")[0], ">")
    return attributes.NumberArrayAttr.get(parser.ir_context, type, read_numbers(texts, type))
