"""Damage to real kernels, and what must hold of whatever comes out."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from random import Random

from support.soundness import assert_sound

from tirlint import syntax
from tirlint.errors import TirlintError
from tirlint.jobs.checking import CHECK
from tirlint.jobs.fixing import fix_text
from tirlint.rules.registry import all_rules
from tirlint.settings import Settings

FIXTURES = Path(__file__).parents[1] / "fixtures"
TOKEN = re.compile(r'"[^"\n]*"|[A-Za-z_][\w.]*|\d[\w.]*|[<>=!]=|//|&&|\|\||\S')
NUMBERS = ("0", "1", "2", "3", "7", "-1", "-4", "0.5", "65536", "2147483647", "9" * 20)
FAMILIES = (
    ("+", "-", "*", "/", "//", "%", "&", ">>", "<<"),
    ("<", "<=", ">", ">=", "==", "!="),
    ("and", "or"),
    ("&&", "||"),
    ("range", "T.parallel", "T.vectorized", "T.unroll", "T.serial", "T.grid"),
    ("for", "parallel", "unrolled", "vectorized"),
    ('"int32"', '"float32"', '"int8"', '"uint8"', '"uint32"', '"int64"', '"float32x4"', '"bool"'),
    ("T.int32", "T.int64", "T.int8", "T.uint32", "T.float32"),
    ('"local"', '"shared"', '"global"', '"warp"'),
    ('"threadIdx.x"', '"threadIdx.y"', '"blockIdx.x"', '"vthread.x"'),
    ("T.axis.spatial", "T.axis.reduce", "T.axis.opaque"),
    ("T.if_then_else", "T.Select"),
)


def seeds() -> list[str]:
    """The fixtures in every dialect, and each rule's example."""
    paths = sorted(path for path in FIXTURES.rglob("*") if path.suffix in (".tir", ".stmt"))
    examples = (re.search(r"```\w*\n(.*?)```", rule.page, re.DOTALL) for rule in all_rules())
    return [path.read_text() for path in paths] + [found[1] for found in examples if found]


def _like(token: str, tokens: list[str], random: Random) -> str:
    """Mostly a token that keeps the text well formed, so that the damage gets past the parser."""
    for family in FAMILIES:
        if token in family:
            return random.choice(family)
    if token[0].isdigit():
        return random.choice(NUMBERS)
    alike = [
        other for other in tokens if other.isidentifier() and other.islower() == token.islower()
    ]
    return random.choice(alike if token.isidentifier() and alike else tokens)


def mutated(text: str, random: Random) -> str:
    for _ in range(random.choice([1, 1, 2, 3])):
        lines, found = text.splitlines(keepends=True), list(TOKEN.finditer(text))
        if not found:
            break
        if random.random() < 0.25:
            at, other = random.randrange(len(lines)), random.choice(lines)
            indented = lines[at].removesuffix(lines[at].lstrip()) + other.lstrip()
            lines[at] = random.choice(["", lines[at] * 2, indented + lines[at], lines[at][4:]])
            text = "".join(lines)
            continue
        words = [token for token in found if token[0] not in "()[]{},:="]
        token = random.choice(words if words and random.random() < 0.9 else found)
        new = _like(token[0], [other[0] for other in found], random)
        new = random.choice([new] * 8 + ["", f"({token[0]} {random.choice(FAMILIES[0])} {new})"])
        text = text[: token.start()] + new + text[token.end() :]
    return text


def assert_reads_back(text: str) -> None:
    """Raises `TirlintError` if the text is refused."""
    for function in syntax.parse(text):
        with suppress(syntax.Unprintable):
            printed = syntax.to_script([function])
            (again,) = syntax.parse(printed)
            assert syntax.to_script([again]) == printed, f"it reads back differently:\n{printed}"


def assert_survives(text: str) -> str:
    """How far the text got: `refused`, `read`, or `compared` with its fix in the interpreter."""
    try:
        assert_reads_back(text)
        CHECK.on_text(text, Settings())
        fixed = fix_text(text, Settings(select=("all",))).text
    except TirlintError:
        return "refused"
    functions = syntax.parse(fixed)
    return (
        "compared"
        if len(functions) == 1 and assert_sound(text, (5, 13), singly=False).runs
        else "read"
    )
