"""A module is judged by what each of its entry points does in all."""

import json
from pathlib import Path
from textwrap import indent

import pytest
from support.commands import tirlint
from support.kernels import script

from tirlint import diff

TENSOR = 'R.Tensor((4096,), "float32")'


def kernel(name, repeats=1, value="A[i] * 2.0", size=4096):
    body = f"for r, i in T.grid({repeats}, {size}):\n    B[i] = B[i] + T.exp({value} + r)"
    return script(body, "float32", A=size, B=size).replace("def main", f"def {name}")


def entry(name, *callees):
    calls = "".join(f"    x = R.call_tir(cls.{each}, (x,), {TENSOR})\n" for each in callees)
    return f"@R.function\ndef {name}(x: {TENSOR}):\n    cls = Module\n{calls}    return x\n"


def module(*functions):
    return "@I.ir_module\nclass Module:\n" + indent("\n".join(functions), "    ")


BIG, SMALL = kernel("big", 500), kernel("small")
BASE = module(BIG, SMALL, entry("main", "big", "small"))


def reasons(old, new):
    return " ".join(reason for _, reason in diff(old, new).regressions)


def test_a_kernel_counts_as_often_as_it_is_called():
    twice = module(BIG, SMALL, entry("main", "big", "big", "small"))
    assert "the total cost grew (+99." in reasons(BASE, twice)
    assert not reasons(twice, BASE)


def test_a_kernel_may_grow_while_the_total_does_not():
    assert not reasons(BASE, BASE.replace("T.grid(1,", "T.grid(3,"))
    assert "`small`" in reasons(BASE, BASE.replace("T.grid(1,", "T.grid(99,"))


def test_new_names_change_nothing():
    swapped = module(kernel("small", 500), kernel("big"), entry("main", "small", "big"))
    comparison = diff(BASE, swapped.replace("A", "X"))
    assert {(p.old.name, p.new.name) for p in comparison.pairs} == {
        ("big", "small"),
        ("small", "big"),
    }
    assert not comparison.totals[0].changes


def test_another_entry_point_is_no_regression_and_hides_none():
    others = kernel("big1", 500), kernel("big", 900, size=64), entry("other", "big")
    more = module(*others, SMALL, entry("main", "big1", "small"))
    assert not reasons(BASE, more)
    assert [each.name for each in diff(BASE, more).added_entries] == ["other"]
    assert reasons(more, BASE.replace("T.grid(500,", "T.grid(600,"))


def test_kernels_that_replace_others_are_summed():
    parts = kernel("first", 300, size=4000), kernel("second", 300, size=4001)
    old, new = module(BIG, SMALL), module(*parts, SMALL)
    assert "`second`" in reasons(old, new)
    assert not reasons(new, old)
    assert not reasons(old, module(BIG, *parts, SMALL))


def test_a_repair_in_an_entry_point_may_cost_more():
    faulty = module(kernel("big", 1, "A[i + 1]"), SMALL, entry("main", "big", "small"))
    assert not reasons(faulty, BASE)
    assert "out-of-bounds" in reasons(BASE, faulty)
    assert "`small`" in reasons(faulty, BASE.replace("T.grid(1,", "T.grid(3,"))


def test_a_baseline_holds_the_totals(folder):
    Path("m.tir").write_text(BASE)
    tirlint("baseline", "m.tir", "-o", "base.json")
    assert (
        "1 entry point and 2 functions compared, 0 changed"
        in tirlint("diff", "base.json", "m.tir").stdout
    )
    Path("m.tir").write_text(
        module(BIG, SMALL, entry("main", "big", "big"), entry("idle", "small"))
    )
    said = tirlint(
        "diff", "base.json", "m.tir", "--function", "main", "--output-format", "json", status=1
    )
    (total,) = json.loads(said.stdout)["totals"]
    assert [(x["name"], x["new"]["calls"]) for x in total["changes"]] == [("big", 2), ("small", 0)]


@pytest.mark.parametrize("field", ["calls", "outside"])
def test_a_damaged_entry_point_is_an_error(folder, field):
    Path("m.tir").write_text(BASE)
    tirlint("baseline", "m.tir", "-o", "base.json")
    Path("base.json").write_text(Path("base.json").read_text().replace(f'"{field}"', '"other"'))
    assert (
        f"entry point 1 has no valid `{field}`"
        in tirlint("diff", "base.json", "m.tir", status=2).stderr
    )


def test_the_same_results_need_the_same_calls(folder):
    Path("old.tir").write_text(BASE)
    Path("new.tir").write_text(module(BIG, SMALL, entry("main", "big")))
    tirlint("diff", "old.tir", "new.tir")
    assert (
        "such as `small`"
        in tirlint("diff", "old.tir", "new.tir", "--same-results", status=2).stderr
    )
