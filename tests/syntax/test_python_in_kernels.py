"""What is made of the Python in and around a kernel. Nothing here imports the file."""

from textwrap import dedent, indent

import numpy as np
import pytest
from support.commands import tirlint
from support.kernels import fixed
from support.sources import TVM, checked, counted, results, tilelang_source, tvm_source

ROW = np.arange(8, dtype="int32")


@pytest.mark.parametrize(
    ("around", "value"),
    [
        ("N = 3", 3),
        ("N = 3\nN += 2", 5),
        ("N, M = 3, 4\nN = N * M", 12),
        ("first, *rest = 1, 2, 3\nN = sum(rest)", 5),
        ("SIZES = {'a': 2, 'b': 7}\nN = SIZES['b'] + SIZES.get('c', 1)", 8),
        ("WIDE = None\nN = WIDE or 6", 6),
        ("KIND = 'int8'\nif KIND.startswith('float'):\n    N = 1\nelse:\n    N = 2", 2),
        ("import math\nN = math.ceil(math.log2(100))", 7),
        ("from tilelang import cdiv, next_power_of_2\nN = next_power_of_2(cdiv(9, 2))", 8),
        ("from tvm import DataType\nN = 128 // DataType('float16').bits", 8),
        ("def steps(n):\n    c = 0\n    while n > 1:\n        n //= 2\n        c += 1\n    return c\n"
         "N = steps(32)", 5),
        ("N = len([i for i in range(10) if i % 3 == 0])", 4),
        ("N = 0b101 if 1 < 2 < 3 else 0", 5),
        ("def min(a, b):\n    return a + b\nN = min(1, 2)", 3),
        ("KIND = T.float32\nN = 1 if KIND is T.float32 and KIND is not T.float16 else 2", 1),
        ("steps = [lambda x, k=k: x + k for k in (1, 2)]\nN = steps[0](10)", 11),
        ("SHAPE = [2, 3]\nSAME = SHAPE\ndef last(s):\n    return s[-1]\nN = last(SAME)", 3),
        ("N = len({1, 1, 2})", 2),
        ("if unknown():\n    raise ValueError\nelse:\n    N = 4", 4),
    ],
)  # fmt: skip
def test_a_constant_is_worked_out(around, value):
    assert results(tvm_source("A[0] = N", around, A=(1,)))["A"][0] == value


@pytest.mark.parametrize(
    "around",
    [
        "from sizes import N",
        "N = load()",
        "N = 3\nif flag:\n    N = 4",
        "N = 3\nfor _ in things:\n    N += 1",
        "N = 3\ntry:\n    N = load()\nexcept OSError:\n    pass",
        "N = 3\ndef grow():\n    global N\n    N = 9\ngrow()",
        "SIZES = [3]\nSIZES.append(4)\nN = SIZES[-1]",
        "SIZES = {'n': 3}\nSIZES['n'] = 4\nN = SIZES['n']",
        "@memoize\ndef size():\n    return 3\nN = size()",
        "SIZES = [3]\nSAME = SIZES\nSAME += [4]\nN = SIZES[-1]",
        "SIZES = [3]\ndef grow(s):\n    s[0] = 4\ngrow(SIZES)\nN = SIZES[0]",
        "SIZES = [3, 4]\nrandom.shuffle(SIZES)\nN = SIZES[0]",
        "ROWS = [[3]]\nfor row in ROWS:\n    row.append(4)\nN = ROWS[0][-1]",
        "N = 3\n[N := i for i in range(9)]",
        "each = (i for i in range(3))\nN = sum(each)",
        "N = len(str([[[0] * 999] * 999] * 999))",
        "N = 10 ** 10 ** 10",
        "N = len('x' * 10 ** 12)",
        "def forever(n):\n    return forever(n)\nN = forever(1)",
    ],
)
def test_what_the_file_does_not_show_is_a_symbol(around):
    text = tvm_source("for i in range(N):\n    A[0] = 1", around, A=(1,))
    assert counted(text).buffers["A"].stores == "N"
    assert counted(text, N=7).buffers["A"].stores == 7


FACTORY = TVM + dedent("""
    STEP = 2

    def make(n=16, tile=4, dtype="float16", twice=False, unused=1):
        tiles = n // tile

        @T.prim_func
        def main(A: T.Buffer((n,), dtype)):
            for o, i in T.grid(tiles, tile):
                A[o * tile + i] = STEP
                if twice:
                    A[o * tile + i + 1] = STEP
        return main
""")


def test_defaults_give_the_sizes_and_the_report_names_them():
    assert counted(FACTORY).buffers["A"].stores == 16
    report = checked(FACTORY)
    assert not report.findings
    (said,) = report.assumptions
    assert all(part in said for part in ("n=16", "tile=4", "STEP=2", "float16", "twice=False"))
    assert "unused" not in said


