"""Seeded random edits of every dialect. `splice` itself confirms that each reads back."""

import re
from pathlib import Path
from random import Random

import pytest
from support.edits import EDITS, edited

from tirlint import syntax

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures" / "printing").iterdir())
COMMENT = re.compile(r"(?:#|(?<![\w)\]] )// (?!attr)|/\*)[^\r\n]*")
PASTES = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "quoted": lambda text: re.sub(r"(?m)^(?=.|\n)", "> ", text),
}


@pytest.mark.parametrize("paste", PASTES)
@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_any_edit_reads_back_and_keeps_comments_and_margins(path, paste):
    (start,) = syntax.outline(PASTES[paste](path.read_text())).units
    spliced = 0
    for seed in range(3):
        random, unit = Random(f"{path.name} {paste} {seed}"), start
        for edit in random.sample(EDITS, 8):
            old = syntax.read(unit)
            if (new := edited(old, edit, random)) is None:
                continue
            unit, before = syntax.splice(unit, old, new), unit.text
            spliced += 1
            assert set(COMMENT.findall(before)) <= set(COMMENT.findall(unit.text)), edit.__name__
            lines = unit.text.split("\n")[:-1]
            assert all(line.endswith("\r") == (paste == "crlf") for line in lines)
            assert all(line.startswith(">") == (paste == "quoted") for line in lines)
    assert spliced > 6
