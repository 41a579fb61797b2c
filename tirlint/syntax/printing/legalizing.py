"""Restates a function of any dialect in the forms that today's TVM has, with the same meaning."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import product

from tirlint import ir
from tirlint.ir import Op, build, calls, trees
from tirlint.ir.expressions import unbroadcast
from tirlint.ir.intrinsics import capacity
from tirlint.ir.loops import extent_of
from tirlint.syntax.printing.names import Bindings, identifier, renamed, unused, with_safe_names
from tirlint.syntax.printing.statements import states_a_reducer
from tirlint.syntax.printing.style import Unprintable
from tirlint.syntax.quirks import is_miscompiled

_RESERVED = frozenset({"T", "I", "range", "Module"})


def legalized(function: ir.Function) -> ir.Function:
    """What the function takes from outside, and does not declare, follows its parameters."""
    for unread in trees.find(ir.Unread, function):
        first_line = unread.text.strip().partition("\n")[0][:60]
        raise Unprintable(f"`{first_line}` in `{function.name}` was not read: {unread.reason}")
    for ambiguity in function.ambiguities:
        raise Unprintable(f"`{ambiguity.name}` names two things at once in `{function.name}`")
    function = _DeclaredViews(trees.transform(function, _restated)).declared()
    reduces = any(call.name == "tvm_thread_allreduce" for call in trees.find(ir.Call, function))
    if reduces and not any(map(states_a_reducer, trees.walk(function))):
        raise Unprintable(f"the text does not give the reducer of `{function.name}` as TVMScript")
    outside = [
        thing
        for thing in Bindings(function).free
        if thing not in function.params and (isinstance(thing, ir.Var) or thing.base is None)
    ]
    buffers = [thing for thing in outside if type(thing) is ir.Buffer]
    sized = {
        size
        for thing in (*function.params, *buffers)
        if type(thing) is ir.Buffer
        for size in trees.layout(thing)
    }
    symbols = [thing for thing in outside if type(thing) is ir.Var and thing not in sized]
    return _with_legal_names(replace(function, params=(*function.params, *buffers, *symbols)))


def _with_legal_names(function: ir.Function) -> ir.Function:
    bindings, taken = Bindings(function), set(_RESERVED)
    names = {thing: identifier(thing.name) for thing in bindings.bound}
    names |= {thing: unused(identifier(thing.name), taken) for thing in bindings.free}
    function = renamed(function, {thing: new for thing, new in names.items() if new != thing.name})
    return with_safe_names(function, ir.Function("", (), ()), set(_RESERVED), python=True)


def _restated(node: ir.Node) -> trees.Replacement:
    match node:
        case ir.Scope(operands=(ir.Text(reducer), *_)) if states_a_reducer(node):
            return replace(
                node, operands=(ir.Text(re.sub(r"^[\w.]+\(", "T.comm_reducer(", reducer)),)
            )
        case ir.Scope(body=body):
            return body
        case ir.Evaluate(ir.Call(name)) if name in calls.HINTS and name != "assume":
            return ()
        case ir.Evaluate(ir.Const()):
            return ()
        case ir.Binary(Op.EUCLIDDIV | Op.EUCLIDMOD):
            return _floored(node)
        case ir.Call("round_away", (value,)):
            return _rounded_away(value)
        case ir.Call("floormod", (a, b), dtype):  # Of floats, which TVM's `%` refuses.
            whole = ir.Call("floor", (ir.Binary(Op.DIV, a, b, dtype),), dtype)
            return ir.Binary(Op.SUB, a, ir.Binary(Op.MUL, b, whole, dtype), dtype)
        case ir.For(kind=ir.LoopKind.THREAD, thread=""):
            raise Unprintable(f"the text does not say which thread `{node.var.name}` is bound to")
        case ir.For(step=None) if is_miscompiled(node) or (
            node.launched and build.int_value(node.start) != 0
        ):
            counter = replace(node.var)
            body = (ir.Let(node.var, build.add(node.start, counter)), *node.body)
            zero, extent = build.const(0, counter.dtype), extent_of(node)
            return replace(node, var=counter, start=zero, stop=extent, body=body)
        case ir.Declare(buffer, contents=contents) if contents is not None:
            return ir.Declare(buffer), *_filled(buffer, contents)
        case ir.Declare(condition=condition) if condition is not None:
            return replace(node, condition=None)  # Memory that nothing uses does no harm.
        case ir.Assert(condition, message) if not message.startswith(('"', "'", "(")):
            return ir.Assert(condition, '"assertion failed"')
    return node


def _floored(node: ir.Binary) -> ir.Expr:
    """Euclidean division is floor division by |b|, with b's sign; by 0 it gives 0."""
    a, b, is_quotient = node.left, node.right, node.op is Op.EUCLIDDIV
    if (build.int_value(unbroadcast(b)) or 0) > 0:
        return replace(node, op=Op.FLOORDIV if is_quotient else Op.FLOORMOD)
    zero, signed = build.const(0, node.dtype), node.dtype.kind == "int"
    size = build.maximum(build.maximum(b, build.sub(zero, b)) if signed else b, 1)
    if not is_quotient:
        return build.floormod(a, size)
    sign = build.minimum(build.maximum(b, -1) if signed else b, 1)
    return build.mul(build.floordiv(a, size), sign)


