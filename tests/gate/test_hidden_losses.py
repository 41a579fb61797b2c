"""A repair, a copy, a new name or a removal hides no loss, and a move makes none."""

from pathlib import Path
from textwrap import indent

import pytest
from support.commands import tirlint
from support.kernels import script

from tirlint import diff

TENSOR = 'R.Tensor((256,), "int32")'


def kernel(name, statement="B[i] = A[i]", size=256, around=""):
    body = f"for i in range({size}):\n    {statement}"
    body = f"{around}:\n{indent(body, '    ')}" if around else body
    return script(body, A=size, B=size, C=size).replace("def main", f"def {name}") + "\n"


def slow(name, size=256):
    return kernel(name, "B[i] = B[i] * A[i] + r", size, "for r in range(999)")


def entry(name, *callees):
    calls = "".join(f"    x = R.call_tir(cls.{each}, (x, x), {TENSOR})\n" for each in callees)
    return f"@R.function\ndef {name}(x: {TENSOR}):\n    cls = Module\n{calls}    return x\n"


def module(*functions):
    return "@I.ir_module\nclass Module:\n" + indent("\n".join(functions), "    ")


def status(old, new):
    found = diff(old, new)
    return 1 if found.regressed else 2 if found.unjudged else 0


OVERRUN = "B[i] = A[i + 1]"
OTHER = kernel("other", "C[i] = A[i] * 2")


@pytest.mark.parametrize("moved", ["B[i + 7] = A[i]", "B[i] = C[i + 1]"])
def test_a_repair_hides_no_new_error_of_its_rule(folder, moved):
    Path("k.tir").write_text(kernel("f", OVERRUN))
    tirlint("baseline", "k.tir", "-o", "base.json")
    Path("k.tir").write_text(kernel("f", moved))
    assert "new error: out-of-bounds" in tirlint("diff", "base.json", "k.tir", status=1).stdout


def test_an_old_fault_survives_a_refactor_or_a_new_name_but_passes_to_no_stranger():
    old = kernel("f", OVERRUN) + OTHER
    assert status(old, kernel("f", "B[i] = A[1 + i]").replace("A", "X") + OTHER) == 0
    assert status(old, kernel("g", OVERRUN) + OTHER) == 0
    assert status(old, kernel("g", "B[i] = A[i - 9]") + OTHER) == 1


def test_a_kept_copy_hides_no_rewrite_and_renumbering_is_none():
    assert status(kernel("f"), kernel("f_ref") + slow("f")) == 1
    assert status(kernel("f"), kernel("f1") + slow("f")) == 0
    assert status(kernel("f", OVERRUN) + kernel("g"), kernel("f") + kernel("g", OVERRUN)) == 1


def test_a_renamed_entry_point_is_still_judged():
    def having(*entries):
        return module(kernel("f"), OTHER, slow("g"), entry("decode", "other"), *entries)

    old = having(entry("prefill", "f"))
    assert status(old, having(entry("forward", "f", "f", "f"))) == 1
    assert status(old, having(entry("forward", "g"))) == 2
    assert status(old, having(entry("forward", "f"))) == 0
    assert status(old, having()) == 0
    assert status(old, module(OTHER)) == 2


def test_only_the_same_kernel_is_excused_as_a_repair():
    old = kernel("f", OVERRUN) + OTHER
    assert status(old, slow("f1") + OTHER) == status(old, slow("f", 257) + OTHER) == 0
    assert status(old, slow("g") + OTHER) == 1
    assert status(old, slow("f", 4096) + OTHER) == 1
    assert status(old, slow("f").replace("A[i]", "A[i + 1 + C[0]]") + OTHER) == 1


def test_an_assumed_trip_count_does_not_turn_off_the_cost():
    gained = slow("f").replace("r in range(999)", "t, r in T.grid(C[0], 999)")
    assert status(kernel("f"), gained) == 1
    waiting = kernel("f", "B[i] = A[i]\n    C[0] = 0", around="while C[0] > 0")
    assert status(waiting, slow("f")) == 2
    assert status(waiting, kernel("f")) == 0


def test_more_calls_of_what_was_not_read_are_not_judged():
    kernels = kernel("f", "B[i] = A[i]\n    frob nicate 1", 2), slow("big", 9999)
    once, twice = (module(*kernels, entry("main", "big", *["f"] * n)) for n in (1, 2))
    assert (status(once, twice), status(twice, once)) == (2, 0)


def test_an_unrelated_removal_pays_for_nothing():
    old = kernel("f") + slow("big", 8192)
    assert status(old, slow("f_v2", 260)) == 2


def test_a_total_for_another_target_is_not_judged(folder):
    Path("m.tir").write_text(module(slow("f"), entry("main", "f")))
    tirlint("baseline", "m.tir", "-o", "avx2.json", "--target", "avx2")
    tirlint("baseline", "m.tir", "-o", "sse2.json", "--target", "sse2")
    for sides in (("avx2.json", "sse2.json"), ("sse2.json", "avx2.json")):
        assert "grew" not in tirlint("diff", *sides, status=2).stdout


def test_modules_may_change_places():
    small, big = module(kernel("f"), entry("main", "f")), module(slow("g"), entry("main", "g"))
    assert status(small + big, big + small) == 0


def test_a_signature_pairs_across_files_only_if_one_took_the_other_s_place(folder):
    files = {"old/a": OTHER, "old/b": kernel("f"), "new/a": OTHER + slow("g")}
    for name, text in (files | {"moved/a": OTHER, "moved/c": slow("g")}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(f"{name}.tir").write_text(text)
    tirlint("diff", "old", "new")
    tirlint("diff", "old", "moved", status=1)


def test_a_change_that_costs_the_same_is_a_change():
    (pair,) = diff(kernel("f", "B[i] = A[i] + 1"), kernel("f", "B[i] = A[i] + 2")).pairs
    assert pair.changed and not pair.measures_differ
