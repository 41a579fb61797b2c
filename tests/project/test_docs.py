"""The manual is true: its commands run, its links lead somewhere, and its rule pages are current."""

import re
import runpy
import shlex
import shutil

import pytest
from support.commands import tirlint
from support.running import assert_same_results
from support.tools import ROOT, need

from tirlint import check
from tirlint.rules.registry import all_rules

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GENERATOR = runpy.run_path(str(ROOT / "docs" / "make_rule_pages.py"))


def sessions():
    for path in PAGES:
        for at, block in enumerate(
            re.findall(r"```console\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)
        ):
            yield pytest.param(block, id=f"{path.stem}-{at}")


@pytest.mark.parametrize("block", list(sessions()))
def test_a_shown_session_runs_as_shown(block, folder):
    """A shown line may end in `...`, and a command that exits with 1 says so in a comment."""
    shutil.copytree(ROOT / "examples", "examples")
    for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command, *shown = step.splitlines()
        program, *arguments = shlex.split(command, comments=True)
        if program == "cp":
            shutil.copy(*arguments)
            continue
        assert program == "tirlint"
        if "neon" in arguments:
            need("aarch64-linux-gnu-gcc", "clang-19")
        done = tirlint(*arguments, status=int("# exits with 1" in command), env={"COLUMNS": "100"})
        for line in shown:
            assert line.removesuffix("...").rstrip() in done.stdout + done.stderr


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (path.parent / target).exists()] == []


def test_the_rule_pages_are_current():
    written = {
        path.name: path.read_text(encoding="utf-8") for path in (ROOT / "docs" / "rules").iterdir()
    }
    assert written == GENERATOR["pages"](), "run docs/make_rule_pages.py"


@pytest.mark.parametrize("rule", all_rules(), ids=lambda rule: rule.name)
def test_a_rules_example_fires_and_its_fix_holds(rule):
    text, new = GENERATOR["example"](rule), GENERATOR["fixed"](rule)
    findings = check(text, select=rule.name).findings
    assert findings and findings[0].fixable == (new != text)
    if new != text:
        assert not check(new, select=rule.name).findings
        assert_same_results(text, new)
