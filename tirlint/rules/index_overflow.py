from __future__ import annotations

from collections.abc import Iterator

from tirlint import ir
from tirlint.analysis import witnesses
from tirlint.analysis.indexes import Index, indexes_of
from tirlint.analysis.kernel import Kernel
from tirlint.ir import Op, build, trees
from tirlint.ir.expressions import lane_of, own_expressions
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

    ## Limits

    Arithmetic on data wraps, and is no finding. An overflow that needs a particular value of a
    symbol, or of loaded data, is not reported. After text that was left out, it is a note.
    """
    sizes = _Sizes(kernel)
    reported: set[ir.For | None] = set()
    for site in kernel.sites:
        sizes.overflows = False
        for expr in own_expressions(site.stmt):
            sizes.of(expr)
        nest = site.loops[0] if site.loops else None
        if sizes.overflows and nest not in reported and not isinstance(site.stmt, ir.Let):
            found = (finding for index in indexes_of(site) if (finding := _check(kernel, index)))
            if first := next(found, None):
                reported.add(nest)
                yield first


class _Sizes:
    """A quick bound on absolute values, which clears nearly every statement."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.overflows = kernel, False
        self._variables: dict[ir.Var, tuple[int, bool]] = {}

    def of(self, node: ir.Node) -> int:
        if type(node) is ir.Const:
            return 0 if node.dtype.is_float else abs(int(node.value))
        if type(node) is ir.Var:
            size, overflows = self._variables.get(node) or self._of_variable(node)
            self.overflows |= overflows
            return size
        if type(node) is ir.Binary:
            left, right = self.of(node.left), self.of(node.right)
            if node.op is Op.MUL:
                size = left * right
            else:
                size = right if node.op in ir.REMAINDERS else left + right
            self.overflows |= size >= 2**31 and node.dtype.is_index and _exceeds(size, node.dtype)
            return min(size, 2**64)
        below = [self.of(child) for child in trees.children(node)]
        if type(node) is ir.Ramp:
            size = below[0] + below[1] * node.dtype.lanes
            self.overflows |= _exceeds(size, node.dtype)
            return size
        if type(node) is ir.Cast and node.dtype.is_index:
            self.overflows |= _exceeds(below[0], node.dtype)
        return 1 if type(node) is ir.Load else max(below, default=0)

    def _of_variable(self, var: ir.Var) -> tuple[int, bool]:
        outer, self.overflows = self.overflows, False
        site, value = self.kernel.survey.binders.get(var, (None, None))
        if value is not None:
            size = self.of(value)
        elif site is not None and isinstance(site.stmt, ir.For):
            size = max(self.of(site.stmt.start), self.of(site.stmt.stop))
        else:
            size = self.kernel.settings.sizes.get(var.name, 1)
        self._variables[var], self.overflows = (size, self.overflows), outer
        return self._variables[var]


def _exceeds(size: int, dtype: ir.DType) -> bool:
    return size >= 1 << (dtype.bits - 1)


def _check(kernel: Kernel, index: Index) -> Finding | None:
    conditions = witnesses.conditions_around(index.site, index.expr)
    if conditions is None:
        return None
    lane, lanes = ir.Var("lane", ir.INT32), index.expr.dtype.lanes
    whole = lane_of(kernel.expand(index.expr), lane)
    if any(isinstance(node, ir.Select) for node in trees.walk(whole)):
        return None
    steps: list[tuple[ir.Expr, ir.DType]] = [
        (step, step.dtype) for step in trees.find(ir.Binary, whole) if step.dtype.is_index
    ]
    # A cast inside an index may wrap on purpose, as in a hash. One around all of it does not.
    if isinstance(whole, ir.Cast) and whole.value.dtype.is_index and whole.dtype.kind == "int":
        steps.insert(0, (whole.value, whole.dtype))
    faults = []
    for step, dtype in steps:
        (least, most), (low, high) = dtype.limits, index.facts.bounds(step)
        if low < least or most < high:
            outside = build.any_of([build.lt(step, least), build.lt(most, step)])
            if point := witnesses.first_fault(kernel, index.site, conditions, outside, lane, lanes):
                faults.append((tuple(point.values()), step, dtype, point))
    if not faults:
        return None
    _, step, dtype, point = min(reversed(faults), key=lambda fault: fault[0])
    value = witnesses.value_at(kernel, index.site, step, point)
    caveat = witnesses.caveat(kernel, index.site)
    return Finding(
        index.expr.span or index.site.stmt.span,
        f"`{kernel.show(step)}` is {value:,}{witnesses.spelled(point, lanes)}, "
        f"which does not fit {dtype}{caveat}",
        help="give the shapes as `T.int64`, so that loops and indexes are 64-bit too",
        severity=Severity.NOTE if caveat else Severity.ERROR,
    )
