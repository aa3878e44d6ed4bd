"""What `jit` does when a static argument or a captured array changes."""

import collections
import dataclasses
import functools
import threading
import types

import numpy as np
import pytest

import lect
from lect.tracing import substitution

X = np.ones(2)
jit = functools.partial(lect.jit, target="reference")


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: object


def instance():
    class Settings:
        gain = 1

    s = Settings()
    s.lock, s.itself = threading.Lock(), s
    return s, lambda s: s.gain, lambda: setattr(s, "gain", 2)


def class_attribute():
    s, read, _ = instance()
    return s, read, lambda: setattr(type(s), "gain", 2)


def class_itself():
    s, read, change = class_attribute()
    return type(s), read, change


def module():
    s = types.ModuleType("settings")
    s.gain = 1
    return s, lambda s: s.gain, lambda: setattr(s, "gain", 2)


def nested_array():
    s = Slotted({"w": [np.ones(2)]})
    return s, lambda s: s.gain["w"][0], lambda: s.gain["w"][0].fill(2)


def closure():
    gains = [1]
    return (lambda: gains[0]), lambda s: s(), lambda: gains.insert(0, 2)


def bound_method():
    gains = {"gain": 1}
    return gains.get, lambda s: s("gain"), lambda: gains.update(gain=2)


def container(make):
    def case():
        s = make([1])
        return s, len, lambda: s.update([2]) if isinstance(s, set) else s.append(2)

    case.__name__ = make.__name__
    return case


def order_of_keys():
    s = {"a": 1, "b": 2}
    return s, lambda s: next(iter(s.values())), lambda: s.update(a=s.pop("a"))


@pytest.mark.parametrize(
    "case",
    [
        *(instance, class_attribute, class_itself, module, nested_array, closure, bound_method),
        *map(container, (list, set, bytearray, collections.deque)),
        order_of_keys,
    ],
)
def test_a_keyword_object_is_traced_again_only_when_it_has_changed(case):
    (settings, read, change), traces = case(), []

    @jit
    def f(x, *, s):
        traces.append(1)
        return x * read(s)

    assert [f(X, s=settings)[0] for _ in range(2)] == [1, 1]
    change()
    assert [f(X, s=settings)[0] for _ in range(2)] == [2, 2]
    assert len(traces) == 2


def test_objects_that_differ_only_by_identity_are_told_apart():
    first, second = object(), object()
    f = jit(lambda x, *, mode: x * (1 if mode.gain is first else 2))
    assert [f(X, mode=Slotted(mode))[0] for mode in (first, second)] == [1, 2]


def test_a_wrong_keyword_is_an_error_of_both_kinds():
    with pytest.raises(lect.LectError, match="gian") as caught:
        jit(lambda x, *, gain=1: x)(X, gian=2)
    assert isinstance(caught.value, TypeError)


class Layer:
    def __init__(self, w):
        self.w = w

    def __call__(self, x):
        return self.forward(x)

    def forward(self, x):
        return x * self.w


def scale(x, layer):
    return x * layer.gain


def in_a_method(w):
    class Model:
        @property
        def weights(self):
            return w

        def __call__(self, x):
            return x * self.weights

    return Model()


def in_globals(w):
    scope = {"w": w}
    exec("def helper(x): return x * w\ndef f(x): return helper(x)", scope)
    return scope["f"]


@pytest.mark.parametrize(
    "capture",
    [
        lambda w: lambda x: x * w,
        lambda w: lambda x: x * np.sqrt(w**2).T,
        lambda w: lambda x, *, w=w: x * float(w[0]),
        lambda w: functools.partial(scale, layer=Slotted(w)),
        lambda w: functools.partial(scale, layer=types.SimpleNamespace(gain=w)),
        lambda w: functools.partial(scale, layer=type("Settings", (), {"gain": w})),
        lambda w: (lambda p: lambda x: x * p["w"][0])({"w": [w]}),
        lambda w: (lambda inner: lambda x: inner(x))(jit(Layer(w))),
        lambda w: Layer(w).forward,
        Layer,
        in_globals,
        in_a_method,
        lambda w: (lambda s: lambda x: x * getattr(s, "gain"))(Slotted(w)),  # noqa: B009
    ],
)
def test_a_captured_array_keeps_its_first_elements_for_every_shape(capture):
    w = np.ones(1)
    function = capture(w)
    f = jit(function)
    assert f(X)[0] == 1
    w[0] = 5
    assert [f(np.ones(n))[0] for n in (2, 3, 2, 4)] == [1, 1, 1, 1]
    assert w[0] == 5
    assert jit(function)(X)[0] == 5


def test_a_captured_name_that_is_bound_anew_keeps_its_first_array():
    w = np.ones(1)
    f = jit(lambda x: x * w)
    f(X)
    w = w * 5
    assert [f(np.ones(n))[0] for n in (2, 3)] == [1, 1]


def test_a_function_may_fill_an_array_that_it_captures():
    scratch = np.zeros(1)

    @jit
    def f(x):
        scratch[0] += len(x)
        return x * scratch

    assert [f(np.ones(n))[0] for n in (2, 3)] == [2, 5]
    assert scratch[0] == 5


def test_the_search_for_captured_arrays_stays_out_of_other_packages(monkeypatch):
    searched, names_in = [], substitution._names_in
    monkeypatch.setattr(
        substitution, "_names_in", lambda code: searched.append(code) or names_in(code)
    )
    jit(lambda x: x * pytest.approx(np.size(X)).expected * len(threading.current_thread().name))(X)
    assert {code.co_filename for code in searched} == {__file__}
