"""TVMScript of every generation reads with TVM's meaning."""

from __future__ import annotations

from textwrap import dedent, indent

import pytest
from support.sketch import buffers, each, only, reasons, sketch

from tirlint import ir, syntax
from tirlint.errors import InputError
from tirlint.ir import trees

PARAMS = 'A: T.Buffer((64,), "int32"), F: T.Buffer((8, 8)), C: T.Buffer((64,), "int8"), n: T.int32'


def script(body: str, params: str = PARAMS) -> str:
    return f"@T.prim_func\ndef f({params}):\n{indent(dedent(body).strip(), '    ')}\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + b * c - d", "sub(add(a, mul(b, c)), d)"),
        ("a * b // c % d", "floormod(floordiv(mul(a, b), c), d)"),
        ("a * (b // c)", "mul(a, floordiv(b, c))"),
        ("a >> 1 & b | c ^ d + 1", "bitor(bitand(shr(a, 1), b), bitxor(c, add(d, 1)))"),
        ("not a < b and c < d or a == 1", "or(and(not(lt(a, b)), lt(c, d)), eq(a, 1))"),
        ("a < b == (b < c)", "eq(lt(a, b), lt(b, c))"),
        ("-a * -3", "mul(mul(a, -1), -3)"),
        ("T.Div(a, 2) + T.truncmod(a, 2)", "add(truncdiv(a, 2), truncmod(a, 2))"),
        ("T.FloorMod(7, 2)", "floormod(7, 2)"),
        ("T.int8(3) + 100", "add(3, 100)"),
        ("T.int8(a) + 100", "add(int32(int8(a)), 100)"),
        ("T.int64(2) * a + 1", "add(mul(2:int64, int64(a)), 1:int64)"),
        ("T.uint32(1) + a", "add(1:uint32, uint32(a))"),
        ("a * 0.5", "mul(float32(a), 0.5)"),
        ("3000000000", "3000000000:int64"),
        ("-2147483648", "-2147483648"),
        ('T.float32("-inf") + T.float32(-0)', "add(-inf, -0.0)"),
        ('T.min_value("int8")', "-128:int8"),
        ('T.cast(a, "int8") + T.Cast("int8", b)', "add(int8(a), int8(b))"),
        ("T.Ramp(a, 2, 4) + 1", "add(ramp4(a, 2), broadcast4(1))"),
        ("T.Select(a < b, a, 0) + T.if_then_else(a < b, a, 0)", "add(eager(lt(a, b), a, 0), lazy(lt(a, b), a, 0))"),
        ("a if a < b else b + 1", "lazy(lt(a, b), a, add(b, 1))"),
        ("T.shift_right(T.bitwise_not(a), 2)", "shr(bitwise_not(a):int32, 2)"),
        ("T.Let(t * t, where={t: a + 1})", "(let t = add(a, 1) in mul(t, t))"),
        ("T.Shuffle([T.Ramp(a, 1, 2), T.Broadcast(b, 2)], [3, 0])", "shuffle(ramp2(a, 1), broadcast2(b); 3 0)"),
        ('T.call_extern("int64", "g", a)', "call_extern('g', a):int64"),
        ('T.exp(T.float16(1), dtype="float16")', "exp(1.0:float16):float16"),
        ("T.ceildiv(a, 4)", "floordiv(add(a, 3), 4)"),
    ],
)  # fmt: skip
def test_expressions(text: str, expected: str) -> None:
    assert sketch(syntax.parse_expression(text, {})) == expected


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "is empty"),
        ("a +", "ends early"),
        ("(a", "never closed"),
        ("0 <= a < 4", "chained"),
        ("a ** 2", "not an operator"),
        ("T.int8(1, 2) @ 1", "unexpected `@`"),
    ],
)
def test_bad_expressions_are_input_errors(text: str, reason: str) -> None:
    with pytest.raises(InputError, match=reason):
        syntax.parse_expression(text, {})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("for i, j in T.grid(2, n):\n  A[i] = j", "serial i 0..2 {serial j 0..n {A[i] = j}}"),
        ("for i in range(2, n, 3): A[i] = 0", "serial i 2..n by 3 {A[i] = 0}"),
        ("for i in T.unroll(T.int64(4)): A[i] = 0", "unrolled i 0:int64..4:int64 {A[i] = 0}"),
        ('for i in T.thread_binding(1, 4, "threadIdx.y"): A[i] = 0', "threadIdx.y i 1..4 {A[i] = 0}"),
        ('t = T.launch_thread("threadIdx.x", 8)\nA[t] = 0\nA[0] = 1', "threadIdx.x t 0..8 {A[t] = 0; A[0] = 1}"),
        ('t = T.env_thread("blockIdx.x")\nwith T.launch_thread(t, 8):\n  A[t] = 0\nA[0] = 1', "blockIdx.x t 0..8 {A[t] = 0}; A[0] = 1"),
        ('with T.attr(T.iter_var(v, None, "ThreadIndex", "vthread"), "virtual_thread", 2):\n  A[v] = 0', "vthread v 0..2 {A[v] = 0}"),
        ("if n < 1:\n  A[0] = 0\nelif n < 2:\n  pass\nelse:\n  return 1", "if lt(n, 1) {A[0] = 0} else {if lt(n, 2) {} else {return(1)}}"),
        ("while A[0] < n:\n  T.break_loop()\n  continue", "while lt(A[0], n) {break(); continue()}"),
        ("C[0] = C[1] * C[2] + 1", "C[0] = int8(add(int32(mul(C[1], C[2])), 1))"),
        ("F[0, 0] += 1; C[0] = 300", "F[0, 0] = add(F[0, 0], 1.0); C[0] = int8(300)"),
        ("A[n * 4 + 4:n * 4 + 12:2] = A[n:4 + n]", "A[ramp4(add(mul(n, 4), 4), 2)] = A[ramp4(n, 1)]"),
        ("A.vstore([T.Ramp(0, 1, 2)], A.vload([T.Ramp(2, 1, 2)], predicate=T.Broadcast(n < 1, 2)), predicate=T.Broadcast(n < 2, 2))",
         "A[ramp2(0, 1)]?broadcast2(lt(n, 2)) = A[ramp2(2, 1)]?broadcast2(lt(n, 1))"),
        ("j: T.int32 = n\nA[j] = 0", "let j = n; A[j] = 0"),
        ("j: T.int32 = n\nfor i in range(2):\n  A[j] = 0\n  j += 1", "allocated j: int32[] local; j[] = n; serial i 0..2 {A[j[]] = 0; j[] = add(j[], 1)}"),
        ("j: T.int32 = n\nif n < 1:\n  j: T.int32 = 1\n  j = 2", "let j = n; if lt(n, 1) {allocated j: int32[] local; j[] = 1; j[] = 2}"),
        ("j: T.int64\nj = 1\nw: T.int8[2]", "allocated j: int64[] local; j[] = 1:int64; allocated w: int8[2] local"),
        ("v = T.decl_scalar(T.int32, data=A.data, elem_offset=3)\nv = v + 1", "view v: int32[] global; v[] = add(v[], 1)"),
        ('T.masked_store(A, T.masked_load("int32x2", A, T.Ramp(2, 1, 2), T.Broadcast(n < 1, 2)), T.Ramp(0, 1, 2), T.get_active_lane_mask("uint1x2", n, 9))',
         "A[ramp2(0, 1)]?lt(ramp2(n, 1), broadcast2(9)) = A[ramp2(2, 1)]?broadcast2(lt(n, 1))"),
        ("with T.LetStmt(n + 1) as t:\n  A[t] = 0", "with {let t = add(n, 1); A[t] = 0}"),
        ('assert n < 4, ("Kind", ["text"])', "assert(lt(n, 4))"),
        ('with T.allocate([4], "int8", "local") as p:\n  T.evaluate(0)', "with {allocated p: int8[4] local; 0}"),
        ('s = T.decl_buffer((), "int8")\ns[()] = 1', "allocated s: int8[] global; s[] = 1:int8"),
        ('T.attr(0, "pragma", 1)\nT.tvm_storage_sync("shared")', "attr pragma {tvm_storage_sync('shared'):int32}"),
        ("T.tile.copy(A[0:4], A[4:8])", "tile.copy(region('A[0:4]', &A):handle, region('A[4:8]', &A):handle):int32"),
        ("Module.g(A.data, F)", "Module.g(&A, &F):int32"),
        ('with T.sblock("b"):\n  v = T.axis.reduce((2, 8), n)\n  with T.init():\n    A[0] = 0\n  A[0] = v\n  T.where(n < 8)',
         "block b(reduce v 2..8 = n) where lt(n, 8) init {A[0] = 0} {A[0] = v}"),
        ('for i in range(1, 5):\n  with T.block():\n    v = T.axis.remap("S", [i])\n    A[v] = 0', "serial i 1..5 {block (spatial v 1..5 = i) {A[v] = 0}}"),
        ("for i in range(4):\n  for i in range(2):\n    A[i] = 0", "serial i 0..4 {serial i 0..2 {A[i] = 0}}"),
    ],
)  # fmt: skip
def test_statements(body: str, expected: str) -> None:
    assert sketch(only(script(body))) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("A[0] = 1 2\nA[1] = 1", "UNREAD; A[1] = 1"),
        ("for i in T.spiral(4):\n  A[i] = 0\nA[1] = 1", "UNREAD; A[1] = 1"),
        ("if n ?? 1:\n  A[0] = 0\nelse:\n  A[0] = 1\nA[1] = 1", "UNREAD; A[1] = 1"),
        ("if n < 1:\n  A[0] = 0\nelif n ?? 1:\n  A[0] = 1\nA[1] = 1", "UNREAD; A[1] = 1"),
        ('with T.sblock("b"):\n  T.where(n ?? 1)\n  A[0] = 0', "UNREAD"),
        ("for i in range(8, 0, -1):\n  A[i] = 0", "UNREAD"),
        ("A[0:n] = 0", "UNREAD"),
        ("F[0, 0, 0] = 1", "UNREAD"),
        ("j: T.int32 = 0\nj = [x for x in y]\nA[j] = 0", "allocated j: int32[] local; j[] = 0; UNREAD; A[j[]] = 0"),
    ],
)  # fmt: skip
def test_what_is_not_understood_costs_only_itself(body: str, expected: str) -> None:
    assert sketch(only(script(body))) == expected


