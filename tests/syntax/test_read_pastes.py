"""Text as people save and paste it, and text that is broken."""

from __future__ import annotations

import os
import pickle
import re
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from textwrap import indent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sketch import only, reasons, sketch

from tirlint import ir, syntax
from tirlint.errors import InputError
from tirlint.ir import trees
from tirlint.limits import MAX_EXPRESSION_DEPTH, MAX_STATEMENT_DEPTH

SCRIPT = """\
@T.prim_func
def blur(src: T.Buffer((10,), "float32"), dst: T.Buffer((8,), "float32")):
    tmp = T.alloc_buffer((3,), scope="local")
    for x in range(8):
        for k in T.unroll(3):
            tmp[k] = src[x + k] * T.float32(0.5)
        if x < 7:
            dst[x] = T.max(tmp[0], tmp[1]) + tmp[2]
    dst[7] = T.float32(0.0)
"""
CLIKE = """\
// attr [tmp] storage_scope = "local"
allocate tmp[float32 * 3]
produce dst {
  for (x, 0, 8) {
    let t = (x*2)
    unrolled (k, 0, 3) {
      tmp[k] = (src[(t + k)]*0.5f)
    }
    dst[x] = 0f
    if (likely((x < 7))) {
      dst[x] = (max(tmp[0], tmp[1]) + tmp[2])
    } else {
      tvm_storage_sync("shared")
    }
  }
}
"""
PRIMFN = """\
@blur = primfn(a: handle, b: handle) -> ()
  attr = {"global_symbol": "blur", "tir.noalias": True}
  buffers = {src: Buffer(src_1: Pointer(float32), float32, [10], []),
             dst: Buffer(dst_1: Pointer(float32), float32, [8], [])}
  buffer_map = {a: src, b: dst} {
  allocate(tmp: Pointer(local float32), float32, [3]), storage_scope = local;
  for (x: int32, 0, 8) "parallel" {
    tmp[0] = ((float32*)src_1[(x + 2)]*0.5f32)
    if (x < 7) {
      dst_1[x] = max((float32*)tmp[0], 0f32)
    }
  }
}
"""
HALIDE = """\
external_plus_metadata func blur (src, dst) {
allocate tmp[float32 * 3] in Stack
produce dst {
 for (dst.s0.x, 0, 8) {
  let t1 = dst.s0.x*2
  tmp[0] = src[t1 + 2]*0.500000f
  dst[dst.s0.x] = max(tmp[0], 0.000000f)
 }
}
free tmp
}
"""
KERNELS = {"script": SCRIPT, "c-like": CLIKE, "primfn": PRIMFN, "halide": HALIDE}
kernels = pytest.mark.parametrize("text", KERNELS.values(), ids=KERNELS)


def numbered(template: str) -> Callable[[str], str]:
    return lambda text: "".join(
        template.format(n + 5) + line for n, line in enumerate(text.splitlines(True))
    )


