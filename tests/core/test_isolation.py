"""Contexts share nothing, and lect leaves its host process as it found it."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

import lect
import lect_builtin
from lect import IrContext, LectError

X = np.ones((3, 5), np.float32)


def test_contexts_with_different_plugins_live_side_by_side():
    small, full = IrContext(["builtin"], autoload=False), IrContext()
    assert lect.compile(lect.trace(lambda x: x + x, X, ctx=full))(X)[0, 0] == 2
    assert list(small.targets) == ["reference"]
    with pytest.raises(LectError, match="add"):
        lect.trace(lambda x: x + x, X, ctx=small)


def foreign_operand(a, b):
    lect.trace(lambda x: lect.trace(lambda y: x + y, X, ctx=b), X, ctx=a)


def foreign_attribute(a, b):
    lect.Program.create(a).module.set_attribute("demo.n", b.foundation.attribute(1))


def foreign_op(a, b):
    program = lect.Program.create(a)
    program.builder().insert(lect.trace(lambda: lect.constant(X), ctx=b)[0])
    program.verify()


def foreign_result_type(a, b):
    program = lect.Program.create(a, {"x": b.foundation.tensor_type((2,), "int8")})
    program.verify()


@pytest.mark.parametrize(
    "mix",
    [
        lambda a, b: lect_builtin.VectorType.get(a, [lect_builtin.Int8Type.get(b)]),
        lambda a, b: a.foundation.tensor_type((2,), lect_builtin.Int8Type.get(b)),
        lambda a, b: lect.trace(lambda x: x, b.foundation.tensor_type((2,), "int8"), ctx=a),
        foreign_operand,
        foreign_attribute,
        foreign_op,
        foreign_result_type,
    ],
)
def test_mixing_contexts_is_an_error(mix):
    with pytest.raises(LectError, match="another context"):
        mix(IrContext(), IrContext())


def test_a_dropped_context_is_freed(target):
    ctx = IrContext()
    program = lect.trace(lambda x: np.exp(x * 2).sum(axis=1) @ X, X, ctx=ctx)
    lect.compile(lect.parse(str(program), ctx=ctx), target)(X)
    reference = weakref.ref(ctx)
    del ctx, program
    gc.collect()
    assert reference() is None


def test_importing_lect_loads_nothing_heavy_and_changes_nothing_global():
    script = """
import logging, os, signal, sys, warnings
import numpy as np

def state():
    return {
        "threads": len(sys._current_frames()),
        "native threads": os.path.isdir("/proc/self/task") and os.listdir("/proc/self/task"),
        "logging": (logging.root.level, logging.root.handlers[:], logging.root.manager.disable),
        "warnings": (warnings.filters[:], warnings.showwarning),
        "signals": [signal.getsignal(number) for number in sorted(signal.valid_signals())],
        "numpy": (np.geterr(), np.get_printoptions()),
        "interpreter": (sys.getrecursionlimit(), sys.excepthook, dict(os.environ)),
    }

before = state()
import lect
ctx = lect.IrContext()
late = (".exports", ".ir.types")  # The IR itself is not needed yet.
print([name for name in sys.modules if name.startswith("lect") and name.endswith(late)])
import lect.testing
ctx.available_dialects
print([name for name, value in state().items() if value != before[name]])
print(sorted({"llvmlite", "onnx", "torch", "cuda", "pytest", "click", "rich"} & sys.modules.keys()))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["[]", "[]", "[]"], done.stderr