def test_a_buffer_from_an_unknown_line_may_alias_what_the_line_names() -> None:
    found = buffers(only(script("V = A.shuffled()\nV[0] = 1")))
    assert found["V"].storage is found["A"]
    assert found["V"].opaque_layout


@pytest.mark.parametrize(
    ("declaration", "layout"),
    [
        ("V = F.view(4, -1)", ("4, 16", "", "")),
        ('V = F.view("int8")', ("8, 32", "", "")),
        ("V = T.decl_buffer((8,), data=F.data, elem_offset=n)", ("8", "", "n")),
        ("W = T.Buffer((64,), data=F.data)\nV = W[8:24]", ("16", "", "8")),
        ("V = T.match_buffer(F[2:4, n:n + 4], (2, 4))", ("2, 4", "8, 1", "add(16, n)")),
        ("V = T.match_buffer(F[3, 0:8], (8,))", ("8", "", "24")),
        ('p: T.handle("int16") = T.handle_add_byte_offset(F.data, 32)\nV = T.decl_buffer((4,), "int16", data=p, elem_offset=1)', ("4", "", "17")),
    ],
)  # fmt: skip
def test_views_know_where_they_lie(declaration: str, layout: tuple[str, ...]) -> None:
    found = buffers(only(script(declaration)))
    view = found["V"]
    assert view.base is found["F"]
    assert not view.opaque_layout
    assert (each(view.shape), each(view.strides), each(view.offset and [view.offset])) == layout


