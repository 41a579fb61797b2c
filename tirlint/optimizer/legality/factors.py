"""The product of the factors, in the form in which a tile takes them, is the lifted term."""

from __future__ import annotations

from tirlint import ir
from tirlint.ir import Expr, Op, build, trees
from tirlint.optimizer.computation import Axes, Computation
from tirlint.optimizer.legality.values import GuardedBox, ranges_of, require, unproved
from tirlint.optimizer.legality.writes import dot_of, half_of
from tirlint.optimizer.products import INT16, QUAD, UINT8, UINT32, Product, byte_kinds

_CLAIM = "the packed factors give each term"


def term_of(product: Product, left: Expr, right: Expr) -> Expr:
    """What one lane adds in one step."""
    dtype = product.sums.element
    if product.is_dot:
        return dot_of(right, left, dtype)
    if product.method == "doubled":
        left = half_of(left, dtype)
    return ir.Binary(Op.MUL, left, right, dtype)


def prove_factors(computation: Computation, product: Product, depth: Axes) -> None:
    region = GuardedBox(ranges_of(computation.spatial + depth))
    match computation.term():
        case Op.ADD, ir.Binary(Op.MUL, first, second):
            orders = ((first, second), (second, first))
            forms = (_forms(computation, product, depth, *order) for order in orders)
            given = product.left, product.right
            require(any(all(map(region.equal, form, given)) for form in forms), _CLAIM)
        case _:
            raise unproved(_CLAIM)


def _forms(
    computation: Computation, product: Product, depth: Axes, left: Expr, right: Expr
) -> tuple[Expr, Expr]:
    """The low bits of an integer sum of products depend only on the low bits of the factors."""
    dtype, sums = computation.total.dtype, product.sums.element
    if product.is_dot:
        kinds = byte_kinds(left, dtype.bits) & byte_kinds(right, dtype.bits)
        require(dtype.is_integer and dtype.bits <= sums.bits and sums.kind in kinds, _CLAIM)
        return _word(left, computation.reduced, depth), _word(right, computation.reduced, depth)
    require(depth == computation.reduced, _CLAIM)
    if product.method == "doubled":
        require(dtype.is_integer and dtype.bits <= 16 and sums == INT16, _CLAIM)
        low = build.cast(build.cast(left, ir.DType("uint", dtype.bits)), UINT32)
        return build.mul(low, 1 << 16 | 1), build.cast(right, INT16)
    require(sums == dtype, _CLAIM)
    return left, right


def _word(factor: Expr, reduced: Axes, depth: Axes) -> Expr:
    """Four steps of one axis as the bytes of a word, with zeros past the end."""
    changed = [(old, new) for old, new in zip(reduced, depth, strict=True) if old is not new]
    require(len(changed) == 1, _CLAIM)
    ((axis, quads),) = changed
    require(quads.extent * QUAD >= axis.extent, _CLAIM)

    def byte(at: int) -> Expr:
        step = build.add(build.mul(quads.var, QUAD), at)
        low = build.cast(build.cast(trees.substitute(factor, {axis.var: step}), UINT8), UINT32)
        return build.select(build.lt(step, axis.extent), low, build.const(0, UINT32))

    word = byte(0)
    for at in range(1, QUAD):
        word = build.binary(Op.BITOR, word, build.binary(Op.SHL, byte(at), 8 * at))
    return word
