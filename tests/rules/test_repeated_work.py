"""`repeated-work`: what it finds, what it leaves, and that its fixes change no result."""

import random

import numpy as np
import pytest
from support.kernels import fixed, found, kernel_of, reasons, refusal, script
from support.running import assert_same_results, interpret
from support.soundness import chosen_seeds, noting

from tirlint import ir
from tirlint.analysis.values.duplicates import Duplicate
from tirlint.proof.driver import Rewrite
from tirlint.proof.repeats import Hoists
from tirlint.rewrite.repeats.drop import drop

RULE = "repeated-work"


def kernel(body, dtype="int32"):
    return script(body, dtype, A=(16, 16), B=(16, 16), S=16, X=256)


def warnings(text):
    return [finding for finding in found(text, RULE) if finding.severity == "warning"]


FIXED = {
    "a store": """
        for i in range(16):
            S[i] = X[i] + 1
            B[i, 0] = 3
            S[i] = X[i] + 1
    """,
    "a store through a second let": """
        for i in range(16):
            u: T.let[T.int32] = X[i] * 2
            S[i] = u
            v: T.let[T.int32] = X[i] * 2
            S[i] = v
    """,
    "a sum and its start, in nests of their own": """
        for i in range(16):
            S[i] = 0
        for i, k in T.grid(16, 16):
            S[i] = S[i] + A[i, k]
        for i in range(16):
            B[i, 0] = S[i]
        for j in range(16):
            S[j] = 0
        for j, r in T.grid(16, 16):
            S[j] = S[j] + A[j, r]
    """,
    "a block with an init": 2
    * """
        for i, k in T.grid(16, 16):
            with T.sblock("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    S[vi] = 0
                S[vi] = S[vi] + A[vi, vk]
    """,
    "a stage with its own allocation": 2
    * """
        P = T.alloc_buffer((16,), "int32", scope="local")
        for i in range(16):
            P[i] = X[i] * 2
        for i in range(16):
            S[i] = P[15 - i]
    """,
    "a whole loop": """
        for r, i in T.grid(8, 16):
            S[i] = X[i] * 3
    """,
    "a block with an unused axis": """
        for r, i in T.grid(8, 16):
            with T.sblock("copy"):
                vr, vi = T.axis.remap("SS", [r, i])
                S[vi] = X[vi] * 3
    """,
    "a maximum under a loop": """
        for r, k in T.grid(8, 16):
            S[0] = T.max(S[0], X[k])
    """,
    "a table that is allocated in the loop": """
        for i in range(16):
            P = T.alloc_buffer((16,), "int32")
            for j in range(16):
                P[j] = X[j] // (X[j + 16] % 7 + 1)
            for j in range(16):
                B[i, j] = P[A[i, j] % 16]
    """,
    "a chain of stages after other work": """
        P = T.alloc_buffer((16,), "int32")
        for i in range(16):
            B[i, 0] = i
            for j in range(16):
                P[j] = 0
            for k, j in T.grid(16, 16):
                P[j] = P[j] + A[k, j]
            for j in range(16):
                S[j] = P[j] // 16
            B[i, 1] = S[i]
    """,
    "a loop that may be empty": """
        n: T.let[T.int32] = X[0] % 3
        for r in range(n):
            for i in range(16):
                S[i] = A[i, i] * 3
    """,
}


@pytest.mark.parametrize("name", FIXED)
def test_the_fix_leaves_one_run(name):
    text = kernel(FIXED[name])
    assert [finding.fixable for finding in warnings(text)] == [True]
    new = fixed(text, RULE)
    assert new != text and not found(new, RULE)
    assert_same_results(text, new)


