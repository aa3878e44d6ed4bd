"""Plugins, installed as real distributions in a temporary folder."""

import importlib
import sys
import textwrap

import numpy as np
import pytest

import lect
import lect_builtin
from lect import IrContext, LectError, PluginWarning


def dialect(name):
    return textwrap.dedent(f"""
        import lect
        class Mine(lect.Dialect):
            name = {name!r}
        @Mine.op
        def halt() -> None: ...
        @lect.hookimpl
        def lect_dialects():
            return [Mine]
    """)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """`install(name, source)` adds the distribution `demo-NAME`, ahead of all earlier ones."""
    modules = []

    def install(name, source, entry=None, module=None):
        folder, module = tmp_path / name, module or f"demo_{name}"
        info = folder / f"demo_{name}-2.5.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: demo-{name}\nVersion: 2.5\n")
        (info / "entry_points.txt").write_text(f"[lect]\n{entry or name} = {module}\n")
        (folder / f"demo_{name}.py").write_text(source)
        monkeypatch.syspath_prepend(folder)
        modules.append(module)

    yield install
    for module in modules:
        sys.modules.pop(module, None)


BROKEN = {
    "ZeroDivisionError": "1 / 0",
    "SystemExit": "raise SystemExit(3)",
    "SyntaxError": "def",
    "plugin API 99": "LECT_API = 99",
    "'absent' is not installed": "LECT_REQUIRES = ['absent']",
    "did you mean 'lect_passes'": "@lect.hookimpl\ndef lect_pases(): ...",
    "not marked with @lect.hookimpl": "def lect_passes(): ...",
    "device": "@lect.hookimpl\ndef lect_kernels(device): ...",
}


@pytest.mark.parametrize(("cause", "fault"), BROKEN.items())
def test_a_broken_plugin_is_left_out_whole_and_the_others_work(install, cause, fault):
    install("bad", dialect("audio") + fault)
    install("good", dialect("video"))
    with pytest.warns(PluginWarning, match=rf"(?s)'bad' \(demo-bad 2.5\).*{cause}") as caught:
        ctx = IrContext()
    assert [warning.filename for warning in caught] == [__file__]
    assert ctx.op_kind("video.halt").name == "video.halt"
    for use in (
        lambda: ctx.op_kind("audio.halt"),
        lambda: ctx.find_target("tpu"),
        lambda: lect.load(__file__, ctx=ctx),
        lambda: IrContext(strict=True),
        lambda: IrContext(["bad"]),
    ):
        with pytest.raises(LectError, match=cause) as error:
            use()
        assert error.value.__cause__ is not None


def test_a_left_out_plugin_cannot_be_used_by_importing_it(install):
    install("bad", dialect("audio") + "LECT_API = 2")
    with pytest.warns(PluginWarning):
        ctx = IrContext()
    with pytest.raises(LectError, match="plugin API 2"):
        ctx.get_or_register_dialect(importlib.import_module("demo_bad").Mine)


def test_a_plugin_that_makes_a_context_while_it_is_imported_is_told_so(install):
    install("early", "import lect; lect.IrContext()" + dialect("audio"))
    with pytest.warns(PluginWarning, match="'early'.*its own import made a context"):
        importlib.import_module("demo_early")


@pytest.mark.parametrize("base", ["a", "z"])
def test_what_requires_a_broken_plugin_is_left_out_too_even_in_a_cycle(install, base):
    install(base, dialect("base") + "LECT_REQUIRES = ['m', 'absent']")
    install("m", dialect("user") + f"LECT_REQUIRES = [{base!r}]")
    with pytest.warns(PluginWarning, match="'absent' is not installed") as caught:
        ctx = IrContext()
    assert len(caught) == 2
    assert not {"base", "user"} & ctx.available_dialects.keys()


