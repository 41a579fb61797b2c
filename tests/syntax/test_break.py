"""HeteroCL's `break`, in the dialects that it shares with TVM and Halide."""

import numpy as np
import pytest
from support.kernels import fixed, found
from support.running import assert_same_results, interpret

from tirlint import syntax
from tirlint.jobs.convert import convert
from tirlint.settings import Settings

SEARCH = """\
produce first {
  for (row, 0, 3) {
    for (i, 0, 8) {
      if ((A[(((row*8) + ((i/4)*4)) + (i % 4))] < 0)) {
        first[row] = i
        break
      }
    }
  }
}
"""


def test_it_leaves_the_inner_loop_alone_here_and_once_converted():
    values = np.zeros(24, "int32")
    values[[2, 5, 15, 17, 18]] = -1
    for text in SEARCH, convert(SEARCH, Settings()):
        outputs = interpret(text, A=values, first=np.zeros(3, "int32"))
        assert outputs["first"].tolist() == [2, 7, 1]


def test_a_fix_beside_it_keeps_it():
    new = fixed(SEARCH, "redundant-index")
    assert "%" not in new and "first[row] = i\n        break\n" in new
    assert_same_results(SEARCH, new)


@pytest.mark.parametrize("dialect", ["c-like", "halide"])
def test_it_is_printed(dialect):
    (unit,) = syntax.outline(SEARCH, dialect).units
    assert " break\n" in syntax.show(syntax.read(unit).body[0], unit)


def test_an_iteration_that_it_prevents_is_not_out_of_bounds():
    text = (
        "allocate B[int32 * 4]\nfor (i, 0, 8) {\n  if ((3 < i)) {\n    break\n  }\n  B[i] = i\n}\n"
    )
    assert found(text, "out-of-bounds") == []
    assert found(text.replace("break", "C[i] = 0"), "out-of-bounds")
