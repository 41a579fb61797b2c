"""C-like text, primfn and Halide each keep their own meaning."""

from __future__ import annotations

import pytest
from support.sketch import buffers, each, only, reasons, sketch

from tirlint import ir, syntax
from tirlint.errors import TirlintError
from tirlint.ir import trees


def statements(text: str, dialect: str) -> str:
    (produce,) = only(f"produce P {{\n{text}\n}}\n", dialect).body
    return each(produce.body, "; ")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("for (i, 2, 5) {\n B[(i/2)] = (i % 3)\n}", "serial i 2..7 {B[truncdiv(i, 2)] = truncmod(i, 3)}"),
        ("parallel (i, m, n) {\n 0\n}", "parallel i m..add(m, n) {0}"),
        ("unrolled (i, m, (n - m)) {\n 0\n}", "unrolled i m..n {0}"),
        ("launch_thread (i, (int64)0, (int64)4) {\n 0\n}", "thread i 0:int64..4:int64 {0}"),
        ("allocate Q[int8 * 2 * (n + 1)], storage_scope = shared\nfree Q", "allocated Q: int8[2, add(n, 1)] shared; free('free Q'):int32"),
        ('// attr [Q] storage_scope = "local"\nallocate Q[int17 * 2] if (n < 4)\n custom_new { f(n) }\n custom_delete { g(<args>); }\n0', "allocated Q: int17[2] local; 0"),
        ("constant K[int8 * 8]\n0", "allocated K: int8[8] global; 0"),
        ("// attr [iter_var(threadIdx.x, Range(min=0, extent=4), threadIdx.x)] thread_extent = 4\nB[threadIdx.x] = 0", "threadIdx.x threadIdx.x 0..4 {B[threadIdx.x] = 0}"),
        ("// attr [iter_var(vx, , vthread)] virtual_thread = 2\nB[vx] = 0", "vthread vx 0..2 {B[vx] = 0}"),
        ('// attr [(nullptr)] pragma_x = "y"\n// just a remark\n0', "attr pragma_x {0}"),
        ("if ((n < 1)) {\n 0\n} else if (!(n < 2)) {\n 1\n} else {\n 2\n}", "if lt(n, 1) {0} else {if not(lt(n, 2)) {1} else {2}}"),
        ('while((n < 1)) {\n assert((n == 0), "a { b")\n}', "while lt(n, 1) {assert(eq(n, 0))}"),
        ("let t = (let u = (n + -3) in (u*u))\nB[t] = 1e+06f", "let t = (let u = add(n, -3) in mul(u, u)); B[t] = 1000000.0"),
        ("B[0] = max(-inff, select((n < 1), 0f, 0.5f))", "B[0] = max(-inf, eager(lt(n, 1), 0.0, 0.5))"),
        ("B[0] = (0.5h*float16(n))\nD[0] = 0.5", "B[0] = mul(0.5:float16, float16(n)); D[0] = 0.5:float64"),
        ("B[0] = tir.if_then_else((bool)1, floormod(n, 2), tir.shift_right(n, 1))", "B[0] = lazy(True, floormod(n, 2), shr(n, 1))"),
        ("B[ramp(0, 1, 2)] = (A[ramp(0, 2, 2)] if x2((n < 1)) + x2(1f)) if x2((n < 2))",
         "B[ramp2(0, 1)]?broadcast2(lt(n, 2)) = add(A[ramp2(0, 2)]?broadcast2(lt(n, 1)), broadcast2(1.0))"),
        ("B[ramp(0, 1, 2)] = shuffle(x2(m), x2(n), 3, 0)", "B[ramp2(0, 1)] = shuffle(broadcast2(m), broadcast2(n); 3 0)"),
        ("B[ramp(0, 1, 4)] = interleave_vectors(x2(m), x2(n))", "B[ramp4(0, 1)] = shuffle(broadcast2(m), broadcast2(n); 0 2 1 3)"),
        ("prefetch A([0, 4])B[{n|n>=0}] = 0", "prefetch('prefetch A([0, 4])'):int32; B[n] = 0"),
        ('// attr [compute(Q, 0x1f00)] realize_scope = "local"\nrealize Q([0, 4], [0, 2]) {\n Q(i, j) =(A(i, j)*exp(2f))\n}',
         "attr realize_scope {with {allocated Q: float32[4, 2] local; Q[i, j] = mul(A[i, j], exp(2.0):float32)}}"),
        ("realize Q([0, 4]).value[1] if (n < 1) {\n Q(i).value[1] =(Q(i).value[1] + 1)\n}", "with {allocated Q.v1: int32[4] global; Q.v1[i] = add(Q.v1[i], 1)}"),
        ('tvm_call_packed("f", tvm_address_of(A[0]), A)', "tvm_call_packed('f', address_of(A[0]):handle, &A):int32"),
        ("in[0] = update[0]\nfree[0] = let[0]", "in[0] = update[0]; free[0] = let[0]"),
        ("B[0] = reduce(combiner=comm_reducer(result=[(x + y)], lhs=[x], rhs=[y], identity_element=[0f]), source=[A[k]], axis=[iter_var(k, range(min=0, ext=4))], where=(bool)1, value_index=0)", None),
        ("for (i, 0, 4) {\n if ((n < i)) { B[i] = 0 break }\n break;\n}", "serial i 0..4 {if lt(n, i) {B[i] = 0; break()}; break()}"),
        ("spin (i, 0, 4) {\n B[i] = 0\n}\nB[0] = 1", "UNREAD; B[0] = 1"),
        ("if (n ~ 1) {\n 0\n} else {\n 1\n}\nB[0] = 1 2 x\nB[1] = 1", "UNREAD; UNREAD; B[1] = 1"),
    ],
)  # fmt: skip
def test_c_like(text: str, expected: str | None) -> None:
    found = statements(text, "c-like")
    assert found == expected if expected else found.endswith("&A):float32")


