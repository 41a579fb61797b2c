from __future__ import annotations

from collections.abc import Callable, Iterator

from tirlint import ir
from tirlint.analysis import witnesses
from tirlint.analysis.indexes import Index, indexes_of
from tirlint.analysis.kernel import Kernel
from tirlint.arith.intervals import Interval, hull, of_node
from tirlint.ir import build, trees
from tirlint.ir.expressions import LANE, lane_of, operands, own_expressions
from tirlint.rules.registry import Finding, Severity, rule


@rule("TIR902", "index-overflow")
def index_overflow(kernel: Kernel) -> Iterator[Finding]:
    """An index or guard overflows its type.

    TVM marks 32-bit index arithmetic as never overflowing, so past 2,147,483,647 the kernel's
    behaviour is undefined. The finding gives the first iteration that overflows, and the value.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((T.int64(3000000000),), "int8")):
        for row, column in T.grid(60000, 50000):
            A[row * 50000 + column] = T.int8(0)
    ```

    ## In the schedule

    Give the shapes as `T.int64`, so that loops and indexes are 64-bit too.

    ## In TileLang

    Compute the index from `T.int64` values, or set `tl.config_index_bitwidth` to 64 in
    `pass_configs`.

    ## Limits

    Arithmetic on data wraps, and is no finding. An overflow that needs a particular value of a
    symbol, or of loaded data, is not reported. After text that was left out, it is a note.
    """
    estimate = _estimator(kernel)
    reported: set[ir.For | None] = set()
    for site in kernel.sites:
        nest = site.loops[0] if site.loops else None
        if nest in reported or isinstance(site.stmt, ir.Let):
            continue
        if not all(map(estimate, own_expressions(site.stmt))):
            found = (finding for index in indexes_of(site) if (finding := _check(kernel, index)))
            if first := next(found, None):
                reported.add(nest)
                yield first


def _estimator(kernel: Kernel) -> Callable[[ir.Expr], Interval | None]:
    """Quick bounds, or None if some part overflows. They clear nearly every statement.

    A finding must hold whatever the symbols and the data are, so these are taken to be small.
    """
    variables: dict[ir.Var, Interval | None] = {}

    def of_variable(var: ir.Var) -> Interval | None:
        site, value = kernel.survey.binders.get(var, (None, None))
        if value is not None:
            return estimate(value)
        if site is not None and isinstance(site.stmt, ir.For):
            start, stop = estimate(site.stmt.start), estimate(site.stmt.stop)
            return start and stop and hull((start, stop))
        return -1, kernel.settings.sizes.get(var.name, 1)

    def estimate(expr: ir.Expr) -> Interval | None:
        if type(expr) is ir.Var:
            if expr not in variables:
                variables[expr] = of_variable(expr)
            return variables[expr]
        if (number := build.int_value(expr)) is not None:
            return number, number
        below = []
        for operand in operands(expr):
            if (ends := estimate(operand)) is None:
                return None
            below.append(ends)
        if not below or not expr.dtype.is_integer or type(expr) is ir.Load:
            return -1, 1
        found = below[0] if type(expr) is ir.Cast else of_node(expr, below)
        return None if expr.dtype.is_index and not expr.dtype.holds(*found) else found

    return estimate


def _check(kernel: Kernel, index: Index) -> Finding | None:
    conditions = witnesses.conditions_around(index.site, index.expr)
    whole, lanes = lane_of(kernel.expand(index.expr), LANE), index.expr.dtype.lanes
    if conditions is None or any(trees.find(ir.Select, whole)):
        return None
    steps: list[tuple[ir.Expr, ir.DType]]
    steps = [(step, step.dtype) for step in trees.find(ir.Binary, whole) if step.dtype.is_index]
    # A cast inside an index may wrap on purpose, as in a hash. One around all of it does not.
    if isinstance(whole, ir.Cast) and whole.value.dtype.is_index and whole.dtype.kind == "int":
        steps.insert(0, (whole.value, whole.dtype))
    faults = []
    for step, dtype in steps:
        if not dtype.holds(*index.facts.bounds(step)):
            least, most = dtype.limits
            outside = build.any_of([build.lt(step, least), build.lt(most, step)])
            if point := witnesses.first_fault(kernel, index.site, conditions, outside, lanes):
                faults.append((tuple(point.values()), step, dtype, point))
    if not faults:
        return None
    _, step, dtype, point = min(reversed(faults), key=lambda fault: fault[0])
    if (value := witnesses.value_of(kernel, index.site, step, point)) is None:
        return None
    caveat = witnesses.caveat(kernel, index.site)
    return Finding(
        index.expr.span or index.site.stmt.span,
        f"`{kernel.show(step)}` is {value:,}{witnesses.show_point(point, lanes)}, "
        f"which does not fit {dtype}{caveat}",
        help="give the shapes as `T.int64`, so that loops and indexes are 64-bit too",
        severity=Severity.NOTE if caveat else Severity.ERROR,
    )
