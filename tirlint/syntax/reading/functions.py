"""From a unit's text to its tree."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tirlint import ir
from tirlint.errors import InputError
from tirlint.ir.tiles import ROOT_BLOCK
from tirlint.limits import allow_deep_trees
from tirlint.source import Span
from tirlint.syntax.dialects import Dialect, Family
from tirlint.syntax.parsing.nodes import NotUnderstood
from tirlint.syntax.parsing.script import scan_expression, scan_script
from tirlint.syntax.paste import Stripped
from tirlint.syntax.python.program import parsed
from tirlint.syntax.reading.context import Context
from tirlint.syntax.reading.inference import Inference, Unknown
from tirlint.syntax.reading.script.reader import ScriptReader
from tirlint.syntax.reading.statements import StatementReader
from tirlint.syntax.reading.values.expressions import ExpressionReader
from tirlint.syntax.reading.values.intrinsics import read_call
from tirlint.syntax.units import Unit

_MOST_READINGS = 4  # The second nearly always confirms the types that the first found.


def read(unit: Unit, types: Mapping[str, ir.DType] | None = None) -> ir.Function:
    """`types` gives the element types of buffers that are printed with none."""
    try:
        return _read(unit, types)
    except InputError as error:
        if not unit.python or not parsed(unit.text.join(unit.around)):
            raise
        whole = Span(0, len(unit.text))  # Python that is valid is never refused.
        body = (ir.Unread(unit.text, error.message, span=whole),)
        return ir.Function(unit.name, (), body, fragment=True, tilelang=unit.tilelang, span=whole)


def _read(unit: Unit, types: Mapping[str, ir.DType] | None) -> ir.Function:
    allow_deep_trees()
    source, missing_braces = Stripped(unit.text, unit.prefix), 0
    reader: type[StatementReader] = ScriptReader
    if unit.dialect.family is Family.SCRIPT:
        lines = scan_script(source, python=unit.python)
    else:
        from tirlint.syntax.parsing.braces import BraceScanner
        from tirlint.syntax.reading.braces.reader import (
            BraceReader,  # Its patterns take 20 ms to compile.
        )

        scanner = BraceScanner(source, unit.dialect.family)
        reader, lines, missing_braces = BraceReader, scanner.lines, scanner.missing_braces
    known: dict[Unknown, ir.DType] = {}
    for _ in range(_MOST_READINGS):
        inference = Inference(known, exact=not unit.python, script=reader is ScriptReader)
        context = Context(unit, source.text, types or {}, inference)
        function = reader(context).function(lines)
        known = inference.solution()
        if known == inference.used:
            break
    if guessed := [f"`{name}` as {dtype}" for name, dtype in inference.guessed().items()]:
        context.assume(f"The text gives no type for some names: read {', '.join(guessed)}.")
    if missing_braces:
        context.assume(f"The text lacks its last {missing_braces} closing brace(s).")
    return replace(
        function,
        division=unit.dialect.division,
        fragment=function.fragment or unit.cut or missing_braces > 1,
        verbatim=tuple(context.verbatim),
        captured=tuple(context.undeclared) if unit.python else (),
        tilelang=unit.tilelang or f'"{ROOT_BLOCK}"' in source.text,
        ambiguities=tuple(context.ambiguities),
        assumptions=tuple(context.assumptions),
    )


def parse_expression(text: str, variables: Mapping[str, ir.Var]) -> ir.Expr:
    """Read a TVMScript expression. A name that is not in `variables` becomes an int32 symbol."""
    allow_deep_trees()
    context = Context(Unit("", text, Dialect.TVMSCRIPT), text, {}, Inference({}, exact=True))
    context.symbols.update(variables)
    context.symbol_type = ir.INT32
    term = scan_expression(text)
    try:
        if term.type == "unread":
            raise NotUnderstood(term.text)
        return ExpressionReader(context, read_call).read(term)
    except NotUnderstood as reason:
        raise InputError(f"cannot read the expression: {reason}", term.start) from None