def test_c_like_blocks() -> None:
    text = """PrimFunc([A, B]) attrs={"global_symbol": "total", "tir.noalias": (bool)1, "target": llvm -keys=cpu} {
  for (i, 0, 4) {
    for (k, 0, 6) {
      block sum(iter_var(v, range(min=0, ext=4)), iter_var(r, range(min=0, ext=6))) {
        bind(v, i)
        bind(r, k)
        reads([A[v, r]])
        writes([B[v]])
        with init() {
          B[v] = 0f
        }
        B[v] = (B[v] + A[v, r])
      }
    }
  }
}"""
    function = only(text)
    assert (function.name, function.noalias, function.target) == ("total", True, "llvm -keys=cpu")
    assert [param.origin for param in function.params] == [ir.Origin.PARAMETER] * 2
    assert sketch(next(trees.find(ir.Block, function))) == (
        "block sum(spatial v 0..4 = i, reduce r 0..6 = k) init {B[v] = 0.0} {B[v] = add(B[v], A[v, r])}"
    )


def test_types_are_inferred_from_what_they_meet() -> None:
    text = "for (i, 0, 4) {\n B[i] = (alpha*A[I[i]])\n C[i] = (B[i] + 1h)\n D[i] = (E[i]/F[i])\n}"
    function = only(text)
    found = {name: str(buffer.dtype) for name, buffer in buffers(function).items()}
    assert found == {
        "A": "float16",
        "B": "float16",
        "C": "float16",
        "I": "int32",
        "D": "float32",
        "E": "float32",
        "F": "float32",
    }
    assert not any(buffer.typed for buffer in buffers(function).values())
    assert not function.fragment
    assert "div(E[i], F[i])" in sketch(function)

    given = syntax.read(syntax.outline(text).units[0], {"E": ir.INT64})
    assert buffers(given)["E"].typed
    assert "D[i] = truncdiv(E[i], F[i])" in sketch(given)


def test_a_vector_allocation_is_indexed_in_scalars() -> None:
    declare, store = only("allocate Q[float32x4 * 2]\nQ[ramp(4, 1, 4)] = x4(0f)").body
    assert (store.buffer.base, each(store.buffer.shape)) == (declare.buffer, "8")
    assert store.value.dtype.lanes == 4


