"""What a version-1 baseline could not see is no regression against it."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from support.commands import tirlint
from support.kernels import script
from support.sources import tvm_source

from tirlint.jobs.gate import baseline
from tirlint.jobs.gate.version_1 import MEASURE_AS_VERSION_1
from tirlint.settings import Settings

KERNELS = Path(__file__).parents[1] / "fixtures" / "gate"
VERSION_1 = KERNELS.with_name("gate_v1.json")  # Made by the release that wrote that version.


@pytest.fixture
def kernels(folder):
    return Path(shutil.copytree(KERNELS, "kernels"))


def change(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_unchanged_kernels_pass_although_more_is_seen_of_them(kernels):
    assert "out-of-bounds" in tirlint("check", kernels, status=1).stdout
    said = tirlint("diff", VERSION_1, kernels).stdout
    assert "0 changed" in said and "version 1" in said


def test_what_version_1_saw_is_still_judged(kernels):
    change(kernels / "device.tir", "range(1)", "range(2)")
    assert "count of operations grew" in tirlint("diff", VERSION_1, kernels, status=1).stdout


def test_a_new_baseline_sees_tensor_cores(kernels):
    tirlint("baseline", kernels, "-o", "new.json")
    assert json.loads(Path("new.json").read_text())["version"] == 2
    tirlint("diff", VERSION_1, "new.json")
    change(kernels / "device.tir", "range(64)", "range(128)")
    tirlint("diff", VERSION_1, kernels)
    assert "the cost grew" in tirlint("diff", "new.json", kernels, status=1).stdout


def test_a_scalar_that_version_1_took_for_a_constant_is_no_regression(folder):
    plain = tvm_source("for i in range(8):\n    v = i + 0\n    A[i] = v\n    note()", A=(8,))
    Path("kernel.py").write_text(plain)
    (measure,) = MEASURE_AS_VERSION_1.on_text(plain, Settings())
    functions = [asdict(replace(measure, path="kernel.py"))]
    stored = {"format": baseline.FORMAT, "version": 1, "functions": functions}
    Path("old.json").write_text(json.dumps(stored))
    change(Path("kernel.py"), "note()", "note(v)")  # That version counted the two alike.
    assert "not judged" in tirlint("diff", "old.json", "kernel.py").stdout


@pytest.mark.parametrize("version", [1, 2])
def test_a_rule_that_the_baseline_lacks_is_no_regression(folder, version):
    Path("kernel.py").write_text(tvm_source("for i in T.parallel(8):\n    A[i] += 1", A=(8,)))
    tirlint("baseline", "kernel.py", "-o", "new.json")
    stored = json.loads(Path("new.json").read_text())
    stored["rules"].remove("data-race")
    Path("old.json").write_text(json.dumps(stored | {"version": version}))
    change(Path("kernel.py"), "A[i] += 1", "A[0] += 1")
    assert (
        "findings of data-race were not judged" in tirlint("diff", "old.json", "kernel.py").stdout
    )
    assert "new error: data-race" in tirlint("diff", "new.json", "kernel.py", status=1).stdout


@pytest.mark.parametrize(
    ("value", "status"),
    [("A[i + 1]", 1), ("T.Select(i < 7, T.if_then_else(2 < i, A[i + 1], 0), 0)", 0)],
)
def test_only_an_error_that_version_1_would_have_seen_is_new(folder, value, status):
    Path("k.tir").write_text(script(f"for i in range(8):\n    B[i] = {value}", A=8, B=8))
    tirlint("baseline", "k.tir", "-o", "base.json")
    stored = json.loads(Path("base.json").read_text())
    assert stored["functions"][0].pop("errors") == {"out-of-bounds": 1}
    stored["functions"][0]["errors"] = {}
    Path("base.json").write_text(json.dumps(stored | {"version": 1}))
    assert "out-of-bounds" in tirlint("diff", "base.json", "k.tir", status=status).stdout


def test_a_new_rule_and_a_widened_one_in_one_kernel(folder):
    body = "for i in T.parallel(8):\n    B[0] += T.Select(i < 7, T.if_then_else(2 < i, A[i + 1], 0), 0)"
    Path("k.tir").write_text(script(body, A=8, B=8))
    tirlint("baseline", "k.tir", "-o", "base.json")
    stored = json.loads(Path("base.json").read_text())
    assert stored["functions"][0]["errors"].keys() == {"out-of-bounds", "data-race"}
    stored["functions"][0]["errors"] = {}
    Path("base.json").write_text(json.dumps(stored | {"version": 1}))
    assert "No regression" in tirlint("diff", "base.json", "k.tir").stdout
