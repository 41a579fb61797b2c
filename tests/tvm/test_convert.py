import json
from textwrap import indent

import numpy as np
import pytest
from click.testing import CliRunner
from support.running import assert_same_results
from support.tools import ROOT, run_with_tvm

from tirlint import syntax
from tirlint.cli import main
from tirlint.errors import InputError
from tirlint.jobs.convert import convert
from tirlint.settings import Settings

FIXTURES = ROOT / "tests" / "fixtures" / "printing"
IMAGE = np.arange(12.0) ** 2
BLURRED = [np.convolve(row, [0.25] * 3, "same") for row in IMAGE.reshape(3, 4)]

TRUNCATING = "for (i, 0, 9) {\n  out[i] = ((((i - 4)/3)*10) + ((i - 4) % 3))\n}\n"
EUCLIDEAN = "produce f {\n for (f.s0.x, -4, 9) {\n  f[f.s0.x + 4] = ((-7/f.s0.x)*10) + (-7 % f.s0.x)\n }\n}\n"
REALIZED = """\
realize t([2, 3]) {
  produce t {
    for (i, 2, 3) {
      t(i) =(i*i)
    }
  }
  for (j, 0, 3) {
    out(j) =t((j + 2))
  }
}
"""
ROUNDED = "for (i, 0, 7) {\n  out[i] = round(x[i])\n}\n"
TIES = [0.5, 2.5, -2.5, 1.5, 0.49999997, 8388609, -0.7]
WINDOWED = """\
@T.prim_func
def rows(A: T.Buffer((2, 3), "int32"), B: T.Buffer((2,), "int32")):
    for i, k in T.grid(2, 3):
        with T.block("sum"):
            v, r = T.axis.remap("SR", [i, k])
            cell = T.match_buffer(B[v], (), "int32")
            with T.init():
                cell[()] = 0
            cell[()] += T.Let(t * t, where={t: A[v, r]})
"""
SYMBOLIC = "for (i, 0, n) {\n  out[(i*2)] = i\n}\n"


def integers(count):
    return [[0] * count, "int32"]


def floats(values):
    return [np.asarray(values).tolist(), "float32"]


def runs():
    """Each text, the arguments for its converted form, and which of them must become what."""
    yield TRUNCATING, [integers(9)], 0, [-11, -10, -2, -1, 0, 1, 2, 10, 11]
    yield EUCLIDEAN, [integers(9)], 0, [21, 32, 41, 70, 0, -70, -39, -28, -19]
    yield REALIZED, [integers(3)], 0, [4, 9, 16]
    yield SYMBOLIC, [integers(6), 3], 0, [0, 0, 1, 0, 2, 0]
    yield ROUNDED, [floats([0] * 7), floats(TIES)], 0, [1, 3, -3, 2, 0, 8388609, -1]
    yield WINDOWED, [[[[1, 2, 3], [4, 5, 6]], "int32"], [[9, 9], "int32"]], 1, [14, 77]
    blur = (FIXTURES / "c_like_05.tir").read_text()
    yield blur, [floats([0] * 12), floats(IMAGE)], 0, np.concatenate(BLURRED).tolist()
    sums = (FIXTURES / "script_07.tir").read_text()
    yield sums, [floats(range(24)), floats([9] * 6)], 1, [6, 22, 38, 54, 70, 86]
    rows = (FIXTURES / "primfn_blocks.tir").read_text()
    yield rows, [floats(np.ones((8, 4))), floats([9] * 8)], 1, [4] * 8
    counts = (FIXTURES / "by_hand.tir").read_text()
    yield counts, [[[1, 2, 7], "int32"], integers(4)], 1, [18, 24, 30, 42]


@pytest.mark.parametrize("version", [25, 27])
def test_converted_text_means_the_same_to_tvm(version, tmp_path):
    cases = list(runs())
    paths = [tmp_path / f"{number}.py" for number in range(len(cases))]
    for path, (text, *_) in zip(paths, cases, strict=True):
        path.write_text(convert(text))
    arguments = json.dumps([case[1] for case in cases])
    driver = ROOT / "tests" / "support" / "in_tvm.py"
    results = json.loads(run_with_tvm(version, driver, "run", *paths, stdin=arguments))
    found = [result[case[2]] for result, case in zip(results, cases, strict=True)]
    assert found == [case[3] for case in cases]


def parameters(text, **settings):
    (function,) = syntax.parse(convert(text, Settings(**settings)))
    return {
        p.name: [syntax.show(size) for size in getattr(p, "shape", ())] for p in function.params
    }


def test_results_and_undeclared_buffers_become_parameters_in_order_of_mention():
    found = parameters((FIXTURES / "c_like_05.tir").read_text())
    assert list(found.items()) == [("blur", ["12"]), ("image", ["12"])]


