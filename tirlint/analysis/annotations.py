"""The variables that annotations name. The tree holds these as text, which no rewrite updates."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import trees
from tirlint.source import Span

_STRING_OR_NAME = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(?<![\w.])([^\W\d]\w*)""")


def keeps_named_variables(old: Kernel, new: Kernel) -> bool:
    """Whether each annotation that is left still stands where its variables are bound."""
    wanted = {span: bound for span, bound in _named(old) if span and bound}
    return not wanted or all(wanted[span] <= bound for span, bound in _named(new) if span in wanted)


def _named(kernel: Kernel) -> Iterator[tuple[Span | None, set[ir.Var]]]:
    """Each statement that can be annotated, with the variables in scope that it names."""
    binders = kernel.survey.binders
    for site in kernel.sites:
        if isinstance(site.stmt, ir.For | ir.Block | ir.Scope):
            names = _names(site.stmt)
            alike = [var for var in binders if var.name in names] if names else []
            yield site.stmt.span, {var for var in alike if _reaches(binders[var][0], site)}


def _names(stmt: ir.For | ir.Block | ir.Scope) -> set[str]:
    if isinstance(stmt, ir.Scope):
        return {var.name for var in trees.variables(*stmt.operands)}
    notes = stmt.annotations if isinstance(stmt, ir.For) else stmt.attributes
    return set(filter(None, _STRING_OR_NAME.findall(notes)))


def _reaches(binder: Site, site: Site) -> bool:
    end = binder.scope_end if isinstance(binder.stmt, ir.Let) else binder.last
    return binder.number <= site.number <= end
