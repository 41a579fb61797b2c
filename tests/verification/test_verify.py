import json
import re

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


def test_signed_zero_counts_only_when_strict():
    texts = loop("B[i] = -A[i]", "float32"), loop("B[i] = T.float32(0.0) - A[i]", "float32")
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


def test_most_inputs_skipped_is_not_checked(command):
    old = loop("B[0] = A[i]").replace("range", "T.parallel")  # Equal values do not race.
    done = command(old.replace("A[i]", "T.max(A[i], 0)"), loop("B[0] = T.max(A[7], 0)"))
    assert done.exit_code == 2
    assert re.search(r"faults on \d+ of the \d+ inputs.* not checked: race", done.output)


def test_zeros_alone_are_no_test(command):
    old = loop("B[i] = A[T.if_then_else(X[i] == 0, 0, 40)]")
    assert command(old, loop("B[i] = A[0]")).exit_code == 2


def test_data_is_varied_at_a_size_that_old_takes():
    tiles = "    for o, i in T.grid((n + 3) // 4, 4):\n        B[o * 4 + i] = {}\n"
    old = symbolic(tiles.format("A[o * 4 + i]"))
    new = symbolic(tiles.format("T.Select(A[o * 4 + i] == 777, 0, A[o * 4 + i])"))
    assert verified(old, new).failure.kind == "different-result"
    assert verified(old, old).same


def function(params, body):
    return f"@T.prim_func\ndef main({params}):\n    " + body.replace("\n", "\n    ") + "\n"


P, Q, R = (f'{name}: T.Buffer((2, 3), "int32")' for name in "PQR")
DIFFERENCE = "R[0, 0] = P[0, 0] - Q[0, 0] * s - t"


@pytest.mark.parametrize(
    ("params", "body", "kind"),
    [
        (f"{Q}, {P}, {R}, s: T.int32, t: T.int32", DIFFERENCE, "different-result"),
        (f"{P}, {Q}, {R}, t: T.int32, s: T.int32", DIFFERENCE, "different-result"),
        (f"{Q}, {P}, {R}, t: T.int32, s: T.int32", "R[0, 0] = Q[0, 0] - P[0, 0] * t - s", None),
        (f"s: T.int32, {P}, {Q}, {R}, t: T.int32", DIFFERENCE, "different-signature"),
        (f"{P}, {Q}, {R}, s: T.int32, t: T.int32, u: T.int32", DIFFERENCE, "different-signature"),
        (
            f"{P.replace('2, 3', '3, 2')}, {Q}, {R}, s: T.int32, t: T.int32",
            DIFFERENCE,
            "different-signature",
        ),
    ],
)
def test_parameters_are_passed_by_position(params, body, kind):
    old = function(f"{P}, {Q}, {R}, s: T.int32, t: T.int32", DIFFERENCE)
    failure = verified(old, function(params, body)).failure
    assert (failure and failure.kind) == kind


def test_a_size_is_known_by_its_place_in_a_shape():
    def text(rows, columns):
        body = (
            f'n = T.int32()\nm = T.int32()\nA = T.match_buffer(a, ({rows}, {columns}), "int32")\n'
        )
        return function(
            "a: T.handle", body + f"for i, j in T.grid({rows}, {columns}):\n    A[i, j] = {rows}"
        )

    assert verified(text("n", "m"), text("m", "n")).same


@pytest.mark.parametrize("job", ["verify --tolerance 1e-3", "bench --seconds 0"])
@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("T.Select(i < 6, T.float32(-1e9), A[i])", "T.Select(i < 6, T.float32(-1e9), A[i + 1])", 1),
        ("T.Select(T.isnan(A[i]), T.float32(0), A[i])", "A[i]", 1),
        ("T.min(A[i], T.float32(300))", "T.min(A[i], T.float32(400))", 1),
        ("A[i] / T.float32(3)", "A[i] * T.float32(0.33333334)", 0),
    ],
)
def test_closeness_is_judged_value_by_value_on_edge_values_too(job, old, new, status, tmp_path):
    paths = tmp_path / "old.tir", tmp_path / "new.tir"
    for path, value in zip(paths, (old, new), strict=True):
        path.write_text(loop(f"B[i] = {value}", "float32"))
    assert CliRunner().invoke(main, [*job.split(), *map(str, paths)]).exit_code == status


@pytest.mark.parametrize("as_parameter", [False, True])
def test_an_unwritten_result_is_not_a_zero(as_parameter):
    def text(first, allocated=True):
        body = f"for i in range({first}, 8):\n    R[i] = T.if_then_else(i < 2, 0, A[i])"
        if allocated:
            return script(f'R = T.alloc_buffer((8,), "int32")\n{body}', A=8)
        return script(body, A=8, R=8)

    assert verified(text(1), text(1, not as_parameter)).same
    failure = verified(text(0), text(1, not as_parameter)).failure
    assert failure.message == "`R[0]` is written in OLD and not in NEW"