def test_a_size_that_the_text_does_not_fix_is_a_symbol_unless_it_is_given():
    assert parameters(SYMBOLIC) == {"out": ["out_size"], "n": []}
    assert parameters(SYMBOLIC, sizes={"out": 100}) == {"out": ["100"], "n": []}


def test_the_command_writes_a_file(tmp_path):
    target = tmp_path / "new.tir"
    done = CliRunner().invoke(main, ["convert", str(FIXTURES / "primfn.tir"), "-o", str(target)])
    assert (done.exit_code, done.output) == (0, "")
    assert 'threadIdx_x = T.launch_thread("threadIdx.x", 8)' in target.read_text()


def test_an_elision_is_refused_with_its_line(tmp_path):
    (path := tmp_path / "cut.tir").write_text("for (i, 0, 4) {\n  A[i] = 0f\n  ...\n}\n")
    done = CliRunner().invoke(main, ["convert", str(path)])
    assert done.exit_code == 2
    assert "cut.tir:3:3: cannot convert a statement that was not read" in done.output


ALLREDUCE = """\
@T.prim_func
def total(A: T.Buffer((32,), "float32"), B: T.Buffer((1,), "float32")):
    tx = T.launch_thread("threadIdx.x", 32)
    T.attr(0, "pragma_unroll", 4)
    r = T.decl_buffer((1,), scope="local")
    with T.attr(T.comm_reducer(lambda x, y: x + y, [T.float32(0)]), "reduce_scope", T.reinterpret("handle", T.uint64(0))):
        T.tvm_thread_allreduce(T.uint32(1), A[tx], T.bool(True), r[0], tx)
    B[0] = r[0]
"""


def test_a_reducer_is_kept_and_other_attributes_are_named():
    text = convert(ALLREDUCE)
    assert (
        'with T.attr(T.comm_reducer(lambda x, y: x + y, [T.float32(0)]), "reduce_scope", 0):'
        in text
    )
    assert text.startswith("# The attribute `pragma_unroll` is left out.\n")


def test_an_allreduce_whose_reducer_is_not_printed_is_refused():
    with pytest.raises(syntax.Unprintable, match="reducer of `total`"):
        convert(ALLREDUCE.replace("T.comm_reducer(lambda x, y: x + y, [T.float32(0)])", "0"))


def test_old_text_rounds_ties_away_from_zero_and_new_text_to_even():
    old = "for (i, 0, 4) {\n  out[i] = round((float32(i) - 1.5f))\n}\n"
    new = "for i in range(4):\n    out[i] = T.round(T.Cast('float32', i) - 1.5)\n"
    assert_same_results(old, convert(old))
    assert "copysign" in convert(old) and "T.round(" in convert(new)
    assert "copysign" in convert("with T.block('b'):\n    out[0] = T.round(x[0])\n")


def test_a_zero_that_may_be_rounded_is_named():
    assert "`0.000000f`" in convert("produce B {\n  B[0] = max(A[0], 0.000000f)\n}\n")
    assert "`0.000000f`" not in convert("produce B {\n  B[0] = max(A[0], 0f)\n}\n")


def test_a_type_that_the_text_does_not_give_is_named():
    assert "read `out` as int32" in convert(SYMBOLIC)


def test_strings_keep_their_characters():
    name = r'"a \\ \" \n é"'
    text = f"with T.sblock({name}):\n    A[0] = T.call_extern('int32', 'f', {name})\n"
    assert convert(text).count(name) == 2


def test_a_call_that_tvm_no_longer_has_is_refused():
    with pytest.raises(InputError, match="`tvm_context_id`"):
        convert("for (i, 0, 4) {\n  A[i] = tvm_context_id()\n}\n")


def test_the_type_arguments_of_an_unknown_call_are_kept():
    call = 'T.tile_op("float16", A.data, dtype="int8")'
    assert call in convert(f"for i in range(4):\n    A[i] = 0\n    {call}\n")


def test_what_a_loop_says_beyond_its_range_is_named():
    text = "with T.Kernel(4, threads=64) as b:\n    A[b] = 0\n"
    assert "`with T.Kernel(4, threads=64) as b`" in convert(
        f"for i in range(1):\n{indent(text, '    ')}"
    )


def test_nested_loops_that_tvm_would_miscompile_count_from_zero():
    text = "for (i, 2, 2) {\n  for (j, i, 3) {\n    B[((i*8) + j)] = 1f\n  }\n}\n"
    new = convert(text)
    assert "in range(2):" in new and "range(2, 4)" not in new
    assert_same_results(text, new)
