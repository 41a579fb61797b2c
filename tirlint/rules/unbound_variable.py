from __future__ import annotations

import re
from collections.abc import Iterator

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import trees
from tirlint.ir.expressions import own_expressions
from tirlint.rules.registry import Finding, Severity, rule
from tirlint.source import Span
from tirlint.syntax.dialects import Family

_MADE_BY_LOWERING = re.compile(
    r"cse_v.*|(block|thread)Idx\..*|.*\.(outer|inner|fused|init|s\d+)\b.*"
)
"""The names of loops and lets that no size has."""

_MATCHED = re.compile(r"\b(?:strides=[(\[][^)\]]*|elem_offset=\w+)")
"""A block's `match_buffer` binds the names that it gives to a window's strides and offset."""


@rule("TIR914", "unbound-variable", about_text=True)
def unbound_variable(kernel: Kernel) -> Iterator[Finding]:
    """A function uses a variable that nothing binds.

    A schedule step or a pass removed a loop or a let, or moved a statement out of one or away from
    its allocation, and left a name behind. Or a size is in no parameter's shape. TVM's printer
    declares such a variable at the top of the function, and the build fails with "variables are
    used, but are not passed in as API arguments".

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((32,), "float32"), B: T.Buffer((32,), "float32")):
        i = T.int32()
        for i_0, i_1 in T.grid(4, 8):
            B[i_0 * 8 + i_1] = A[i]
    ```

    ## In the schedule

    Pass a size as a parameter, or use it in a parameter's shape. For a variable that was a loop's
    or a let's, `tirlint blame` finds the pass that lost it; after a schedule step, do that step
    before the `split` or `fuse` whose loop it names.

    ## In TileLang

    Use the variable only inside the loop or the branch that defines it. Put a size in a tensor's
    shape, or make it a parameter.

    ## Limits

    Fragments, and functions with unread text or no parameters, are not judged. Nor are the names
    that Python supplies, pointers, or what `T.reads` and `T.writes` mention. C-like and Halide
    text print no shapes, so there a name counts only if it is a loop's or a let's. In C-like text
    with no header, a use after the end of such a loop is a warning.
    """
    macro = kernel.is_tvmscript and not kernel.function.params  # As TileLang's passes print one.
    if not (kernel.function.fragment or macro or kernel.unit is None or kernel.effects.unread):
        yield from _variables(kernel)
        yield from _allocations(kernel)


def _finding(kernel: Kernel, site: Site, name: str, problem: str) -> Finding:
    return Finding(
        _first_mention(kernel, site, name),
        f"`{name}` is used{problem}",
        help="pass a size as a parameter; for any other name, find the schedule step or the pass "
        "that left it behind (`tirlint blame`)",
        severity=Severity.ERROR if kernel.function.params else Severity.WARNING,
    )


def _allocations(kernel: Kernel) -> Iterator[Finding]:
    """TileLang's printer, and TVM's around an attribute, lose track of where a buffer lives."""
    outside = [x for x in kernel.storages if x.origin is ir.Origin.EXTERNAL]
    for storage in outside if not kernel.is_tilelang else ():
        use = kernel.storages[storage][0].site
        for buffer, site in () if storage in kernel.declarations else kernel.declarations.items():
            around = (x for x in site.ancestors() if isinstance(x.stmt, ir.For | ir.If))
            alike = buffer.name == storage.name and buffer.origin is ir.Origin.ALLOCATED
            if alike and any(outer.last < use.number for outer in around):
                yield _finding(kernel, use, storage.name, " outside the scope of its allocation")
                break


def _variables(kernel: Kernel) -> Iterator[Finding]:
    free = {x for x in kernel.symbols if x not in kernel.survey.binders and x.dtype != ir.HANDLE}
    if not (free := free - _bound_by_a_call(kernel.function)):
        return
    namesakes = {var.name: site for var, (site, _) in kernel.survey.binders.items()}
    free = {var for var in free if _needs_a_binding(kernel, var.name, namesakes.get(var.name))}
    for site in kernel.sites if free else ():
        for var in [var for var in _used_by(site.stmt) if var in free]:
            free.remove(var)
            problem = ", but no parameter, shape, loop or let binds it"
            if binder := namesakes.get(var.name):
                kind = "loop" if isinstance(binder.stmt, ir.For) else "statement"
                problem = f" outside the scope of the {kind} that binds it"
            # With no header, the text may start inside the loop that binds an earlier use.
            if kernel.function.params or (binder and binder.number < site.number):
                yield _finding(kernel, site, var.name, problem)


def _bound_by_a_call(function: ir.Function) -> set[ir.Var | ir.Buffer]:
    buffers = (param for param in function.params if isinstance(param, ir.Buffer))
    sizes = (size for buffer in buffers if not buffer.open_ended for size in trees.layout(buffer))
    return {*function.params, *trees.variables(*sizes)}


def _needs_a_binding(kernel: Kernel, name: str, namesake: Site | None) -> bool:
    assert kernel.unit is not None
    if kernel.unit.dialect.family in (Family.CLIKE, Family.HALIDE):
        return bool((namesake and kernel.function.params) or _MADE_BY_LOWERING.fullmatch(name))
    shapes = (x.shape for x in kernel.function.params if isinstance(x, ir.Buffer))
    if name in kernel.function.captured or (kernel.unit.python and None in shapes):
        return False
    if namesake and kernel.function.tilelang and _comes_into_scope(kernel, name, namesake):
        return False
    layouts = _MATCHED.findall(kernel.unit.text) if kernel.is_block_form else ()
    return not any(name in re.findall(r"\w+", layout) for layout in layouts)


def _comes_into_scope(kernel: Kernel, name: str, binder: Site) -> bool:
    """TileLang will drop the attribute around a let, and inline the lets before `T.Persistent`."""
    if isinstance(binder.stmt, ir.Let):
        return binder.parent is not None and isinstance(binder.parent.stmt, ir.Scope)
    outside = (site for site in kernel.sites if not binder.contains(site))
    users = (site for site in outside if any(var.name == name for var in _used_by(site.stmt)))
    return all(isinstance(site.stmt, ir.Let) and site.reaches(binder) for site in users)


def _used_by(stmt: ir.Stmt) -> dict[ir.Var, None]:
    """No code computes a view's shape, and TVM leaves the host's variables in a device's."""
    allocates = type(stmt) is ir.Declare and stmt.buffer.origin is ir.Origin.ALLOCATED
    return trees.variables(*([stmt] if allocates else own_expressions(stmt)))


def _first_mention(kernel: Kernel, site: Site, name: str) -> Span | None:
    """A variable has no place of its own in the tree."""
    assert kernel.unit is not None
    word = re.compile(rf"(?<![\w.]){re.escape(name)}(?![\w.])")
    found = site.stmt.span and word.search(kernel.unit.text, *site.stmt.span)
    return Span(*found.span()) if found else site.stmt.span
