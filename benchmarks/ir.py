"""The IR beside xDSL's: time and memory for each op of one long function.

    python benchmarks/ir.py [--ops 20000] [--rounds 5] [--growth] [--no-gc] [TASK ...]

The function repeats ten ops on 32-bit scalars: a constant of its own, and nine sums and products,
of which one repeats another. For `fold` its input is a constant too, so that every
op folds, and xDSL runs `canonicalize`.

Each contestant builds through its checked op constructors, prints and parses the generic form
without verifying it, and runs with the garbage collector on. Times are CPU time.
"""

import argparse
import gc
import io
import sys
import time
import tracemalloc

import numpy as np
from timing import Row
from xdsl.context import Context
from xdsl.dialects import arith, builtin, func
from xdsl.ir import Block, Region
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.transforms.canonicalize import CanonicalizePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

import lect
from lect import Tensor

TASKS = ("build", "verify", "print", "parse", "clone", "cse", "fold", "memory")

# Making 20,000 ops sets off about one full garbage collection, which takes longer than the work.
# Whether it is none or one depends on a threshold, so a turn repeats it to pay a fair share.
REPEATS = 4


class Bench(lect.Dialect):
    name = "bench"


@Bench.op(traits=[lect.Pure, lect.Commutative])
def add(a: Tensor, b: Tensor) -> lect.Type:
    return a.type


@Bench.op(traits=[lect.Pure, lect.Commutative])
def mul(a: Tensor, b: Tensor) -> lect.Type:
    return a.type


@lect.hookimpl
def lect_dialects():
    return [Bench]


@lect.hookimpl
def lect_kernels(target):
    return [lect.Kernel(add, np.add), lect.Kernel(mul, np.multiply)]


def chain(x, ops, constant, add, mul):
    for step in range(ops // 10):
        c = constant(step + 2)
        a, again = add(x, c), add(x, c)
        b = add(mul(a, again), x)
        x = add(add(mul(add(mul(b, c), a), b), c), x)
    return x


class Lect:
    name = "lect"

    def __init__(self):
        self.reset()

    def reset(self):
        """A new context, so that no run finds its constants uniqued by an earlier one."""
        self.ctx = lect.IrContext([sys.modules[__name__], "builtin"], autoload=False)

    def build(self, ops, foldable=False):
        def constant(value):
            return lect.constant(value, np.int32)

        def function(x):
            return chain(constant(1) if foldable else x, ops, constant, add, mul)

        return lect.trace(function, np.int32(0), ctx=self.ctx)

    def verify(self, program):
        program.verify()

    def print(self, program):
        return program.to_text(generic=True)

    def parse(self, text):
        return lect.parse(text, self.ctx, verify=False)

    def clone(self, program):
        return program.clone()

    def cse(self, program):
        lect.apply_passes(program, ["cse"], verify=False)

    def fold(self, program):
        lect.apply_passes(program, ["fold"], verify=False)

    def count(self, program):
        return len(program)


class Xdsl:
    name = "xDSL"

    def __init__(self):
        self.reset()

    def reset(self):
        self.ctx = Context()
        for dialect in (builtin.Builtin, func.Func, arith.Arith):
            self.ctx.load_dialect(dialect)

    def build(self, ops, foldable=False):
        block = Block(arg_types=[builtin.i32])

        def emit(op):
            block.add_op(op)
            return op.result

        def constant(value):
            return emit(arith.ConstantOp(builtin.IntegerAttr(value, builtin.i32)))

        x = chain(
            constant(1) if foldable else block.args[0],
            ops,
            constant,
            lambda a, b: emit(arith.AddiOp(a, b)),
            lambda a, b: emit(arith.MuliOp(a, b)),
        )
        block.add_op(func.ReturnOp(x))
        return builtin.ModuleOp([func.FuncOp("main", ([x.type], [x.type]), Region(block))])

    def verify(self, module):
        module.verify()

    def print(self, module):
        stream = io.StringIO()
        Printer(stream, print_generic_format=True).print_op(module)
        return stream.getvalue()

    def parse(self, text):
        return Parser(self.ctx, text).parse_module()

    def clone(self, module):
        return module.clone()

    def cse(self, module):
        CommonSubexpressionElimination().apply(self.ctx, module)

    def fold(self, module):
        CanonicalizePass().apply(self.ctx, module)

    def count(self, module):
        return len(module.body.block.first_op.body.block.ops) - 1


def seconds_an_op(contestant, task, ops):
    contestant.reset()
    subject = ops if task == "build" else contestant.build(ops, foldable=task == "fold")
    if task == "parse":
        subject = contestant.print(subject)
    makes_ops = task in ("build", "parse", "clone")
    repeats = REPEATS if makes_ops else 1
    expected = {"cse": ops - ops // 10, "fold": 1}.get(task, ops)
    gc.collect()
    elapsed = 0.0
    for _ in range(repeats):
        if task in ("build", "parse"):
            contestant.reset()
        start = time.process_time()
        result = getattr(contestant, task)(subject)
        elapsed += time.process_time() - start
        if (left := contestant.count(result if makes_ops else subject)) != expected:
            sys.exit(f"{contestant.name}'s {task} left {left} ops, not {expected}")
    return elapsed / ops / repeats


def bytes_an_op(contestant, ops):
    contestant.reset()
    contestant.build(10)
    gc.collect()
    tracemalloc.start()
    program = contestant.build(ops)
    gc.collect()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return size / contestant.count(program)


def compare(tasks=TASKS, ops=20_000, rounds=5, growth=False):
    """Each run needs a fresh function, so the contestants take turns here and not in `race`."""
    runs = [(Lect(), 10 * ops), (Lect(), ops)] if growth else [(Lect(), ops), (Xdsl(), ops)]
    peer = f"lect at {ops:,} ops" if growth else "xDSL"
    for task in tasks:
        work = f"IR {task}, for each of {runs[0][1]:,} ops"
        if task == "memory":
            yield Row(work, peer, *[bytes_an_op(*run) for run in runs], unit="bytes")
        else:
            turns = [[seconds_an_op(who, task, n) for who, n in runs] for _ in range(rounds)]
            yield Row(work, peer, *np.median(turns, axis=0).tolist())


def rows():
    yield from compare(rounds=3)
    yield from compare(rounds=3, growth=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=TASKS, metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--ops", type=lambda text: max(10, int(text) // 10 * 10), default=20_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--growth", action="store_true", help="compare lect at ten times the ops")
    parser.add_argument(
        "--no-gc", action="store_true", help="turn the collector off, as timeit does"
    )
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(TASKS):
        parser.error(f"there is no task {min(unknown)}")
    if options.no_gc:
        gc.disable()
    for row in compare(options.tasks, options.ops, options.rounds, options.growth):
        print(row, flush=True)


if __name__ == "__main__":
    main()
