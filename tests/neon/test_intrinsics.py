"""NEON source against the interpreter, bit for bit. Many statements share each compilation."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from support.running import bound
from support.tools import need

from tirlint import syntax
from tirlint.backends import interpreter, neon, runners
from tirlint.backends.execution import Inputs, bind
from tirlint.backends.lowering import lower
from tirlint.backends.programs import Program
from tirlint.backends.samples import InputStyle, candidates
from tirlint.targets import host, target_named

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
FLOATS = ["float16", "float32", "float64"]
TYPES = INTEGERS + FLOATS

ANY = ["{a} + {b}", "{a} - {b} * {c}", "{a} * {b} + {c}", "T.max({a}, {b})", "T.min({a}, {b})",
       "T.Select({a} < {b} or not ({b} != {c}), {a}, {c})", "{a} * {lane}", "{c} + {lane} * {a}",
       "{lane}", "{reversed}"]  # fmt: skip
ON_INTEGERS = ["{a} & {b} ^ ~{c}", "{a} >> {three}", "{a} << ({b} & {three})",
               "{a} >> ({b} & {three})", "{a} // {four} + {b} % {four}", "{a} // {three}",
               "T.Select({a} + {four} > {a}, {b}, {c})"]  # fmt: skip
ON_FLOATS = ["{a} / {b}", "T.sqrt(T.fabs({a}))", "T.floor({a}) - T.round({b})"]


@pytest.fixture(autouse=True)
def arm():
    if not host().is_arm:
        need("qemu-aarch64", "qemu-aarch64-static")
        need("aarch64-linux-gnu-gcc")


def loaded(dtype, start, lanes):
    return f"in_{dtype}[{start}:{start + lanes}]"


def kernel(statements):
    """Each statement is a type, a lane count and a value, which goes to its own output cells."""
    used, lines = dict.fromkeys(TYPES, 0), []
    for dtype, lanes, value in statements:
        *lets, value = value.split("; ")
        lines += [*lets, f"out_{dtype}[{used[dtype]}:{used[dtype] + lanes}] = {value}"]
        used[dtype] += lanes
    params = [f'in_{t}: T.Buffer((128,), "{t}")' for t in TYPES]
    params += [f'out_{t}: T.Buffer(({size},), "{t}")' for t, size in used.items() if size]
    return f"@T.prim_func\ndef main({', '.join(params)}):\n" + "".join(f"    {x}\n" for x in lines)


def check(
    text, target, styles=(InputStyle.WIDE, InputStyle.EXTREME, InputStyle.NONFINITE), checked=True
):
    """Returns the source."""
    blank, target = bound(text), target_named(target)
    source = neon.emit(lower(blank.function), target, checked)
    toolchain = neon.toolchain(target, timing=False)
    program = Program(source, replace(toolchain, compiler=(*toolchain.compiler, "-O1")), ())
    for style in styles:
        binding = bind(blank.function, next(candidates(blank, style)))
        got, _ = program.run(binding, 60)
        assert got.fault is None
        for name, expected in interpreter.run(binding).outputs.items():
            np.testing.assert_array_equal(got.outputs[name], expected, name)
    return source.text


def operators(dtype, lanes):
    forms = ANY + (ON_FLOATS if dtype in FLOATS else ON_INTEGERS)
    vector = f"v_{dtype}_{lanes}"
    operands = {
        **{name: loaded(dtype, 33 * n, lanes) for n, name in enumerate("abc")},
        "lane": f"T.Broadcast(T.Shuffle([{vector}], [1]), {lanes})",
        "reversed": f"T.Shuffle([{vector}], {list(range(lanes))[::-1]})",
        "three": f"T.Broadcast(T.{dtype}(3), {lanes})",
        "four": f"T.Broadcast(T.{dtype}(4), {lanes})",
    }
    yield dtype, lanes, f"{vector}: T.let[T.{dtype}x{lanes}] = {loaded(dtype, 7, lanes)}; {vector}"
    yield from ((dtype, lanes, form.format(**operands)) for form in forms)


@pytest.mark.parametrize(
    ("target", "types"),
    [("cortex-a76", INTEGERS), ("cortex-a76", FLOATS), ("cortex-a53", ["float16"])],
)
def test_operators_at_every_width(target, types):
    widths = [(t, n) for t in types for n in (2, 4, 8, 16) if n * np.dtype(t).itemsize <= 32]
    check(kernel(s for dtype, lanes in widths for s in operators(dtype, lanes)), target)


@pytest.mark.parametrize("lanes", [2, 8])
def test_conversions_and_choices_between_all_types(lanes):
    def statements(source, target):
        value = loaded(source, 1, lanes)
        yield (
            target,
            lanes,
            f"T.Select({value} < {loaded(source, 40, lanes)}, {loaded(target, 0, lanes)}, {loaded(target, 9, lanes)})",
        )
        if source in FLOATS and target in INTEGERS:  # Out of range, the result is undefined.
            value = f"T.min(T.fabs({value}), T.Broadcast(T.{source}(100.0), {lanes}))"
        yield target, lanes, f'T.Cast("{target}x{lanes}", {value})'

    pairs = [(a, b) for a, b in product(TYPES, TYPES) if a != b]
    check(kernel(s for pair in pairs for s in statements(*pair)), "cortex-a76", [InputStyle.WIDE])


def test_widening_multiply_adds():
    def statement(wide, left, right, lanes):
        a, b = (
            f'T.Cast("{wide}x{lanes}", {loaded(t, n, lanes)})' for t, n in ((left, 0), (right, 20))
        )
        return wide, lanes, f"{loaded(wide, 3, lanes)} + {a} * {b}"

    mixes = [("int16", "int8", "int8"), ("int16", "uint8", "uint8"), ("int16", "uint8", "int8"),
             ("int32", "uint8", "int8"), ("int32", "int16", "int16"), ("uint32", "uint16", "uint8"),
             ("uint32", "int16", "int16"), ("int64", "uint32", "uint32")]  # fmt: skip
    source = check(
        kernel(statement(*mix, lanes) for mix in mixes for lanes in (2, 16)), "cortex-a76"
    )
    assert all(name in source for name in ("vmlal_s8", "vmlal_u8", "vmlal_s16", "vmlal_u32"))


def dot_products():
    for name, byte, word in (("sdot", "int8", "int32"), ("udot", "uint8", "uint32")):
        call = f'T.call_llvm_pure_intrin("{word}x4", "llvm.aarch64.neon.{name}", {loaded(word, 0, 4)}, {loaded(byte, 0, 16)}, {{}})'
        words = f'T.reinterpret("{word}x4", w_{byte})'
        by_lane = f'T.reinterpret("{byte}x16", T.Broadcast(T.Shuffle([{words}], [3]), 4))'
        yield word, 4, call.format(loaded(byte, 50, 16))
        yield (
            word,
            4,
            f"w_{byte}: T.let[T.{byte}x16] = {loaded(byte, 20, 16)}; {call.format(by_lane)}",
        )


def test_dot_products_use_the_instruction_where_the_core_has_it():
    source = check(kernel(dot_products()), "cortex-a76")
    assert all(name in source for name in ("vdotq_s32", "vdotq_laneq_s32", "vdotq_laneq_u32"))
    assert "vdot" not in check(kernel(dot_products()), "cortex-a53")


def test_a_loop_over_neighbouring_bytes_becomes_a_dot_product():
    text = """
