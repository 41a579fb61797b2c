"""Between text and trees: find the functions in a text, read them, and write changes back.

text -> `outlining` -> units -> `parsing` -> terms -> `reading` -> trees -> `printing` -> text
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tirlint import ir
from tirlint.errors import InputError
from tirlint.syntax.dialects import Dialect
from tirlint.syntax.outlining.search import outline
from tirlint.syntax.reading.functions import parse_expression, read
from tirlint.syntax.units import Document, Unit

if TYPE_CHECKING:
    from tirlint.syntax.printing.functions import to_script
    from tirlint.syntax.printing.showing import show
    from tirlint.syntax.printing.splicing import splice
    from tirlint.syntax.printing.style import Unprintable

__all__ = [
    "Dialect", "Document", "Unit", "Unprintable", "outline", "parse", "parse_expression", "read",
    "show", "splice", "to_script",
]  # fmt: skip
_PRINTERS = {
    "Unprintable": "style",
    "show": "showing",
    "splice": "splicing",
    "to_script": "functions",
}


def __getattr__(name: str) -> Any:
    """The printers are loaded on first use: checking a clean kernel prints no IR."""
    if name not in _PRINTERS:
        raise AttributeError(name)
    globals()[name] = getattr(import_module(f"{__name__}.printing.{_PRINTERS[name]}"), name)
    return globals()[name]


def parse(text: str, dialect: str | None = None) -> list[ir.Function]:
    """Every function in `text`. Spans index each function's own text, and errors the whole."""
    functions = []
    for unit in outline(text, dialect).units:
        try:
            functions.append(read(unit))
        except InputError as error:
            raise error.shifted(unit.start) from None
    return functions
