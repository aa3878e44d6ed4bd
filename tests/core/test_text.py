import textwrap

import numpy as np
import pytest

import lect
from lect import LectError, Location, ParseError, Region, Tensor


class Text(lect.Dialect):
    name = "text"


@Text.op
def scale(x: Tensor, *, by: float) -> lect.Type:
    return x.type


@Text.op
def twice(x: Tensor, *, body: Region) -> tuple[lect.Type, lect.Type]:
    return x.type, x.type


CTX = lect.IrContext(["builtin"], autoload=False)
CTX.get_or_register_dialect(Text)

READABLE = """\
module {
  func.func private @outside(i1 {a.b}) -> i1
  func.func @main(%arg0: tensor<?x4xf32> {lect.name = "größe"}, %arg1: i1) -> tensor<?x4xf32> {
    %0 = text.scale(%arg0) {by = 0.1, lect.names = ["y"]} : tensor<?x4xf32>
    %1, %2 = text.twice(%0) : (tensor<?x4xf32>, tensor<?x4xf32>) ({
    ^bb0(%arg2: f32):
      lect.yield(%arg2, %0)
    })
    %3 = func.call @outside(%arg1) : (i1) -> i1
    return %2 : tensor<?x4xf32>
  }
}
"""


def parse(text, **options):
    return lect.parse(text, CTX, filename="in.mlir", **options)


def attribute(text):
    return lect.Parser(text, CTX, allow_unregistered=True).attribute()


def test_both_forms_read_back():
    program = parse(READABLE)
    assert str(program) == str(parse(program.to_text(generic=True))) == READABLE
    assert program[1].location == Location("in.mlir", 5, 5)


def test_names_go_to_values_and_not_to_attributes():
    program = parse(READABLE)
    assert program.values(["y"]) == [program[0].result] and list(program[0].attributes) == ["by"]
    program[1].results[1].names = ("a", "b")
    program[1].regions[0].block.arguments[0].names = ("c",)
    program.main.block.arguments[1].names = ("d",)
    read = parse(str(program))
    assert [value.names for value in read[1].results] == [(), ("a", "b")]
    assert read[1].regions[0].block.arguments[0].names == ("c",)
    assert read.values(["d"]) == [read.main.block.arguments[1]]
    assert not any("lect.names" in op.attributes for op in read.walk())


def test_a_bare_question_mark_is_a_symbol():
    assert parse(READABLE).inputs["größe"].type.shape == (lect.sizes.symbol("?"), 4)


def test_a_bounded_symbol_prints_without_its_bound():
    index = CTX.foundation.attribute(lect.sizes.symbol("i", 8) * 2)
    assert str(index) == '#lect.size<"2*i">'


@pytest.mark.parametrize(
    "dirty",
    [
        "\ufeff" + READABLE,
        READABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        READABLE.encode("utf-16"),
        "// A comment.\r" + READABLE.replace("\n", "\r"),
        READABLE.replace(" ", "\t"),
        READABLE.replace(" ", "\n"),
        READABLE.replace("\n", " "),
        READABLE.replace("\n", ' // "{-# é ) }\n'),
        READABLE.replace("%0", "%größe").replace("%arg1", "%a.b-$"),
        READABLE.replace("%1, %2 =", "%p:2 =").replace("return %2", "return %p#1"),
        READABLE.replace("func.call", "call").replace("return", "func.return"),
        READABLE.removeprefix("module {").removesuffix("}\n"),
    ],
    ids=range(12),
)
def test_an_untidy_text_reads_like_a_clean_one(dirty):
    assert str(parse(dirty)) == READABLE


def test_a_repeated_line_may_go_on_differently():
    text = """
        func.func @main(%x: tensor<f32>) {
          %a = text.scale(%x) {by = 1.0} : tensor<f32>
          lect.require() {size = 1, message = " loc("}
          lect.require() {size = 1, message = " loc(2"}
          lect.require() {size = 1, message = "m"}
          lect.require() {size = 1, message = "m"}
            : i8
          return
        }
    """
    program = parse(text, verify=False)
    assert [op.attribute("message") for op in program][1:3] == [" loc(", " loc(2"]
    assert [len(op.results) for op in program] == [1, 0, 0, 0, 1]


