"""How a program shows in a notebook."""

from xml.etree import ElementTree

import numpy as np

import lect


def shown(program):
    heading, text = ElementTree.fromstring(program._repr_html_())
    return "".join(heading.itertext()), "".join(text.itertext())


def test_it_shows_the_text_as_it_is_without_the_weights():
    weights = np.arange(4096, dtype=np.float32)
    program = lect.trace(lambda x: {'<b>"&amp;': x * weights}, weights)
    heading, text = shown(program)
    assert heading == 'Program of 2 ops: x → <b>"&amp;'
    assert text == program.to_text(weights=False).rstrip("\n")
    assert 'font-weight:600">nn.multiply</span>' in program._repr_html_()


def test_a_long_program_is_cut_short():
    def chain(x):
        for _ in range(1500):
            x = -x
        return x

    _, text = shown(lect.trace(chain, np.float32(1)))
    assert text.count("\n") == 1000
    assert "505 more lines" in text


def test_a_module_without_main():
    assert shown(lect.parse("module {}"))[0] == "Program of no functions"
