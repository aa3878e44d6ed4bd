"""The cycle collector's threshold while a program is compiled."""

import gc

import numpy as np
import pytest

import lect


@pytest.fixture
def threshold():
    original = gc.get_threshold()
    yield gc.set_threshold
    gc.set_threshold(*original)


def compile_with(monkeypatch, during):
    program = lect.trace(lambda x: x, np.ones(3, np.float32))
    target = type(program.ir_context.find_target("reference"))
    compile = target.compile
    monkeypatch.setattr(target, "compile", lambda *given: during() or compile(*given))
    lect.compile(program, "reference")


@pytest.mark.parametrize(("own", "raised"), [(500, 200_000), (0, 0), (10**6, 10**6)])
def test_it_is_only_ever_raised_and_is_then_restored(own, raised, threshold, monkeypatch):
    threshold(own, 7)
    seen = []
    compile_with(monkeypatch, lambda: seen.append(gc.get_threshold()[:2]))
    assert seen == [(raised, 7)]
    assert gc.get_threshold()[:2] == (own, 7)


def test_it_is_restored_after_an_error(threshold):
    threshold(500)
    with pytest.raises(lect.LectError):
        lect.compile("no program")
    assert gc.get_threshold()[0] == 500


def test_a_setting_made_meanwhile_is_kept(threshold, monkeypatch):
    compile_with(monkeypatch, lambda: threshold(123))
    assert gc.get_threshold()[0] == 123
