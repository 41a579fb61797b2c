"""A factory's default either sets the problem, or is part of the kernel that is judged."""

from pathlib import Path

import pytest
from support.commands import tirlint

from tirlint import diff

FACTORY = """
import tilelang.language as T

def scale(rows={rows}, tile={tile}):
    @T.prim_func
    def main(A: T.Tensor((rows, 64), "float32"), B: T.Tensor((rows, 64), "float32")):
        with T.Kernel(T.ceildiv(rows, tile), threads=128) as bx:
            part = T.alloc_shared((tile, 64), "float32")
            for repeat in T.serial({repeats}):
                T.copy(A[bx * tile, 0], part)
            T.copy(part, B[bx * tile, 0])
    return main
"""


def factory(rows=1024, tile=16, repeats=1):
    return FACTORY.format(rows=rows, tile=tile, repeats=repeats)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"rows": 4096}, ""),
        ({"rows": 256, "repeats": 2}, "the cost grew"),
        ({"tile": 64}, "on-chip memory grew"),
        ({"rows": 4096, "tile": 64}, "on-chip memory grew"),
    ],
)
def test_both_sides_solve_the_old_problem(changes, reason):
    (pair,) = diff(factory(), factory(**changes)).pairs
    assert reason in " ".join(pair.regressions) and bool(pair.regressions) == bool(reason)
    assert ("rows=1024" in pair.remark) == ("rows" in changes)


def test_a_default_may_come_or_go():
    without = factory().replace("rows=1024, tile=16", "rows, tile=16")
    assert not diff(without, factory()).regressed
    assert not diff(factory(rows=32), without).regressed


def test_against_a_baseline(folder):
    Path("k.py").write_text(factory())
    tirlint("baseline", "k.py", "-o", "old.json")
    Path("k.py").write_text(factory(rows=4096))
    assert "counted at the old rows=1024" in tirlint("diff", "old.json", "k.py").stdout
    refused = tirlint("diff", "old.json", "k.py", "--size", "rows=64", status=2)
    assert "--size rows=1024" in refused.stderr
    tirlint("baseline", "k.py", "-o", "new.json")
    assert "not compared" in tirlint("diff", "old.json", "new.json", status=2).stdout


def test_stats_says_which_defaults_it_used(folder):
    Path("k.py").write_text(factory())
    assert "rows=1024" in tirlint("stats", "k.py").stdout
