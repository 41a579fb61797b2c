"""`narrow-accumulator`: the input that it names makes the result wrong, and right sums are quiet."""

import re

import numpy as np
import pytest
from support.kernels import found, script
from support.running import interpret

RULE = "narrow-accumulator"


def kernel(body, source="uint8", narrow="uint8"):
    """`N` is the sum's type. With `narrow="int32"` it is the repaired kernel."""
    body = body.replace("N(", f'T.Cast("{narrow}", ').replace('"N"', f'"{narrow}"')
    text = script(body, source, A=(4, 512), W=512, B=4)
    return text.replace(f'B: T.Buffer((4,), "{source}")', 'B: T.Buffer((4,), "int32")')


def summed(term, count, use="S[i] // N(3)"):
    return f"""
        S = T.alloc_buffer((4,), "N")
        for i in range(4):
            S[i] = N(0)
            for k in range({count}):
                S[i] = S[i] + {term}
            B[i] = T.Cast("int32", {use})
    """


def written(value):
    return f'for i in range(4):\n    B[i] = T.Cast("int32", {value})'


WRAPS = {
    "a mean": ("uint8", "uint8", summed("N(A[i, k])", 9)),
    "a sum that is only widened": ("int8", "int8", summed("N(A[i, k])", 2, "S[i]")),
    "one term too many": ("uint8", "uint16", summed("N(A[i, k])", 258)),
    "products": ("int8", "int16", summed("N(A[i, k]) * N(W[k])", 3, "S[i] >> N(4)")),
    "nibbles": ("uint8", "uint8", summed("N(A[i, k] & T.uint8(15))", 18)),
    "a count": ("uint8", "uint8", summed("N(A[i, k] > T.uint8(9))", 256)),
    "a padded window": (
        "uint8",
        "uint8",
        summed("T.if_then_else(1 <= i + k, N(A[0, i + k - 1]), N(0))", 3),
    ),
    "one expression": ("uint8", "uint8", written("(N(A[i, 0]) + N(A[i, 1])) >> N(1)")),
    "weights": ("uint8", "uint16", written("(N(A[i, 0]) * N(200) + N(W[0]) * N(60)) // N(260)")),
    "a row of updates, and a copy": (
        "uint8",
        "uint8",
        """
        S = T.alloc_buffer((2,), "N")
        C = T.alloc_buffer((1,), "N")
        S[0] = N(0)
        S[0] = S[0] + N(A[0, 0])
        S[0] = S[0] + N(A[0, 1])
        C[0] = S[0]
        B[0] = T.Cast("int32", C[0] // N(2))
        """,
    ),
    "a block": (
        "int8",
        "int8",
        """
        S = T.sblock_alloc_buffer((4,), "N")
        for f in range(16):
            with T.sblock("sum"):
                i = T.axis.spatial(4, f // 4)
                k = T.axis.reduce(4, f % 4)
                with T.init():
                    S[i] = N(0)
                S[i] = S[i] + N(A[i, k])
        for i in range(4):
            B[i] = T.Cast("int32", S[i]) // 4
        """,
    ),
    "a histogram": (
        "uint8",
        "uint8",
        """
        H = T.alloc_buffer((4,), "N")
        for i in range(4):
            H[i] = N(0)
        for k in range(512):
            H[T.Cast("int32", W[k]) // 64] += 1
        for i in range(4):
            B[i] = T.Cast("int32", H[i])
        """,
    ),
}


@pytest.mark.parametrize("name", WRAPS)
def test_the_named_input_gives_another_result_than_a_wide_sum(name):
    source, narrow, body = WRAPS[name]
    text, wide = kernel(body, source, narrow), kernel(body, source, "int32")
    (finding,) = found(text, RULE)
    assert finding.severity == "warning" and not found(wide, RULE)
    values = dict(re.findall(r"`(\w)` is all (-?\d+)", finding.message))
    shapes = {"A": (4, 512), "W": 512}
    inputs = {x: np.full(shapes[x], int(value), source) for x, value in values.items()}
    assert (interpret(text, **inputs)["B"] != interpret(wide, **inputs)["B"]).any()


A0, A1, W0 = "N(A[i, 0])", "N(A[i, 1])", "N(W[0])"
RIGHT = {
    "it just fits": ("uint16", summed("N(A[i, k])", 257)),
    "nibbles that fit": ("uint8", summed("N(A[i, k] >> T.uint8(4))", 17)),
    "a checksum": ("uint8", summed("N(A[i, k])", 99, 'T.Cast("int32", S[i]) % 256')),
    "halves": ("uint8", written(f"({A0} >> N(1)) + ({A1} >> N(1))")),
    "a mean by bits": ("uint8", written(f"({A0} & {W0}) + (({A0} ^ {W0}) >> N(1))")),
    "a blend": ("uint16", written(f"({A0} * {W0} + {A1} * (N(255) - {W0}) + N(127)) // N(255)")),
    "a saturating sum": ("uint8", written(f"{A0} + T.min({W0}, N(255) - {A0})")),
    "a tested sum": ("uint8", written(f"T.Select({A0} > N(255) - {W0}, N(255), {A0} + {W0})")),
    "a box of a summed table": (
        "uint8",
        written(f"({A0} + {A1} - N(A[i, 2]) - N(A[i, 3])) // N(4)"),
    ),
    "weights by position": ("uint16", summed("N(A[i, k]) * N(T.Select(k == 2, 200, 14))", 5)),
    "a sum that stops": (
        "uint8",
        summed("T.Select(S[i] < N(200), N(1), N(0))", 500),
    ),
    "partial sums": (
        "uint16",
        """
        S = T.alloc_buffer((1,), "N")
        for o in range(2):
            S[0] = N(0)
            for k in range(256):
                S[0] = S[0] + N(W[o * 256 + k])
            B[0] = B[0] + T.Cast("int32", S[0])
        """,
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_sum_that_fits_or_stays_modular_is_no_finding(name):
    narrow, body = RIGHT[name]
    assert not found(kernel(body, narrow=narrow), RULE)


def mean(count, term="A[k]"):
    body = f"""
        B[0] = T.float16(0)
        for k in range({count}):
            B[0] = B[0] + {term}
        B[1] = B[0] / T.float16({count})
    """
    return script(body, "float16", A=4096, W=4096, B=2)


@pytest.mark.parametrize("count", [2048, 4096])
def test_a_mean_of_halves_is_reported_if_it_is_wrong_for_ones(count):
    result = interpret(mean(count), A=np.ones(4096, "float16"))["B"][1]
    assert len(found(mean(count), RULE)) == (result != 1) == (count > 2048)


def test_a_dot_product_of_halves_is_no_finding_but_a_norm_is():
    assert not found(mean(4096, "A[k] * W[k]"), RULE)
    assert found(mean(4096, "A[k] * A[k]"), RULE)


def test_a_short_sum_of_16_bit_inputs_is_a_note():
    text = kernel(written(f"({A0} + {A1} + {W0}) // N(3)"), "uint16", "uint16")
    assert [finding.severity for finding in found(text, RULE)] == ["note"]
