"""A call while it is being read."""

from __future__ import annotations

from tirlint import ir
from tirlint.syntax.parsing.nodes import Arguments, Term
from tirlint.syntax.reading.values.expressions import ExpressionReader


class CallSite(Arguments):
    def __init__(
        self, reader: ExpressionReader, term: Term, name: str, stated: ir.DType | None
    ) -> None:
        super().__init__(term)
        self.reader, self.term, self.name = reader, term, name
        self.context, self.span = reader.context, term.span
        self.inherit = reader.context.inference.inherit
        keyword = self.keywords.pop("dtype", None)
        self.stated = stated or (reader.dtype(keyword) if keyword else None)
        self.type_keyword = keyword

    def values(self) -> list[ir.Expr]:
        return [self.reader.read(term) for term in self.positional]