DAMAGE: dict[str, Callable[[str], str]] = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace("    ", "\t"),
    "tabs of eight": lambda text: text.replace(" " * 8, "\t"),
    "blank lines": lambda text: text.replace("\n", "  \n\n"),
    "no last newline": str.rstrip,
    "accents": lambda text: text.replace("\n", "  # déjà vu (\n" if text is SCRIPT else " /* déjà { vu */\n"),
    "indented": lambda text: indent(text, " " * 6),
    "first line unindented": lambda text: indent(text, " " * 4).lstrip(),
    "fenced": lambda text: f"I get this (for n = 8):\n\n```c\n{text}```\n\nIs dst[x] = 0 needed? It's slow.\n",
    "prose": lambda text: f"Here's the IR:\n{text}Any idea why (or how) it is slow?\nThanks\n",
    "prose that quotes": lambda text: f"With @T.prim_func it prints this, where for (x, 0, 8) is the loop\nT.grid(8) is no better\n{text}dst[x] = 0 is the line\n",
    "after its source": lambda text: f"```python\nimport tvm\ns[B].parallel(x)\n```\ngives\n```\n{text}```\n",
    "quoted": lambda text: "Someone wrote:\n" + indent(text, "> ") + "\nI agree.\n",
    "logged": numbered("2025-01-02 03:04:{:02} [INFO] "),
    "logged by a stranger": numbered("worker-3 | step {} | "),
    "logged once": lambda text: "[10:41:07] src/driver.cc:88: Lowered: " + text,
    "curly quotes": lambda text: re.sub(r'"([^"]*)"', "\u201c\\1\u201d", text),
    "hard spaces": lambda text: text.replace("  ", "\u00a0 "),
    "colours": lambda text: re.sub(r"\w+", "\x1b[1;32m\\g<0>\x1b[0m", text),
    "wrapped after commas": lambda text: text.replace(", ", ",\n"),
    "wrapped after operators": lambda text: text.replace(" + ", " +\n"),
    "wrapped before operators": lambda text: text.replace(" + ", "\n+ "),
    "wrapped in a string": lambda text: text.replace('"local"', '"lo\ncal"'),
    "wrapped in a word": lambda text: text.replace("(tmp[0], ", "(tm\np[0], "),
    "underlined": lambda text: re.sub(r"(.*max.*\n)", r"\1      ^^^^^^^\n", text),
}  # fmt: skip


@kernels
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_changes_nothing(text: str, damage: str) -> None:
    damaged = DAMAGE[damage](text)
    (unit,) = syntax.outline(damaged).units
    function = syntax.read(pickle.loads(pickle.dumps(unit)))
    assert sketch(function) == sketch(only(text))
    assert not reasons(function)
    assert damaged[unit.start :].startswith(unit.text)
    assert len(unit.cleaned) == len(unit.text)
    stores = [unit.cleaned[slice(*store.span)] for store in trees.find(ir.Store, function)]
    expected = [text[slice(*store.span)] for store in trees.find(ir.Store, only(text))]
    assert ["".join(s.split()) for s in stores] == ["".join(s.split()) for s in expected]


@pytest.mark.parametrize("text", [CLIKE, PRIMFN, HALIDE], ids=["c-like", "primfn", "halide"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda text: re.sub(r"(?m)^ +", "", text),
        lambda text: " ".join(text.split()),
        lambda text: text.rstrip().removesuffix("}"),
        lambda text: text.removeprefix("/"),
    ],
    ids=["no indent", "one line", "no last brace", "clipped"],
)
def test_braces_survive_more(text: str, damage: Callable[[str], str]) -> None:
    assert sketch(only(damage(text))) == sketch(only(text))


@pytest.mark.parametrize(
    ("text", "whole", "cut"),
    [
        (SCRIPT, "+ tmp[2]", "+ tm\np[2]"),
        (SCRIPT, "+ tmp[2]", "+ tmp\n[2]"),
        (CLIKE, "= 10f", "= 1\n0f"),
    ],
)
def test_a_terminal_wraps_anywhere(text: str, whole: str, cut: str) -> None:
    text = text.replace("= 0f", "= 10f")
    assert sketch(only(text.replace(whole, cut))) == sketch(only(text))


def test_a_dump_that_starts_again_is_another_unit() -> None:
    first, second = syntax.outline(f"{CLIKE}\n{CLIKE}").units
    assert first == second


def test_script_without_indentation_is_not_guessed_at() -> None:
    assert reasons(only(re.sub(r"(?m)^ +", "", SCRIPT))) == ["its indentation was lost"]


@kernels
@pytest.mark.parametrize(
    "dots", ["...", "      …", "... 12 more like it", "(... 12 lines skipped ...)", "// ..."]
)
def test_an_elision_is_one_unread_statement_where_it_stands(text: str, dots: str) -> None:
    dots = dots.replace("//", "#") if text is SCRIPT else dots
    function = only(re.sub(r"(.*max.*\n)", rf"{dots}\n\1", text))
    assert reasons(function) == ["part of the text was left out"]
    assert sketch(function).replace("UNREAD; ", "") == sketch(only(text))


