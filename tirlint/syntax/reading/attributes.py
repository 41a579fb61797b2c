"""What a function says about itself, outside its statements."""

from __future__ import annotations

from collections.abc import Sequence

from tirlint import ir
from tirlint.source import Edit, Span, apply_edits
from tirlint.syntax.dialects import Family
from tirlint.syntax.parsing.nodes import Term
from tirlint.syntax.reading.context import Context
from tirlint.syntax.reading.values.accesses import is_metadata

_NOALIAS = ("tir.noalias", "tirx.noalias")


class Attributes:
    """The entries of a function's attribute tables. Of two with one key, the later holds."""

    def __init__(self, context: Context, tables: Sequence[Term]) -> None:
        self._context = context
        self.noalias, self.target = False, ""
        named: dict[str, str] = {}
        whole: list[tuple[str, str]] = []
        for table in tables:
            if table.type not in ("dict", "OPAQUE") or not all(map(_is_entry, table.parts)):
                whole += [("", self._source(table))]
                continue
            for key, value in (entry.parts for entry in table.parts):
                if key.text in _NOALIAS and (truth := self._truth(value)) is not None:
                    self.noalias = truth
                else:
                    named[key.text] = self._source(value)
                if key.text == "target":
                    self.target = portable(context, value)
        self.others: ir.Keywords = (*named.items(), *whole)

    def _source(self, term: Term) -> str:
        """As TVMScript, or empty if the text does not give the value in a form that it has."""
        context = self._context
        if context.family is Family.SCRIPT:
            return "" if any(map(is_metadata, term.walk())) else portable(context, term)
        plain = term.type == "STRING" or term.text.isdecimal() or term.text in ("True", "False")
        return context.source(term) if plain else ""

    def _truth(self, term: Term) -> bool | None:
        """Of `True`, `1`, `T.bool(True)` and their like. None if it is captured."""
        term = term.bare
        called = term.type == "call" and len(term.parts) == 2 and self._context.operation(term)
        if called and ir.dtype_named(called):
            term = term.parts[-1]
        if term.type not in ("NAME", "NUMBER"):
            return None
        return {"True": True, "1": True, "False": False, "0": False}.get(term.text)


def _is_entry(term: Term) -> bool:
    return term.type == "slice" and len(term.parts) == 2 and term.parts[0].type == "STRING"


def portable(context: Context, term: Term) -> str:
    """The source of `term`, with TVMScript's names reached through `T`."""
    edits = [
        Edit(Span(part.start - term.start, part.end - term.start), f"T.{operation}")
        for part in term.walk()
        if part.type == "NAME" and (operation := context.operation(part))
    ]
    return apply_edits(context.source(term), edits)


def keywords_of(context: Context, call: Term) -> ir.Keywords:
    keywords = (part for part in call.parts[1:] if part.type == "keyword")
    return tuple((keyword.text, portable(context, keyword.parts[0])) for keyword in keywords)
