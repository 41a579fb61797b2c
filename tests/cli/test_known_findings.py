"""Adopting `check` on existing code: baselines, statistics and fingerprints."""

import json
import re
from importlib.metadata import version

import pytest
from support.commands import tirlint as run

import tirlint

KERNEL = """\
@T.prim_func
def shift(A: T.Buffer((8,), "float32"), C: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")):
    for i in range(8):
        B[i] = A[i + 1] + C[i]

"""
WIDER = KERNEL.replace("8", "16").replace("shift", "shift1")


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.tir").write_text(KERNEL + WIDER)
    (tmp_path / "b.tir").write_text(KERNEL.replace("i + 1", "i"))
    assert "2 findings" in run("baseline", ".", "-o", "known.json").stderr
    return tmp_path


def new_in(path, *options, status):
    done = run("check", path, "--output-format", "json", *options, status=status)
    return [finding["function"] for finding in json.loads(done.stdout)["files"][0]["findings"]]


def fingerprints(text):
    return [finding.fingerprint for finding in tirlint.check(text).findings]


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "# moved\n\n" + text,
        lambda text: re.sub(r"\bi\b", "ax0", text).replace("A", "lv12"),
        lambda text: text.replace("A[i + 1]", "A[  # wrapped\n            i+1,\n        ]"),
        lambda text: text.replace("C[i]", "C[i] * C[i]"),
    ],
)
def test_a_fingerprint_outlives_edits_that_leave_the_finding_alone(edit):
    assert fingerprints(edit(KERNEL)) == fingerprints(KERNEL) != []


@pytest.mark.parametrize("other", ["A[i + 2] + C[i]", "A[i] + C[i + 1]"])
def test_another_fault_has_another_fingerprint(other):
    (found,) = fingerprints(KERNEL.replace("A[i + 1] + C[i]", other))
    assert found not in fingerprints(KERNEL)


def test_known_findings_pass_when_kernels_are_renumbered_resized_or_moved(project):
    assert "2 known findings not shown" in run("check", "--baseline", "known.json").stdout
    renumbered = WIDER.replace("shift1", "shift") + KERNEL.replace("shift", "shift7")
    (project / "a.tir").write_text(renumbered)
    assert new_in("a.tir", "--baseline", "known.json", status=0) == []
    (project / "a.tir").rename("moved.tir")
    assert new_in("moved.tir", "--baseline", "known.json", status=0) == []
    (project / "a.tir").write_text(KERNEL.replace("8", "32"))
    done = run("check", "a.tir", "--baseline", "known.json")
    assert "1 known finding no longer found" in done.stdout


def test_a_known_finding_answers_for_one_finding_in_its_own_file(project):
    (project / "a.tir").write_text(KERNEL.replace("shift", "again") + KERNEL + WIDER)
    assert new_in("a.tir", "--baseline", "known.json", status=1) == ["again"]
    (project / "b.tir").write_text(KERNEL)
    assert new_in("b.tir", "--baseline", "known.json", status=1) == ["shift"]


def test_a_finding_that_became_worse_is_new(project):
    saved = project / "known.json"
    saved.write_text(saved.read_text().replace('"severity": "error"', '"severity": "warning"', 1))
    assert new_in("a.tir", "--baseline", "known.json", status=1) == ["shift"]


def test_the_setting_is_relative_to_its_file(project, monkeypatch):
    (project / "tirlint.toml").write_text('baseline = "known.json"\n')
    (project / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert new_in("../a.tir", status=0) == []
    assert len(new_in("../a.tir", "--no-baseline", status=1)) == 2
    (project / "known.json").unlink()
    assert "tirlint baseline PATH... -o ../known.json" in run("check", "..", status=2).stderr


def test_a_baseline_without_findings_is_compared_by_its_counts(project):
    saved = json.loads((project / "known.json").read_text())
    del saved["findings"]
    (project / "known.json").write_text(json.dumps(saved))
    assert "renews it" in run("check", "--baseline", "known.json").stdout
    (project / "b.tir").write_text(KERNEL)
    assert new_in("b.tir", "--baseline", "known.json", status=1) == ["shift"]
    saved["rules"].remove("out-of-bounds")
    (project / "known.json").write_text(json.dumps(saved))
    assert "not judged: 1 finding" in run("check", "b.tir", "--baseline", "known.json").stdout


@pytest.mark.parametrize("findings", [[], {"a.tir": [{"rule": 1}]}, {"a.tir": 3}])
def test_damaged_findings_are_an_error(project, findings):
    saved = json.loads((project / "known.json").read_text())
    (project / "known.json").write_text(json.dumps(saved | {"findings": findings}))
    assert "damaged baseline" in run("check", "--baseline", "known.json", status=2).stderr


def test_a_baseline_can_be_made_from_a_pipe(tmp_path):
    assert "1 finding " in run("baseline", "-", "-o", tmp_path / "k.json", stdin=KERNEL).stderr
    run("check", "-", "--baseline", tmp_path / "k.json", stdin=KERNEL)


def test_statistics_count_each_rule_and_exit_zero_forgives_only_findings():
    text = KERNEL + WIDER
    done = run("check", "-", "--statistics", "--exit-zero", stdin=text)
    assert done.stdout.splitlines()[0].split() == ["2", "TIR901", "error", "out-of-bounds"]
    done = run("check", "-", "--statistics", "--output-format", "json", stdin=text, status=1)
    assert [row["count"] for row in json.loads(done.stdout)["statistics"]] == [2]
    run("check", "absent.tir", "--exit-zero", status=2)


def test_sarif_has_distinct_fingerprints_and_the_version():
    done = run("check", "-", "--output-format", "sarif", stdin=KERNEL + WIDER, status=1)
    (sarif,) = json.loads(done.stdout)["runs"]
    printed = [result["partialFingerprints"]["tirlint/v1"] for result in sarif["results"]]
    assert printed == fingerprints(KERNEL + WIDER) and len(set(printed)) == 2
    assert sarif["tool"]["driver"]["version"] == version("tirlint")
