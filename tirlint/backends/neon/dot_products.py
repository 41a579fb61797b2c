"""Sums of four neighbouring byte products become the `sdot` and `udot` calls that TVM writes.

    for k in range(4):
        C[j:j + 4] += int32(A[i + k]) * int32(B[T.Ramp(b + k, 4, 4)])

Integer sums wrap, so their order is free.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tirlint import ir
from tirlint.arith import Facts
from tirlint.backends.lowering.lanes import as_ramp, contiguous, joined, piece
from tirlint.backends.neon.shapes import narrow_factors
from tirlint.ir import Op, build, trees
from tirlint.ir.expressions import unbroadcast
from tirlint.ir.loops import is_sequential

_TERMS = 4
_LANES = 4


def with_dot_products(body: ir.Body, facts: Facts) -> ir.Body:
    def change(node: ir.Node) -> trees.Replacement:
        match node:
            case ir.For(
                start=ir.Const(0), stop=ir.Const(int(n)), body=(ir.Store() as store,), step=None
            ):
                if n % _TERMS == 0 and is_sequential(node):
                    return _from_loop(node, n // _TERMS, store, facts) or node
            case ir.Call("vector_reduce_add", (terms,), dtype):
                if terms.dtype.lanes == _TERMS * dtype.lanes and (
                    factors := narrow_factors(terms, 8)
                ):
                    return _dot_product(build.const(0, dtype), *factors) or node
        return node

    return trees.transform(body, change)


def _dot_product(total: ir.Expr, left: ir.Expr, right: ir.Expr) -> ir.Expr | None:
    dtype, kind = total.dtype, left.dtype.kind
    if dtype.bits != 32 or dtype.lanes % _LANES:
        return None
    name = ir.Text(f"llvm.aarch64.neon.{'sdot' if kind == 'int' else 'udot'}")
    word, parts = ir.DType(kind, 32, _LANES), []
    for first in range(0, dtype.lanes, _LANES):
        factors = (piece(x, first * _TERMS, _LANES * _TERMS) for x in (left, right))
        arguments = name, build.cast(piece(total, first, _LANES), word), *factors
        call = ir.Call("call_llvm_pure_intrin", arguments, word)
        parts.append(build.cast(call, dtype.with_lanes(_LANES)))
    return joined(parts)


def _from_loop(loop: ir.For, groups: int, store: ir.Store, facts: Facts) -> ir.For | None:
    match store.value:
        case ir.Binary(Op.ADD, ir.Load(store.buffer, (index,), mask=None) as total, product):
            factors = narrow_factors(product, 8)
        case _:
            return None
    if not factors or contiguous(store) is None or not trees.same(index, store.indices[0]):
        return None
    read = {access.buffer.storage for access in trees.accesses(product, index)}
    if trees.mentions(index, [loop.var]) or store.buffer.storage in read:
        return None
    left, right = map(partial(_four_iterations, loop.var, facts), factors)
    value = left and right and _dot_product(total, left, right)
    if value is None:
        return None
    stop = build.const(groups, loop.stop.dtype)
    return replace(loop, stop=stop, body=(replace(store, value=value),))


def _four_iterations(var: ir.Var, facts: Facts, factor: ir.Expr) -> ir.Expr | None:
    """The bytes that each lane of `factor` takes from iteration `4 * var` on, side by side."""
    lanes = factor.dtype.lanes
    load = unbroadcast(factor)
    if not isinstance(load, ir.Load) or load.mask is not None:
        return None
    (first,) = load.indices
    if load is factor:
        ramp = as_ramp(first)
        if ramp is None or build.int_value(ramp.stride) != _TERMS:
            return None
        first = ramp.base
    if facts.linear(first).stride(var) != 1:
        return None
    first = trees.substitute(first, {var: build.mul(var, _TERMS)})
    loaded = build.load(load.buffer, [build.ramp(first, 1, _TERMS * load.dtype.lanes)])
    if load is factor:
        return loaded
    words = build.broadcast(build.reinterpret(loaded, ir.DType(load.dtype.kind, 32)), lanes)
    return build.reinterpret(words, load.dtype.with_lanes(_TERMS * lanes))
