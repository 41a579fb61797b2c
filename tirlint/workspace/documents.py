"""Which of a document's functions a run is about."""

from __future__ import annotations

from collections.abc import Sequence

from tirlint import syntax
from tirlint.errors import InputError, TirlintError
from tirlint.settings import Settings


def listed(units: Sequence[syntax.Unit]) -> str:
    """The first few names, for a message."""
    return ", ".join(unit.name for unit in units[:8]) + ", ..." * (len(units) > 8)


def matching_units(document: syntax.Document, settings: Settings) -> list[syntax.Unit]:
    return [unit for unit in document.units if settings.function in (None, unit.name)]


def chosen_units(document: syntax.Document, settings: Settings) -> list[syntax.Unit]:
    units = matching_units(document, settings)
    if document.units and not units:
        names = listed(document.units)
        raise TirlintError(f"no function is named {settings.function!r}: found {names}")
    return units


def require_tir(document: syntax.Document) -> syntax.Document:
    if not document.units:
        raise InputError("no TIR found: expected a prim_func, a primfn, or a nest of loops")
    return document
