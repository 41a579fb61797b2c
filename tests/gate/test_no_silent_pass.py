"""Where the gate cannot tell, it says so and does not pass."""

import json
from pathlib import Path
from textwrap import indent

import pytest
from support.commands import tirlint
from support.kernels import script

pytestmark = pytest.mark.usefixtures("folder")

TENSOR = 'R.Tensor((64,), "float32")'


def kernel(name, value="A[i]"):
    text = script(f"for i in range(64):\n    B[i] = {value}", "float32", A=64, B=64)
    return text.replace("def main", f"def {name}")


def module(*callees, **values):
    calls = "".join(
        f"    v{at + 1} = R.call_tir(cls.{name}, (v{at}, metadata[0]), {TENSOR})\n"
        for at, name in enumerate(callees)
    )
    main = f"@R.function\ndef main(v0: {TENSOR}):\n    cls = Module\n{calls}"
    members = [*(kernel(*each) for each in values.items()), f"{main}    return v{len(callees)}\n"]
    return "@I.ir_module\nclass Module:\n" + indent("\n".join(members), "    ")


def write(texts):
    for name, text in texts.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def diff(old, new, *options, status=0):
    write({"old.tir": old, "new.tir": new})
    return tirlint("diff", "old.tir", "new.tir", *options, status=status)


def as_version_1(path, **changes):
    tirlint("baseline", path, "-o", "v1.json")
    stored = json.loads(Path("v1.json").read_text())
    functions = [function | changes for function in stored["functions"]]
    Path("v1.json").write_text(json.dumps(stored | {"version": 1, "functions": functions}))


INC, DOUBLE = "A[i] + 1.0", "A[i] * 2.0"
BASE = module("f", "g", f=INC, g=DOUBLE)


@pytest.mark.parametrize(
    ("new", "status"),
    [
        (module("g", "f", f=INC, g=DOUBLE), 2),
        (module("f", "g", f=DOUBLE, g=INC), 2),
        (BASE.replace("metadata[0]", "metadata[1]"), 2),
        (BASE.replace("return v2", "return v1"), 2),
        (module("g", "f", f=DOUBLE, g=INC), 0),
        (BASE.replace("v1", "lv7").replace("v0", "x").replace("Module", "Net"), 0),
    ],
)
def test_the_same_results_need_the_same_wiring(new, status):
    diff(BASE, new, "--same-results", status=status)


def test_equal_kernels_may_be_merged():
    diff(module("f", "f1", f=INC, f1=INC), module("f", "f", f=INC), "--same-results")


def test_a_baseline_vouches_only_for_the_same_wiring():
    write({"old.tir": BASE, "new.tir": module("f", "g", f=DOUBLE, g=INC)})
    tirlint("baseline", "old.tir", "-o", "b.json")
    tirlint("diff", "b.json", "old.tir", "--same-results")
    tirlint("diff", "b.json", "new.tir", "--same-results", status=2)


def test_a_known_finding_answers_for_one_file_only():
    faulty = kernel("f", "A[i + 1]")
    write({"k/a.tir": faulty})
    tirlint("baseline", "k", "-o", "b.json")
    write({"k/b.tir": faulty})
    tirlint("check", "k/b.tir", "--baseline", "b.json", status=1)
    Path("k/a.tir").unlink()
    tirlint("check", "k", "--baseline", "b.json")
    write({"k/c.tir": faulty})
    tirlint("check", "k", "--baseline", "b.json", status=1)


def test_a_fault_that_moves_to_another_function_is_new():
    write({"k.tir": kernel("a", "A[i + 1]") + kernel("b")})
    tirlint("baseline", "k.tir", "-o", "b.json")
    write({"k.tir": kernel("a") + kernel("b", "A[i + 1]")})
    tirlint("check", "k.tir", "--baseline", "b.json", status=1)
    write({"k.tir": kernel("a") + kernel("a1", "A[i + 1]")})
    tirlint("check", "k.tir", "--baseline", "b.json")


def test_an_entry_point_chooses_its_kernels_from_version_1():
    write({"old.tir": BASE, "new.tir": module("f", "g", f="A[i] * A[i] + 1.0", g=DOUBLE)})
    as_version_1("old.tir")
    tirlint("diff", "v1.json", "new.tir", "--function", "main", status=1)