@pytest.mark.parametrize(
    "declaration",
    [
        "V = F.permute(1, 0)",
        "V = T.decl_buffer((8,), data=T.address_of(F[n, 0]))",
        "V = T.decl_buffer((8,), data=T.handle_add_byte_offset(F.data, 2))",
        "V = T.decl_buffer((8, 8), data=F.data, layout=T.TileLayout(T.S[(8, 8):(1, 8)]))",
    ],
)
def test_views_in_doubt_are_opaque(declaration: str) -> None:
    found = buffers(only(script(declaration)))
    assert found["V"].base is found["F"]
    assert found["V"].opaque_layout


def test_handles_read_as_their_buffers() -> None:
    body = """
        T.func_attr({"target": T.target("llvm"), "tir.noalias": T.bool(True)})
        m, s = T.int64(), T.int64(is_size_var=True)
        X = T.match_buffer(x, (m,), strides=(s,))
        Y = T.decl_buffer((4,), data=y)
        Z = T.decl_buffer((1,), "float32x4", data=y)
        X[0] = Y[0]
    """
    function = only(script(body, 'x: T.handle, y: T.handle("float32"), W: T.Buffer((m, "k"))'))
    x, y, w = function.params
    assert (x.name, y.name, y.origin) == ("X", "Y", ir.Origin.PARAMETER)
    assert buffers(function)["Z"].base is y
    assert w.shape[0] is x.shape[0]
    assert (function.noalias, function.target) == (True, 'T.target("llvm")')


