"""Forms that few dumps have, and whose meaning must not be lost."""

import pytest
from support.sketch import only, reasons, sketch

import tirlint
from tirlint import ir, syntax
from tirlint.ir import trees

CONDITIONAL = {
    "c-like": "for (i, 0, 8) {\n  allocate t[float32 * 2] if (i < n)\n  t[0] = 0f\n}\n",
    "scoped": "for (i, 0, 8) {\n  allocate t[float32 * 2], storage_scope = local if (i < n)\n  t[0] = 0f\n}\n",
    "realize": "for (i, 0, 8) {\n  realize t([0, 2]) if (i < n) {\n    t(0) =0f\n  }\n}\n",
    "primfn": "for (i: int32, 0, 8) {\n  allocate(t, int8, [2]) if (i < n);\n  t[0] = 0i8\n}\n",
    "halide": "for (i, 0, 8) {\n allocate t[int8 * 2] in Stack if i < n\n t[0] = 0\n free t\n}\n",
    "script": 'for i in T.serial(n):\n    t = T.allocate([2], "int8", "local", i < n)\n    t[0] = 0\n',
}


@pytest.mark.parametrize("text", CONDITIONAL.values(), ids=CONDITIONAL)
def test_an_allocation_keeps_its_condition(text):
    (declare,) = trees.find(ir.Declare, only(text))
    assert syntax.show(declare.condition) == "i < n"


def test_a_fix_keeps_the_let_that_only_an_allocation_still_uses():
    text = """\
for (i, 0, 8) {
  let q = floordiv(i, 4)
  allocate t[float32 * 1] if (q < n)
  t[0] = A[((q*4) + floormod(i, 4))]
  B[i] = t[0]
}
"""
    fixed = tirlint.fix(text, select="redundant-index")
    assert fixed == text.replace("((q*4) + floormod(i, 4))", "i")


def test_a_halide_buffer_may_be_called_in():
    text = "allocate g[int8 * 4]\nproduce g {\n let t = let u = 1 in u\n g[t] = 1\n}\nconsume g {\n f[0] = g[0]\n}\nfree g\n"
    function = only(text.replace(" g", " in"))
    assert not reasons(function)
    assert {load.buffer.name for load in trees.find(ir.Load, function)} == {"in"}


def kernel(*lines):
    return only(
        "@T.prim_func\ndef f(A: T.Buffer((8,)), n: T.int32):\n"
        + "".join(f"    {line}\n" for line in lines)
    )


@pytest.mark.parametrize(
    ("short", "plain"),
    [
        (["a, b = n // 2, n % 2"], ["a = n // 2", "b = n % 2"]),
        (["a = T.bind(n + 1)", "b = a"], ["a = n + 1", "b = a"]),
    ],
)
def test_hand_written_lets(short, plain):
    assert sketch(kernel(*short, "A[a] = A[b]")) == sketch(kernel(*plain, "A[a] = A[b]"))


@pytest.mark.parametrize("lines", [["a = 1", "a, b = 2, a"], ["a, b = 1, 2", "a = 3"]])
def test_several_names_that_change_are_not_lets(lines):
    assert reasons(kernel(*lines, "A[a] = A[b]")) == [
        "several names are assigned, and not each just once"
    ]


def test_a_tilelang_kernel_need_not_name_its_blocks():
    loops = trees.find(ir.For, kernel("with T.Kernel(2, 3, threads=32):", "    A[0] = 0"))
    assert [(loop.thread, loop.stop.value) for loop in loops] == [
        ("blockIdx.x", 2),
        ("blockIdx.y", 3),
    ]


def test_a_tile_that_python_hands_to_a_call_is_a_region():
    text = "@T.prim_func\ndef f(A: T.Buffer((8, 8)), B: T.Buffer((8,))):\n    T.copy(A[1, :], B[0:n])\n"
    function = only("import tilelang.language as T\n" + text)
    assert not reasons(function)
    assert [pointer.buffer.name for pointer in trees.find(ir.Pointer, function)] == ["A", "B"]
