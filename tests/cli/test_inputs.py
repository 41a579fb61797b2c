"""Where a text comes from: standard input under a name, Python's objects, and awkward files."""

import json
import os
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.commands import COMMAND, LEAN, WASTEFUL, tirlint
from support.kernels import script
from support.tools import run_with_tvm

import tirlint as api
from tirlint.workspace.config import Choices

PYTHON = "from tvm.script import tir as T\n\n\n" + WASTEFUL


def test_standard_input_takes_a_files_name_and_settings(folder):
    (folder / "tirlint.toml").write_text('per-file-ignores = { "quiet.tir" = ["TIR1"] }')
    named = "check", "--output-format", "concise", "--stdin-filename"
    first = tirlint(*named, "new/a.tir", stdin=WASTEFUL, status=1).stdout.splitlines()[0]
    assert first.startswith("new/a.tir:5:") and first.endswith("(in `main`)")
    tirlint(*named, "quiet.tir", "-", stdin=WASTEFUL)
    assert "give - as a PATH" in tirlint(*named, "a.tir", "b.tir", status=2).stderr


@pytest.mark.parametrize(
    ("name", "text", "printed"),
    [
        ("a.py", PYTHON, PYTHON.replace(WASTEFUL, LEAN)),
        ("a.py", "print(1)\n", "print(1)\n"),
        ("old/a.tir", WASTEFUL, WASTEFUL),
    ],
    ids=["kernel", "ordinary", "excluded"],
)
def test_fixing_standard_input_prints_it_and_leaves_the_file(folder, name, text, printed):
    (folder / "tirlint.toml").write_text('exclude = ["old"]')
    (folder / "a.py").write_text("saved")
    assert tirlint("fix", "--stdin-filename", name, stdin=text).stdout == printed
    assert (folder / "a.py").read_text() == "saved"


def test_what_cannot_be_read_is_annotated_and_stops_nothing(folder):
    (folder / "broken").mkdir()
    (folder / "broken/pyproject.toml").write_text("[tool")
    for name in ("broken/a.tir", "broken/b.tir", "good.tir"):
        (folder / name).write_text(WASTEFUL, encoding="utf-8")
    (folder / "wide.py").write_text(PYTHON, encoding="utf-16")
    (folder / "latin.tir").write_text(WASTEFUL, encoding="latin-1")
    lines = tirlint("check", "--output-format", "github", status=2).stdout.splitlines()
    assert len(lines) == 4
    assert lines[0].startswith("::error title=not read,file=latin.tir,line=5::not UTF-8")
    assert lines[1].startswith("::error title=not read,file=wide.py::is UTF-16")
    assert "file=broken/pyproject.toml::not valid TOML" in lines[2]
    assert "file=good.tir" in lines[3]


@pytest.mark.parametrize("command", ["check", "stats", "fix --diff", "blame"])
def test_a_name_that_the_terminal_lacks(folder, command):
    (folder / "000_核.py").write_text(PYTHON.replace("main", "核"), encoding="utf-8")
    arguments = [*COMMAND, *command.split(), "." if command == "blame" else "000_核.py"]
    done = subprocess.run(
        arguments, env={**os.environ, "PYTHONIOENCODING": "cp1252"}, capture_output=True
    )
    assert done.returncode < 2 and rb"\u6838" in done.stdout + done.stderr


@pytest.mark.parametrize("arguments", [["check"], ["stats"], ["fix", "--diff"]])
def test_a_closed_pipe_is_not_a_finding(folder, arguments):
    (folder / "a.tir").write_text(WASTEFUL, encoding="utf-8")
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, *arguments, "a.tir"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.returncode == 2 and b"Traceback" not in done.stderr


def test_a_finding_without_a_fix_says_why():
    done = tirlint("check", "-", "--output-format", "json", stdin=script("A[4] = 0", A=4), status=1)
    (finding,) = json.loads(done.stdout)["files"][0]["findings"]
    assert not finding["fixable"] and "no automatic fix" in finding["replacement"]


