"""The device intrinsics by which threads combine their values: atomics, all-reduce and scans."""

from __future__ import annotations

from tirlint import ir
from tirlint.elaboration.intrinsic_operands import Operands, Unmodelled, known, pointed
from tirlint.ir import Expr, build, calls, collectives, intrinsics
from tirlint.ir.intrinsics import width


def reduction(on: Operands, name: str, args: tuple[Expr, ...]) -> tuple[ir.Body, Expr] | None:
    """The statements that the call stands for, and its value after them."""
    result = ir.Call(calls.VALUE, (), on.call.dtype)
    if atomic := collectives.atomic(name):
        return _atomic(on, atomic.kind, atomic.lanes or 1, args), result
    if name in ("atomic_load", "atomic_store"):  # As the source spells them.
        return _atomic(on, name.removeprefix("atomic_"), 1, args), result
    if name == "tvm_thread_allreduce":
        return _thread_allreduce(on, args), result
    if all_reduce := collectives.all_reduce(name):
        return _all_reduce(on, all_reduce.batch, args)
    if scan := collectives.scan(name):
        return _scan(on, scan.first_thread, args), result
    return None


def _atomic(on: Operands, kind: str, lanes: int, args: tuple[Expr, ...]) -> ir.Body:
    if len(args) < 1 + (kind != "load"):
        raise Unmodelled
    at = known(intrinsics.element(args[0]) or intrinsics.address(args[0]))
    if kind == "load":
        return (ir.Evaluate(ir.Call(calls.ORDERING, (on.read(at, width(at.dtype)),), ir.INT32)),)
    value = args[1]
    if value.dtype == ir.HANDLE:
        source = pointed(value)
        value = on.read(source, lanes * width(source.dtype))
    bits = value.dtype.lanes * width(at.dtype.element)
    if kind == "store":
        return (on.write(at, bits, value, through=calls.ORDERING),)
    old = on.read(at, bits)
    new = build.binary(collectives.OPERATORS[kind], old, build.cast(value, old.dtype))
    return (on.write(at, bits, new),)


def _thread_allreduce(on: Operands, args: tuple[Expr, ...]) -> ir.Body:
    """`(n, *values, condition, *results, *threads)`. TVM lowers it with the barriers it needs."""
    count = known(build.int_value(args[0]) if args else None)
    values, results = args[1 : count + 1], args[count + 2 : 2 * count + 2]
    if count < 1 or len(results) != count:
        raise Unmodelled
    stores = []
    for value, result in zip(values, results, strict=True):
        if not isinstance(result, ir.Load):
            raise Unmodelled
        combined = ir.Call(calls.ORDERING, (value,), result.dtype)
        stores.append(ir.Store(result.buffer, result.indices, combined, span=on.call.span))
    return tuple(stores)


def _scan(on: Operands, first_thread: int, args: tuple[Expr, ...]) -> ir.Body:
    """Each thread's share is left out, and the first stands for them all."""
    match args:
        case start, to, ir.Const(int(length)):
            rows = source_step = target_step = build.const(1)
        case start, to, rows, ir.Const(int(length)), source_step, target_step:
            if any(size.dtype != ir.INT32 for size in (rows, source_step, target_step)):
                raise Unmodelled
        case _:
            raise Unmodelled
    row = ir.Var("row", ir.INT32)
    source = pointed(start).moved(build.mul(row, source_step))
    target = pointed(to).moved(build.mul(row, target_step))
    values = on.read(source, length * width(source.dtype))
    sums = on.write(target, length * width(target.dtype), values, through=calls.ORDERING)
    loop = ir.For(row, build.const(0), rows, (sums,))
    return build.guarded(build.eq(on.thread(), first_thread), (loop,))


def _all_reduce(on: Operands, batch: int, args: tuple[Expr, ...]) -> tuple[ir.Body, Expr]:
    """Warps shuffle. Several of them meet in the workspace, between barriers of their own."""
    if not 1 <= len(args) <= 2:
        raise Unmodelled
    value, *workspace = args
    if batch:
        at = pointed(value)
        bits = batch * width(at.dtype)
        value = on.read(at, bits)
    steps: list[ir.Stmt] = []
    if workspace:
        cell, size = on.somewhere(pointed(workspace[0])), width(value.dtype)
        steps.append(on.write(cell, size, value, through=calls.ORDERING))
        value = ir.Call(calls.ORDERING, (on.read(cell, size),), value.dtype)
    if batch:
        steps.append(on.write(at, bits, value, through=calls.EXCHANGE))
        value = build.const(0)
    return tuple(steps), ir.Call(calls.EXCHANGE, (value,), on.call.dtype)