@kernels
def test_an_elision_inside_a_statement_costs_that_statement(text: str) -> None:
    function = only(re.sub(r"max\(.*", "max(...", text))
    assert reasons(function) == ["part of the text was left out"]


def test_several_dumps_are_several_units() -> None:
    text = "\nAnd then:\n".join([CLIKE, SCRIPT, CLIKE, PRIMFN, indent(SCRIPT, "> "), HALIDE])
    dialects = [unit.dialect for unit in syntax.outline(text).units]
    assert dialects == ["c-like", "tvmscript", "c-like", "primfn", "tvmscript", "halide"]


def test_a_cut_through_c_like_text_is_a_fragment() -> None:
    assert only("for (i, 0, 4) {\n  B[i] = 0f\n}\n}\n").fragment


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\n\n",
        "Just words.\n",
        "# TIR (notes)\n",
        '{"a": [1, 2]}',
        "for (int i = 0; i < 4; ++i) {\n  a[i] = 0;\n}\n",
        "@T.prim_func\n",
    ],
)
def test_text_without_tir_has_no_units(text: str) -> None:
    assert not syntax.outline(text).units


@pytest.mark.parametrize(
    ("text", "at", "cause"),
    [
        (SCRIPT.replace("[x + k]", "[(x + k]"), "(x + k]", r"`\(` is never closed"),
        (SCRIPT.replace("range(8)", "range(8))"), "):\n        for k", "closes nothing"),
        (SCRIPT.replace('"local"', '"local'), '"local)', "string is never closed"),
        (SCRIPT.replace("T.unroll(3)", "T.unroll(3"), "(3:", "never closed"),
        (CLIKE.replace("(x*2)", "((x*2)"), "((x*2)", "never closed"),
        (CLIKE.replace("    }\n    dst", "    dst"), "unrolled", r"`\{` is never closed"),
        (PRIMFN.replace("  for (x", "  }\n  for (x"), "  for (x", "too early"),
    ],
)
def test_broken_text_is_an_error_with_a_place(text: str, at: str, cause: str) -> None:
    text = "Look:\n" + text
    with pytest.raises(InputError, match=cause) as raised:
        syntax.parse(text)
    assert text[raised.value.offset :].startswith(at)


DEEP: dict[str, Callable[[int], str]] = {
    "sum": lambda n: SCRIPT + "    dst[0] = " + " + ".join(["src[0]"] * (n - 1)),
    "calls": lambda n: SCRIPT + "    dst[0] = " + "T.max(src[0], " * (n - 2) + "src[0]" + ")" * (n - 2),
    "brackets": lambda n: "for (i, 0, 2) {\nB[0] = " + "(" * (n - 1) + "i" + " + 1)" * (n - 1) + "\n}",
}  # fmt: skip


@pytest.mark.parametrize("make", DEEP.values(), ids=DEEP)
def test_expression_depth_is_limited(make: Callable[[int], str]) -> None:
    assert not reasons(only(make(MAX_EXPRESSION_DEPTH)))
    with pytest.raises(InputError, match="5,000 deep"):
        only(make(MAX_EXPRESSION_DEPTH + 10))


@pytest.mark.parametrize(
    "make",
    [
        lambda n: "for (i, 0, 2) {\n" * n + "0\n" + "}\n" * n,
        lambda n: "// attr [0] k = 0\n" * n + "0\n",
        lambda n: (
            "".join(" " * i + "for i in T.serial(2):\n" for i in range(n)) + " " * n + "B[0] = 0\n"
        ),
    ],
)
def test_statement_depth_is_limited(make: Callable[[int], str]) -> None:
    assert not reasons(only(make(MAX_STATEMENT_DEPTH)))
    with pytest.raises(InputError, match="500 deep"):
        only(make(MAX_STATEMENT_DEPTH + 2))


