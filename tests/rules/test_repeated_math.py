"""`repeated-math`: how often it says that a call repeats, and where it says nothing."""

import pytest
from support.kernels import found, script

RULE = "repeated-math"


def kernel(body):
    return script(body, "float32", A=(64, 64), B=(64, 64), S=64, X=4096)


REPEATS = {
    "two nests": (
        2,
        """
        for i in range(64):
            for k in range(64):
                S[i] = S[i] + T.exp(A[i, k])
            for j in range(64):
                B[i, j] = T.exp(A[i, j]) / S[i]
        """,
    ),
    "two nests, one of them in vectors and through a let": (
        2,
        """
        for k in range(4096):
            x: T.let[T.float32] = X[k]
            S[0] = S[0] + T.exp(x)
        for i, j in T.grid(64, 16):
            B[i, j * 4 : j * 4 + 4] = T.exp(X[i * 64 + j * 4 : i * 64 + j * 4 + 4])
        """,
    ),
    "a stencil's loops": (
        9,
        """
        for y, x, r, c in T.grid(62, 62, 3, 3):
            B[y, x] = B[y, x] + T.tanh(X[(y + r) * 64 + x + c])
        """,
    ),
    "a padded stencil under a fused loop": (
        3,
        """
        for f, r in T.grid(4096, 3):
            with T.sblock("blur"):
                y = T.axis.spatial(64, f // 64)
                x = T.axis.spatial(64, f % 64)
                k = T.axis.reduce(3, r)
                B[y, x] = B[y, x] + T.if_then_else(x + k < 64, T.sin(A[y, x + k]), T.float32(0))
        """,
    ),
    "a product's other loop": (
        64,
        """
        for i, j, k in T.grid(64, 64, 64):
            B[i, j] = B[i, j] + T.sigmoid(A[i, k]) * X[k * 64 + j]
        """,
    ),
    "a product's other thread": (
        64,
        """
        i = T.launch_thread("blockIdx.x", 64)
        j = T.launch_thread("threadIdx.x", 64)
        for k in range(64):
            B[i, j] = B[i, j] + T.sigmoid(A[i, k]) * X[k * 64 + j]
        """,
    ),
    "upsampling": (4, "for y, x in T.grid(64, 64):\n    B[y, x] = T.log(A[y // 2, x // 2])"),
    "a table of the position": (
        64,
        'for y, x in T.grid(64, 64):\n    B[y, x] = A[y, x] * T.cos(T.Cast("float32", x))',
    ),
}


@pytest.mark.parametrize("name", REPEATS)
def test_the_repeats_are_counted(name):
    times, body = REPEATS[name]
    (finding,) = found(kernel(body), RULE)
    assert finding.severity == "warning" and f"called {times} times" in finding.message


QUIET = {
    "once each": "for f in range(4096):\n    B[f // 64, f % 64] = T.exp(A[f // 64, f % 64])",
    "hoisted": "for i, j in T.grid(64, 64):\n    B[i, j] = A[i, j] * T.exp(S[i])",
    "twice in a loop": "for i in range(64):\n    S[i] = T.exp(X[i]) / (T.exp(X[i]) + 1.0)",
    "a constant": "for i, j in T.grid(64, 64):\n    B[i, j] = A[i, j] * T.exp(S[0])",
    "windows that do not overlap": """
        for i, r in T.grid(64, 4):
            S[i] = S[i] + T.exp(X[i * 4 + r])
    """,
    "an argument that is written anew": """
        for i in range(64):
            for j in range(64):
                S[j] = A[i, j]
            for j in range(64):
                B[i, j] = T.exp(S[j])
    """,
    "an argument that changes in between": """
        for j in range(64):
            S[j] = T.exp(S[j])
        for j in range(64):
            X[j] = T.exp(S[j])
    """,
    "two branches": """
        if X[0] > 0.0:
            for j in range(64):
                S[j] = T.exp(A[0, j])
        else:
            for j in range(64):
                S[j] = 1.0 - T.exp(A[0, j])
    """,
    "a small part of the cost": """
        for i, j in T.grid(64, 64):
            B[i, j] = T.exp(S[j])
            for k in range(64):
                B[i, j] = B[i, j] + A[i, k] * A[k, j]
    """,
    "once in each thread": """
        i = T.launch_thread("blockIdx.x", 64)
        j = T.launch_thread("threadIdx.x", 64)
        B[i, j] = T.exp(S[j])
    """,
}


@pytest.mark.parametrize("name", QUIET)
def test_calls_that_are_needed_or_cheap_are_no_finding(name):
    assert not found(kernel(QUIET[name]), RULE)


def test_a_symbolic_stride_makes_no_two_rows_meet():
    text = kernel("for i, j in T.grid(8, 1024):\n    S[0] = S[0] + T.exp(X[i * pitch + j])")
    assert not found(text.replace("def main(", "def main(pitch: T.int32, "), RULE)
