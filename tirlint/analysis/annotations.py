"""What annotations say and name. The tree holds them as text, which no rewrite updates."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import trees
from tirlint.source import Span

_STRING_OR_NAME = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(?<![\w.])([^\W\d]\w*)""")
_VERSIONED = re.compile("software_pipeline|double_buffer|num_stages")
_STAGED = re.compile(r'software_pipeline|tl_pipeline_(order|stage)|"(order|stage|group|sync)"')
_THREADS = re.compile(r'\{"tirlint\.threads": (\d+)\}')

LANES_IN_ORDER = '{"tirlint.lanes_in_order": True}'
"""Elaboration leaves it on a `T.vectorized` loop that TileLang will run serially."""


def shared_by(threads: int) -> str:
    """Elaboration leaves it on a `T.Parallel` loop that holds a barrier."""
    return f'{{"tirlint.threads": {threads}}}'


def threads_sharing(loop: ir.For) -> int | None:
    found = _THREADS.fullmatch(loop.annotations)
    return int(found[1]) if found else None


def multiplies_buffers(stmt: ir.Stmt) -> bool:
    """Whether lowering will give some buffer a copy for each stage of a pipeline."""
    return bool(_VERSIONED.search(stmt.label if isinstance(stmt, ir.Scope) else _text(stmt)))


def pipeline_stages(loop: ir.For) -> int:
    """The `num_stages` of a `T.Pipelined` loop that TileLang has yet to plan; otherwise 1."""
    stated = re.search(r"""["']num_stages\W+(\d+)\s*[,}]""", loop.annotations)
    return max(int(stated[1]), 1) if stated and not lists_stages(loop) else 1


def awaits_threads(stmt: ir.Stmt) -> bool:
    """Whether MetaSchedule has yet to add the lanes of a warp, for this block to be tensorized."""
    return "meta_schedule.auto_tensorize" in _text(stmt)


def lists_stages(stmt: ir.Stmt) -> bool:
    """Whether it is a pipelined loop whose annotation has an entry for each of its statements."""
    return isinstance(stmt, ir.For) and bool(_STAGED.search(stmt.annotations))


def names_in(stmt: ir.Stmt) -> set[str]:
    if isinstance(stmt, ir.Scope):
        return {var.name for var in trees.variables(*stmt.operands)}
    return set(filter(None, _STRING_OR_NAME.findall(_text(stmt))))


def _text(stmt: ir.Stmt) -> str:
    if isinstance(stmt, ir.For):
        return stmt.annotations
    return stmt.attributes if isinstance(stmt, ir.Block) else ""


def keeps_named_variables(old: Kernel, new: Kernel) -> bool:
    """Whether each annotation that is left still stands where its variables are bound."""
    wanted = {span: bound for span, bound in _named(old) if span and bound}
    return not wanted or all(wanted[span] <= bound for span, bound in _named(new) if span in wanted)


def _named(kernel: Kernel) -> Iterator[tuple[Span | None, set[ir.Var]]]:
    """Each statement that can be annotated, with the variables in scope that it names."""
    binders = kernel.survey.binders
    for site in kernel.sites:
        if isinstance(site.stmt, ir.For | ir.Block | ir.Scope):
            names = names_in(site.stmt)
            alike = [var for var in binders if var.name in names] if names else []
            yield site.stmt.span, {var for var in alike if _binds_at(binders[var][0], site)}


def _binds_at(binder: Site, site: Site) -> bool:
    return binder.reaches(site) if isinstance(binder.stmt, ir.Let) else binder.contains(site)
