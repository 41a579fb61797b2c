"""Running a kernel's text on a compiled back end, with the interpreter as the reference."""

import textwrap

import numpy as np
from support import tools

from tirlint import syntax
from tirlint.backends import runners
from tirlint.backends.execution import Inputs, as_numbers, bind
from tirlint.backends.samples import InputStyle, candidates


def function_of(text):
    text = textwrap.dedent(text).strip("\n") + "\n"
    return syntax.parse("@T.prim_func\n" + text if text.startswith("def ") else text)[0]


def sampled(text, style=InputStyle.WIDE, **symbols):
    blank = bind(function_of(text), Inputs(symbols=symbols), partial=True)
    return bind(blank.function, next(candidates(blank, style)))


def run(binding, backend="c", **options):
    tools.need("c++" if backend == "cuda" else "cc")
    return runners.run(binding, backend, runners.RunOptions(**options))


def assert_as_interpreted(binding, backend="c", tolerance=0.0, **options):
    expected, outcome = runners.run(binding, "interp"), run(binding, backend, **options)
    assert expected.fault is None
    assert outcome.fault is None
    for buffer in binding.arrays:
        want, got = (as_numbers(o.outputs[buffer.name], buffer.dtype) for o in (expected, outcome))
        if tolerance:
            np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=buffer.name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=buffer.name)


def source_of(text, backend="c", target="avx2"):
    return runners.emit(function_of(text), backend, target).text
