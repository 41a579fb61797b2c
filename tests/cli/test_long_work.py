"""Many fixes in one function, what a deadline leaves, and progress on a terminal."""

import json
import os
import pty
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support.commands import WASTEFUL
from support.kernels import fixed, script
from support.running import assert_same_results

from tirlint.cli import main
from tirlint.jobs import batch, fixing, selection
from tirlint.proof import driver
from tirlint.settings import Settings

pytestmark = pytest.mark.usefixtures("folder")

TAIL = """
for o, i in T.grid(3, 8):
    if o * 8 + i < 20:
        B[o * 8 + i + {at}] = B[o * 8 + i] + A[o * 8 + i]
"""
NESTS = script("".join(TAIL.format(at=20 * n) for n in range(6)), A=20, B=120)


def test_the_fixes_of_separate_nests_are_proved_in_one_step(monkeypatch):
    steps, unproved = [], driver.unproved
    monkeypatch.setattr(driver, "unproved", lambda *x: steps.append(len(x[0])) or unproved(*x))
    text = fixed(NESTS, "non-divisible-tile")
    assert steps == [6]
    assert "if " not in text
    assert_same_results(NESTS, text)


def test_a_fix_that_is_not_proved_does_not_hold_up_the_others(monkeypatch):
    unproved = driver.unproved

    def doubting(rewrites, old, new):
        doubted = [any("+ 40]" in old.show(x) for x in r.replacements) for r in rewrites]
        found = zip(doubted, unproved(rewrites, old, new), strict=True)
        return [fixing.Declined("doubted") if doubt else failure for doubt, failure in found]

    monkeypatch.setattr(driver, "unproved", doubting)
    result = fixing.fix_text(NESTS, Settings(select=("non-divisible-tile",)))
    assert (len(result.applied), result.text.count("if ")) == (5, 1)
    assert [change.summary for change in result.declined] == ["doubted"]


@pytest.fixture
def endless_last_rule(folder, monkeypatch):
    def endless(rule, kernel, findings=selection.findings):
        while rule.name == "unbound-variable":
            pass
        return findings(rule, kernel)

    monkeypatch.setattr(selection, "findings", endless)
    monkeypatch.setattr(batch, "deadline_seconds", lambda size: 1.5)
    (folder / "a.tir").write_text(WASTEFUL)


@pytest.mark.usefixtures("endless_last_rule")
def test_at_its_deadline_fix_keeps_what_it_proved_and_says_so(folder):
    done = CliRunner().invoke(main, ["fix", "a.tir", "--no-cache"])
    assert done.exit_code == 2
    assert "a.tir: incomplete: fixing `main` was stopped at a limit" in done.stderr
    text = (folder / "a.tir").read_text()
    assert text != WASTEFUL
    assert_same_results(WASTEFUL, text)


@pytest.mark.usefixtures("endless_last_rule")
def test_at_its_deadline_check_keeps_what_it_found():
    done = CliRunner().invoke(main, ["check", "a.tir", "--no-cache", "--output-format", "json"])
    (report,) = json.loads(done.stdout)["files"]
    assert done.exit_code == 1 and not report["complete"]
    assert [finding["rule"] for finding in report["findings"]] == ["redundant-index"]


def test_a_worker_that_dies_is_reported_at_its_function(folder, monkeypatch):
    monkeypatch.setattr(selection, "findings", lambda *_: os._exit(3))
    (folder / "a.tir").write_text("\n\n" + WASTEFUL)
    done = CliRunner().invoke(main, ["check", "a.tir", "--no-cache"])
    assert done.exit_code == 2
    assert done.stderr == "error: a.tir:3:1: in `main`, a worker exited with status 3\n"


STUCK = """
import os, time
from tirlint.cli import main
from tirlint.jobs import selection
def stuck(rule, kernel, findings=selection.findings):
    found = findings(rule, kernel)
    while rule.name == "data-race" and not os.path.exists("seen"):
        time.sleep(0.05)
    return found
selection.findings = stuck
main(["check", "a.tir", "--no-cache"])
"""


def output_after_showing(text, command, folder):
    """The command holds back until the terminal has shown the text."""
    screen, terminal = pty.openpty()
    command, env = ["timeout", "60", *command], {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=env) as process:
        os.close(terminal)
        shown = b""
        while text not in shown:
            shown += os.read(screen, 4096)
        (folder / "seen").touch()
        output = process.stdout.read()
    assert b"\x1b[?25h" in os.read(screen, 1 << 16)  # The cursor is back.
    os.close(screen)
    return output


def test_a_terminal_shows_the_rule_that_one_function_is_at(folder):
    (folder / "a.tir").write_text(WASTEFUL)
    output = output_after_showing(b"main: data-race", [sys.executable, "-c", STUCK], folder)
    assert b"redundant-index" in output and b"\x1b" not in output


SHORT_STEPS = """
import os, sys, time
from tirlint.cli import main
from tirlint.jobs import verification
proved = []
def short(*arguments, verify=verification.verify, **how):
    proved[:] = proved or [verify(*arguments, **how)]
    time.sleep(0 if os.path.exists("seen") else 0.05)
    return proved[0]
verification.verify = short
main(["verify", "a.tir", "a.tir", "--output-format", sys.argv[1]])
"""


@pytest.mark.parametrize("kind", ["json", "concise"])
def test_a_terminal_shows_many_short_steps_whose_results_go_elsewhere(folder, kind):
    (folder / "a.tir").write_text("\n".join([WASTEFUL] * 400))
    command = [sys.executable, "-c", SHORT_STEPS, kind]
    output = output_after_showing(b"/400", command, folder)
    assert output.count(b"main") == 400 and b"\x1b" not in output
