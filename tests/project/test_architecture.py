"""The rules between packages that import-linter cannot state."""

import ast
import configparser
import importlib
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CORE = ROOT / "core/src/lect"
PACKAGES = [CORE, *sorted(ROOT.glob("plugins/*/src/lect_*")), ROOT / "cli/lect_cli"]
PUBLIC_MODULES = {
    "lect.expr",
    "lect.host",
    "lect.files",
    "lect.sizes",
    "lect.testing",
    "lect_kernel.contraction",
    "lect_kernel.experimental",
    "lect_kernel.targets",
}


def sources(folder):
    return [(path, ast.parse(path.read_text("utf-8"))) for path in sorted(folder.rglob("*.py"))]


def references(tree):
    """Each module that the code imports, and each `(module, name)` that it takes from one."""
    aliases = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                module = alias.name if alias.asname else alias.name.partition(".")[0]
                aliases[alias.asname or module] = module
                yield node.lineno, alias.name, None
        elif isinstance(node, ast.ImportFrom) and not node.level:
            for alias in node.names:
                if f"{node.module}.{alias.name}" in PUBLIC_MODULES:
                    aliases[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                yield node.lineno, node.module, alias.name
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in aliases:
            yield node.lineno, aliases[node.value.id], node.attr


def public_names(module):
    return {f"{module}.{name}" for name in getattr(importlib.import_module(module), "__all__", ())}


def private_uses(tree, own_package):
    for line, module, name in references(tree):
        package = module.partition(".")[0]
        if package == own_package or package not in {folder.name for folder in PACKAGES}:
            continue
        if module != package and module not in PUBLIC_MODULES:
            yield f"{line}: {module}"
        elif name and f"{module}.{name}" not in PUBLIC_MODULES | public_names(module):
            yield f"{line}: {module}.{name}"


@pytest.mark.parametrize("folder", [*PACKAGES[1:], ROOT / "examples"], ids=lambda path: path.name)
def test_a_package_uses_only_the_public_names_of_another(folder):
    uses = [f"{p}:{use}" for p, tree in sources(folder) for use in private_uses(tree, folder.name)]
    assert uses == []


@pytest.mark.parametrize(
    "code",
    ["from lect.ir.types import Type", "import lect as l; l.ir", "from lect import errors"],
)
def test_a_private_name_is_noticed(code):
    assert list(private_uses(ast.parse(code), "lect_audio"))


def test_core_imports_only_its_three_dependencies():
    allowed = {"lect", "numpy", "pluggy", "typing_extensions", *sys.stdlib_module_names}
    others = {
        (path.name, module)
        for path, tree in sources(CORE)
        for _, module, _ in references(tree)
        if module.partition(".")[0] not in allowed
    }
    assert others == {("pytest_plugin.py", "pytest")}


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [("lect", r"cpu|cuda|(nn|kernel)\.\w+"), ("lect_(kernel|cpu|cuda)", r"nn\.\w+")],
)
def test_no_string_names_an_op_or_a_device_of_a_higher_layer(package, forbidden):
    named = [
        f"{path}:{node.lineno}: {node.value}"
        for folder in PACKAGES
        if re.fullmatch(package, folder.name)
        for path, tree in sources(folder)
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and re.fullmatch(forbidden, str(node.value))
    ]
    assert named == []


def test_import_linter_sees_every_package():
    config = configparser.ConfigParser()
    config.read(ROOT / ".importlinter")
    assert set(config["importlinter"]["root_packages"].split()) == {p.name for p in PACKAGES}
