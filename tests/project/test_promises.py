"""A program that was written against a release keeps working."""

import ast
from pathlib import Path

import public_api
import pytest

ROOT = Path(__file__).parents[2]
RELEASES = sorted(Path(__file__).parent.glob("released/*.txt"))


def parameters(signature):
    """The positional names in order, and each name's default: None where it has none."""
    found = ast.parse(f"def f{signature}: ...").body[0].args
    positional = [p.arg for p in found.posonlyargs + found.args]
    defaults = dict.fromkeys(positional)
    defaults.update(zip(reversed(positional), reversed(found.defaults), strict=False))
    defaults.update(zip([p.arg for p in found.kwonlyargs], found.kw_defaults, strict=True))
    spelled = {name: default and ast.unparse(default) for name, default in defaults.items()}
    stars = {star: "()" for star, given in (("*", found.vararg), ("**", found.kwarg)) if given}
    return [*positional, *["*"] * ("*" in stars)], spelled | stars


def accepts_every_call_of(new, old):
    if new == old or not old or not new:
        return bool(new) or not old
    (new_order, new_defaults), (old_order, old_defaults) = parameters(new), parameters(old)
    return (
        new_order[: len(old_order)] == old_order
        and old_defaults.keys() <= new_defaults.keys()
        and all(new_defaults[name] == d for name, d in old_defaults.items() if d is not None)
        and all(d is not None for name, d in new_defaults.items() if name not in old_defaults)
    )


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        ("(a, b=1, d=0, *, c=None)", True),
        ("(a=0, b=1, c=None, **more)", True),
        ("(a, d=0, b=1, *, c=None)", False),
        ("(a, b=2, *, c=None)", False),
        ("(a, b=1, *, c=None, d)", False),
        ("(a, b=1)", False),
        ("", False),
    ],
)
def test_a_change_of_signature_is_judged(new, is_kept):
    assert accepts_every_call_of(new, "(a, b=1, *, c=None)") == is_kept


@pytest.fixture(scope="module")
def signatures():
    pytest.importorskip("torch")
    return {entry.name: entry.signature for entry in public_api.promised()}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_released_name_takes_the_calls_that_it_took(release, signatures):
    broken = []
    for line in release.read_text("utf-8").splitlines():
        name, parenthesis, rest = line.partition("(")
        if name not in signatures or not accepts_every_call_of(
            signatures[name], parenthesis + rest
        ):
            broken.append(line)
    assert broken == []


def test_the_page_of_names_is_current(signatures):
    assert (ROOT / "docs/api.md").read_text("utf-8") == public_api.page() + "\n", "run `make docs`"


def test_what_custom_syntax_needs_is_listed_and_explained():
    summaries = {entry.name: entry.summary for entry in public_api.entries("lect")}
    needed = {"lect.Printer.write", "lect.Parser.ir_context", "lect.Type.ir_context"}
    needed |= {"lect.Builder.at", "lect.Parser.position", "lect.Interface.subject"}
    needed |= {name for name in summaries if name.startswith(("lect.Parser.", "lect.Printer."))}
    assert [name for name in needed if not summaries.get(name)] == []
