import json
from pathlib import Path

import pytest
from support.commands import LEAN, WASTEFUL, tirlint
from support.kernels import script

from tirlint import diff
from tirlint.settings import Thresholds

OLD_TEXT = "produce B {\n  for (o, 0, 75) {\n    for (i, 0, 64) {\n      B[((o*64) + i)] = A[((o*64) + i)]\n    }\n  }\n}\n"
STORED = Path(__file__).parents[1] / "fixtures" / "baseline_v1.json"


def reasons(old, new, **options):
    return " ".join(diff(old, new, **options).pairs[0].regressions)


def test_a_regression_across_dialects_names_its_cause_and_passes_once_fixed():
    assert "index div/mods: 0 to 9,600" in reasons(OLD_TEXT, WASTEFUL)
    assert "redundant-index" in reasons(OLD_TEXT, WASTEFUL)
    assert not diff(OLD_TEXT, LEAN).regressed
    assert not diff(WASTEFUL, LEAN).regressed
    assert not diff(LEAN, WASTEFUL, thresholds=Thresholds(cost=1000)).regressed


def test_lets_and_names_change_nothing():
    plain = script(
        "for y, x in T.grid(9, 9):\n    B[y // 3, x] = A[y // 3, x] + A[y // 3, 0]",
        A=(3, 9),
        B=(3, 9),
    )
    lets = script(
        "for r in range(9):\n    t: T.let[T.int32] = r // 3\n    for c in range(9):\n        Q[t, c] = P[t, c] + P[t, 0]",
        P=(3, 9),
        Q=(3, 9),
    )
    (pair,) = diff(plain, lets.replace("main", "other")).pairs
    assert (pair.old.costs, pair.measures_differ) == (pair.new.costs, False)


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (LEAN.replace("= A[o * 64 + i]", "= A[o * 64 + i + 1]"), "a new error: out-of-bounds"),
        (LEAN + '    S = T.alloc_shared((512,), "int32")\n', "on-chip memory grew from 0 to 2,048"),
    ],
)
def test_the_other_ways_to_fail(new, reason):
    assert reason in reasons(LEAN, new)


def test_folders_and_a_baseline(folder):
    for name, text in {
        "a.tir": LEAN,
        "sub/b.tir": WASTEFUL,
        "gone.tir": LEAN.replace("main", "gone").replace("4800", "4801"),
    }.items():
        Path("dumps", name).parent.mkdir(parents=True, exist_ok=True)
        Path("dumps", name).write_text(text)
    tirlint("baseline", "dumps", "-o", "base.json")
    assert [f["path"] for f in json.loads(Path("base.json").read_text())["functions"]] == [
        "a.tir",
        "gone.tir",
        "sub/b.tir",
    ]
    Path("dumps/gone.tir").unlink()
    assert "removed: gone.tir: gone" in tirlint("diff", "base.json", "dumps").stdout
    Path("dumps/a.tir").write_text(WASTEFUL)
    summary = tirlint("diff", "base.json", "dumps", "--output-format", "markdown", status=1).stdout
    assert "### a.tir: main" in summary and "| index div/mods | 0 | 9,600 | new |" in summary
    tirlint("diff", "base.json", "dumps", "--max-cost-growth", "1000")


def test_a_stored_baseline_of_version_1_still_opens(folder):
    Path("kernel.tir").write_text(WASTEFUL)
    assert "0 changed" in tirlint("diff", STORED, "kernel.tir").stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "base.json:"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "has version 3"),
        (
            lambda text: text.replace('"unread": 0', '"unread": "x"'),
            "function 1 has no valid `unread`",
        ),
        (lambda text: text.replace('"guards"', '"gaurds"'), "no valid `counts`"),
        (lambda text: "[]", "not a baseline"),
    ],
)
def test_a_bad_baseline_is_an_error(folder, change, message):
    Path("kernel.tir").write_text(WASTEFUL)
    Path("base.json").write_text(change(STORED.read_text()))
    assert message in tirlint("diff", "base.json", "kernel.tir", status=2).stderr


def test_sizes_must_agree_with_the_baseline(folder):
    Path("k.tir").write_text(
        "@T.prim_func\ndef main(A: T.Buffer((9,)), n: T.int32):\n    for i in range(n):\n        A[0] = A[1]\n"
    )
    tirlint("baseline", "k.tir", "-o", "base.json", "--size", "n=7")
    assert "--size n=7" in tirlint("diff", "base.json", "k.tir", status=2).stderr
    assert "counted at n=7" in tirlint("diff", "base.json", "k.tir", "--size", "n=7").stdout


def tile(pitch=33, source="r * 32 + tx"):
    body = f"""
        S = T.alloc_shared((1056,), "int32")
        tx = T.launch_thread("threadIdx.x", 32)
        for r in range(32):
            S[r * {pitch} + tx] = A[{source}]
        T.tvm_storage_sync("shared")
        for c in range(32):
            B[c * 32 + tx] = S[tx * {pitch} + c]
    """
    return script(body, A=1024, B=1024)


def copy(loops):
    return script(f"for {loops} in T.grid(99, 99):\n    B[i, j] = A[i, j]", A=(99, 99), B=(99, 99))


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        (tile(), tile(pitch=32), "bank-conflict"),
        (tile(), tile(source="tx * 32 + r"), "uncoalesced-access"),
        (copy("i, j"), copy("j, i"), "strided-inner-loop"),
    ],
)
def test_the_same_accesses_in_a_worse_order_are_a_regression(old, new, rule):
    assert rule in reasons(old, new)
    assert not diff(new, old).regressed
