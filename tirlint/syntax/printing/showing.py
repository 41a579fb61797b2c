"""One expression or statement, for a message."""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.limits import allow_deep_trees
from tirlint.syntax.printing.expressions import BraceExpressions, ScriptExpressions
from tirlint.syntax.printing.style import Style, style_of
from tirlint.syntax.units import Unit


def show(node: ir.Node, unit: Unit | None = None) -> str:
    """In the unit's dialect and style, or as current TVMScript."""
    allow_deep_trees()
    style = Style() if unit is None else style_of(unit)
    style = replace(style, prefix="", newline="\n", captures=False, for_reading=True)
    if not isinstance(node, ir.Expr):
        return _statement(node, style)
    spelling = ScriptExpressions if style.script else BraceExpressions
    return spelling(style, lambda _: None).printed(node).text


def _statement(node: ir.Node, style: Style) -> str:
    # Most messages show only expressions, and need not wait for these.
    from tirlint.syntax.printing.comments import Shift
    from tirlint.syntax.printing.original import Original
    from tirlint.syntax.printing.writer import Place, Writer

    assert isinstance(node, ir.Stmt), node
    return Writer(Original(style), ()).body([node], (), Place(""), Shift()).removeprefix("\n")