def test_a_reduce_scope_keeps_its_reducer() -> None:
    reducer = "T.comm_reducer(lambda x, y: x + y, [0])"
    (scope,) = only(script(f'T.attr({reducer}, "reduce_scope", 0)\nA[0] = 0')).body
    assert scope.operands[0].value == reducer


def test_a_workspace_is_an_allocation() -> None:
    body = 'p: T.handle("int16") = T.TVMBackendAllocWorkspace(1, 0, T.uint64(12), 0, 16)'
    assert sketch(only(script(body))) == "allocated p: int16[6] global"


def test_realize_keeps_absolute_indexes() -> None:
    body = 'R = T.Buffer((99, 99))\nT.realize(R[2:6, 8:11], "local")\nR[2, 8] = 0'
    declare, store = only(script(body)).body
    assert sketch(declare) == "allocated R: float32[4, 3] local"
    assert store.buffer.base is declare.buffer
    assert sketch(ir.build.flat_index(store.buffer, store.indices)) == "0"


def test_the_oldest_script_truncates_and_implies_its_loops() -> None:
    text = """
@tvm.script.tir
class Module:
    def main(a: ty.handle, b: ty.handle) -> None:
        A = tir.match_buffer(a, [4, 6], dtype="int32")
        B = tir.match_buffer(b, [4], dtype="int32")
        with tir.block([4, tir.reduce_axis(1, 6)], "sum") as [v, r]:
            B[v] = A[v, r % 3] + tir.floormod(r, 2)
        for i in tir.serial(0, 4):
            with tir.block([4], "bound") as [v]:
                tir.bind(v, 3 - i)
                tir.reads([B[v:v + 1]])
                B[v] = tir.select(v < 1, 1, B[v] / 2)
"""
    document = syntax.outline(text)
    assert document.dialect == "tvmscript-0.7"
    assert "truncating" in document.assumptions[0]
    assert sketch(only(text)) == (
        "serial v_loop 0..4 {serial r_loop 1..6 {block sum(spatial v 0..4 = v_loop, reduce r 1..6 = r_loop) "
        "{B[v] = add(A[v, truncmod(r, 3)], floormod(r, 2))}}}; "
        "serial i 0..4 {block bound(spatial v 0..4 = sub(3, i)) {B[v] = eager(lt(v, 1), 1, truncdiv(B[v], 2))}}"
    )
    assert "truncmod" not in sketch(only(text, "tvmscript-0.8"))


def test_flat_loads_and_stores_count_in_their_own_type() -> None:
    text = """
@T.prim_func
def f(X: T.Buffer[(2, 4), "float32"], Y: T.Buffer[8, "int8"]) -> None:
    T.preflattened_buffer(Y, [2, 4], dtype="int8", data=Y.data)
    k = T.allocate_const([1, -2], "int8", [2])
    p = T.allocate([8], "uint8", "shared")
    T.store(p, 1, T.load("float32", X.data, 7 % 2), True)
    T.store(Y.data, T.ramp(0, 1, 2), T.load("int8x2", k, T.ramp(0, 1, 2), T.broadcast(True, 2)), T.broadcast(True, 2))
"""
    function = only(text)
    constant, pool, first, second = function.body
    assert syntax.outline(text).dialect == "tvmscript-0.8"
    assert each(constant.contents) == "1:int8, -2:int8"
    assert (first.buffer.base, first.buffer.dtype, each(first.buffer.shape)) == (
        pool.buffer,
        ir.FLOAT32,
        "2",
    )
    assert sketch(first) == "p[1] = X[floormod(7, 2)]"
    assert sketch(second) == "Y[ramp2(0, 1)] = k[ramp2(0, 1)]"


