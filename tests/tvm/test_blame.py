import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from tirlint import workers
from tirlint.cli import main
from tirlint.jobs.checking import CHECK

WASTEFUL, PLAIN = "i // 8 * 8 + i % 8", "i"


def module(**indexes):
    functions = [
        "    @T.prim_func(s_tir=True)\n"
        f'    def {name}(A: T.Buffer((4096,), "int32")):\n'
        "        for i in range(4096):\n"
        f"            A[{index}] = 1\n"
        for name, index in indexes.items()
    ]
    return "@I.ir_module\nclass Module:\n" + "\n".join(functions)


def blame(folder, dumps, *options):
    for name, text in dumps.items():
        (folder / name).write_text(text)
    return CliRunner().invoke(main, ["blame", str(folder), *options])


def histories(folder, dumps, *options):
    found = json.loads(blame(folder, dumps, "--output-format", "json", *options).output)["findings"]
    return [(each["function"], each["introduced_by"], each["removed_by"]) for each in found]


def test_each_run_of_a_finding_has_the_pass_that_began_it_and_the_one_that_ended_it(tmp_path):
    dumps = {
        "998_Bind.py": module(f=PLAIN, g=WASTEFUL),
        "999_Flatten.py": module(f=WASTEFUL, g=WASTEFUL),
        "1000_Simplify.py": module(f=WASTEFUL, g=PLAIN),
        "1001_Unroll.py": module(f=WASTEFUL, g=WASTEFUL),
        "notes.txt": "Not a dump.",
    }
    remaining = [("f", "Flatten", None), ("g", "Unroll", None)]
    assert histories(tmp_path, dumps) == remaining
    assert histories(tmp_path, {}, "--show-removed") == [*remaining, ("g", None, "Simplify")]
    lines = blame(tmp_path, {}).output.splitlines()
    assert lines[4:] == ["3 findings, 2 of them never removed; `--show-removed` lists the others"]


def test_each_version_of_a_function_is_checked_once(tmp_path, monkeypatch):
    checked, run = [], workers.run
    monkeypatch.setattr(workers, "run", lambda tasks: checked.append(len(tasks)) or run(tasks))
    dumps = {
        "0_Bind.py": module(f=PLAIN, g=WASTEFUL),
        "1_Flatten.py": module(f=WASTEFUL, g=WASTEFUL),
        "2_Filter.py": module(g=WASTEFUL),
        "3_Merge.py": module(g=WASTEFUL, f=PLAIN),
    }
    assert blame(tmp_path, dumps, "--no-cache").exit_code == 0
    assert checked == [3]


def test_a_finding_follows_its_code_to_the_device(tmp_path):
    dumps = {
        "000_Bind.py": module(f=PLAIN),
        "001_Flatten.py": module(f=WASTEFUL),
        "002_SplitHostDevice.py": module(f=PLAIN, f_kernel=WASTEFUL),
        "003_Filter.py": module(f=PLAIN),
        "004_Filter.py": module(f_kernel=WASTEFUL),
    }
    assert histories(tmp_path, dumps) == [("f", "Flatten", None)]
    lines = blame(tmp_path, {}).output.splitlines()
    assert lines[0] == "f: TIR101 redundant-index: first after Flatten, never removed"
    assert lines[1].startswith(f"  {tmp_path / '001_Flatten.py'}:6:")


@pytest.mark.parametrize(
    ("dumps", "options", "message"),
    [
        ({}, (), "holds no dumps"),
        ({"000_Bind.py": "x = 1\n"}, (), "no stage holds any TIR"),
        ({"000_Bind.py": module(f=PLAIN)}, ("--function", "g"), "no function is named 'g'"),
    ],
)
def test_a_folder_with_nothing_to_blame_is_an_error(tmp_path, dumps, options, message):
    done = blame(tmp_path, dumps, *options)
    assert done.exit_code == 2
    assert message in done.output


def test_a_proof_names_the_first_pass_that_changes_a_result(tmp_path):
    dumps = {
        "000_Bind.py": module(f=PLAIN, g=PLAIN),
        "001_Flatten.py": module(f=WASTEFUL, g=WASTEFUL),
        "002_Simplify.py": module(f=PLAIN, g="i // 8 * 8"),
        "003_Unroll.py": module(f=PLAIN, g="0"),
    }
    done = blame(tmp_path, dumps, "--prove")
    assert done.exit_code == 1
    assert done.output.splitlines()[:2] == [
        "f: proved over 2 of the 2 passes that change it",
        "g: Simplify changes its results",
    ]
    found = json.loads(blame(tmp_path, {}, "--prove", "--output-format", "json").output)
    assert [each["changed_by"] for each in found["functions"]] == [None, "Simplify"]
    assert blame(tmp_path, {}, "--prove", "--function", "f").exit_code == 0


def test_a_finding_that_new_unknown_code_may_hide_is_not_called_removed(tmp_path):
    def calling(index):
        return module(f=index) + '        T.call_extern("int32", "release", A.data)\n'

    dumps = {"0_Bind.py": module(f=WASTEFUL), "1_Lower.py": calling(PLAIN)}
    lines = blame(tmp_path, dumps | {"2_Tidy.py": calling(PLAIN)}).output.splitlines()
    assert lines[0].endswith("there from the start, cannot be followed after Lower")
    assert lines[2] == "1 finding, 0 of them never removed and 1 not followed to the end"
    seen_beside_the_call = {"1_Lower.py": calling(WASTEFUL)}
    assert histories(tmp_path, seen_beside_the_call, "--show-removed") == [("f", None, "Tidy")]


def test_a_finding_is_not_called_removed_where_the_analysis_was_cut_short(tmp_path, monkeypatch):
    def cut_short(unit, settings):
        return replace(CHECK.on_unit(unit, settings), complete=False)

    monkeypatch.setattr("tirlint.jobs.blame.CHECK", replace(CHECK, on_unit=cut_short))
    dumps = {"0_Bind.py": module(f=WASTEFUL), "1_Tidy.py": module(f=PLAIN)}
    done = blame(tmp_path, dumps, "--no-cache")
    assert "cannot be followed after Tidy" in done.stdout
    assert done.stderr.startswith("f: incomplete")
