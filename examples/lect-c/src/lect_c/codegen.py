"""One kernel as C. Every value is a vector of clang's, a scalar too, and a bool is 0 or -1."""

import itertools
from typing import Any

import lect
from lect import Operation, Size, Value, sizes
from lect_kernel import targets as kt

PRELUDE = """
typedef signed char i8, b8; typedef short i16; typedef int i32; typedef long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long u64; typedef float f32; typedef double f64;
int getentropy(void *, u64);
#define V(T, n) T __attribute__((ext_vector_type(n)))
#define CAST(x, T) __builtin_convertvector(x, T)
#define LANES(n) _Pragma("unroll") for (int l = 0; l < n; l++)
#define truncdiv(a, b) (b == 0 ? 0 : b < 0 && b == -1 ? -a : a / b)
#define fmod(a, b) (a - truncdiv(a, b) * b) * (b != 0)
#define floordiv(a, b) (truncdiv(a, b) - (fmod(a, b) && (a < 0) != (b < 0)))
#define mod(a, b) (a - floordiv(a, b) * b) * (b != 0)
#define shl(a, b) ((u64)b >= 8 * sizeof a ? 0 : a << b)
#define shr(a, b) ((u64)b >= 8 * sizeof a ? -(a < 0) : a >> b)
static inline i64 divide(i64 a, i64 b) { return floordiv(a, b); }
static inline i64 modulo(i64 a, i64 b) { return mod(a, b); }
static inline i64 min(i64 a, i64 b) { return a < b ? a : b; }
static inline i64 max(i64 a, i64 b) { return a < b ? b : a; }
"""
INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
DIVISIONS = {"//": "divide", "%": "modulo"}
ELEMENTWISE = {"abs", "min", "max", "fma", "sqrt", "floor", "ceil", "trunc", "rint", "copysign"}


def scalar_type(element: lect.ElementType) -> str:
    return f"{element.dtype.kind}{8 * element.dtype.itemsize}"


def lanes(value: Value) -> int:
    return kt.unpack(value.type)[1]


def type_of(value: Value, element: str = "", count: int = 0) -> str:
    return f"V({element or scalar_type(kt.unpack(value.type)[0])}, {count or lanes(value)})"


def apply(name: str, element: lect.ElementType, *x: str) -> str | None:
    """A scalar function on whole vectors, if C has it."""
    if name in INFIX or name in COMPARISONS:
        return f"({x[0]} {(INFIX | COMPARISONS)[name]} {x[1]})"
    if name in ("neg", "not") or (name == "abs" and element.kind in "bu"):
        return {"neg": "-", "not": "~", "abs": ""}[name] + x[0]
    if name in ("min", "max") and element.kind == "b":
        return apply("and" if name == "min" else "or", element, *x)
    suffix = "imum" if name in ("min", "max") and element.kind == "f" else ""  # These keep NaN.
    return f"__builtin_elementwise_{name}{suffix}({', '.join(x)})" if name in ELEMENTWISE else None