UNFIXED = {
    "a stage inside an inner loop": """
        P = T.alloc_buffer((1,), "int32")
        for i, j in T.grid(16, 16):
            P[0] = 0
            for k in range(16):
                P[0] = P[0] + A[j, k]
            B[i, j] = P[0] + i
    """,
    "a stage under a fused loop": """
        for f in range(256):
            for j in range(16):
                S[j] = A[f // 16, j] * 2
            X[f] = S[f % 16]
    """,
    "a stage under the inner digit of a fused loop": """
        for f in T.parallel(256):
            P = T.alloc_buffer((1,), "int32")
            P[0] = 0
            for k in range(16):
                P[0] = P[0] + A[f // 2 % 16, k]
            X[f] = P[0]
    """,
    "a stage under a split's tail": """
        for i in range(16):
            if i * 2 + 1 < 29:
                for j in range(16):
                    S[j] = A[0, j] * 2
                X[i] = S[i]
    """,
    "a stage in a parallel loop": """
        for i in T.parallel(16):
            P = T.alloc_buffer((16,), "int32")
            for j in range(16):
                P[j] = A[0, j] * 2
            X[i] = P[i]
    """,
    "a copy that every thread makes": """
        tx = T.launch_thread("threadIdx.x", 16)
        P = T.alloc_buffer((256,), "int32", scope="shared")
        for j in range(256):
            P[j] = X[j]
        T.tvm_storage_sync("shared")
        S[tx] = P[tx * 16]
    """,
    "a tile that is filled again behind barriers": """
        tx = T.launch_thread("threadIdx.x", 16)
        P = T.alloc_buffer((256,), "int32", scope="shared")
        for i in range(16):
            T.tvm_storage_sync("shared")
            for j in range(16):
                P[j * 16 + tx] = X[j * 16 + tx]
            T.tvm_storage_sync("shared")
            B[i, tx] = P[tx * 16 + i]
    """,
    "a maximum over a remainder": """
        for k in range(256):
            S[0] = T.max(X[k % 16], S[0])
    """,
    "an or over a sum of two loops": """
        for i, j in T.grid(16, 16):
            S[0] = T.bitwise_or(S[0], X[i + j])
    """,
    "a maximum in block form": """
        for i, k in T.grid(16, 64):
            with T.sblock("top"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    S[vi] = -5
                S[vi] = T.max(S[vi], A[vi, vk // 4])
    """,
    "a minimum that is written out": """
        for i in range(16):
            S[i] = T.min(T.min(T.min(X[i], A[0, i]), X[i]), A[0, i])
    """,
    "a copy over a remainder": """
        for k in range(256):
            S[k % 16] = X[k % 16]
    """,
}


@pytest.mark.parametrize("name", UNFIXED)
def test_a_repeat_with_no_fix_says_why(name):
    text = kernel(UNFIXED[name])
    assert [finding.fixable for finding in warnings(text)] == [False]
    assert fixed(text, RULE) == text and reasons(text, RULE)


QUIET = {
    "a sum, twice": 2
    * """
        for i in range(16):
            S[i] = S[i] + X[i]
    """,
    "a sum under a loop": """
        for r, i in T.grid(8, 16):
            S[i] = S[i] + X[i]
    """,
    "a sum that is only partly cleared": """
        for r in range(8):
            for i in range(15):
                S[i] = 0
            for i in range(16):
                S[i] = S[i] + X[i]
    """,
    "time steps": """
        for r in range(8):
            for i in range(16):
                S[i] = X[i] + X[i + 1]
            for i in range(16):
                X[i] = S[i] // 2
    """,
    "a shift in place": """
        for r, i in T.grid(8, 15):
            S[i] = S[i + 1]
    """,
    "lanes that read before the lane before them stores": """
        for r in range(8):
            S[0] = 1
            for i in T.vectorized(4):
                X[i] = S[i]
                S[i + 1] = A[0, i]
    """,
    "lanes that hand a value on at each step": """
        for i in T.vectorized(4):
            for r in range(8):
                X[i] = S[i]
                S[i + 1] = X[i]
    """,
    "an input that changes in between": """
        for i in range(16):
            S[i] = X[i]
            X[i] = 0
            S[i] = X[i]
    """,
    "a let that is taken anew": """
        for i in range(16):
            u: T.let[T.int32] = S[i] + 1
            S[i] = u
            v: T.let[T.int32] = S[i] + 1
            S[i] = v
    """,
    "a search": """
        for i in range(256):
            if X[i] == 3:
                S[0] = 1
    """,
    "a first step": """
        for i in range(16):
            if i < 1:
                for j in range(16):
                    S[j] = 0
    """,
    "a cache in a tile loop": """
        P = T.alloc_buffer((16,), "int32", scope="local")
        for i, j in T.grid(16, 16):
            for k in range(16):
                P[k] = A[j, k]
            B[i, j] = P[i]
    """,
    "a shifted tail": """
        for o, i in T.grid(2, 8):
            S[T.min(o * 8, 1) + i] = X[T.min(o * 8, 1) + i]
    """,
    "a clamped border": """
        for i, r in T.grid(16, 9):
            S[i] = T.max(S[i], X[T.min(i + r, 3)])
    """,
    "pooling with overlapping windows": """
        for i, r in T.grid(16, 9):
            S[i] = T.max(S[i], X[i + r])
    """,
    "a call in between": """
        S[0] = 1
        T.call_extern("int32", "poll", S.data)
        S[0] = 1
    """,
    "volatile memory": """
        P = T.alloc_buffer((16,), "int32", scope="shared", annotations={"tirx.volatile": True})
        for r, i in T.grid(8, 16):
            S[i] = P[i]
    """,
}


