"""`tirlint.tilelang.enable()` in real TileLang. Every build here but one must succeed."""

import json
import re
import sys

import pytest
from support.tools import ROOT, run_with_tilelang

import tirlint.tilelang
from tirlint import TirlintError
from tirlint.settings import Settings

CONFLICT = "kernels.py:11: flip: warning TIR602 bank-conflict: 32-way"
OVERRUN = "kernels.py:34: overrun: error TIR901 out-of-bounds"
UNFINISHED = "tirlint did not finish checking"


def test_in_real_tilelang():
    """One test, as importing TileLang takes longer than all of these builds."""
    output = run_with_tilelang(ROOT / "tests/support/in_tilelang.py")
    logs = json.loads(output.splitlines()[-1])

    assert logs["first"].count("TIR") == 1 and CONFLICT in logs["first"]
    assert re.search(r"^  (device code|as traced): .*tile.*\n +\^+$", logs["first"], re.MULTILINE)
    assert logs["overrun"].count("TIR") == 1 and OVERRUN in logs["overrun"]
    assert logs["threads"].count(CONFLICT) == 2

    silent = "again", "product", "comment", "excluded", "ignored", "given", "disabled"
    assert {name: logs[name] for name in silent if logs[name]} == {}

    assert OVERRUN in logs["with notes"] and "TIR1" not in logs["with notes"]
    assert re.search(r"py:34: overrun: \w+ TIR101 .*\n  as traced: ", logs["failed build"])
    assert re.fullmatch(
        rf"{UNFINISHED} `flip`: .*tirlint.toml: unknown key .*\n", logs["bad settings"]
    )
    assert logs["unprintable"] == f"{UNFINISHED} a kernel: ValueError: no form\n"
    assert logs["crash"] == f"{UNFINISHED} `flip`: its process ended with status 1\n"
    assert logs["deadline"] == f"{UNFINISHED} `flip`: it took more than 0.001 seconds\n"


def test_without_tilelang_only_enabling_fails(monkeypatch):
    monkeypatch.setitem(sys.modules, "tilelang", None)
    tirlint.tilelang.disable()
    with pytest.raises(TirlintError, match=r"needs TileLang 0\.1\.16"):
        tirlint.tilelang.enable()


def test_a_mistake_in_the_settings_is_an_error_at_once():
    with pytest.raises(TirlintError, match="unknown rule 'nope'"):
        tirlint.tilelang.enable(Settings(ignore=("nope",)))
