"""Lazy exports behave as plain ones do, whichever module is imported first."""

import pkgutil
import subprocess
import sys

import pytest

import lect

PACKAGES = sorted(p.entry_point.module.partition(".")[0] for p in lect.IrContext().plugins)


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_way_to_a_name_finds_it():
    assert python("import lect; print('jit' in dir(lect), hasattr(lect, 'a.b'))") == "True False\n"
    assert python("from lect import *; print(jit.__name__)") == "jit\n"
    assert python("import lect; print(lect.expr.input.__name__)") == "input\n"
    with pytest.raises(AttributeError, match="'lect' has no attribute 'jot'"):
        _ = lect.jot


def test_the_hooks_alone_give_whole_dialects():
    counts = "print([(len(d.ops), len(d.types), len(d.attributes), len(d.rewrites)) for d in all])"
    # lect_torch has no dialect, and its names need torch.
    everything = "".join(f"from {name} import *\n" for name in PACKAGES if name != "lect_torch")
    setup = "import lect; all = lect.IrContext().dialect_classes()"
    assert python(f"{setup}\n{counts}") == python(f"{everything}{setup}\n{counts}")


@pytest.mark.slow
def test_any_package_or_outer_module_can_be_the_first_to_be_imported():
    packages = [__import__(name) for name in ["lect", *PACKAGES]]
    modules = [
        module.name
        for package in packages
        if hasattr(package, "__getattr__")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        if module.ispkg or module.name.count(".") == 1
    ]
    python(f"""
import os, lect
for module in {modules}:
    if not os.fork():
        __import__(module)
        os._exit(0)
    assert os.wait()[1] == 0, module
""")
