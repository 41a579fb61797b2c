"""A wrapping sum of narrow products, in the lanes that the processor multiplies best."""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.ir import Expr, Op, build
from tirlint.optimizer import staging
from tirlint.optimizer.graph import is_product
from tirlint.optimizer.stages import Stage, running_total
from tirlint.targets import Target

QUAD = 4
"""How many products of bytes one lane of a dot-product instruction adds up."""

_BYTES = {"int": range(-128, 128), "uint": range(256)}


def in_best_lanes(stage: Stage, target: Target) -> Stage:
    """The same stage. If it sums products of integers, it does so from zero and perhaps wider."""
    match stage.term():
        case Op.ADD, ir.Binary(Op.MUL, left, right, dtype) if dtype.is_integer and stage.reduced:
            kinds = _byte_kinds(left, dtype.bits) & _byte_kinds(right, dtype.bits)
            is_static = all(axis.is_static for axis in stage.reduced)
            if (
                target.dot_product
                and dtype.bits <= 32
                and kinds
                and is_static
                and is_product(stage)
            ):
                return _in_quads(_summed_as(stage, left, right, ir.DType(min(kinds), 32), 8))
            # x86 multiplies no bytes. The low byte of a 16-bit sum is the 8-bit sum.
            wide = ir.DType("int", 16) if dtype.bits == 8 and not target.is_arm else dtype
            return _summed_as(stage, left, right, wide, wide.bits)
    return stage


def suits_dot_products(stage: Stage, target: Target) -> bool:
    """Whether one instruction can take four steps of its last reduced axis."""
    match stage.term():
        case Op.ADD, ir.Binary(Op.MUL, ir.Cast(left), ir.Cast(right), dtype) if target.dot_product:
            are_bytes = dtype.is_integer and left.dtype == right.dtype == dtype._replace(bits=8)
            return are_bytes and dtype.bits == 32 and stage.reduced[-1].least % QUAD == 0
    return False


def _summed_as(stage: Stage, left: Expr, right: Expr, dtype: ir.DType, factor_bits: int) -> Stage:
    """The start is taken in at the end, so that spare columns need none."""
    total, narrow = running_total(dtype), dtype._replace(bits=factor_bits)
    factors = (build.cast(_converted(factor, narrow), dtype) for factor in (left, right))
    step = ir.Binary(Op.ADD, total, ir.Binary(Op.MUL, next(factors), next(factors), dtype), dtype)
    result = stage.given(stage.result, build.add(stage.start, build.cast(total, stage.total.dtype)))
    return replace(stage, total=total, start=build.const(0, dtype), step=step, result=result)


def _converted(factor: Expr, dtype: ir.DType) -> Expr:
    if type(factor) is ir.Cast and factor.value.dtype == dtype:
        return factor.value
    return build.cast(factor, dtype)


def _in_quads(stage: Stage) -> Stage:
    """Wrapping sums may be regrouped, so four steps of one axis come last. Its tail is zeros."""
    axis = min(stage.reduced, key=lambda x: (-x.size % QUAD / x.size, -x.size))
    stage, _, quad = staging.split(stage, axis, QUAD)
    _, term = stage.required_term()
    assert isinstance(term, ir.Binary)
    octets = [factor.value for factor in (term.left, term.right) if type(factor) is ir.Cast]
    padded = {x: build.select(build.all_of(stage.when), x, build.const(0, x.dtype)) for x in octets}
    reduced = (*(x for x in stage.reduced if x is not quad), quad)
    return replace(stage.substituted(padded), reduced=reduced, when=())


def _byte_kinds(factor: Expr, bits: int) -> set[str]:
    """The kinds of byte that hold the factor's value, as far as its low `bits` go."""
    match factor:
        case _ if bits == 8:
            return {"int", "uint"}
        case ir.Cast(value) if value.dtype.is_integer and value.dtype.bits == 8:
            return {value.dtype.kind}
        case ir.Const(value):
            return {kind for kind in _BYTES if int(value) in _BYTES[kind]}
        case ir.Select(_, then, otherwise):
            return _byte_kinds(then, bits) & _byte_kinds(otherwise, bits)
    return set()