def test_two_live_bindings_are_an_ambiguity() -> None:
    text = "for (k, 0, 2) {\n for (k, 0, 3) {\n  B[k] = 0\n }\n B[k] = 1\n}\nfor (k, 0, 2) {\n B[k] = 2\n}"
    (ambiguity,) = only(text).ambiguities
    assert (ambiguity.name, ambiguity.use.start) == ("k", text.index("k] = 0"))
    assert len(ambiguity.bindings) == 2


def test_repeated_threads_are_one_thread_and_a_new_grid_is_a_new_kernel() -> None:
    def attr(tag: str) -> str:
        return f"// attr [iter_var({tag}, , {tag})] thread_extent = 2\n"

    kernel = (
        attr("blockIdx.x")
        + attr("threadIdx.x")
        + "B[blockIdx.x] = 0\n"
        + attr("threadIdx.x")
        + "B[threadIdx.x] = 1\n"
    )
    function = only(kernel * 2)
    assert not function.ambiguities
    one = "blockIdx.x blockIdx.x 0..2 {threadIdx.x threadIdx.x 0..2 {B[blockIdx.x] = 0; threadIdx.x threadIdx.x 0..2 {B[threadIdx.x] = 1}}}"
    assert sketch(function) == f"{one}; {one}"


def test_six_decimals_cannot_promise_a_zero() -> None:
    old, new = (only(f"for (i, 0, 2) {{\n B[i] = {zero}\n}}") for zero in ("0.000000f", "0f"))
    assert [f.body[0].body[0].value.exact for f in (old, new)] == [False, True]
    assert (old.division, new.division) == (ir.Division.TRUNCATING, ir.Division.FLOOR)


def test_text_that_fits_two_dialects_says_which_was_assumed() -> None:
    text = "for (i, 2, 4) {\n B[(i/2)] = 0\n}"
    assert "--dialect halide" in only(text).assumptions[0]
    assert sketch(only(text, "halide")) == "serial i 2..6 {B[eucliddiv(i, 2)] = 0}"
    assert sketch(only(text, "halide-22")) == "serial i 2..5 {B[eucliddiv(i, 2)] = 0}"
    assert not only(text, "halide").assumptions
    with pytest.raises(TirlintError, match="choose from"):
        syntax.outline(text, "fortran")


def primfn(body: str) -> str:
    return f"""#[version = "0.0.5"]
@f = primfn(x_1: handle, n: int32) -> ()
  attr = {{"tir.noalias": True, "target": Target(kind='llvm', keys={{'cpu'}})}}
  buffers = {{x: Buffer(x_2: Pointer(float32), float32, [2, 3], [])}}
  buffer_map = {{x_1: x}} {{
{body}
}}

def @main(%a: Tensor[(2), float32]) {{
  let %b = add(%a, %a);
  %b
}}

#[metadata]
{{
  "root": 1
}}
"""


