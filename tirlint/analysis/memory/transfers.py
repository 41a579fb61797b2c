"""The calls that `fix --dma` writes, and their reference implementation as plain loops.

A call is known by its first argument, whatever the function is named. See `docs/dma.md`.
"""

from __future__ import annotations

from collections.abc import Sequence

from tirlint import ir
from tirlint.errors import TirlintError
from tirlint.ir import Expr, build, trees
from tirlint.records import record

RANK = 4
COPY, FILL = "copy4d", "fill4d"
_READ, _WRITE = 1, 2


@record
class Strided:
    """Cell `i` of a box is element `offset + sum(i * strides)` of the storage."""

    storage: ir.Buffer
    offset: Expr
    strides: tuple[Expr, ...]

    def at(self, cell: Sequence[Expr]) -> Expr:
        return build.total([self.offset, *map(build.mul, cell, self.strides)])


@record
class Transfer:
    """`source` is a box to copy, or the bit pattern to fill with."""

    extents: tuple[Expr, ...]
    target: Strided
    source: Strided | Expr


def call_for(transfer: Transfer, function: str, spans: Sequence[Expr]) -> ir.Evaluate:
    """`spans` tell TVM how many elements from each pointer on may be touched."""
    target, source = transfer.target, transfer.source
    numbers = [build.const(target.storage.dtype.bytes), *transfer.extents, *target.strides]
    pointers = [_pointer(target, spans[0], _WRITE)]
    if isinstance(source, Strided):
        head = [ir.Text(function), ir.Text(COPY)]
        pointers.append(_pointer(source, spans[1], _READ))
        numbers += source.strides
    else:
        head = [ir.Text(f"{function}_fill"), ir.Text(FILL)]
        numbers.insert(0, source)
    arguments = (*head, *pointers, *(build.cast(number, ir.INT64) for number in numbers))
    return trees.clone(ir.Evaluate(ir.Call("call_extern", arguments, ir.INT32)))


def _pointer(box: Strided, span: Expr, mask: int) -> Expr:
    element = ir.Call("type_annotation", (), box.storage.dtype)
    arguments = (element, ir.Pointer(box.storage), box.offset, span, build.const(mask))
    return ir.Call("tvm_access_ptr", arguments, ir.HANDLE)


def transfer_in(stmt: ir.Node) -> Transfer | None:
    match stmt:
        case ir.Evaluate(ir.Call("call_extern", (_, ir.Text(kind), to, source, size, *numbers))):
            if (kind, len(numbers)) not in ((COPY, 3 * RANK), (FILL, 2 * RANK)):
                return None
            extents, strides = tuple(numbers[:RANK]), numbers[RANK:]
            target = _box(to, strides[:RANK], size)
            origin = _box(source, strides[RANK:], size) if kind == COPY else source
            return Transfer(extents, target, origin)
    return None


def _box(pointer: Expr, strides: Sequence[Expr], size: Expr) -> Strided:
    match pointer:
        case ir.Call("tvm_access_ptr", (*_, ir.Pointer(buffer), offset, _, _)):
            if buffer.storage.dtype.bytes == build.int_value(size):
                return Strided(buffer.storage, offset, tuple(strides))
    raise TirlintError("a DMA call needs `tvm_access_ptr` pointers to elements of its stated size")


def spelled_out(function: ir.Function) -> ir.Function:
    """The function with loops in place of each DMA call; the same object if it has none."""
    found = ((stmt, transfer_in(stmt)) for stmt in trees.find(ir.Evaluate, function))
    return trees.substitute(function, {stmt: _loops(t, stmt) for stmt, t in found if t})


def _loops(transfer: Transfer, call: ir.Evaluate) -> ir.Body:
    cell = [ir.Var(f"dma_{axis}", ir.INT64) for axis in range(RANK)]
    target, source = transfer.target, transfer.source
    value: Expr
    if isinstance(source, Strided):
        value = ir.Load(source.storage, (source.at(cell),), target.storage.dtype, span=call.span)
    else:
        value = from_bits(source, target.storage.dtype)
    stmt: ir.Stmt = ir.Store(target.storage, (target.at(cell),), value, span=call.span)
    for var, extent in zip(cell[::-1], transfer.extents[::-1], strict=True):
        stmt = ir.For(var, build.const(0, ir.INT64), extent, (stmt,), span=call.span)
    return (trees.clone(stmt),)


def from_bits(bits: Expr, dtype: ir.DType) -> Expr:
    if not dtype.is_float:
        return ir.Cast(bits, dtype)
    return build.reinterpret(ir.Cast(bits, ir.DType("uint", dtype.bits)), dtype)