def test_a_module_gives_one_unit_for_each_prim_func() -> None:
    kernel = indent(script("A[0] = 0"), "    ")
    relax = '    @R.function\n    def main(x: R.Tensor((2,))):\n        with R.dataflow():\n            y = metadata["c"][0]\n        return y\n'
    text = f"@I.ir_module\nclass Module:\n    I.module_attrs({{}})\n{kernel}\n{relax}\n{kernel}\n# Metadata omitted.\n"
    first, second = syntax.outline(text).units
    assert first == second
    assert text[second.start :].startswith(second.text)
    assert not reasons(syntax.read(second))


def test_a_fragment_has_external_buffers_and_one_symbol_for_each_name() -> None:
    function = only("for j in range(m):\n    Y[i, j] = X[I[i], j] * T.float16(2)\n")
    assert function.fragment
    assert [var.name for var in trees.free_variables(function)] == ["m", "i"]
    found = {name: (b.origin, str(b.dtype), b.typed) for name, b in buffers(function).items()}
    external = ir.Origin.EXTERNAL
    assert found == {
        "Y": (external, "float16", False),
        "X": (external, "float16", False),
        "I": (external, "int32", False),
    }


def test_spans() -> None:
    text = script(
        "for i, j in T.grid(2, 3):\n    A[(i + j) * 2:(i + j) * 2 + 2] = (C[i] + 1)  # note"
    )
    (unit,) = syntax.outline(text).units
    spelled = [
        unit.text[slice(*n.span)] if n.span else None
        for n in trees.walk(*syntax.read(unit).body)
        if type(n) is not ir.Var
    ]
    store = "A[(i + j) * 2:(i + j) * 2 + 2] = (C[i] + 1)"
    loop = f"for i, j in T.grid(2, 3):\n        {store}"
    assert spelled == [
        loop, None, "2", loop, None, "3", store, "(i + j) * 2:(i + j) * 2 + 2", "(i + j) * 2", "i + j",
        "2", None, None, "C[i] + 1", None, "C[i]", "1",
    ]  # fmt: skip
    assert unit.text.endswith("# note")


PYTHON = '''\
"""Kernels.

@S.prim_func
def quoted(A: S.Buffer((1,))):
    A[0] = 0
"""
import numpy as np
from tvm.script import tir as S

SCALE = 2.0


def make(n, dtype, shape):
    for i in range(n):
        table[i] = i

    @S.prim_func
    def scale(
        A: S.Buffer((n, 4), "float32"),
        B: S.Buffer(shape, dtype),
    ):
        """Scales (in place.
Not indented.
        """
        for i in range(n):
# A comment at the margin.
            A[i, 0] *= SCALE
            B[i] = S.cast(i, dtype)
            helper(A, i)
            for j in S.grid(*shape):
                B[j] = 0

    return scale


class Holder:
    @staticmethod
    @S.prim_func(private=True)
    def zero(A: S.Buffer(4, "int32")): A[0] = 0

    other = np.zeros(4)
'''


@pytest.mark.parametrize("python_file", [True, False])
def test_kernels_in_a_python_file(python_file: bool) -> None:
    scale, zero = syntax.outline(PYTHON, python_file=python_file).units
    assert (scale.name, scale.alias, scale.python) == ("scale", "S", True)
    assert scale.text.endswith("B[j] = 0")
    function = syntax.read(scale)
    assert sketch(function) == (
        "serial i 0..n {A[i, 0] = mul(A[i, 0], SCALE); B[i] = cast(i, 'dtype'):float32; UNREAD; UNREAD}"
    )
    a, b = function.params
    assert a.shape[0] is function.body[0].stop
    assert (b.shape, b.typed) == (None, False)
    assert sketch(syntax.read(zero)) == "A[0] = 0"


def test_prim_func_under_another_name() -> None:
    text = "from tvm.script import tir\nfrom tvm.script.tir import prim_func as kernel\n\n@kernel\ndef f(A: tir.Buffer((4,), 'int32')):\n    for i in tir.serial(4):\n        A[i] = i % 2\n"
    assert sketch(only(text)) == "serial i 0..4 {A[i] = floormod(i, 2)}"


def test_ordinary_python_holds_no_kernel() -> None:
    text = "import numpy as np\n\ndef f(a):\n    for i in range(4):\n        a[i] = 0\n# @T.prim_func\n"
    assert not syntax.outline(text).units
    assert not syntax.outline(text, python_file=True).units