THREAD = 'attr [IterVar(threadIdx.x{}: int32, (nullptr), "ThreadIndex", "threadIdx.x")] "thread_extent" = 2'


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('for (i: int32, 2, 5) "unroll" {\n x_2[(i / 2)] = ((float32*)x_2[i]*2f32)\n}', "unrolled i 2..5 {x_2[truncdiv(i, 2)] = mul(x_2[i], 2.0)}"),
        ("x[0, (m: int64*3i64)] = cast(float32, 255u8)", "x[0, mul(m, 3:int64)] = float32(255:uint8)"),
        ("x_2[ramp(0, 1, 2)] = ((float32x2*)x_2[ramp(2, 1, 2)] + broadcast(-inff32, 2))", "x_2[ramp2(0, 1)] = add(x_2[ramp2(2, 1)], broadcast2(-inf))"),
        (THREAD.format("") + ";\nlet t: int32 = 1\nif (t < 1) {\n 0\n} else {\n 1\n}\n2", "threadIdx.x threadIdx.x 0..2 {let t = 1; if lt(t, 1) {0} else {1}}; 2"),
        (THREAD.format("") + " {\n" + THREAD.format("_1") + ";\n0\n1\n}", "threadIdx.x threadIdx.x 0..2 {threadIdx.x threadIdx.x_1 0..2 {0}; 1}"),
        ('attr [t: Pointer(int8)] "storage_scope" = "local";\nallocate(t, int8, [4]) {\n t[0] = 1i8\n 0\n}', "with {allocated t: int8[4] local; t[0] = 1:int8; 0}"),
        ('allocate(t: Pointer(shared int8), int8, [4]), storage_scope = shared, annotations = {"k": True});\nt_1: Buffer(t, int8, [4], [], scope="shared")[0] = t_1[1]',
         "allocated t: int8[4] shared; t_1[0] = t_1[1]"),
        ("allocate(t: Pointer(global int8), int8, [4]), storage_scope = global if (n < 1);\nv = decl_buffer(t, int8, [4])\n;\nv[0] = 0i8", "allocated t: int8[4] global; view v: int8[4] global; v[0] = 0:int8"),
        ("let t: int32 = (n + 1)\n {\n x_2[t] = @tir.exp(1f32, dtype=float32)\n @g(, dtype=int32)\n}", "let t = add(n, 1); braces {x_2[t] = exp(1.0):float32; g():int32}"),
        ("if !(n < 1) {\n x_2[0] = (select((n < 2), 1f32, (2f32 + 1f32) + 1f32)\n x_2[1] = select(True, 1f32, 2f32\n}", "if not(lt(n, 1)) {x_2[0] = add(eager(lt(n, 2), 1.0, add(2.0, 1.0)), 1.0); x_2[1] = eager(True, 1.0, 2.0)}"),
        ("realize(q: Buffer(q_1: Pointer(int8), int8, [9], []), [0:4], True {\n q[0] = 0i8\n})\n0", "with {allocated q: int8[4] global; q[0] = 0:int8}; 0"),
        ("realize(x, [0:2, 0:3], True {\n 0\n})", "with {0}"),
        ("producer_realize(q, [0:4], True, {\n q[0] = 0i8\n})", "with {allocated q: int8[4] global; q[0] = 0:int8}"),
        ('  for (i: int32, 0, 2) {\n    block([2, tir.reduce_axis(0, 3)], "b") as [v, r] {\n      where((i < 1))\n      bind(v, i)\n      bind(r, n)\n      tir.reads([x[v, 0:3]])\n      tir.attrs({"a": 1})\n      s = alloc_buffer(int8[4])\n      with init() {\n        0\n      }\n      x[v, r] = 0f32\n    1\n  }',
         "serial i 0..2 {block b(spatial v 0..2 = i, reduce r 0..3 = n) where lt(i, 1) init {0} {allocated s: int8[4] global; x[v, r] = 0.0}; 1}"),
        ("x_2[meta[tir.Var][0]] = (float32*)meta[tir.Var][1][0]", "x_2[meta[tir.Var][0]] = meta[tir.Var][1][0]"),
    ],
)  # fmt: skip
def test_primfn(body: str, expected: str) -> None:
    assert sketch(only(primfn(body))) == expected


def test_a_primfn_argument_has_one_storage_under_all_its_names() -> None:
    function = only(primfn("x_2[0] = x[0, 1]\nx_3: Buffer(x_2, float32, [6], [])[1] = 0f32"))
    found = buffers(function)
    assert [param.name for param in function.params] == ["x", "n"]
    assert found["x_2"].base is found["x_3"].base is function.params[0]
    assert each(found["x_2"].shape) == "6"
    assert (function.name, function.noalias, function.fragment) == ("f", True, False)


