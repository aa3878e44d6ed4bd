"""MLIR's own tool and xDSL judge what lect prints."""

import io
import shutil
import subprocess

import pytest
from click.testing import CliRunner
from core.random_programs import random_program, structure

import lect
from lect_cli.main import main

CTX = lect.IrContext(["builtin"], autoload=False)

UPSTREAM = r"""
#identity = affine_map<(d0, d1) -> (d0, d1)>
#range = affine_set<(d0)[s0] : (d0 - 10 >= 0, s0 - d0 - 1 >= 0, d0 == 12)>
!matrix = tensor<?x4xf32>
!view = memref<4x?xf32, strided<[?, 1], offset: ?>, 1>
module @"outer é" attributes {x.version = 1 : i32} {
  memref.global "private" constant @g : memref<2xf32> = dense<[2.5, 0x7FC00001]> {alignment = 64}
  memref.global @blob : memref<2xi8> = dense_resource<blob>
  func.func private @outside(i32 {x.a}, f32) -> (i1 {x.b = "\00\FF"})
  func.func @kinds(%a: tensor<*xf32>, %b: vector<[4]x2xi7>, %c: tensor<2xf32, "e">, %d: !x.y<[1]>)
      attributes {x.all = [
        1, 2.0, 255 : i8, 5 : si8, 1.0e10 : f16, 0.1 : bf16, 1.5 : f80, 1.0e-320, unit, none,
        @a::@b, "s" : i32, array<i32: 1, 2>, array<f32>, array<i1: true>, distinct[0]<unit>,
        dense<(1.0, 2.0)> : tensor<2xcomplex<f32>>, dense<"a"> : tensor<2x!x.s>,
        dense<> : tensor<0xf32>, dense<[1, -2]> : vector<2xi4>, dense<7> : tensor<9999x9999xindex>,
        dense<[BOOLS]> : tensor<203xi1>, dense<[FLOATS]> : tensor<400xf32>, complex<i8>,
        sparse<[[0]], [1]> : tensor<3xi8>, loc("a":1:2), #x<"y">, #x.y<a->b> : i32]} {
    return
  }
  func.func @loops(%n: i32, %m: !view, %t: !matrix) -> (i32, !matrix) {
    %one = arith.constant 1 : index loc(callsite("a"("b":1:2) at fused<"m">["c":3:4 to 5:6, "d"]))
    %half = arith.constant 0.5 : f32
    %r:2 = scf.for %i = %one to %one step %one iter_args(%x = %n, %y = %n) -> (i32, i32) {
      %s = arith.addi %x, %y overflow<nsw> : i32
      %e = func.call @outside(%s, %half) : (i32, f32) -> i1
      scf.if %e { memref.store %half, %m[%i, %i] : !view }
      scf.yield %s, %x : i32, i32
    }
    %less = arith.cmpi slt, %r#0, %r#1 : i32
    %scratch = memref.alloc(%one) : memref<?x8xf32, #identity>
    affine.for %j = 0 to 4 {
      affine.if #range(%j)[%one] { %l = affine.load %m[%j, %j floordiv 2] : !view }
    }
    %g = linalg.generic {indexing_maps = [#identity, #identity],
                         iterator_types = ["parallel", "parallel"]}
        ins(%t : !matrix) outs(%t : !matrix) {
      ^bb0(%p: f32, %q: f32):
        %sum = arith.addf %p, %q fastmath<nnan> : f32
        linalg.yield %sum : f32
    } -> !matrix
    %product = linalg.matmul ins(%g, %t : !matrix, !matrix) outs(%t : !matrix) -> !matrix
    %f = func.constant @outside : (i32, f32) -> i1
    %called = func.call_indirect %f(%n, %half) : (i32, f32) -> i1
    %cast = builtin.unrealized_conversion_cast %n : i32 to i7
    cf.br ^decide
  ^leave(%w: i32):
    return %late, %product : i32, !matrix
  ^decide:
    %late = arith.muli %n, %n : i32
    cf.switch %n : i32, [default: ^leave(%n : i32), 7: ^decide]
  }
  module @inner {
    %first = "x.graph"(%second) : (i8) -> i8
    %second = "x.graph"(%first) : (i8) -> i8
  }
}
{-# dialect_resources: { builtin: { blob: "0x010000000102" } } #-}
"""
UPSTREAM = UPSTREAM.replace("BOOLS", ", ".join(str(i % 3 == 0).lower() for i in range(203)))
UPSTREAM = UPSTREAM.replace("FLOATS", ", ".join(f"{i}.1" for i in range(400)))


@pytest.fixture(scope="module")
def mlir_opt():
    tool = shutil.which("mlir-opt", path="/usr/lib/llvm-22/bin") or shutil.which("mlir-opt")
    if tool is None:
        pytest.skip("mlir-opt is not installed")

    def run(text, *flags):
        command = [tool, "--allow-unregistered-dialect", "--mlir-print-op-generic", *flags]
        done = subprocess.run(command, input=text.encode(), capture_output=True, timeout=60)
        assert done.returncode == 0, done.stderr.decode()[:2000]
        return done.stdout.decode()

    return run


@pytest.mark.parametrize("form", [[], ["--generic"]])
@pytest.mark.parametrize("flags", [[], ["--mlir-print-debuginfo"]])
def test_a_module_of_mlir_comes_back_the_same_through_lect_opt(mlir_opt, flags, form):
    original = mlir_opt(UPSTREAM, *flags)
    arguments = ["opt", "-", "--allow-unregistered-dialect", *form]
    result = CliRunner().invoke(main, arguments, input=original)
    assert result.exit_code == 0, result.output
    assert mlir_opt(result.stdout, *flags) == original


def test_mlir_opt_reads_the_same_values_from_generic_output(mlir_opt):
    programs = [random_program(seed, CTX) for seed in range(60)]
    texts = [p.to_text(generic=True, locations=True, weights=True) for p in programs]
    split = "// -----\n"
    echoed = mlir_opt(split.join(texts), "--split-input-file", "--mlir-print-debuginfo")
    for program, text in zip(programs, echoed.split(split), strict=True):
        assert structure(lect.parse(text, CTX)) == structure(program)


def test_a_saved_file_survives_mlir_opt(mlir_opt, tmp_path):
    path = tmp_path / "model.mlir"
    program = lect.trace(lambda: lect.constant(range(1000)), ctx=CTX)
    lect.save(program, path)
    path.write_text(mlir_opt(path.read_text("utf-8"), "--mlir-print-debuginfo"), "utf-8")
    assert structure(lect.load(path, ctx=CTX)) == structure(program)


def test_xdsl_accepts_generic_output():
    pytest.importorskip("xdsl")
    from xdsl.context import Context
    from xdsl.dialects import builtin, func
    from xdsl.parser import Parser
    from xdsl.printer import Printer

    for seed in range(60):
        # xDSL takes a string with both an escape and a letter beyond ASCII for bytes, not a name.
        program = random_program(seed, CTX, ["ab_. é中<>{}", 'ab_. "\\\n<>{}'][seed % 2])
        context = Context(allow_unregistered=True)
        context.load_dialect(builtin.Builtin)
        context.load_dialect(func.Func)
        text = program.to_text(generic=True, locations=True, weights=True)
        module = Parser(context, text).parse_module()
        module.verify()
        assert len(list(module.walk())) == len(list(program.walk()))
        stream = io.StringIO()
        Printer(stream, print_generic_format=True).print_op(module)
        read = lect.parse(stream.getvalue(), CTX)
        assert [op.name for op in read.walk()] == [op.name for op in program.walk()]