def test_an_error_has_a_place_and_a_caret():
    with pytest.raises(ParseError) as raised:
        parse(READABLE.replace("by = 0.1", "by = 0.1 0.2").replace("    %0", "\t%0"))
    assert str(raised.value) == textwrap.dedent("""\
        in.mlir:4:35: expected ',' or '}', not '0.2'
           %0 = text.scale(%arg0) {by = 0.1 0.2, lect.names = ["y"]} : tensor<?x4xf32>
                                            ^""")


def test_the_verifier_points_into_the_text_too():
    with pytest.raises(lect.VerificationError, match=r"in\.mlir:4:5: .*'by'.*\n.*\n {6}\^"):
        parse(READABLE.replace("by = 0.1", 'by = "a"'))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("text.scale", "text.scael", "4:10: unknown op .*did you mean 'text.scale'"),
        ("text.scale", "absent.scale", "4:10: unknown dialect 'absent'"),
        ("scale(%arg0)", "scale(%nothing)", "4:21: %nothing is not defined"),
        ("%1, %2", "%0, %2", "5:5: %0 is defined twice"),
        ("%1, %2", "%2", "5:5: names 1 results, but the op has 2"),
        ("%1, %2", "%2:9999999999", "names 9999999999 results"),
        ("return %2", "return %arg2", "10:12: %arg2 is not defined"),
        ("(%arg1) : (i1)", "(%arg1) : (i8)", "operand 0 is i1, not i8"),
        ("by = 0.1", "by = 0.1, by = 0.2", "'by' is given twice"),
        ("by = 0.1", "by = 256 : i8", "256 does not fit in i8"),
        ("by = 0.1", "by = -1 : ui8", "-1 does not fit in ui8"),
        ("by = 0.1", "by = 1.5 : i8", "expected an integer"),
        ("by = 0.1", "by = 0x10000 : f16", "not the bits of"),
        ("by = 0.1", "by = #scale", "the alias #scale is not defined"),
        ("by = 0.1", r'by = "\q"', "unknown escape"),
        ("by = 0.1", "by = dense<[1, 2]> : tensor<3xi8>", "expected 3 items here, not 2"),
        ("by = 0.1", 'by = dense<"0x0102"> : tensor<3xi8>', "takes 3 bytes, but 2 are given"),
        ("by = 0.1", "by = dense<1> : tensor<?xi8>", "needs a shape of numbers"),
        ("by = 0.1", "by = tensor<?xi8, #lect.dims<[3]>>", "do not agree"),
        ("by = 0.1", "by = memref<3xi8>", "lect has no memref<3xi8>(.|\n)*allow unregistered"),
        ('["y"]', '["y]', "this string never ends"),
        ('["y"]', '["y", "z"]', "at most one entry for each value"),
        ("lect.yield(%arg2, %0)", "lect.yield()[^gone]", r"the block \^gone is not defined"),
        ("  }\n}\n", "", "10:32: expected an op, but the text ends"),
    ],
)
def test_mistakes_are_named(old, new, message):
    with pytest.raises(ParseError, match=message):
        parse(READABLE.replace(old, new))


@pytest.mark.parametrize(
    ("raw", "message"), [(b"ML\xefR\x01", "bytecode"), (b"\n a\xff", "2:3: this is not UTF-8")]
)
def test_other_bytes_are_refused(raw, message):
    with pytest.raises(ParseError, match=message):
        parse(raw)