def test_a_size_overrides_a_default_and_all_that_follows_from_it():
    assert counted(FACTORY, n=32).buffers["A"].stores == 32
    (finding,) = checked(FACTORY, twice=1).findings
    assert finding.rule == "out-of-bounds" and "element 16" in finding.message
    assert FACTORY[slice(*finding.span)] == "A[o * tile + i + 1] = STEP"


def test_a_size_is_for_the_parameter_and_not_for_what_it_is_rounded_to():
    text = FACTORY.replace("    tiles =", "    n = (n + 15) // 16 * 16\n    tiles =")
    assert counted(text, n=20).buffers["A"].stores == 32


def test_a_method_does_not_see_its_classs_names():
    method = indent(FACTORY[FACTORY.index("def make") :].replace("(n=16", "(self, n=16"), "    ")
    text = f"{TVM}STEP = 2\nclass Maker:\n    STEP = 5\n{method}"
    assert results(text)["A"][0] == 2


def test_a_scalar_that_starts_from_a_symbol_can_change():
    text = tvm_source("s = N\nfor i in range(8):\n    s = s + A[i]\nA[0] = s", "N = f()", A=(8,))
    assert counted(text).buffers["A"].loads == 8


@pytest.mark.parametrize(
    "text",
    [
        tvm_source("for i in range(4):\n    v = i + 0\n    bump(v)\n    if v < 4:\n        A[v % 4] = 1", A=(8,)),
        tilelang_source("v = T.alloc_var('int32', 0)\nv = 1\nbump(v)\nif v < 4:\n    A[v % 4] = 1", A=(8,)),
        tilelang_source("v = T.alloc_var('int32', 0)\nif v < 4:\n    bump(v)\n    if v < 4:\n        A[0] = 1", A=(8,)),
        tilelang_source("a = T.alloc_var('int32', 0)\nb = T.alloc_var('int32', 9)\na = 1\n"
                        "for i in range(3):\n    a, b = b, a\nif a < 4:\n    A[0] = 1", A=(8,)),
    ],
)  # fmt: skip
def test_no_fix_trusts_a_scalar_that_python_may_change(text):
    assert fixed(text, "all") == text


def test_a_factory_may_run_after_a_constant_has_changed():
    assert "no value for STEP" in checked(FACTORY + "STEP = 3\n").assumptions[0]
    assert "STEP=3" in checked(FACTORY.replace("STEP = 2", "") + "STEP = 3\n").assumptions[0]


def test_no_fix_and_no_finding_about_the_text_rests_on_a_default():
    text = FACTORY.replace("A[o * tile + i] =", "A[o * tile + i % 4] =")
    assert fixed(text, "all") == text
    assert not checked(text, "all").findings


def test_a_finding_that_needs_a_constant_offers_no_fix():
    body = """
        T.func_attr({"tirx.noalias": True})
        for i, j in T.grid(64, 64):
            B[j, i] = A[j, i] + 1
    """
    text = tvm_source(body, A=(64, 64), B=(64, 64))
    assert [f.fixable for f in checked(text, "strided-inner-loop").findings] == [True]
    text = tvm_source(body, "SHAPE = (64, 64)", A="SHAPE", B="SHAPE")
    assert [f.fixable for f in checked(text, "strided-inner-loop").findings] == [False]


@pytest.mark.parametrize("known", [True, False])
def test_a_stride_that_nobody_gave_makes_no_finding(known):
    body = "for tx in T.thread_binding(32, thread='threadIdx.x'):\n    A[tx, 0] = 1"
    text = tvm_source(body, "N = 64" if known else "from sizes import N", A="(32, N)")
    assert len(checked(text, "uncoalesced-access").findings) == known


