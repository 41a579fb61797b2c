"""The device intrinsics that move data, as loads and stores.

An asynchronous copy is taken to happen where it is issued.
"""

from __future__ import annotations

from collections.abc import Callable

from tirlint import ir
from tirlint.elaboration.intrinsic_operands import Operands, Unmodelled, known, pointed
from tirlint.ir import Expr, build, calls, intrinsics
from tirlint.ir.intrinsics import WARP_SIZE, Address, width

_MATRIX_ROWS, _ROW_BITS, _REGISTER_BITS = 8, 128, 32


def or_zeros(condition: Expr | None, value: Expr) -> Expr:
    """Zeros where the condition fails."""
    if condition is None:
        return value
    test = condition if condition.dtype == ir.BOOL else build.ne(condition, 0)
    return build.select(test, value, build.const(0, value.dtype))


def _async_copy(on: Operands) -> ir.Body:
    copy = known(intrinsics.async_copy(on.call))
    value = or_zeros(copy.predicate, on.read(copy.source, copy.bits))
    return (on.write(copy.target, copy.bits, value),)


def _gives_a_row(lane: Expr, matrices: int) -> Expr:
    rows = matrices * _MATRIX_ROWS
    return build.TRUE if rows == WARP_SIZE else build.lt(lane, rows)


def _matrix_load(on: Operands) -> ir.Body:
    """A row is 16 bytes, so the banks serve 8 lanes at a time, as for any access that wide."""
    load = known(intrinsics.matrix_load(on.call))

    def part(lane: Expr) -> ir.Stmt:
        row = or_zeros(_gives_a_row(lane, load.matrices), on.read(load.row, _ROW_BITS))
        bits = load.matrices * _REGISTER_BITS
        return on.write(load.registers, bits, row, through=calls.EXCHANGE)

    return on.together(WARP_SIZE, part)


def _matrix_store(on: Operands) -> ir.Body:
    store = known(intrinsics.matrix_store(on.call))

    def part(lane: Expr) -> ir.Stmt:
        row = on.write(store.row, _ROW_BITS, *store.values, through=calls.EXCHANGE)
        return build.guarded(_gives_a_row(lane, len(store.values)), (row,))[0]

    return on.together(WARP_SIZE, part)


def _described(on: Operands, descriptor: Expr, dtype: ir.DType) -> Address:
    """Somewhere in a TMA descriptor's tensor, whose bounds the hardware keeps to."""
    match descriptor:
        case ir.Call("create_tma_descriptor" | "create_tma_im2col_descriptor", (_, _, data, *_)):
            tensor = pointed(data).buffer
        case ir.Pointer(buffer):  # The host made it, so the tensor goes by the descriptor's name.
            unseen = ir.Buffer(buffer.name.removesuffix("_desc"), dtype, None, ir.Origin.EXTERNAL)
            tensor = on.tensors.setdefault(buffer, unseen)
        case _:
            raise Unmodelled
    return on.somewhere(Address(tensor, dtype, build.const(0)))


def _is_descriptor(operand: Expr) -> bool:
    return not (isinstance(operand, ir.Call) and operand.name in calls.OPERANDS)


def _box_bits(tile: Address) -> int:
    return known(build.int_value(tile.extent)) * width(tile.dtype)


def _tma_load(on: Operands) -> ir.Body:
    match on.call.args:
        case descriptor, barrier, shared, *rest if _is_descriptor(descriptor):
            target = pointed(shared)
            source, bits = _described(on, descriptor, target.dtype), _box_bits(target)
        case shared, start, barrier, ir.Const(int(size)), *rest:
            target, source, bits = pointed(shared), pointed(start), 8 * size
        case _:
            raise Unmodelled
    signal = ir.Call(calls.ORDERING, (ir.Text(on.call.name), barrier, *rest), ir.INT32)
    return on.write(target, bits, on.read(source, bits)), ir.Evaluate(signal)


def _tma_store(on: Operands) -> ir.Body:
    match on.call.args:
        case descriptor, shared, *rest, ir.Const(adds), _ if _is_descriptor(descriptor):
            source = pointed(shared)
            target, bits = _described(on, descriptor, source.dtype), _box_bits(source)
        case to, shared, ir.Const(int(size)), *rest, ir.Const(adds), _:
            target, source, bits = pointed(to), pointed(shared), 8 * size
        case _:
            raise Unmodelled
    value: Expr = on.read(source, bits)
    if adds:
        value = build.add(on.read(known(target.retyped(source.dtype)), bits), value)
    return (on.write(target, bits, value, *rest),)


def _place(operand: Expr) -> Address:
    """The source passes an element where a dump passes its address."""
    return known(intrinsics.element(operand) or intrinsics.address(operand))


def wide_load(on: Operands) -> Expr:
    """`ldg128(pointer, predicate)` and its like."""
    match on.call.args:
        case source, *rest if len(rest) <= 1:
            value = on.read(_place(source), int(on.call.name[3:]))
            return ir.Call(calls.VALUE, (or_zeros(next(iter(rest), None), value),), on.call.dtype)
    raise Unmodelled


def _wide_store(on: Operands) -> ir.Body:
    match on.call.args:
        case target, value, *rest if all(test.dtype == ir.BOOL for test in rest):
            store = on.write(_place(target), int(on.call.name[3:]), value)
            return build.guarded(build.all_of(rest), (store,))
    raise Unmodelled


WIDE_LOADS = ("ldg32", "ldg64", "ldg128", "ldg256", "lds32", "lds64", "lds128")

COPIES: dict[str, Callable[[Operands], ir.Body]] = {
    "ptx_cp_async": _async_copy, "ptx_ldmatrix": _matrix_load, "ptx_stmatrix": _matrix_store,
    "tma_load": _tma_load, "tma_load_im2col": _tma_load, "tma_store": _tma_store,
    **{name.replace("ld", "st"): _wide_store for name in WIDE_LOADS},
}  # fmt: skip
