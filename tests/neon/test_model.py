import pytest
from support.kernels import script
from support.tools import need

from tirlint import syntax
from tirlint.backends import neon, runners
from tirlint.backends.neon.assembly import hot_loop
from tirlint.errors import TirlintError
from tirlint.targets import host, target_named

ASSEMBLY = """
kernel:
.L1:
    mov x3, 0
.L2:    // The inner loop.
    ldp q0, q1, [x0], 32
    ld1 {v2.16b}, [x1]
    ldr q9, [sp, 16]
    sdot v4.4s, v0.16b, v2.4b[0]
    sdot v5.4s, v1.16b, v2.4b[1]
    sdot v4.4s, v1.16b, v2.4b[2]
    subs x3, x3, 1
    b.ne .L2
    mla v6.16b, v0.16b, v1.16b
    cbnz x4, .L1
.L3:
    str q4, [x2], 16
    bne .L3
"""


def test_the_hot_loop_is_the_innermost_with_the_most_multiply_adds():
    loop = hot_loop(ASSEMBLY)
    counts = len(loop.instructions), loop.multiply_adds, loop.loads, loop.accumulators, loop.spills
    assert counts == (8, 48, 4, 2, 1)


def test_the_model_shows_what_more_accumulators_gain():
    need("llvm-mca", "llvm-mca-19", "llvm-mca-18")
    need("cc" if host().is_arm else "aarch64-linux-gnu-gcc")

    def figures(lanes):
        body = f"""
            R = T.alloc_buffer(({lanes},), "float32", scope="local")
            R[0:{lanes}] = C[0:{lanes}]
            for k in range(1000):
                R[0:{lanes}] = R[0:{lanes}] + B[k, 0:{lanes}] * T.Broadcast(A[k], {lanes})
            C[0:{lanes}] = R[0:{lanes}]
        """
        (function,) = syntax.parse(script(body, "float32", A=1000, B=(1000, lanes), C=lanes))
        return neon.figures(
            runners.emit(function, "neon", "cortex-a76"), target_named("cortex-a76")
        )

    one, eight = figures(4), figures(32)
    assert (one["accumulators"], eight["accumulators"], eight["spills"]) == (1, 8, 0)
    assert (
        one["multiply-adds a cycle"] < eight["multiply-adds a cycle"] <= eight["the core's limit"]
    )


def test_a_target_that_is_not_arm_is_refused():
    (function,) = syntax.parse(script("A[0] = 1", A=1))
    with pytest.raises(TirlintError, match="needs an Arm target"):
        runners.emit(function, "neon", "avx2")
