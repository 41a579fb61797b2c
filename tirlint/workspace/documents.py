"""Which of a document's functions a run is about."""

from __future__ import annotations

from tirlint import syntax
from tirlint.errors import InputError, TirlintError
from tirlint.settings import Settings


def chosen_units(document: syntax.Document, settings: Settings) -> list[syntax.Unit]:
    units = [unit for unit in document.units if settings.function in (None, unit.name)]
    if document.units and not units:
        names = ", ".join(unit.name for unit in document.units[:8])
        more = ", ..." if len(document.units) > 8 else ""
        raise TirlintError(f"no function is named {settings.function!r}: found {names}{more}")
    return units


def require_tir(document: syntax.Document) -> syntax.Document:
    if not document.units:
        raise InputError("no TIR found: expected a prim_func, a primfn, or a nest of loops")
    return document
