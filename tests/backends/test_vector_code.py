"""Vector statements compute what the interpreter does, in the instructions that one would write."""

import re
import subprocess

import numpy as np
import pytest
from support import tools
from support.compiled import assert_as_interpreted, sampled, source_of
from support.kernels import script
from support.vector_math import kernel

from tirlint.backends.execution import Inputs, bind
from tirlint.backends.neon.cores import GCC_FLAGS
from tirlint.targets import target_named

COMPILERS = {
    "gcc avx2": ("c", "avx2", 8, ["gcc", "-march=haswell"]),
    "gcc avx512": ("c", "avx512", 16, ["gcc", "-march=skylake-avx512"]),
    "clang avx512": ("c", "avx512", 16, ["clang-19", "-march=skylake-avx512"]),
    "gcc neon": (
        "neon",
        "cortex-a76",
        4,
        ["aarch64-linux-gnu-gcc", "-mcpu=cortex-a76", *GCC_FLAGS],
    ),
}
SCALAR = r"call|v(?:add|mul|max|min|div|sqrt|round|rndscale|ucomi)ss|vpinsrw"
TYPES = {"A": "float32", "B": "float32", "H": "float16", "G": "bfloat16", "W": "uint32"}


def text_of(lines):
    buffers = {**TYPES, "C": "float32", "CH": "float16", "CG": "bfloat16"}
    parameters = ", ".join(f'{name}: T.Buffer((2048,), "{t}")' for name, t in buffers.items())
    body = ['T.func_attr({"tirx.noalias": True})', *lines]
    return f"def main({parameters}):" + "".join(f"\n    {line}" for line in body)


def operations(n):
    a, b, h, g, w = (f"{name}[0:{n}]" for name in TYPES)
    half, floats = n // 2, f'"float32x{n}"'
    interleaved = [lane for at in range(half) for lane in (2 * at, n + at)]
    values = [
        *(f"T.{name}({a})" for name in ("abs", "sqrt", "floor", "ceil", "trunc")),
        f"T.rsqrt(T.ceil({a}))",
        f"T.min(T.Broadcast(T.float32(6), {n}), T.max({a}, {b}))",
        f"T.max(T.Broadcast(T.float32(-1), {n}), {a})",
        f"T.Select(T.Ramp(3, 2, {n}) < T.Broadcast(8, {n}), {a}, {b})",
        f"T.Cast({floats}, {h})",
        f"T.Cast({floats}, {w} & T.Broadcast(T.uint32(15), {n}))",
        f"A[T.Ramp(1, 2, {n})]",
        f"A[T.Ramp({2047 - 3 * (n - 1)}, 3, {n})]",
        f"A[T.Ramp({n}, -1, {n})]",
        f"A[T.Ramp(0, 1, {n}) // T.Broadcast(2, {n})]",
        f"T.Shuffle([{a}, B[0:{half}]], {interleaved})",
        f"T.Shuffle([T.float32(0), A[0:{n - 1}] * B[0:{n - 1}]], {list(range(n))})",
        f"T.Shuffle([A[0:{2 * n}]], {list(range(1, 2 * n, 2))})",
        f"T.Shuffle([A[9:{9 + half}], B[0:2], A[1:{1 + half}]], {list(range(n))})",
    ]
    lines = [f"C[{at * n}:{at * n + n}] = {value}" for at, value in enumerate(values)]
    lines.append(f'CH[0:{n}] = T.Select({h} < H[1:{n + 1}], {h} * {h}, T.Cast("float16x{n}", {a}))')
    if n > 4:
        lines.append(f'CG[0:{n}] = T.Cast("bfloat16x{n}", T.Cast({floats}, {g}) * {a})')
    return text_of(lines)


def tile(n):
    """Six rows of accumulators, which take three quarters of the registers."""
    vectors = 2 if n == 8 else 4
    at = f"i * {vectors * n} + v * {n}"
    cells, each = (
        f"[{at} : {at} + {n}]",
        ["for i in T.unroll(6):", f" for v in T.unroll({vectors}):"],
    )
    product = f"T.Broadcast(A[i * 300 + k], {n}) * B[k * 64 + v * {n} : k * 64 + v * {n} + {n}]"
    zeros = f"T.Broadcast(T.float32(0), {n})"
    return text_of([
        f'acc = T.alloc_buffer(({6 * vectors * n},), "float32", scope="local")',
        *each, f"  acc{cells} = {zeros}",
        "for k in range(32):",
        *(f" {line}" for line in each), "   if i + v > 0:",
        f"    acc{cells} = acc{cells} + {product}",
        *each, f"  C{cells} = T.max(acc{cells}, {zeros})",
    ])  # fmt: skip


def assembly(text, compiler):
    if target_named("host").is_arm:
        pytest.skip("it needs an x86 compiler, and one for Arm")
    backend, target, _, (program, *flags) = COMPILERS[compiler]
    command = [tools.need(program), *flags, "-O3", "-S", "-xc", "-", "-o", "-"]
    source = source_of(text, backend, target)
    return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("backend", "target", "lanes"),
    [("c", "host", 16), ("c", "host", 6), ("c", "avx2", 8), ("neon", "cortex-a76", 4)],
)
@pytest.mark.parametrize("checked", [True, False])
def test_operations_are_as_interpreted(backend, target, lanes, checked):
    if backend == "neon":
        tools.need("aarch64-linux-gnu-gcc"), tools.need("qemu-aarch64")
    binding = sampled(operations(lanes))
    arrays = {buffer.name: array.copy() for buffer, array in binding.arrays.items()}
    arrays["A"][:2], arrays["B"][1:3] = (np.nan, -0.0), (0.0, np.nan)
    assert_as_interpreted(
        bind(binding.function, Inputs(arrays)), backend, target=target, checked=checked
    )


@pytest.mark.parametrize("compiler", ["gcc avx2", "gcc avx512", "clang avx512"])
def test_no_operation_is_done_lane_by_lane(compiler):
    lanes = COMPILERS[compiler][2]
    for text in (operations(lanes), kernel(lanes, hoisted=False)):
        if compiler.startswith("clang"):  # It compares float16 one lane at a time, however asked.
            text = text.replace("H[0:16] < H[1:17]", "A[0:16] < B[0:16]")
        assert not re.findall(SCALAR, assembly(text, compiler))


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_tile_stays_in_registers(compiler):
    lines = assembly(tile(COMPILERS[compiler][2]), compiler).splitlines()
    products = [at for at, line in enumerate(lines) if re.search("fmadd|fmla", line)]
    assert len(products) >= 11
    assert not re.findall(r"%rsp|%rbp\)|\[sp", "\n".join(lines[products[0] : products[-1]]))


@pytest.mark.parametrize(("divisor", "is_vector"), [("a", False), ("4", True)])
def test_a_division_that_a_test_may_protect_is_not_made_in_every_lane(divisor, is_vector):
    body = f"""
        for i in T.vectorized(8):
            a: T.let[T.int32] = A[i]
            B[i] = T.if_then_else(a != 0 and 99 // {divisor} > a, 1, 0)
    """
    assert ("i32x8" in source_of(script(body, A=8, B=8))) == is_vector