def test_overlapping_buffers_are_reported_as_not_checked():
    distinct = loop("B[i] = A[i]")
    assert verified(distinct, distinct).unchecked == ()
    assert "overlap" in verified(COPY, COPY).unchecked[-1]


def test_a_view_of_packed_values_is_refused():
    body = 'V = T.decl_buffer((8,), "int4", data=A.data)\nB[0] = T.Cast("int8", V[1])'
    text = script(body, "int8", A=4, B=1)
    with pytest.raises(TirlintError, match="share a byte"):
        verified(text, text, backend="c")


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        (("ROWS = 8", "ROWS", "2"), ("", "8", "2"), 0),
        (("", "8", "-2"), ("ROWS = 8\nSTEP: int = -2", "ROWS", "STEP"), 0),
        (("ROWS = 8", "ROWS", "2"), ("", "9", "2"), 1),
        (("STEP = 2", "8", "STEP"), ("STEP = 3", "8", "STEP"), 1),
        (("STEP = find()", "8", "STEP"), ("STEP = find()", "8", "STEP"), 0),
        (("STEP = 2\nSTEP += 1", "8", "STEP"), ("", "8", "3"), 0),
        (("STEP = find()", "8", "STEP"), ("", "8", "2"), 2),
        (("STEP = find()", "8", "(STEP - STEP)"), ("", "8", "0"), 0),
    ],
)
def test_numbers_that_python_supplies(old, new, status, tmp_path):
    paths = tmp_path / "old.py", tmp_path / "new.py"
    for path, (head, rows, step) in zip(paths, (old, new), strict=True):
        kernel = function(
            f'A: T.Buffer(({rows},), "int32")', f"for i in range({rows}):\n    A[i] = A[i] * {step}"
        )
        path.write_text(f"from tvm.script import tirx as T\n{head}\n{kernel}")
    assert CliRunner().invoke(main, ["verify", *map(str, paths)]).exit_code == status


def scaled(assignments):
    kernel = loop("B[i] = A[i] * T.float32(SCALE)", "float32")
    return f"from tvm.script import tirx as T\n{assignments}\n{kernel}"


@pytest.mark.parametrize(
    "assignments", ["SCALE = 0.{}", "SCALE = 1 / {}", "D = {}\nSCALE = D * 2", "SCALE, D = {}, 1"]
)
def test_a_constant_that_differs_is_a_difference(assignments):
    old, new = (scaled(assignments.format(number)) for number in (2, 4))
    assert not verified(old, new).same
    assert verified(old, new, SCALE=3).same


@pytest.mark.parametrize(
    "assignments",
    [
        "SCALE = find({})",
        "D = {}\nSCALE = find() / D",
        "from tables.v{} import SCALE",
        "def find():\n    return load(os.sep)[{}]\nSCALE = find()",
        "SCALE = 1\nfor _ in range({}):\n    SCALE *= 2",
        "SCALE = 1\ndef choose(x):\n    global SCALE\n    SCALE = x\nchoose({})",
    ],
)
def test_a_captured_number_that_the_files_assign_differently(assignments):
    old, new = (scaled(assignments.format(number)) for number in (2, 4))
    with pytest.raises(TirlintError, match="assigns it differently"):
        verified(old, new)
    assert verified(old, new, SCALE=3).same
    assert verified(old, old + "OTHER = 1\n").same


def test_a_flag_is_tried_both_ways():
    old, new = (scaled(f"WIDE = False\nSCALE = {number} if WIDE else 1") for number in (2, 3))
    assert "with WIDE=True" in verified(old, new).failure.message
    assert "likewise with WIDE=True" in verified(old, old).tested


def test_what_python_works_out_in_two_ways_is_not_one_number():
    old, new = (scaled("from m import n").replace("(SCALE)", f"(n ** {k})") for k in (2, 3))
    with pytest.raises(TirlintError, match="may not have the same value"):
        verified(old, new)


@pytest.mark.parametrize("backend", ["interp", "c"])
def test_the_returned_number_is_a_result(backend):
    def returning(value):
        return script(f"B[0] = A[0]\nif A[1] < 0:\n    return 0\nreturn {value}", A=2, B=1)

    assert verified(returning("A[0] * 2"), returning("A[0] + A[0]"), backend=backend).same
    assert not verified(returning("A[0]"), returning("A[1]"), backend=backend).same
    assert not verified(returning("0"), returning("1"), backend=backend).same
