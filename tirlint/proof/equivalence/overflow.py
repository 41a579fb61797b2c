"""The sizes up to which no index, extent or guard overflows, so that isl's integers are theirs.

With a symbolic size nearly any index overflows at last: `n + 7` does. So NEW must be safe at nearly
all the sizes at which OLD is, and the proof says where that ends.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from math import prod

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.signature import signature
from tirlint.analysis.survey import size_symbols
from tirlint.arith import Facts
from tirlint.arith.intervals import Box, interval
from tirlint.ir import Expr, build, trees
from tirlint.ir.evaluate import MAY_TRAP
from tirlint.ir.expressions import between, divisions, is_arithmetic, operands, own_expressions
from tirlint.proof.equivalence.memory import depends_on_data
from tirlint.transform.declined import Declined, require

_MOST_ELEMENTS = 2**48
_SMALL = 128
"""The other sizes, while one is at its largest. A tile or two, so that padding adds little."""


def overflow_limit(old: Kernel, new: Kernel, unfused: Collection[Kernel]) -> dict[ir.Var, int]:
    """For each symbol that needs one, its limit while the others are small. Raises `Declined`."""
    indexes = {kernel: _risky(kernel, kernel in unfused) for kernel in (old, new)}
    if not any(indexes.values()):
        return {}
    takes = (var for kernel in (old, new) for var in signature(kernel.function).symbols)
    symbols = [var for var in dict.fromkeys(takes) if var.dtype.is_integer]
    limits: dict[ir.Var, int] = {}
    groups = [[symbol] for symbol in symbols] + [symbols] * (len(symbols) != 1)
    for large in groups:
        limit = _largest(old, [expr for expr, _ in indexes[old]], symbols, large) * 7 // 8
        require(not large or limit >= _SMALL, "an index of OLD may overflow even at small sizes")
        box = _box(old, symbols, large, limit)
        for name, kernel in (("OLD", old), ("NEW", new)):
            _require_safe(name, kernel, indexes[kernel], box)
        limits |= {large[0]: limit} if len(large) == 1 else {}
    return limits


def _risky(kernel: Kernel, is_unfused: bool) -> list[tuple[Expr, Facts]]:
    """What must not wrap, and may for all that the loops' ranges tell."""
    found, box = [], kernel.ranges(_box(kernel, size_symbols(kernel.function), [], None))
    for root, facts in _indexes(kernel, is_unfused):
        stack = [kernel.expand(root)]
        while stack:
            if depends_on_data(kernel, expr := stack.pop()):
                stack += operands(expr)
            elif not _fits(expr, box):
                found.append((expr, facts))
    return found


def _indexes(kernel: Kernel, is_unfused: bool) -> Iterator[tuple[Expr, Facts]]:
    for access in kernel.accesses:
        yield from ((x, access.facts) for x in (*access.node.indices, access.node.mask) if x)
    for site in kernel.sites:
        if isinstance(site.stmt, ir.For | ir.If | ir.Assert):
            yield from ((expr, site.facts) for expr in own_expressions(site.stmt))
        elif isinstance(site.stmt, ir.Block) and site.stmt.where:
            yield site.stmt.where, site.facts
        elif isinstance(site.stmt, ir.Declare):
            yield from ((extent, site.facts) for extent in site.stmt.buffer.shape or ())
        for select in trees.find(ir.Select, *own_expressions(site.stmt)):
            yield select.condition, site.facts
        if is_unfused:  # Its divisions by sizes were simplified, wherever they stand.
            yield from (
                (x, site.facts) for x in divisions_by_variables(*own_expressions(site.stmt))
            )


def divisions_by_variables(*roots: ir.Node) -> list[ir.Binary]:
    return [
        node for node in divisions(*roots) if is_arithmetic(node) and trees.variables(node.right)
    ]


def _fits(expr: Expr, box: Box) -> bool:
    for node in trees.walk(expr):
        if isinstance(node, ir.Binary | ir.Ramp) and node.dtype.is_index:
            if not node.dtype.holds(*interval(node, box)):
                return False
            if type(node) is ir.Binary and node.op in MAY_TRAP:
                low, high = interval(node.right, box)
                if low <= 0 <= high:
                    return False
    return True


def _box(old: Kernel, symbols: Sequence[ir.Var], large: Sequence[ir.Var], limit: int | None) -> Box:
    sizes, box = size_symbols(old.function), {}
    for symbol in symbols:
        low, high = symbol.dtype.limits
        most = (
            high if limit is None else min(limit if symbol in large else min(limit, _SMALL), high)
        )
        box[symbol] = 0 if symbol in sizes else max(low, -most), most
    return box


def _largest(old: Kernel, indexes: list[Expr], symbols: list[ir.Var], large: list[ir.Var]) -> int:
    """At which OLD's indexes fit, and the elements of each of its buffers can be counted."""
    most = min(
        [_MOST_ELEMENTS, *(symbol.dtype.limits[1] for symbol in symbols if symbol.dtype.is_index)]
    )
    shapes = [
        x.shape for x in (*old.storages, *old.function.params) if type(x) is ir.Buffer and x.shape
    ]

    def overflowing(limit: int) -> int:
        box = old.ranges(_box(old, symbols, large, limit))
        counts = (prod(max(interval(extent, box)[1], 0) for extent in shape) for shape in shapes)
        return sum(count > most for count in counts) + sum(not _fits(x, box) for x in indexes)

    always = overflowing(1)  # Intervals cannot judge these at any size.
    return bisect_left(range(1, most + 1), True, key=lambda limit: overflowing(limit) > always)


def _require_safe(name: str, kernel: Kernel, indexes: list[tuple[Expr, Facts]], box: Box) -> None:
    ranges = kernel.ranges(box)
    bounded = [
        x
        for var, (low, high) in box.items()
        for x in between(var, low, build.const(high + 1, ir.INT64))
    ]
    for expr, facts in indexes:
        if not (
            _fits(expr, ranges) or _always_fits(expr, facts.assuming(build.all_of(bounded)), box)
        ):
            raise Declined(f"`{kernel.show(expr)}` in {name} may overflow or divide by zero")


def _always_fits(expr: Expr, facts: Facts, box: Box) -> bool:
    """A size may divide, since at 0 nothing runs. That shows when the cases are taken apart."""
    if facts.fits(expr).proved:
        return True
    sizes = [var for var, (low, _) in box.items() if low == 0]
    cases = [build.all_of(build.le(1, x) for x in sizes), *(build.eq(x, 0) for x in sizes)]
    return bool(sizes) and all(facts.assuming(case).fits(expr).proved for case in cases)