@pytest.mark.parametrize(
    ("hook", "wanted"),
    [
        ("lect_dialects(): return [Mine, halt]", "subclasses of lect.Dialect, and <op audio.halt>"),
        ("lect_dialects(): return Mine", "subclasses of lect.Dialect, not <class"),
        ("lect_passes(): return [type('P', (lect.Pass,), {})()]", "subclasses of lect.Pass"),
        ("lect_targets(): return [lect.Target]", "instances of lect.Target"),
        ("lect_kernels(target): return [(halt, print)]", "instances of lect.Kernel"),
    ],
)
def test_a_hook_that_gives_the_wrong_things_harms_no_other_plugin(install, hook, wanted):
    install("bad", dialect("audio") + f"@lect.hookimpl\ndef {hook}")
    with pytest.warns(PluginWarning, match=f"'bad'.*must give a list of {wanted}"):
        assert lect.jit(lambda x: -x, ctx=IrContext())(np.ones(2)).tolist() == [-1, -1]


@pytest.mark.parametrize(
    "source",
    [
        "Mine.rewrite({!r})(lambda op: None)",
        "Mine.attach({!r})(lect.Pure)",
        "@lect.hookimpl\ndef lect_kernels(target): return [lect.Kernel({!r}, print)]",
    ],
)
def test_a_misspelt_op_is_told_from_one_of_a_dialect_that_is_not_installed(install, source):
    install("typo", dialect("audio") + source.format("audio.hallt"))
    install("optional", dialect("video") + source.format("absent.halt"))
    ctx = IrContext()
    with pytest.warns(PluginWarning, match="'audio.hallt'; did you mean 'audio.halt'") as caught:
        _ = ctx.available_dialects, ctx.kernels("reference")
    assert len(caught) == 1 and {"audio", "video"} <= ctx.available_dialects.keys()


def test_one_required_name_needs_no_list(install):
    install("user", "LECT_REQUIRES = 'builtin'")
    assert [p.name for p in IrContext(["user"], autoload=False).plugins] == ["builtin", "user"]


def test_a_new_context_has_the_builtin_dialect():
    assert [dialect.name for dialect in IrContext().get_registered_dialects()] == ["builtin"]
    assert IrContext().get_registered_dialect("builtin").name == "builtin"
    assert IrContext(autoload=False).get_registered_dialects() == []


@pytest.mark.parametrize(("cause", "body"), [("KeyError", "{}[0]"), ("must give a list", "[3]")])
def test_a_hook_that_fails_leaves_its_plugin_out(install, cause, body):
    install("bad", dialect("audio") + f"@lect.hookimpl\ndef lect_passes(): return {body}")
    ctx = IrContext()
    with pytest.warns(PluginWarning, match=cause):
        assert "dce" in ctx.passes
    assert "audio" not in ctx.available_dialects
    with pytest.raises(LectError, match=cause):
        IrContext(strict=True)


@pytest.mark.parametrize("order", [("one", "two"), ("two", "one")])
def test_two_providers_of_one_name_are_an_error_that_names_both(install, order):
    for name in order:
        install(name, dialect("audio"))
    with pytest.raises(LectError, match=r"dialect 'audio'.*demo-one.*demo-two"):
        IrContext().get_or_register_dialect("audio")


def test_a_plugin_cannot_replace_what_core_gives(install):
    source = """
        import lect
        class Mine(lect.Pass):
            name = "dce"
            def run(self, program, target): ...
        @lect.hookimpl
        def lect_passes(): return [Mine]
    """
    install("mine", textwrap.dedent(source))
    with pytest.raises(LectError, match=r"pass 'dce'.*lect itself.*demo-mine"):
        IrContext(strict=True)


def test_two_plugins_of_one_name_are_an_error_that_names_both(install):
    install("one", "", entry="audio")
    install("two", "", entry="audio")
    with pytest.raises(LectError, match=r"demo-one.*demo-two"):
        IrContext()


def test_a_plugin_that_is_found_twice_loads_once(install):
    install("one", dialect("audio"))
    install("alias", "", module="demo_one")
    module = importlib.import_module("demo_one")
    ctx = IrContext([module, "one", "alias"], strict=True)
    (plugin,) = [plugin for plugin in ctx.plugins if plugin.module is module]
    assert ctx.plugins.gives(plugin) == {"dialects": ["audio"]}