@pytest.mark.parametrize("name", QUIET)
def test_work_that_is_needed_is_no_finding(name):
    assert not found(kernel(QUIET[name]), RULE)


@pytest.mark.parametrize("name", ["a store", "a whole loop"])
def test_parameters_that_may_overlap_are_not_fixed(name):
    text = kernel(FIXED[name]).replace('    T.func_attr({"tirx.noalias": True})\n', "")
    assert "may overlap" in reasons("from tvm.script import tirx as T\n" + text, RULE)


@pytest.mark.parametrize("update", ["T.max(S[0], X[k])", "T.min(X[k], S[0])"])
def test_a_fold_keeps_its_nans_and_signed_zeros(update):
    text = kernel(f"for r, k in T.grid(3, 4):\n    S[0] = {update}", "float32")
    new, choose = fixed(text, RULE), random.Random(0).choices
    assert new != text
    for _ in range(40):
        s, x = (np.float32(choose([np.nan, 0.0, -0.0, 1, -1], k=size)) for size in (16, 256))
        was, now = (interpret(version, S=s.copy(), X=x)["S"] for version in (text, new))
        assert was.tobytes() == now.tobytes()


def test_symbolic_strides_need_no_sets():
    body = """
        for r in range(4):
            for i, j in T.grid(n, n):
                S[i * n + j] = 0
            for y, k, x in T.grid(n, 3, n):
                S[y * n + x] = S[y * n + x] + A[y * n + k]
    """
    text = script(body, A=128, S=128).replace("def main(", "def main(n: T.int32, ")
    new = fixed(text, RULE)
    assert "range(4)" not in new
    assert_same_results(text, new, n=5)
    assert not found(text.replace("T.grid(n, n)", "T.grid(n, n - 1)"), RULE)


def test_a_hoisted_allocation_is_freed_after_the_loop():
    text = """produce f {
 for (x, 0, 16) {
  allocate table[int32 * 64]
  produce table {
   for (i, 0, 64) {
    table[i] = a[i]*3
   }
  }
  consume table {
   f[x] = table[x]
  }
  free table
 }
}
"""
    new = fixed(text, RULE)
    assert new.startswith("produce f {\n allocate") and new.endswith(" }\n free table\n}\n")
    assert_same_results(text, new)


def test_the_driver_refuses_to_drop_or_hoist_a_sum():
    old = kernel_of(kernel(QUIET["a sum, twice"]))
    first, again = (old.site(stmt) for stmt in old.function.body)
    assert "may change something" in refusal(old, drop(old, [Duplicate([first], [again])]))
    old = kernel_of(kernel(QUIET["a sum under a loop"]))
    loop = next(stmt for stmt in old.function.body if isinstance(stmt, ir.For))
    assert "its own last run" in refusal(old, Rewrite({loop: loop.body}, [Hoists(loop)], ""))


def random_statement(rng, outer):
    """Over so few cells that statements often feed, overwrite and repeat each other."""
    target, source = rng.choice("PQR"), rng.choice("PQRXXX")
    here, there = (rng.choice(["j", "j", "j", "j + 1", "3 - j", "0", "j + 4"]) for _ in range(2))
    cell, load = f"{target}[{here}]", f"{source}[{there}]"
    value = rng.choice(
        [
            f"{load} * 2",
            load,
            "1",
            f"{cell} + {load}",
            f"T.max({cell}, {load})",
            f"{load} + {outer}",
        ]
    )
    guard = rng.choice(["", "", "", "", "if j < 3: ", f"if {load} > 0: "])
    second = rng.choice(["", "", f"\n    {rng.choice('PQR')}[j] = {cell} - 1"])
    return f"for j in range(4):\n    {guard}{cell} = {value}{second}".replace(": ", ":\n        ")


def test_random_nests_keep_their_results():
    changed = 0
    for seed in chosen_seeds(range(80)):
        rng = random.Random(seed)
        pool = [random_statement(rng, "r") for _ in range(3)]
        lines = "\n".join(rng.choices(pool, k=rng.randint(1, 5))).replace("\n", "\n    ")
        text = script(f"for r in range(3):\n    {lines}", P=8, Q=8, R=8, X=8)
        with noting(seed, text):
            if (new := fixed(text, RULE)) != text:
                changed += 1
                arrays = np.random.default_rng(seed).integers(-9, 9, (4, 8), np.int32)
                was, now = (
                    interpret(version, **dict(zip("PQRX", arrays.copy(), strict=True)))
                    for version in (text, new)
                )
                assert all((was[name] == now[name]).all() for name in was)
    assert changed > 20