@pytest.mark.parametrize(
    ("around", "body", "expected"),
    [
        ("def twice(x):\n    return x * 2", "B[i] = twice(A[i])", ROW * 2),
        ("flip = lambda i, n=8: n - 1 - i", "B[i] = A[flip(i)]", ROW[::-1]),
        ("@T.macro\ndef add(to, at, i):\n    for k in range(i):\n        to[at] += 1",
         "add(B, i, 3)", ROW * 0 + 3),
        ("@T.macro\ndef put(to, at):\n    for i in range(1):\n        to[at] = at + i",
         "put(B, i)", ROW),
        ("", "old = T.meta_var(B[i])\nB[i] = 5\nB[i] = old + 1", ROW * 0 + 6),
        ("", "old = B[i]\nB[i] = 5\nB[i] = old + 1", ROW * 0 + 1),
        ("", "x = 1\nif i > 3:\n    x = 2\nB[i] = x", 1 + (ROW > 3)),
        ("def split(i):\n    return i // 4, i % 4", "q, r = split(i)\nB[i] = q * 10 + r",
         ROW // 4 * 10 + ROW % 4),
        ("DIMS = (2, 2)", "for at in T.grid(*DIMS):\n    B[i] += at[0] + at[1]", ROW * 0 + 4),
        ("BIAS = None", "B[i] = A[i] if BIAS is None else BIAS[i]", ROW),
        ("WIDE = True", "if WIDE:\n    at = 7 - i\nelse:\n    at = i\nB[i] = A[at]", ROW[::-1]),
        ("def cell():\n    return T.alloc_buffer((1,), 'int32', scope='local')",
         "c = cell()\nc[0] = A[i]\nB[i] = c[0]", ROW),
        ("", "j: T.let[T.int32()] = 7 - i\nB[i] = A[j]", ROW[::-1]),
    ],
)  # fmt: skip
def test_helpers_macros_and_tvms_assignments(around, body, expected):
    loop = "for i in range(8):\n    " + body.replace("\n", "\n    ")
    assert list(results(tvm_source(loop, around, A=(8,), B=(8,)), A=ROW)["B"]) == list(expected)


@pytest.mark.parametrize("flag", [0, 1])
@pytest.mark.parametrize(
    "body",
    [
        "if FLAG:\n    x = A[9 - FLAG * 2]\nelse:\n    x = A[1]\nB[0] = x",
        "n = 1\nif FLAG:\n    n = 7\nB[0] = n",
        "B[0] = pick(A)",
        "B[0] = 1\nFLAG and seven(B)",
        "B[0] = (last if FLAG else second)(A)",
        "t = T.alloc_local((1,), 'int32') if FLAG else None\nB[0] = 1\n"
        "if t is not None:\n    t[0] = 7\n    B[0] = t[0]",
    ],
)
def test_both_arms_of_a_branch_that_python_decides(body, flag):
    around = """
        from flags import FLAG
        last, second = lambda A: A[7], lambda A: A[1]
        @T.macro
        def seven(B):
            B[0] = 7
        def pick(A):
            if FLAG:
                return A[7]
            return A[1]
    """
    text = tilelang_source(body, around, launch="1, threads=1", A=(8,), B=(1,))
    report = checked(text)
    assert not (report.unread or report.unchecked or report.findings)
    assert results(text, A=ROW, FLAG=flag)["B"][0] == (7 if flag else 1)


def test_a_shift_in_a_loop_of_no_rounds():
    text = tvm_source("for i in range(ROUNDS):\n    A[1 << i] = 1", "ROUNDS = 0", A=(8,))
    assert not checked(text).findings and counted(text).buffers["A"].stores == 0


def test_a_witness_gives_no_value_to_a_size_that_it_does_not_need():
    (finding,) = checked(tvm_source("for b in range(N):\n    A[8] = b", "N = f()", A=(8,))).findings
    assert finding.message.endswith("(size 8) at b = 0")


def test_a_fault_in_a_macro_is_placed_at_its_call():
    around = "@T.macro\ndef clear(to, n):\n    for i in range(n):\n        to[i] = 0"
    text = tvm_source("x = 'é'\nclear(A, 9)", around, A=(8,))
    (finding,) = checked(text).findings
    assert "element 8 of `A`" in finding.message and "at i = 8" in finding.message
    assert text[slice(*finding.span)] == "clear(A, 9)"


def test_a_call_to_imported_python_is_named_and_may_do_anything():
    text = tvm_source("A[0] = 1\nhelpers.store(A, 2)", "import helpers", A=(1,))
    report = checked(text)
    assert report.unchecked == ("python.helpers.store",) and not report.unread
    assert not counted(text).exact


def test_what_is_not_understood_is_counted_and_so_is_what_uses_it():
    body = "x = [A[i] for i in unknown]\nA[0] = x[0]\nA[9] = 1"
    report = checked(tvm_source(body, A=(8,)))
    assert [skipped.line for skipped in report.unread] == [5, 6]
    assert [finding.severity for finding in report.findings] == ["note"]


@pytest.mark.parametrize(
    "body",
    [
        "A[0] = helper(A[1])",
        "with profiler.span('a') as s, T.sblock('b'):\n    A[0] = 1",
        "try:\n    A[0] = 1\nfinally:\n    pass",
        "s = f'{A!r:>{9}}' 'a\\\n b'",
        "x = i\n" + "x = T.meta_var(x + x)\n" * 64 + "A[0] = x",
        "t = (1, 2)\n" + "t = (t, t)\n" * 64 + "T.evaluate(T.call_extern('int32', 'f', t))",
    ],
)
def test_valid_python_is_never_refused(body, tmp_path):
    (tmp_path / "kernel.py").write_text(tvm_source(body, A=(2,)))
    for command in ("check", "fix"):
        tirlint(command, tmp_path / "kernel.py")


def test_the_file_is_never_run(tmp_path):
    marker = tmp_path / "ran"
    around = (
        f"N = open({str(marker)!r}, 'w').write('x')\nM = __import__('os').mkdir({str(marker)!r})"
    )
    assert counted(tvm_source("A[0] = N + M", around, A=(1,))).buffers["A"].stores == 1
    assert not marker.exists()
