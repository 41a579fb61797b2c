"""Quantized weights: integers that a float value is made from, perhaps several to a word."""

from __future__ import annotations

from tirlint import ir
from tirlint.ir import Expr, Op, trees
from tirlint.optimizer import indexes
from tirlint.optimizer.stages import Axes, Stage, used_by, volume

MAX_FIELDS = 32


def word_in(value: Expr, axes: Axes) -> ir.Load | None:
    """The largest integer operand of a float. Any other holds zero points or indexes."""
    subscripts = (index for load in trees.find(ir.Load, value) for index in load.indices)
    addresses = set(trees.find(ir.Load, *subscripts))
    words = (x for x in trees.find(ir.Load, value) if x.dtype.is_integer and x not in addresses)
    largest = max(words, key=lambda word: volume(used_by(word, axes)), default=None)
    return largest if value.dtype.is_float else None


def fields_in(value: Expr, axes: Axes) -> Axes:
    """The axes that choose some bits of one word, by a shift or by a select."""
    if not (word := word_in(value, axes)):
        return ()
    shifts = (x.right for x in trees.find(ir.Binary, value) if x.op in (Op.SHR, Op.SHL))
    tests = (x.condition for x in trees.find(ir.Select, value) if indexes.is_index(x.condition))
    choosing = trees.variables(*shifts, *tests).keys() - trees.variables(word).keys()
    fields = tuple(axis for axis in axes if axis.var in choosing and axis.is_static)
    return fields if volume(fields) <= MAX_FIELDS else ()


def weights_of(stage: Stage) -> Expr | None:
    """The quantized factor of a sum of products, if the other is shared among its columns."""
    match stage.term():
        case Op.ADD, ir.Binary(Op.MUL, left, right) if stage.reduced:
            for weights, other in ((right, left), (left, right)):
                if word := word_in(weights, stage.axes):
                    columns = set(used_by(word, stage.spatial)) - set(used_by(other, stage.spatial))
                    if columns and used_by(word, stage.reduced):
                        return weights
    return None