@pytest.mark.parametrize(
    ("kind", "said"),
    [("markdown", "**Not read:**"), ("github", "::error title=not read,file=new/b.tir,")],
)
def test_a_summary_names_a_file_that_was_not_read(kind, said):
    write({f"{side}/{name}.tir": kernel(name) for side in ("old", "new") for name in "ab"})
    write({"new/b.tir": "lorem ipsum"})
    summary = tirlint("diff", "old", "new", "--output-format", kind, status=2).stdout
    assert said in summary and "No regression" not in summary


def test_a_negative_cost_is_a_damaged_baseline():
    write({"k.tir": BASE})
    tirlint("baseline", "k.tir", "-o", "b.json")
    write({"b.json": Path("b.json").read_text().replace('"cost": ', '"cost": -')})
    assert "no valid `kernels`" in tirlint("diff", "b.json", "k.tir", status=2).stderr


def test_what_is_no_longer_recognised_is_not_removed():
    assert "main" in diff(BASE, BASE.replace("@R.function", "@rx.function"), status=2).stderr
    imported = "from tvm.script import tir as T\n"
    wrapped = imported + kernel("f").partition("\n")[2] + "f = T.prim_func(f)\n"
    write({"old/k.py": imported + kernel("f"), "new/k.py": wrapped})
    write({"old/g.tir": kernel("g", INC), "new/g.tir": kernel("g", INC)})
    assert "still defined" in tirlint("diff", "old", "new", status=2).stderr
    write({"new/k.py": imported})
    assert "removed" in tirlint("diff", "old", "new").stdout


def symbolic(symbol="n", index="i", repeats="1"):
    return f"""@T.prim_func
def f(a: T.handle, b: T.handle):
    {symbol} = T.int64()
    A = T.match_buffer(a, ({symbol},))
    B = T.match_buffer(b, ({symbol},))
    for r, i in T.grid({repeats}, {symbol}):
        B[i] = B[i] + A[{index}]
"""


def test_version_1_saw_faults_at_symbolic_sizes():
    write({"k.tir": symbolic(index="i + 1")})
    as_version_1("k.tir", errors={})
    assert "new error: out-of-bounds" in tirlint("diff", "v1.json", "k.tir", status=1).stdout


def test_a_dump_that_version_1_read_in_part_and_that_looks_worse():
    write({"old.tir": symbolic(), "new.tir": symbolic(repeats="9")})
    as_version_1("old.tir", unread=1)
    tirlint("diff", "v1.json", "old.tir")
    tirlint("diff", "v1.json", "new.tir", status=2)


def test_symbols_match_by_position():
    diff(symbolic(), symbolic("m"), "--size", "n=8")
    diff(symbolic(), symbolic("m", repeats="9"), "--size", "n=100000", status=1)


def test_a_number_that_becomes_a_symbol_needs_its_size():
    assert "--size for n" in diff(kernel("f"), symbolic(), status=2).stderr
    imports = "from tvm.script import tir as T\nfrom config import N\n"
    write({f"{repeats}.py": imports + symbolic(repeats=repeats) for repeats in ("1000", "N")})
    tirlint("diff", "1000.py", "N.py", status=2)
    tirlint("diff", "1000.py", "N.py", "--size", "N=1000")


def test_a_kernel_that_calls_another_more_often():
    def calling(times):
        body = f"for r in range({times}):\n    Module.g(A.data, B.data)"
        outer = script(body, "float32", A=64, B=64).replace("def main", "def f")
        return BASE.replace(indent(kernel("f", INC), "    "), indent(outer, "    "))

    assert "`g` 100 times" in diff(calling(1), calling(100), status=2).stderr
    diff(calling(100), calling(50))


def test_each_module_of_a_log_has_its_own_entry_point():
    values = {"inc": "A[i] + 1", "dbl": "A[i] * 2"}
    first, swapped = module("inc", "dbl", **values), module("dbl", "inc", **values)
    diff(f"{first}\n{first}", f"{first}\n{first}", "--same-results")
    diff(f"{first}\n{first}", f"{swapped}\n{first}", "--same-results", status=2)