PIECES = sorted({piece for text in KERNELS.values() for piece in re.findall(r"[\w.]+|\s|.", text)})


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(
    st.sampled_from(sorted(KERNELS.values())),
    st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 3), st.sampled_from(["", *PIECES])), max_size=3
    ),
)
def test_mutated_text_reads_or_is_refused(text: str, edits: list[tuple[float, int, str]]) -> None:
    pieces = re.findall(r"[\w.]+|\s|.", text)
    for where, count, piece in edits:
        start = int(where * len(pieces))
        pieces[start : start + count] = [piece]
    with suppress(InputError):
        for unit in syntax.outline("".join(pieces)).units:
            spans = [node.span for node in trees.walk(syntax.read(unit)) if node.span]
            assert all(0 <= start <= end <= len(unit.text) for start, end in spans)


def test_a_damaged_or_unwritable_table_cache_does_no_harm(tmp_path: Path) -> None:
    def reads(cache: Path) -> bool:
        code = "from tirlint import syntax; print(syntax.parse_expression('a + 1', {}).op)"
        env = os.environ | {"XDG_CACHE_HOME": str(cache)}
        done = subprocess.run(
            [sys.executable, "-c", code], env=env, capture_output=True, text=True, check=False
        )
        return (done.stdout, done.stderr) == ("add\n", "")

    assert reads(tmp_path)
    (tables,) = (tmp_path / "tirlint").iterdir()
    tables.write_bytes(tables.read_bytes()[:500])
    assert reads(tmp_path)
    assert reads(tables)  # A file where the folder should be.


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("kernel", ["script", "c-like", "halide"])
def test_a_terminal_of_any_width_changes_nothing(kernel: str, newline: str) -> None:
    remark = "# a remark " if kernel == "script" else "// a remark "
    terms = " + ".join(
        f"src[{k}] * 0.25{'' if kernel == 'script' else 'f'}" for k in range(100, 109)
    )
    text = re.sub(r"= (\S*max.*)", rf"= (\1 + {terms})  {remark * 5}.", KERNELS[kernel])
    for width in range(60, 90):
        wrapped = re.sub(rf"(.{{{width}}})(?=.)", "\\1\n", text)
        if not re.search(rf"(?m)^.{{{width}}}\n  ", wrapped):  # That looks like a new statement.
            assert sketch(only(wrapped.replace("\n", newline))) == sketch(only(text)), width


def test_dumps_that_differ_are_parted_at_the_blank_line() -> None:
    other = "allocate pad[float32 * 2]\n" + CLIKE.replace("* 3", "* 4")
    units = syntax.outline(f"{CLIKE}\n{other}").units
    assert [(unit.text + "\n", unit.cut) for unit in units] == [(CLIKE, False), (other, False)]


@pytest.mark.parametrize(
    "text",
    [
        CLIKE + "and the rest of it is\nproduce more {\n  more[0] = tmp[2]\n}\n",
        SCRIPT + "\nThe rest of it is\n\n    for x in T.serial(8):\n        dst[x] = tmp[2]\n",
    ],
    ids=["c-like", "script"],
)
def test_the_parts_of_a_dump_are_not_taken_for_whole_programs(text: str) -> None:
    assert [function.fragment for function in syntax.parse(text)] == [True, True]


def test_a_sentence_that_starts_with_an_operator_is_not_a_wrapped_line() -> None:
    assert sketch(only(SCRIPT + "\nand the same goes for dst[0]:\n")) == sketch(only(SCRIPT))


@kernels
def test_an_endless_line_is_refused_before_it_is_scanned(text: str) -> None:
    with pytest.raises(InputError, match="4,000,000 characters"):
        syntax.outline(text.replace("max(", "1 + " * 1_000_001 + "max("))