def _rounded_away(value: ir.Expr) -> ir.Expr:
    """Add just under a half, away from zero, and cut. A whole half would round 0.49999997 up."""
    if not value.dtype.is_float:
        return value
    wide = value.dtype if value.dtype.bits >= 32 else ir.FLOAT32.with_lanes(value.dtype.lanes)
    half = build.const(0.5 - 2.0 ** (-54 if wide.bits == 64 else -25), wide)
    x = build.cast(value, wide)
    moved = ir.Binary(Op.ADD, x, ir.Call("copysign", (half, x), wide), wide)
    return build.cast(ir.Call("trunc", (moved,), wide), value.dtype)


def _filled(buffer: ir.Buffer, contents: tuple[ir.Const, ...]) -> list[ir.Stmt]:
    if not contents:
        raise Unprintable(f"the text does not print the values of the constant `{buffer.name}`")
    cells = product(*(range(build.int_value(size) or 0) for size in buffer.shape or ()))
    return [
        ir.Store(buffer, tuple(map(build.const, cell)), value)
        for cell, value in zip(cells, contents, strict=True)
    ]


def _windows(function: ir.Function) -> set[ir.Buffer]:
    """The views that TVM would meet too early: in a block's `init`, or in the regions it infers."""
    pointed = {pointer.buffer for pointer in trees.find(ir.Pointer, function)}
    return {
        part.buffer
        for block in trees.find(ir.Block, function)
        if block.init is not None or block.reads is None or block.writes is None
        for part in block.body
        if type(part) is ir.Declare and part.buffer.offset is not None
        if part.buffer.base is not None and part.buffer not in pointed
    }


class _DeclaredViews:
    """TVM wants each buffer declared, with a shape, and given one index for each dimension.

    Any other access goes through a flat view, which is declared right after its storage.
    """

    def __init__(self, function: ir.Function) -> None:
        self._function = function
        self._declared = {node.buffer for node in trees.find(ir.Declare, function)}
        self._declared -= _windows(function)
        self._flat: dict[tuple[ir.Buffer, ir.DType], ir.Buffer] = {}

    def declared(self) -> ir.Function:
        function = trees.transform(self._function, self._access)
        function = trees.transform(function, self._declaration)
        first = [
            ir.Declare(view) for view in self._flat.values() if view.base not in self._declared
        ]
        return replace(function, body=(*first, *function.body))

    def _is_kept(self, buffer: ir.Buffer) -> bool:
        return buffer.base is None or (buffer in self._declared and buffer.shape is not None)

    def _access(self, node: ir.Node) -> ir.Node:
        match node:
            case ir.Load(buffer, indices) | ir.Store(buffer, indices):
                if self._is_kept(buffer) and len(buffer.shape or ()) == len(indices):
                    return node
                if (index := build.flat_index(buffer, indices)) is None:
                    raise Unprintable(f"the shape or layout of `{buffer.name}` is not known")
                return replace(node, buffer=self._flat_view(buffer), indices=(index,))
            case ir.Pointer(buffer) if not self._is_kept(buffer):
                if buffer.offset is not None or buffer.opaque_layout:
                    raise Unprintable(f"the pointer `{buffer.name}` lies inside another buffer")
                return ir.Pointer(buffer.storage)
            case ir.Block(reads=reads, writes=writes):
                regions = (*(reads or ()), *(writes or ()))
                if not all(self._is_kept(region.buffer) for region in regions):
                    return replace(node, reads=None, writes=None)
        return node

    def _flat_view(self, buffer: ir.Buffer) -> ir.Buffer:
        storage, dtype = buffer.storage, buffer.dtype
        if storage.shape is None:
            raise Unprintable(f"the text does not give the shape of `{storage.name}`")
        if storage.is_compact and len(storage.shape) == 1 and storage.dtype == dtype:
            return storage
        if (storage, dtype) not in self._flat:
            size = build.product(storage.shape)
            if not storage.is_compact:
                last = [build.sub(each, 1) for each in storage.shape]
                size = build.add(build.flat_index(storage, last) or size, 1)
            size = capacity(size, storage.dtype, dtype)
            self._flat[storage, dtype] = ir.Buffer(
                f"{storage.name}_flat", dtype, (size,), ir.Origin.VIEW, storage.scope, storage
            )
        return self._flat[storage, dtype]

    def _declaration(self, node: ir.Node) -> trees.Replacement:
        if type(node) is not ir.Declare:
            return node
        views = [ir.Declare(view) for view in self._flat.values() if view.base is node.buffer]
        return (node, *views) if self._is_kept(node.buffer) else ()