def test_without_autoload_only_the_given_plugins_and_what_they_require_load(install):
    install("one", dialect("audio") + "LECT_REQUIRES = ['builtin']")
    install("bad", "1 / 0")
    assert [p.name for p in IrContext(["one"], autoload=False).plugins] == ["builtin", "one"]
    assert [p.name for p in IrContext([lect_builtin], autoload=False).plugins] == ["builtin"]
    with pytest.raises(LectError, match="foundation"):
        lect.Program.create(IrContext(autoload=False))


def test_a_plugin_can_be_disabled(install, monkeypatch):
    install("bad", "1 / 0")
    monkeypatch.setenv("LECT_DISABLE_PLUGINS", "bad,other")
    with pytest.raises(LectError, match="LECT_DISABLE_PLUGINS leaves out bad"):
        IrContext(strict=True).get_or_register_dialect("bad")


@pytest.mark.parametrize(
    ("op", "hint"),
    [
        ("audoi.halt", "did you mean 'audio'"),
        ("audio.hlat", "did you mean 'audio.halt'"),
        ("zzz.halt", "is its plugin missing"),
    ],
)
def test_an_unknown_name_gets_a_hint(install, op, hint):
    install("one", dialect("audio"))
    with pytest.raises(LectError, match=hint):
        IrContext().op_kind(op)


DECLARES = """
import lect
@lect.hookspec
def lect_codec_readers(): ...
@lect.hookimpl(specname="lect_codec_readers")
def own(): return {"wav": "own", "raw": "own"}
"""
IMPLEMENTS = "import lect\n@lect.hookimpl\ndef {}(): return {}\n"


@pytest.mark.parametrize("user", ["a", "z"])
def test_a_plugin_declares_a_hook_and_others_replace_its_own_items(install, user):
    install("codec", DECLARES)
    install(user, IMPLEMENTS.format("lect_codec_readers", {"wav": "other", "ogg": "other"}))
    plugins = IrContext(strict=True).plugins
    assert plugins.mapping("lect_codec_readers") == {"wav": "other", "ogg": "other", "raw": "own"}
    assert {plugin.name for plugin in plugins.results("lect_codec_readers")} == {"codec", user}


@pytest.mark.parametrize("hook", ["lect_codec_readers", "lect_ncnn_converters"])
def test_an_implementation_of_a_hook_that_nobody_declares_is_ignored(install, hook):
    install("user", dialect("audio") + IMPLEMENTS.format(hook, "1 / 0"))
    ctx = IrContext(strict=True)
    assert "audio" in ctx.available_dialects
    with pytest.raises(LectError, match=f"unknown hook '{hook}'"):
        ctx.plugins.results(hook)


@pytest.mark.parametrize(
    ("cause", "source"),
    [
        ("did you mean 'lect_codec_readers'", IMPLEMENTS.format("lect_codec_reader", {})),
        ("must give a mapping", IMPLEMENTS.format("lect_codec_readers", [1])),
        ("not marked", "def lect_codec_readers(): ..."),
    ],
)
def test_a_wrong_implementation_of_a_declared_hook_leaves_its_plugin_out(install, cause, source):
    install("codec", DECLARES)
    install("bad", source)
    with pytest.warns(PluginWarning, match=f"'bad'.*{cause}"):
        assert IrContext().plugins.mapping("lect_codec_readers")["wav"] == "own"


def test_two_declarations_of_a_hook_or_two_items_of_one_key_are_an_error(install):
    install("codec", DECLARES)
    for name in "one", "two":
        install(name, IMPLEMENTS.format("lect_codec_readers", {"ogg": name}))
    with pytest.raises(LectError, match=r"'ogg'.*demo-one.*demo-two"):
        IrContext().plugins.mapping("lect_codec_readers")
    install("rival", DECLARES)
    with pytest.raises(LectError, match=r"declared by both.*demo-codec.*demo-rival"):
        IrContext()
