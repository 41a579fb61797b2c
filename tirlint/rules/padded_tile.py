from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tirlint import ir
from tirlint.analysis.cost.counts import Count, executions, total
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.expressions import is_literal_zero
from tirlint.rules.registry import Finding, Picture, Severity, rule
from tirlint.transform.declined import Declined

NOTE_FROM, WARNING_FROM = 0.25, 0.5
"""The share of a tile that is padding."""


@rule("TIR403", "padded-tile")
def padded_tile(kernel: Kernel) -> Iterator[Finding]:
    """A tile is filled out with zeros until much of the arithmetic is on padding.

    `pad_einsum` rounds each axis up to the tile, and dlight uses one tile for every shape. A
    convolution with 6 filters in a tile of 64 does ten times the multiply-adds that it needs.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((6, 32)), X: T.Buffer((32,)), Y: T.Buffer((64,))):
        tile = T.alloc_local((64, 32))
        for i, k in T.grid(64, 32):
            tile[i, k] = T.if_then_else(i < 6, A[i, k], T.float32(0.0))
        for i, k in T.grid(64, 32):
            Y[i] = Y[i] + tile[i, k] * X[k]
    ```

    ## In the schedule

    Choose a smaller tile along the padded axis before `pad_einsum`.

    ## In TileLang

    Choose a smaller block size along the padded axis.

    ## Limits

    A note from a quarter, and a warning from a half. A convolution's own border, which has a
    lower bound too, is not counted. A symbolic axis needs `--size`.
    """
    padded = []
    for storage in kernel.storages:
        stores = kernel.stores(storage)
        if storage.origin is ir.Origin.ALLOCATED and any(_edge_tests(kernel, s) for s in stores):
            cells = total(executions(kernel, store.site) * store.lanes for store in stores)
            if not cells.value:
                continue
            real = total(_real_cells(kernel, store) for store in stores)
            known = real.value is not None and real.exact
            if known and 1 - real.estimate / cells.estimate >= NOTE_FROM:
                padded.append((real.estimate / cells.estimate, storage))
    for useful, storage in sorted(padded, key=lambda entry: entry[0]):
        if products := _products(kernel, storage):
            yield _finding(kernel, storage, useful, products)
            break  # The other operand's padding has the same cause.


def _edge_tests(kernel: Kernel, store: Access) -> list[Expr]:
    """The upper bounds under which data is stored rather than zero, if no lower bound matches."""
    value = store.value
    if not (isinstance(value, ir.Select) and is_literal_zero(value.otherwise)):
        return []
    parts = [p for p in build.conjuncts(kernel.expand(value.condition)) if isinstance(p, ir.Binary)]
    upper = [p for p in parts if p.op is Op.LT and not isinstance(p.left, ir.Const)]
    lower = [trees.variables(p).keys() for p in parts if p not in upper]

    def is_border(test: ir.Binary) -> bool:
        return any(trees.variables(test.left).keys() <= used for used in lower)

    return [test for test in upper if test.dtype == ir.BOOL and not is_border(test)]


def _real_cells(kernel: Kernel, store: Access) -> Count:
    cells = executions(kernel, store.site, _edge_tests(kernel, store))
    return cells * (0 if is_literal_zero(store.value) else store.lanes)


def _products(kernel: Kernel, storage: ir.Buffer, copied: bool = False) -> float:
    """The multiplies that take a factor from the storage, or from a copy of it."""
    number, copies = 0.0, set()
    for site in dict.fromkeys(load.site for load in kernel.loads(storage)):
        if isinstance(site.stmt, ir.Store) and isinstance(site.stmt.value, ir.Load):
            copies.add(site.stmt.buffer.storage)
        elif isinstance(site.stmt, ir.Store):
            products = (n for n in trees.find(ir.Binary, site.stmt.value) if n.op is Op.MUL)
            if any(any(trees.find(ir.Load, product)) for product in products):
                number += executions(kernel, site).estimate * site.stmt.value.dtype.lanes
    return number + (0 if copied else sum(_products(kernel, copy, True) for copy in copies))


def _finding(kernel: Kernel, storage: ir.Buffer, useful: float, products: float) -> Finding:
    store = next(store for store in kernel.stores(storage) if _edge_tests(kernel, store))
    assert isinstance(store.value, ir.Select)
    return Finding(
        store.value.condition.span or store.node.span,
        f"{1 - useful:.0%} of `{storage.name}` is padding, and so are "
        f"{round(products * (1 - useful)):,} of the {round(products):,} products that use it",
        "choose a smaller tile along the padded axis before `pad_einsum`",
        Severity.WARNING if 1 - useful >= WARNING_FROM else Severity.NOTE,
        waste=products * (1 - useful),
        fix=Declined("it takes another tile size"),
        picture=partial(_picture, useful),
    )


def _picture(useful: float) -> Picture:
    width = 64
    row = ("#" * max(round(useful * width), 1)).ljust(width, ".")
    return Picture("The tile, to scale", (row,) * 4, (("#", "data"), (".", "padding")))
