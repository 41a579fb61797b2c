"""`run`, `emit`, `bench` and `doctor`, as a user meets them."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from support import tools

from tirlint.cli import main

HEAD = '@T.prim_func\ndef scale(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):\n'
DOUBLE = "for i in range(8):\n    B[i] = A[i] * 2"


@pytest.fixture
def tirlint(tmp_path, monkeypatch):
    tools.need("cc")
    monkeypatch.chdir(tmp_path)
    np.savez("in.npz", **{"in:A": np.arange(8, dtype="int32")})

    def invoke(command, *bodies):
        for name, body in zip("ab", bodies, strict=False):
            lines = "".join(f"    {line}\n" for line in body.splitlines())
            (tmp_path / f"{name}.tir").write_text(HEAD + lines)
        return CliRunner().invoke(main, command.split(), catch_exceptions=False)

    return invoke


def test_run_writes_every_parameter_and_names_the_runner(tirlint):
    done = tirlint("run a.tir --inputs in.npz --outputs out.npz", DOUBLE)
    assert done.exit_code == 0
    assert "Runner: C, built by" in done.stdout
    with np.load("out.npz") as outputs:
        assert {key: outputs[key].tolist() for key in outputs} == {
            "out:A": [*range(8)],
            "out:B": [*range(0, 16, 2)],
        }


def test_run_finds_random_inputs_that_a_gather_accepts(tirlint):
    done = tirlint("run a.tir", "for i in range(8):\n    B[i] = A[A[i]]")
    assert done.exit_code == 0
    assert "random" in done.stderr


@pytest.mark.parametrize(
    ("value", "report"),
    [
        ("A[i + 1]", "a.tir:4:16: out-of-bounds: element 8 of `A` is read, but it has 8 elements"),
        (
            "A[i * 1073741824 // 1073741824]",
            "a.tir:4:18: index-overflow: 2 * 1073741824 overflows int32",
        ),
        ("7 // A[i]", "a.tir:4:16: division-by-zero"),
    ],
)
def test_a_fault_is_reported_with_its_place(tirlint, value, report):
    done = tirlint("run a.tir --inputs in.npz", f"for i in range(8):\n    B[i] = {value}")
    assert done.exit_code == 1
    assert report in done.stderr


def test_a_hang_and_a_crash_are_reported(tirlint):
    hang = tirlint(
        "run a.tir --inputs in.npz --timeout 0.3", "while A[0] == 0:\n    B[0] = B[0] + 1"
    )
    assert (hang.exit_code, "timeout: the kernel was stopped after 0.3" in hang.stderr) == (1, True)
    crash = tirlint("run a.tir --inputs in.npz --unchecked", 'assert A[0] == 1, "no"')
    assert (crash.exit_code, "the kernel crashed" in crash.stderr) == (1, True)


def test_an_extern_function_runs_only_if_supplied(tirlint, tmp_path):
    body = """B[0] = T.call_extern("int32", "labs_plus", A[3], T.tvm_access_ptr(T.type_annotation("int32"), A.data, 5, 1, 1), 'a"; b')"""
    refused = tirlint("run a.tir --inputs in.npz", body)
    assert (refused.exit_code, "--extern" in refused.stderr) == (2, True)
    (tmp_path / "mine.c").write_text(
        "int labs_plus(int a, int *p, const char *s) { return a * *p + (s[1] == '\"'); }"
    )
    assert tirlint("run a.tir --inputs in.npz --outputs out.npz --extern mine.c").exit_code == 0
    assert np.load("out.npz")["out:B"][0] == 16
    library = tirlint(
        "run a.tir --inputs in.npz --extern mine.c", 'B[0] = T.call_extern("int32", "getpid")'
    )
    assert (library.exit_code, "`getpid`" in library.stderr) == (2, True)


def test_a_missing_compiler_says_how_to_get_one(tirlint, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    done = tirlint("run a.tir --inputs in.npz", DOUBLE)
    assert (done.exit_code, "apt install gcc" in done.stderr) == (2, True)
    assert "c: can emit source, but not run it" in tirlint("doctor").stdout
    assert "void scale(const int32_t *A, int32_t *B)" in tirlint("emit a.tir").stdout


def test_what_is_not_understood_does_not_run(tirlint):
    done = tirlint("emit a.tir", "B[0] = 1\nT.mystery(B.data)")
    assert (done.exit_code, "a.tir:4:5: cannot run the call to `mystery`" in done.stderr) == (
        2,
        True,
    )


def test_bench_compares_two_versions(tirlint):
    same = "for i in T.vectorized(8):\n    B[i] = A[i] + A[i]"
    done = tirlint("bench a.tir b.tir --seconds 0 --output-format json", DOUBLE, same)
    found = json.loads(done.stdout)
    assert (done.exit_code, found["same_outputs"], found["rounds"]) == (0, True, 3)
    assert 0 < found["speedup"]["low"] <= found["speedup"]["median"] <= found["speedup"]["high"]
    wrong = tirlint(
        "bench a.tir b.tir --seconds 0 --inputs in.npz", DOUBLE, DOUBLE.replace("2", "3")
    )
    assert (wrong.exit_code, "7 of the 8 elements of `B` differ" in wrong.stdout) == (1, True)


@pytest.mark.parametrize("command", ["run a.tir --backend interp", "verify a.tir b.tir --no-cache"])
def test_what_cannot_run_is_refused_before_inputs_are_asked_for(tirlint, command):
    body = "T.tvm_fill_fragment(fragment, 16, 16, 16, 0, T.float32(0.0))"
    done = tirlint(command, body, body)
    assert done.exit_code == 2
    assert "a.tir:3:5: cannot run the tensor-core or PTX intrinsic" in done.stderr


def test_verify_stops_a_version_that_hangs(tirlint):
    done = tirlint("verify a.tir b.tir --timeout 0.5", DOUBLE, "while A[0] == A[0]:\n    B[0] = 0")
    assert done.exit_code == 1
    assert "timeout" in done.stdout


def test_bench_tries_more_than_small_whole_numbers(tirlint):
    old, new = (
        f"for i in range(8):\n    B[i] = {value}"
        for value in ("A[i]", 'T.Cast("int32", T.Cast("int16", A[i]))')
    )
    assert tirlint("bench a.tir b.tir --seconds 0", old, new).exit_code == 1