@pytest.mark.parametrize(
    "text",
    [
        "module {" * 100_000,
        '"a.b"() ({' * 100_000,
        *(f'"a.b"() {{a = {piece * 100_000}' for piece in ("[", "{a = ", "(", "tuple<", "#a.b<")),
        *(f'"a.b"() {{a = {piece * 100_000}' for piece in ("tensor<", "() -> (")),
        *(f"module {{}} loc({piece * 100_000}" for piece in ("callsite(", "fused[", '"a"(')),
        "#a0 = []\n" + "".join(f"#a{i + 1} = [#a{i}]\n" for i in range(5000)),
    ],
    ids=lambda text: text[:24],
)
def test_deep_nesting_is_refused(text):
    with pytest.raises(ParseError, match="nested more than 64 deep") as raised:
        parse(text, allow_unregistered=True)
    assert len(str(raised.value)) < 400


def test_nesting_up_to_the_limit_works_everywhere():
    for text in (
        "module {" * 63 + "}" * 63,
        f"module attributes {{a = {'[' * 62}{']' * 62}}} {{}}",
    ):
        program = parse(text).clone()
        assert str(parse(program.to_text(generic=True))) == str(program)


@pytest.mark.parametrize("double", ["[{0}, {0}]", "#a.b<{0}, {0}>", "loc(fused[{0}, {0}])"])
def test_aliases_cannot_blow_up(double):
    lines = [f"#a{i + 1} = {double.format(f'#a{i}')}" for i in range(50)]
    with pytest.raises(ParseError, match="too much text"):
        parse("\n".join(['#a0 = loc("a")', *lines]), allow_unregistered=True)


def test_a_huge_splat_takes_no_memory():
    text = "dense<1.5> : tensor<100000x100000x1000xf32>"
    assert str(attribute(text)) == text and attribute(text).to_python()[7, 8, 9] == 1.5
    with pytest.raises(LectError, match="more than 4 GiB"):
        _ = attribute(text).stored


def test_foreign_text_is_kept():
    text = textwrap.dedent("""\
        #map = affine_map<(d0) -> (d0 floordiv 2)>
        !row = memref<4xi7, affine_map<(d0) -> (d0 floordiv 2)>>
        module {
          %0 = "a.b"() <{p = #map}> {p = [#map, #a<"]//">], q} : () -> !row loc("n"("f":1:2))
          "a.c"(%0) <"odd"> : (!row) -> () loc(callsite("g":3:4 at fused["h", unknown]))
        } loc(unknown)
    """)
    program = parse(text, allow_unregistered=True)
    assert str(program) == text
    locations = [(op.location.file, op.location.line, op.location.name) for op in program.walk()]
    assert locations[1:] == [("f", 1, "n"), ("g", 3, "")]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("255 : i8", -1),
        ("0x10", 16),
        ("-0.0", -0.0),
        ("1 : i1", True),
        ("2 : f32", 2.0),
        ("1.00390625000001 : bf16", 1.0078125),
        (r'"a\n\t\\\"\C3\A9"', 'a\n\t\\"é'),
        ("array<i32: 1, -2>", (1, -2)),
        ('@"a b"', "a b"),
        ("{b = [unit], a}", {"a": None, "b": (None,)}),
    ],
)
def test_literals_have_their_values(text, value):
    assert repr(attribute(text).to_python()) == repr(value)


def test_large_constants_are_in_the_text_only_if_few_or_asked_for():
    small, large = (
        lect.trace(lambda n=n: lect.constant(np.arange(n)), ctx=CTX) for n in (1000, 100_000)
    )
    for text, count in ((str(small), 1000), (large.to_text(weights=True), 100_000)):
        np.testing.assert_array_equal(parse(text)[0].result.constant, np.arange(count))
    assert len(str(large)) < 400 and str(parse(str(large))) == str(large)
    with pytest.raises(LectError, match="not in the text"):
        _ = parse(str(large))[0].result.constant


def test_a_broken_program_still_prints():
    program = parse(READABLE)
    program.main.subject.set_attribute("function_type", 3)
    assert '"func.func"() <{arg_attrs' in str(program)
    assert str(parse(str(program), verify=False)) == str(program)
