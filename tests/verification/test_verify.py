import json

import numpy as np
import pytest
from click.testing import CliRunner
from support.kernels import script
from support.running import verified

from tirlint.cli import main
from tirlint.errors import TirlintError
from tirlint.jobs.verification import require_same
from tirlint.settings import Settings
from tirlint.workspace.files import SourceFile


def loop(statement, dtype="int32"):
    return script(f"for i in range(8):\n    {statement}", dtype, A=40, X=8, B=8)


def symbolic(body):
    return (
        "@T.prim_func\ndef main(a: T.handle, b: T.handle):\n    n = T.int32()\n"
        '    A = T.match_buffer(a, (n,), "int32")\n    B = T.match_buffer(b, (n,), "int32")\n'
        + body
    )


COPY = symbolic("    for i in range(n):\n        B[i] = A[i]\n")


@pytest.mark.parametrize(
    ("old", "new", "dtype"),
    [
        ("B[i] = A[i] * 4 // 4", "B[i] = A[i]", "int32"),
        ("B[i] = A[i] + X[i] + A[i + 8]", "B[i] = A[i] + (X[i] + A[i + 8])", "float32"),
        ("B[i] = A[X[i]]", "B[i] = A[X[i] % 16]", "int32"),
        ("B[i] = T.if_then_else(X[i] == 3, 0, A[i])", "B[i] = A[i]", "int32"),
        ("B[i] = A[i]", "B[i] = B[i] + A[i]", "int32"),
    ],
)
def test_generated_inputs_tell_these_apart(old, new, dtype):
    assert verified(loop(old, dtype), loop(new, dtype)).failure.kind == "different-result"


@pytest.mark.parametrize(
    "old", ["B[i] = A[i] + X[i] * T.float32(0.0)", "B[i] = A[i] + T.float32(0.0)"]
)
def test_nan_and_signed_zero_count_only_when_strict(old):
    texts = loop(old, "float32"), loop("B[i] = A[i]", "float32")
    assert verified(*texts).same
    assert not verified(*texts, strict_float=True).same


def test_bounds_are_proved_only_when_no_index_is_data():
    plain = verified(loop("B[i] = A[i % 8]"), loop("B[i] = A[i]"))
    gather = verified(loop("B[i] = A[X[i]]"), loop("B[i] = A[X[i] % 40]"))
    assert (plain.same, len(plain.proved), gather.same, gather.proved) == (True, 1, True, ())


@pytest.mark.parametrize(
    ("body", "size"),
    [
        ("    B[0] = A[0]\n    for i in range(1, n):\n        B[i] = A[i]\n", 0),
        ("    for i in range(n % 48):\n        B[i] = A[i]\n", 48),
    ],
)
def test_sizes_include_zero_and_the_tile(body, size):
    assert verified(COPY, symbolic(body)).failure.symbols == {"n": size}
    assert verified(COPY, symbolic(body), n=5).same


def test_across_dialects_with_the_types_that_one_prints():
    old = "produce B {\n  for (i, 0, 8) {\n    B[i] = (A[i]*A[(i + 1)])\n  }\n}\n"
    body = "for i in range(8):\n    B[i] = A[i + 1] * A[i]"
    assert verified(old, script(body, "int8", A=9, B=8)).same
    assert not verified(old, script(body.replace("1]", "0]"), "int8", A=9, B=8)).same


def test_a_missing_output_is_a_difference():
    new = script("A[0] = A[0]", A=40, X=8)
    assert verified(loop("B[i] = A[i]"), new).failure.kind == "different-signature"


def test_a_barrier_that_old_prints_is_not_inferred_for_new():
    body = """
        S = T.alloc_buffer((8,), "int32", scope="shared")
        for tx in T.thread_binding(8, thread="threadIdx.x"):
            S[tx] = A[tx]
            T.tvm_storage_sync("shared")
            B[tx] = S[7 - tx]
    """
    old = script(body, A=8, B=8)
    new = old.replace('T.tvm_storage_sync("shared")', "T.evaluate(0)")
    assert verified(old, new).failure.kind == "race"
    assert verified(new, old).same


def test_real_sizes_are_compiled_and_say_what_that_leaves_out():
    body = "for i, j, k in T.grid(256, 256, 256):\n    C[i, j] = C[i, j] + A[i, k] * A[k, j]"
    old = script(body, A=(256, 256), C=(256, 256))
    found = verified(old, old.replace("i, j, k in", "i, k, j in"))
    assert found.same
    assert "uninitialized" in found.unchecked[0]
    assert verified(old, old.replace("A[k, j]", "A[k + 1, j]")).failure.kind == "out-of-bounds"


def test_require_same_raises_on_a_change_of_meaning():
    old, same, other = (
        SourceFile("k.tir", loop(f"B[i] = A[{i}]")) for i in ("i % 8", "i", "i % 7")
    )
    require_same(old, same, Settings())
    with pytest.raises(TirlintError, match=r"B\[7\]"):
        require_same(old, other, Settings())


@pytest.fixture
def command(tmp_path):
    def invoke(old, new, *options):
        paths = tmp_path / "old.tir", tmp_path / "new.tir"
        for path, text in zip(paths, (old, new), strict=True):
            path.write_text(text)
        return CliRunner().invoke(main, ["verify", *map(str, (*paths, *options))])

    return invoke


def test_a_difference_names_the_element_the_values_and_the_store(command, tmp_path):
    np.savez(tmp_path / "in.npz", **{"in:A": np.arange(40, dtype="int32")})
    new = loop("if i == 5:\n        B[i] = A[i + 1]\n    else:\n        B[i] = A[i]")
    done = command(loop("B[i] = A[i]"), new, "--inputs", tmp_path / "in.npz")
    assert done.exit_code == 1
    assert "new.tir:6:13: different-result: `B[5]` is 5 in OLD and 6 in NEW" in done.output


def test_json_and_tolerance(command):
    texts = [
        loop(f"B[i] = {e}", "float32")
        for e in ("A[i] / T.float32(3.0)", "A[i] * T.float32(0.33333334)")
    ]
    [record] = json.loads(command(*texts, "--output-format", "json").output)["functions"]
    assert (record["same"], record["failure"]["line"]) == (False, 5)
    assert command(*texts, "--tolerance", "1e-6").exit_code == 0


def test_nothing_to_compare_with_exits_2(command):
    done = command(loop("B[i] = A[i + 40]"), loop("B[i] = A[i]"))
    assert done.exit_code == 2
    assert "old.tir:5:16: OLD faults on every input" in done.output


def test_vast_buffers_are_refused_before_they_are_filled():
    text = script("A[0] = A[1]", "int8", A=2**30)
    with pytest.raises(TirlintError, match="1,073,741,824 elements"):
        verified(text, text)
