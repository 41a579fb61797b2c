"""Between text and trees: find the functions in a text, read them, and write changes back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tirlint import ir
from tirlint.errors import InputError
from tirlint.syntax.dialects import Dialect
from tirlint.syntax.outlining import outline
from tirlint.syntax.reading import parse_expression, read
from tirlint.syntax.units import Document, Unit

if TYPE_CHECKING:
    from tirlint.syntax.printing import Unprintable, show, splice, to_script

__all__ = [
    "Dialect", "Document", "Unit", "Unprintable", "outline", "parse", "parse_expression", "read",
    "show", "splice", "to_script",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """The printers are loaded on first use: checking a clean kernel prints no IR."""
    if name not in __all__:
        raise AttributeError(name)
    from tirlint.syntax import printing

    return getattr(printing, name)


def parse(text: str, dialect: str | None = None) -> list[ir.Function]:
    """Every function in `text`. Spans index each function's own text, and errors the whole."""
    functions = []
    for unit in outline(text, dialect).units:
        try:
            functions.append(read(unit))
        except InputError as error:
            raise InputError(error.message, unit.start + error.offset) from None
    return functions