class KernelWriter:
    """The function takes 64-bit words: the fault, the number of tasks, and the arguments."""

    def __init__(self, code: kt.KernelCode) -> None:
        self.numbers, (first, end) = itertools.count(), kt.TASK_RANGE
        self.names: dict[Any, str] = {kt.TASK: "task", first: "0", end: "tasks"}
        self.lines = [f"void {code.name}(i64 *words) {{"]
        for at, x in enumerate(code.arguments, 2):
            type = f"{scalar_type(x.type.element_type)} *" if isinstance(x, Value) else "i64"
            self.lines.append(f"{type} {self.new(x)} = ({type})words[{at}];")
        self.lines.append("for (i64 task = 0, tasks = words[1]; task < tasks; task++) {")
        self.block(code.block)
        self.text = "\n".join([*self.lines, "} }", ""])

    def new(self, key: Any) -> str:
        self.names[key] = f"v{next(self.numbers)}"
        return self.names[key]

    def define(self, op: Operation, vector: str) -> None:
        self.lines.append(f"{type_of(op.result)} {self.new(op.result)} = {vector};")

    def by_lanes(self, op: Operation, lane: str) -> None:
        self.define(op, "0")
        self.lines.append(f"LANES({lanes(op.result)}) {self.names[op.result]}[l] = {lane};")

    def lane(self, value: Value) -> str:
        return f"{self.names[value]}[{'l' if lanes(value) > 1 else 0}]"

    def spread(self, value: Value, like: Value) -> str:
        name, count = self.names[value], lanes(like)
        return name if lanes(value) == count else f"({type_of(value, count=count)})({name}[0])"

    def index(self, size: Size) -> str:
        """In lane `l`."""
        if isinstance(size, int):
            return f"(i64){size % 2**64}ul"
        if size in self.names or size.index:
            return self.names.get(size) or self.names.get(size.index) or "(i64)l"
        if atom := size.atom:
            a, b = map(self.index, atom.arguments)
            is_plain = atom.kind in DIVISIONS and sizes.nonnegative(atom.arguments[0])
            if is_plain and sizes.nonnegative(atom.arguments[1] - 1):
                return f"(i64)((u64){a} {atom.kind[0]} {b})"
            return f"{DIVISIONS.get(atom.kind, atom.kind)}({a}, {b})"
        terms = [[c, *(atom.as_size() for atom in atoms)] for atoms, c in size.terms]
        return f"({' + '.join(' * '.join(map(self.index, term)) for term in terms)})"

    def block(self, block: lect.Block) -> None:
        for op in block:
            name = op.name.partition(".")[2]
            if name in kt.FUNCTIONS:
                self.function(op, name, kt.unpack(op.operands[0].type)[0])
            elif name != "scratch":
                self.statement(op, name, *op.operands)

    def function(self, op: Operation, name: str, element: lect.ElementType) -> None:
        operands = [self.spread(x, op.result) for x in op.operands]
        if element.kind == "b" and name in ("lt", "le"):  # True is -1.
            operands.reverse()
        if vector := apply(name, element, *operands):
            self.define(op, f"CAST({vector}, {type_of(op.result)})")
        else:
            callee = (
                f"__builtin_{name}{'f' * (element.bits == 32)}" if element.kind == "f" else name
            )
            self.by_lanes(op, f"{callee}({', '.join(map(self.lane, op.operands))})")

    def access(self, op: Operation, memory: Value, value: Value, *mask: Value) -> None:
        """A read into `value` or a write of it: one copy if its lanes are adjacent in memory."""
        (offset,), base = op.attribute("indices"), self.names[memory]
        varying = [i for i in sizes.indices(offset) if "[l]" in self.names.get(i, "[l]")]
        count = max([*map(lanes, (value, *mask)), *filter(None, map(kt.lane_count, varying))])
        is_whole = len(varying) == 1 and kt.lane_count(varying[0]) == lanes(value) and not mask
        order = 1 if op.results else -1
        if is_whole and (parts := sizes.split(offset, varying[0])) and parts[0] == 1:
            ends = [f"&{self.names[value]}", f"&{base}[{self.index(parts[1])}]"][::order]
            self.lines.append(f"__builtin_memcpy({', '.join(ends)}, {count} * sizeof *{base});")
        else:
            move = " = ".join([self.lane(value), f"{base}[{self.index(offset)}]"][::order])
            self.lines.append(f"LANES({count}) if ({self.lane(*mask) if mask else 1}) {move};")

    def statement(self, op: Operation, name: str, *x: Value) -> None:
        names, line = [self.names[value] for value in x], self.lines.append
        match name:
            case "literal":
                value, type = op.attribute("value"), scalar_type(op.result.type)
                bits = -int(value) if type == "b8" else f"{value.view(f'u{value.itemsize}')}ul"
                self.define(op, f"__builtin_bit_cast({type}, (u{type[1:]}){bits})")
            case "read":
                self.define(op, "0")
                self.access(op, x[0], op.result, *x[1:])
            case "write":
                self.access(op, *x)
            case "index":
                self.by_lanes(op, self.index(op.attribute("size")))
            case "select":
                test, *sides = (self.spread(value, op.result) for value in x)
                wide = type_of(op.result, f"i{8 * kt.unpack(op.result.type)[0].dtype.itemsize}")
                self.define(op, f"CAST({test}, {wide}) ? {sides[0]} : {sides[1]}")
            case "cast":
                self.cast(op, names[0], kt.unpack(x[0].type)[0], kt.unpack(op.result.type)[0])
            case "bitcast":
                self.define(op, f"__builtin_bit_cast({type_of(op.result)}, {names[0]})")
            case "for":
                extent, i = self.index(op.attribute("extent")), self.new(kt.bound_index(op))
                self.nested(op, f"for (i64 {i} = 0; {i} < {extent}; {i}++)")
            case "if":
                self.nested(op, f"if (__builtin_reduce_or({names[0]}))")
            case "bind":
                self.names[kt.bound_index(op)] = self.lane(x[0])
            case "variable" | "get":
                self.define(op, names[0] if x else "0")
            case "set":
                line(f"{names[0]} = {self.spread(x[1], x[0])};")
            case "prefetch":
                place = f"&{names[0]}[{self.index(op.attribute('indices')[0])}]"
                line(f"LANES(1) __builtin_prefetch({place}, 0, {4 - op.attribute('level')});")
            case "entropy":
                self.define(op, "0")
                line(f"getentropy(&{self.names[op.result]}, 8);")
            case "fault":
                word = " | ".join([str(op.attribute("code")), *map(self.lane, x[1:])])
                line(f"LANES({lanes(x[0])}) if ({self.lane(x[0])}) *words = {word};")
            case "fold":
                element, count = kt.unpack(x[0].type)
                terms = [f"({type_of(op.result)})({names[0]}[{k}])" for k in range(count)]
                while len(terms) > 1:
                    terms = [*terms[2:], apply(op.attribute("function"), element, *terms[:2])]
                self.define(op, terms[0])
            case "shuffle":
                each = [f"{self.names[v]}[{k}]" for v in x for k in range(lanes(v))]
                self.define(op, f"{{{', '.join(each[k] for k in op.attribute('lanes'))}}}")
            case _:
                raise op.error("is not supported by the C target", lect.LectError)

    def nested(self, op: Operation, head: str) -> None:
        self.lines.append(f"{head} {{")
        self.block(op.regions[0].block)
        self.lines.append("}")

    def cast(self, op: Operation, x: str, source: lect.ElementType, to: lect.ElementType) -> None:
        if source.kind == "f" and to.kind in "iu":  # It saturates, and NaN gives 0.
            lane, top = self.lane(op.operands[0]), 2 ** (to.bits - (to.kind == "i"))
            low, type = -top * (to.kind == "i"), scalar_type(to)
            inside = f"{lane} > {low}.0 ? ({type}){lane} : {lane} == {lane} ? {self.index(low)} : 0"
            self.by_lanes(op, f"{lane} >= {top}.0 ? {self.index(top - 1)} : {inside}")
        else:
            value = f"{x} != 0" if to.kind == "b" else f"-{x}" if source.kind == "b" else x
            self.define(op, f"CAST({value}, {type_of(op.result)})")
