"""Where a rescheduled function's text goes: in its place, or into TVMScript of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tirlint import ir, syntax
from tirlint.errors import InputError
from tirlint.ir import trees
from tirlint.syntax.printing.comparison import difference
from tirlint.syntax.printing.legalizing import legalized
from tirlint.syntax.printing.style import style_of
from tirlint.transform.safe_views import with_safe_views


class Written(NamedTuple):
    text: str
    converted: bool  # Printed afresh as current TVMScript, so it does not fit where the old was.


class OptimizedUnit(NamedTuple):
    unit: syntax.Unit
    new: Written
    rescheduled: bool


def with_root_block(function: ir.Function) -> ir.Function:
    """Relax's passes need a root block, which TVM implies only while there are other blocks."""
    match function.body:
        case (ir.Block(axes=()),):
            return function
    if not any(trees.find(ir.Block, function)):
        return function
    return replace(function, body=(ir.Block("root", (), function.body),))


def written(unit: syntax.Unit, old: ir.Function, new: ir.Function) -> Written:
    """Text that reads back as `new`, for the unit that reads as `old`. Raises `Unprintable`."""
    new = with_safe_views(new)
    if new.target != old.target:
        if unit.python:
            raise syntax.Unprintable("its `target` attribute names another processor")
    elif style_of(unit).script and not old.fragment:
        try:
            return Written(syntax.splice(unit, old, new).text, False)
        except syntax.Unprintable:
            if _stays_in_place(unit):
                raise
    return Written(checked_script([new]), True)


def gathered(document: syntax.Document, pieces: Sequence[OptimizedUnit]) -> Written:
    """The document with its functions replaced or, for an old dump, those alone as TVMScript."""
    current = all(_stays_in_place(piece.unit) for piece in pieces if piece.rescheduled)
    if not any(piece.new.converted for piece in pieces) and (
        current or "@R.function" in document.text
    ):
        return Written(document.with_texts((unit, new.text) for unit, new, _ in pieces), False)
    if len(pieces) == 1 and pieces[0].new.converted:
        return pieces[0].new
    functions = [
        syntax.parse(new.text)[0] if new.converted else syntax.read(unit.with_text(new.text))
        for unit, new, _ in pieces
    ]
    return Written(checked_script(functions), True)


def _stays_in_place(unit: syntax.Unit) -> bool:
    """A Python file is for its owner's TVM. A dump stays if today's TVM reads its dialect."""
    style = style_of(unit)
    return unit.python or (style.tirx and not style.slices and not style.prefix)


def checked_script(functions: Sequence[ir.Function]) -> str:
    """TVMScript that reads back as these functions. Raises `Unprintable`."""
    text = syntax.to_script(functions)
    try:
        read = syntax.parse(text)
    except InputError as error:
        raise syntax.Unprintable(f"the new text would not parse: {error}") from error
    for function, back in zip(functions, read, strict=True):
        if difference(legalized(function), back) is not None:
            raise syntax.Unprintable(f"`{function.name}` would read back as something else")
    return text