def test_the_functions_take_paths_and_objects(folder):
    (folder / "a.tir").write_text(WASTEFUL, encoding="utf-8")
    module = SimpleNamespace(script=lambda: WASTEFUL)
    for source in ("a.tir", folder / "a.tir", module, SimpleNamespace(mod=module)):
        assert api.check(source) == api.check(WASTEFUL)
        assert api.fix(source) == LEAN
        assert api.stats(source)[0].divmods == 9600
        assert api.diff(LEAN, source).regressed
    assert api.prove(module, "a.tir").status == "proved"
    assert api.optimize("a.tir") == api.optimize(WASTEFUL)
    assert (folder / "a.tir").read_text(encoding="utf-8") == WASTEFUL


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "not NoneType"),
        (b"text", "not bytes"),
        (type("IRModule", (), {"script": lambda self: LEAN}), "not the class IRModule"),
        (SimpleNamespace(script=lambda: 3), "not SimpleNamespace"),
        ("absent.tir", "absent.tir: cannot be read"),
    ],
)
def test_anything_else_is_an_error(source, message):
    for function in (api.check, api.fix, api.stats, lambda x: api.prove(LEAN, x)):
        with pytest.raises(api.TirlintError, match=message):
            function(source)


def test_a_misspelled_setting_is_an_error():
    with pytest.raises(api.TirlintError, match="unknown setting 'selct'"):
        api.check(LEAN, selct="all")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("fast_math", "no"), ("threads", "4"), ("threads", -1), ("sizes", 3), ("sizes", {"n": "3"}),
        ("function", 3), ("target", 3), ("dma", "copy"), ("thresholds", 5), ("select", [201]),
        ("sizes", {1: 2}),
    ],
)  # fmt: skip
def test_a_setting_of_the_wrong_kind_is_an_error(name, value):
    with pytest.raises(api.TirlintError, match=f"{name}: expected"):
        api.check(LEAN, **{name: value})


def test_settings_may_be_spelled_as_python_would():
    given = {"ignore": {"TIR6"}, "sizes": {"n": np.int64(3)}, "target": None}
    assert api.check(LEAN, select="zero-multiply, padded-tile", **given).clean


@pytest.mark.parametrize("arguments", [(3, {}), ("x", None)])
def test_simplify_takes_text_and_ranges(arguments):
    with pytest.raises(api.TirlintError, match="expected an expression as text"):
        api.simplify(*arguments)


def test_tvms_own_objects():
    code = (
        "import sys, tirlint, tvm, tvm.script, tvm.s_tir\n"
        "f = tvm.script.from_source(sys.stdin.read())\n"
        "for x in f, tvm.IRModule({'main': f}), tvm.s_tir.Schedule(f):\n"
        "    print(tirlint.check(x).findings[0].rule)"
    )
    assert run_with_tvm(27, "-c", code, stdin=WASTEFUL).split() == ["redundant-index"] * 3


def test_a_report_shows_as_a_short_table():
    guards = "".join(f"\n    if i < {8 + n}:\n        A[i] += {n}" for n in range(12))
    report = api.check(script(f"for i in range(8):{guards}", A=8), select="redundant-guard")
    lines, page = repr(report).splitlines(), report._repr_html_()
    assert lines[0].split() == ["Line", "Function", "Severity", "Rule", "Message"]
    assert len(lines) == 12 and lines[-1].endswith("2 more in `.findings`.")
    assert page.count("<tr>") == 11
    tagged = replace(report, findings=(replace(report.findings[0], message="<b>"),))
    assert "&lt;b&gt;" in tagged._repr_html_()
    assert repr(api.check(LEAN)) == "1 function: no findings."


def test_fast_math_is_a_setting_and_a_flag_of_optimize(folder):
    (folder / "tirlint.toml").write_text("fast-math = true")
    assert Choices({}).settings("a.tir").fast_math
    tirlint("optimize", "-", "--fast-math", stdin=LEAN)
    tirlint("fix", "-", "--fast-math", stdin=LEAN, status=2)


def test_malformed_settings_do_not_stop_python_with_no_kernel(folder):
    (folder / "template").mkdir()
    (folder / "template/pyproject.toml").write_text("name = {{ name }}")
    (folder / "template/plain.py").write_text("x = 1\n")
    (folder / "a.tir").write_text(LEAN, encoding="utf-8")
    assert "No findings" in tirlint("check", ".").stdout
    for command in ("check", "fix"):
        done = tirlint(command, "--stdin-filename", "template/plain.py", stdin="x = 1\n")
    assert done.stdout == "x = 1\n"


def test_reassociate_is_a_flag():
    with pytest.raises(api.TirlintError, match="reassociate: expected"):
        api.prove(LEAN, LEAN, reassociate="no")