@T.prim_func
def main(A: T.Buffer((3, 8), "int8"), B: T.Buffer((2, 8, 4), "int8"), C: T.Buffer((3, 8), "int32")):
    for i, ko, ki in T.grid(3, 2, 4):
        for j in T.vectorized(8):
            C[i, j] = C[i, j] + T.Cast("int32", A[i, ko * 4 + ki]) * T.Cast("int32", B[ko, j, ki])
"""
    assert "vdotq" in check(text, "cortex-a55")
    assert "vdot" not in check(text.replace("ko * 4 + ki", "ko + ki * 2"), "cortex-a55")


def test_emitted_source_fuses_float_multiply_adds_by_lane():
    text = kernel(
        s
        for dtype in FLOATS
        for s in operators(dtype, 16 // np.dtype(dtype).itemsize)
        if "/" not in s[2]
    )
    source = check(text, "cortex-a76", [InputStyle.SMALL], checked=False)
    assert all(f"vfmaq_laneq_f{bits}" in source for bits in (16, 32, 64))


def test_clang_builds_it_too(monkeypatch):
    monkeypatch.setenv(
        "CC" if host().is_arm else "AARCH64_CC", need("clang", "clang-19", "clang-18")
    )
    statements = [*dot_products(), *operators("int8", 4), *operators("float16", 8)]
    check(kernel(statements), "cortex-a76")


def test_a_fault_is_reported_and_the_runner_named():
    binding = bound(kernel([("int32", 4, "in_int32[125:129]")]))
    outcome = runners.run(bind(binding.function, Inputs(), partial=True), "neon")
    assert outcome.fault.kind == "out-of-bounds"
    assert "NEON" in outcome.runner


def test_halides_reduction_of_byte_products_becomes_a_dot_product():
    text = """produce out {
 out[ramp(0, 1, 4)] = (int32x4)vector_reduce_add(int32x16(a[ramp(0, 1, 16)])*int32x16(b[ramp(0, 1, 16)]))
}
"""
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 16), "int8")
    (unit,) = syntax.outline(text, "halide").units
    inputs = Inputs({"a": a, "b": b})
    binding = bind(syntax.read(unit, inputs.types), inputs)
    assert "vdotq_s32" in runners.emit(binding.function, "neon", "cortex-a76").text
    for backend in ("neon", "interp"):
        got = runners.run(binding, backend, runners.RunOptions("cortex-a76")).outputs["out"]
        np.testing.assert_array_equal(got, (a.astype(int) * b).reshape(4, 4).sum(1))
