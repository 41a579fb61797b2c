"""`--function` takes a kernel's name, a glob, or a Relax entry point."""

import json

import pytest
from support.commands import tirlint as run
from support.modules import MODULE

import tirlint


@pytest.mark.parametrize(
    ("function", "chosen"),
    [
        ("relu", ["relu"]),
        ("rel*", ["relu", "relu1"]),
        ("decode", ["dense", "relu"]),
        ("pre*", ["relu1"]),
    ],
)
def test_it_chooses_kernels(function, chosen):
    assert [each.name for each in tirlint.stats(MODULE, function=function)] == chosen


def test_an_unknown_name_lists_the_entry_points():
    done = run("check", "-", "--function", "encode", stdin=MODULE, status=2)
    assert "entry points: decode, prefill" in done.stderr


def test_a_command_for_one_kernel_does_not_take_it_for_its_entry_point():
    done = run("run", "-", "--function", "prefill", stdin=MODULE, status=2)
    assert "is a Relax entry point" in done.stderr and "relu1" in done.stderr
    assert "void dense(" in run("emit", "-", "--function", "den*", stdin=MODULE).stdout


def test_blame_follows_an_entry_points_kernels_past_the_last_relax(tmp_path):
    wrong = MODULE.replace("T.max(A[i, j],", "T.max(A[i, j + 1],")
    (tmp_path / "0_Start.py").write_text(MODULE)
    (tmp_path / "1_Lower.py").write_text(wrong.partition("    @R.function")[0])
    done = run("blame", tmp_path, "--function", "prefill", "--output-format", "json")
    assert "relu1" in done.stdout and '"relu"' not in json.dumps(json.loads(done.stdout))
