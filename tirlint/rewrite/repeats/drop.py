"""Drop the second copy of statements that stand twice."""

from __future__ import annotations

from collections.abc import Sequence

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.values.duplicates import Duplicate
from tirlint.proof.driver import Rewrite
from tirlint.proof.repeats import DropsDuplicates, require_droppable
from tirlint.transform.declined import Declined


def obstacle(kernel: Kernel, duplicates: Sequence[Duplicate]) -> Declined | None:
    try:
        for duplicate in duplicates:
            require_droppable(kernel, duplicate)
    except Declined as declined:
        return declined
    return None


def drop(kernel: Kernel, duplicates: Sequence[Duplicate]) -> Rewrite:
    """A label that is left with nothing under it goes too."""
    sites = [site for duplicate in duplicates for site in duplicate.again]
    gone: dict[ir.Node, ir.Body] = {site.stmt: () for site in sites}
    for outer in (outer.stmt for site in sites for outer in site.ancestors()):
        if isinstance(outer, ir.Scope) and all(stmt in gone for stmt in outer.body):
            gone = {stmt: () for stmt in (*gone, outer) if stmt not in outer.body}
    return Rewrite(gone, DropsDuplicates(duplicates), "dropped what had run already")