def test_a_primfn_pointer_takes_the_type_of_each_access() -> None:
    declare, store = only(
        primfn(
            "allocate(p: Pointer(shared uint8), uint8, [16]), storage_scope = shared;\np[3] = 1f32"
        )
    ).body
    assert (store.buffer.base, store.buffer.dtype, each(store.buffer.shape)) == (
        declare.buffer,
        ir.FLOAT32,
        "4",
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("f[x + y*2 - 1] = (x % 3)/2", "f[sub(add(x, mul(y, 2)), 1)] = eucliddiv(euclidmod(x, 3), 2)"),
        ("f[0] = (float32)sqrt_f32((float32)p) + (float32)round_f32(1.000000e-09f)", "f[0] = add(sqrt(p):float32, nearbyint(1e-09):float32)"),
        ("f[0] = reinterpret<uint64>((struct halide_buffer_t *)f.buffer)", "f[0] = reinterpret(f.buffer):uint64"),
        ("predicate (m)\n f[ramp(0, 1, 4) aligned(4, 0)] = (g[ramp(0, 1, 4)] if m) + x4(1)", None),
        ("f[0] = let t = x + 1 in\n let u = t*t in\n u + t\nf[1] = 0", "f[0] = (let t = add(x, 1) in (let u = mul(t, t) in add(u, t))); f[1] = 0"),
        ("gpu_block<CUDA> (f.s0.x.block_id_y, 0, 2) {\n allocate s[int16 * 8] in GPUShared\n gpu_thread<CUDA> (.__thread_id_x, 0, 8) {\n gpu_thread_barrier(2)\n}\n}",
         "blockIdx.y f.s0.x.block_id_y 0..2 {allocated s: int16[8] shared; threadIdx.x .__thread_id_x 0..8 {tvm_storage_sync('shared'):int32}}"),
        ("produce g {\n 0\n} update g {\n 1\n}\nconsume g {\n atomic (g) {\n 2\n }\n}", "produce g {0}; update g {1}; consume g {atomic g {2}}"),
        ("let t = x + 1 in g(t)", "(let t = add(x, 1) in g(t):int32)"),
        ("hoisted_storage (g) {\n prefetch g, x, y, ([0, 4])\n}", "hoisted_storage g {prefetch('prefetch g, x, y, ([0, 4])'):int32}"),
        ("realize g([x, 2]) {\n g(x) = in(x) + 1\n}", "with {allocated g: int32[2] global; g[x] = add(in[x], 1)}"),
        ("f[ramp(0, 1, 4)] = slice_vectors(concat_vectors(x4(x), x4(y)), 1, 2, 4)", "f[ramp4(0, 1)] = shuffle(shuffle(broadcast4(x), broadcast4(y); 0 1 2 3 4 5 6 7); 1 3 5 7)"),
        ("f[0] = (int32)vector_reduce_add(ramp(x, 1, 4))", "f[0] = vector_reduce_add(ramp4(x, 1)):int32"),
        ("fork {\n 0\n} {\n acquire (s, 1) {\n 1\n }\n}", "fork {fork('fork'):int32; 0}; braces {acquire {acquire('acquire (s, 1)'):int32; 1}}"),
    ],
)  # fmt: skip
def test_halide(text: str, expected: str | None) -> None:
    masked = "f[ramp4(0, 1)]?broadcast4(m) = add(g[ramp4(0, 1)]?broadcast4(m), broadcast4(1))"
    assert statements(text, "halide") == (expected or masked)


def test_a_halide_module() -> None:
    text = """module name=f, target=x86-64-linux-cuda
buffer kernels = {
.visible .entry k(
)
{
	mov.u32 %r1, %tid.x;
}
\0
}

external_plus_metadata func f (a, p, f) {
let a = (void *)_halide_buffer_get_host((struct halide_buffer_t *)a.buffer)
let f = (void *)_halide_buffer_get_host((struct halide_buffer_t *)f.buffer)
let f.extent.0 = _halide_buffer_get_extent((struct halide_buffer_t *)f.buffer, 0)
assert(a.type == (uint32)67585, halide_error_bad_type("Input buffer a", a.type, (uint32)67585))
produce f {
 for (f.s0.x, 0, f.extent.0) {
  f[f.s0.x] = float32(a[f.s0.x])*(float32)p
 }
}
}
"""
    function = only(text)
    assert not reasons(function)
    assert [(p.name, str(p.dtype)) for p in function.params] == [
        ("a", "uint8"),
        ("p", "float32"),
        ("f", "float32"),
    ]
    assert (
        sketch(function.body[-1])
        == "produce f {serial f.s0.x 0..f.extent.0 {f[f.s0.x] = mul(float32(a[f.s0.x]), p)}}"
    )
    assert "halide-22" in function.assumptions[0]


def test_an_address_is_not_taken_for_a_literal() -> None:
    text = '// attr [compute(t, 0x1f00)] realize_scope = ""\nfor (i, 2, 2) {\n  t[i] = 0.000000f\n}'
    assert syntax.outline(text).dialect == "c-like-0.5"
