"""The value that a function returns, as one more result to compare."""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.ir import build, trees


def with_returns_stored(old: ir.Function, new: ir.Function) -> tuple[ir.Function, ir.Function]:
    """Only if both return numbers: lowering gives a function a status that its source has not."""
    before, after = _returned(old), _returned(new)
    constants = {build.int_value(value) for value in (*before, *after)}
    if not (before and after) or (len(constants) == 1 and None not in constants):
        return old, new
    return _storing(old, before[0].dtype), _storing(new, after[0].dtype)


def _returned(function: ir.Function) -> list[ir.Expr]:
    values = (jump.value for jump in trees.find(ir.Jump, function))
    return [value for value in values if value is not None and value.dtype != ir.HANDLE]


def _storing(function: ir.Function, dtype: ir.DType) -> ir.Function:
    result = ir.Buffer("return_value", dtype, (build.const(1),), ir.Origin.ALLOCATED)

    def store(node: ir.Node) -> trees.Replacement:
        if type(node) is not ir.Jump or node.value is None:
            return node
        stored = ir.Store(result, (build.const(0),), build.cast(node.value, dtype), span=node.span)
        return stored, replace(node, value=None)

    function = trees.transform(function, store)
    return replace(function, body=(ir.Declare(result), *function.body))
