"""A sum of products as a matrix product, in the lanes that suit the processor.

An axis that only the left factor uses numbers rows, one that only the right factor uses numbers
columns, and one that both use is a batch. Vectors run along the columns.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf
from typing import Literal

from tirlint import ir
from tirlint.ir import Expr, Op, build, trees
from tirlint.optimizer import indexes
from tirlint.optimizer.computation import Axes, Axis, Computation, facts_of
from tirlint.targets import Target

INT16, UINT8, UINT32 = ir.DType("int", 16), ir.DType("uint", 8), ir.DType("uint", 32)
QUAD = 4
"""How many products of bytes one lane of a dot-product instruction adds up."""


@dataclass(frozen=True, slots=True)
class Product:
    """`left` and `right` are the factors in the form that `multiply_add` takes."""

    computation: Computation
    batch: Axes
    rows: Axes
    columns: Axes
    depth: Axes  # The reduced axes, as they are walked.
    left: Expr
    right: Expr
    sums: ir.DType  # The accumulator: a vector.
    method: Literal["plain", "doubled", "sdot", "udot"] = "plain"
    grouped: Axis | None = None  # The reduced axis that is walked four values at a time.

    @property
    def is_dot(self) -> bool:
        return self.grouped is not None

    @property
    def row_multiple(self) -> int:
        """A dot product takes its left factor from a lane, so one load serves several rows."""
        return self.sums.lanes if self.is_dot else 1

    @property
    def rows_side_by_side(self) -> bool:
        """How to pack the left factor: as a dot product needs it, or else as its source lies."""

        def furthest(axes: Axes) -> float:
            cells = [load.indices[0] for load in trees.find(ir.Load, self.left)]
            strides = (indexes.stride(cell, axis.var) for cell in cells for axis in axes)
            return max((inf if stride is None else abs(stride) for stride in strides), default=0)

        return self.is_dot or furthest(self.rows) < furthest(self.depth)

    def spread(self, left: Expr) -> Expr:
        """One value of the left factor in every lane."""
        vector = build.broadcast(left, self.sums.bytes // left.dtype.bytes)
        return _reinterpreted(vector, self.sums)

    def multiply_add(self, total: Expr, left: Expr, right: Expr) -> Expr:
        if not self.is_dot:
            return ir.Binary(Op.ADD, total, ir.Binary(Op.MUL, left, right, self.sums), self.sums)
        name = ir.Text(f"llvm.aarch64.neon.{self.method}")
        octets = ir.DType("int" if self.method == "sdot" else "uint", 8, self.sums.bytes)
        operands = [_reinterpreted(factor, octets) for factor in (right, left)]
        return ir.Call("call_llvm_pure_intrin", (name, total, *operands), self.sums)


def _reinterpreted(value: Expr, dtype: ir.DType) -> Expr:
    return value if value.dtype == dtype else ir.Call("reinterpret", (value,), dtype)


def products(computation: Computation, target: Target) -> Iterator[Product]:
    """The ways to see the computation as a matrix product: none, or one with each factor right."""
    op, term = computation.term() or (None, None)
    if op is not Op.ADD or not isinstance(term, ir.Binary) or term.op is not Op.MUL:
        return
    by_output = sorted(
        computation.spatial, key=lambda a: -abs(indexes.known_stride(computation.cell, a.var))
    )
    for left, right in ((term.left, term.right), (term.right, term.left)):
        in_left, in_right = trees.variables(left), trees.variables(right)
        rows = tuple(a for a in by_output if a.var not in in_right)
        columns = tuple(a for a in by_output if a.var in in_right and a.var not in in_left)
        batch = tuple(a for a in by_output if a not in rows + columns)
        if rows and columns and computation.reduced:
            sums = term.dtype.with_lanes(target.vector_bytes // term.dtype.bytes)
            plain = Product(
                computation, batch, rows, columns, computation.reduced, left, right, sums
            )
            yield _as_dots(plain, target) or _as_halfwords(plain, target) or plain


def _as_halfwords(product: Product, target: Target) -> Product | None:
    """x86 multiplies no bytes. The low byte of a 16-bit sum is the 8-bit sum."""
    if target.is_arm or product.sums.bits > 16:
        return None
    # Spreading 32 bits takes only a load, where 16 take a shuffle too: so store each twice.
    unsigned = build.cast(product.left, ir.DType("uint", product.sums.bits))
    doubled = build.mul(build.cast(unsigned, UINT32), 0x10001)
    sums = INT16.with_lanes(target.vector_bytes // 2)
    right = build.cast(product.right, INT16)
    return replace(product, left=doubled, right=right, sums=sums, method="doubled")


def byte_kinds(factor: Expr, bits: int) -> set[str]:
    """The kinds of byte that hold the factor's value, as far as its low `bits` go."""
    match factor:
        case _ if bits == 8:
            return {"int", "uint"}
        case ir.Cast(value) if value.dtype.is_integer and value.dtype.bits == 8:
            return {value.dtype.kind}
        case ir.Const(value):
            return {kind for kind in ("int", "uint") if int(value) in _BYTES[kind]}
        case ir.Select(_, then, otherwise):
            return byte_kinds(then, bits) & byte_kinds(otherwise, bits)
    return set()


_BYTES = {"int": range(-128, 128), "uint": range(256)}


def _as_dots(product: Product, target: Target) -> Product | None:
    """Wrapping sums may be regrouped, so four steps of one axis become one step on words."""
    bits = product.sums.bits
    if not (target.dot_product and product.sums.is_integer and bits <= 32):
        return None
    if not (kinds := byte_kinds(product.left, bits) & byte_kinds(product.right, bits)):
        return None
    axis = min(product.depth, key=lambda a: (-a.extent % QUAD / a.extent, -a.extent))
    quads = axis.resized(-(-axis.extent // QUAD), "_quad")
    depth = tuple(quads if a is axis else a for a in product.depth)
    facts = facts_of(product.computation.spatial + depth)
    kind = min(kinds)

    def packed(factor: Expr) -> Expr:
        result = build.const(0, UINT32)
        for at in range(QUAD):
            step = build.add(build.mul(quads.var, QUAD), at)
            octet = build.cast(
                build.cast(trees.substitute(factor, {axis.var: step}), UINT8), UINT32
            )
            octet = build.select(build.lt(step, axis.extent), octet, build.const(0, UINT32))
            result = (
                build.binary(Op.BITOR, result, build.binary(Op.SHL, octet, 8 * at)) if at else octet
            )
        return indexes.simplified(result, facts)

    return replace(
        product,
        depth=depth,
        left=packed(product.left),
        right=packed(product.right),
        sums=ir.DType(kind, 32, target.vector_bytes // 4),
        method="sdot" if kind == "int" else "udot",
        grouped=axis,
    )
