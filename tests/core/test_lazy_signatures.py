"""`Dialect.lazy_signatures`, which spares a start the annotations of ops that it never uses."""

import numpy as np
import pytest

import lect
import lect_nn_ops as nn


def unannotated(x):
    return x


def test_a_fault_shows_on_first_use():
    class Lazy(lect.Dialect):
        name = "lazy"
        lazy_signatures = True

    op = Lazy.op(unannotated)
    with pytest.raises(lect.DeclarationError, match="needs an annotation"):
        op(np.ones(1))


def test_an_op_of_another_package_is_checked_at_once():
    with pytest.raises(lect.DeclarationError, match="needs an annotation"):
        nn.NnDialect.op(unannotated)


def test_every_installed_op_has_a_sound_signature():
    for dialect in lect.IrContext().available_dialects.values():
        assert all(op.signature.results for op in dialect.ops.values())
