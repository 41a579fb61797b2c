"""TileLang's reductions and scans across threads, in the order in which its templates combine."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tirlint import ir
from tirlint.backends.device.arithmetic import COMBINERS, Operation
from tirlint.backends.device.sites import NOTHING, CallSite, are_numbers, assign, elements, serial
from tirlint.backends.device.warps import named_barrier, shuffled
from tirlint.ir import Op, build, calls, collectives, intrinsics
from tirlint.ir.build import add, floordiv, floormod, lt, mul, sub
from tirlint.ir.intrinsics import WARP_SIZE, Address


def warp_reduce(site: CallSite) -> ir.Expr | None:
    name, _, op = site.call.name.rpartition("_")
    if name != "warp_reduce" or op not in COMBINERS or len(site.call.args) != 1:
        return None
    cell = site.register(site.call.args[0])
    site.emit(*_butterfly(cell, COMBINERS[op], WARP_SIZE, 1))
    return cell


def _butterfly(cell: ir.Load, combine: Operation, threads: int, scale: int) -> Iterator[ir.Stmt]:
    while (threads := threads // 2) >= scale:
        yield assign(cell, combine(cell, shuffled("_xor", cell, threads)))


def all_reduce(site: CallSite) -> ir.Expr | None:
    if not (named := collectives.all_reduce(calls.callee(site.call))) or len(site.call.args) < 2:
        return None
    _, operand, *rest = site.call.args
    combine, threads, scale = COMBINERS[named.operator], named.threads, named.scale
    workspace = intrinsics.address(rest[0]) if rest else None
    across_warps = threads > max(scale, WARP_SIZE)
    if threads.bit_count() * scale.bit_count() != 1 or across_warps > bool(workspace):
        return None
    if not named.batch:
        cells = [site.register(operand)]
    elif at := intrinsics.address(operand):
        cells = [_element(at.moved(n)) for n in range(named.batch)]
    else:
        return None
    body = [x for cell in cells for x in _butterfly(cell, combine, min(threads, WARP_SIZE), scale)]
    if workspace and across_warps:
        if workspace.dtype != cells[0].dtype:
            return None
        thread, waiting = sub(site.thread_x(), named.first_thread), named.waiting
        slots = [workspace.moved(n * named.stride) for n in range(len(cells))]
        pairs = list(zip(cells, slots, strict=True))
        body = [named_barrier(1, waiting), *body]
        body += [assign(_element(slot.moved(thread)), cell) for cell, slot in pairs]
        body.append(named_barrier(2, waiting))
        for cell, slot in pairs:
            body += _merged(cell, slot, combine, thread, threads, scale)
    site.emit(*body)
    return NOTHING if named.batch else cells[0]


def _element(at: Address) -> ir.Load:
    return elements(at, at.dtype.lanes)


def _merged(
    cell: ir.Load, slots: Address, combine: Operation, thread: ir.Expr, threads: int, scale: int
) -> Iterator[ir.Stmt]:
    """Each lane combines the totals of a few warps, and a butterfly combines the lanes."""
    near, far = min(scale, WARP_SIZE), max(scale, WARP_SIZE)
    lanes = min(threads // far, WARP_SIZE // near)
    each = threads // far // lanes
    group = build.binary(Op.BITAND, thread, ~(threads - far))
    first = slots.moved(add(group, mul(floormod(floordiv(thread, near), lanes), each * far)))
    yield assign(cell, _element(first))
    for n in range(1, each):
        yield assign(cell, combine(cell, _element(first.moved(n * far))))
    yield from _butterfly(cell, combine, lanes * near, near)


class _Line(NamedTuple):
    start: Address
    stride: ir.Expr | int = 1

    def at(self, index: ir.Expr) -> ir.Load:
        return elements(self.start.moved(mul(index, self.stride)))


def scan(site: CallSite) -> ir.Expr | None:
    """Each warp takes a line at a time."""
    if not (named := collectives.scan(calls.callee(site.call))) or len(site.call.args) < 4:
        return None
    source, target = map(intrinsics.address, site.call.args[1:3])
    warps = named.threads // WARP_SIZE
    if not source or not target or source.dtype != target.dtype or not warps:
        return None
    if not are_numbers(*site.call.args[3:]):
        return None
    warp = floordiv(sub(site.thread_x(), named.first_thread), WARP_SIZE)
    line = _line_scan(site, named.operator, named.reverse, source.dtype)
    match named.axis, site.call.args[3:]:
        case None, [length]:
            return site.emit(ir.If(build.eq(warp, 0), line(_Line(source), _Line(target), length)))
        case axis, [rows, columns, source_stride, target_stride] if axis is not None:
            count, length = (rows, columns) if axis else (columns, rows)
        case _:
            return None

    def some_lines(step: ir.Var) -> ir.Body:
        n = add(mul(step, warps), warp)
        read, written = (
            _Line(at.moved(mul(n, stride))) if axis else _Line(at.moved(n), stride)
            for at, stride in ((source, source_stride), (target, target_stride))
        )
        return (ir.If(lt(n, count), line(read, written, length)),)

    return site.emit(serial(floordiv(add(count, warps - 1), warps), some_lines))


def _line_scan(
    site: CallSite, op: str, reverse: bool, dtype: ir.DType
) -> Callable[[_Line, _Line, ir.Expr], ir.Body]:
    least = -math.inf if dtype.is_float else dtype.limits[0]
    combine, identity = COMBINERS[op], build.const(0 if op == "sum" else least, dtype)
    value, other, carry = (site.register(identity) for _ in range(3))
    lane = floormod(site.thread_x(), WARP_SIZE)

    def line(source: _Line, target: _Line, length: ir.Expr) -> ir.Body:
        segments = floordiv(add(length, WARP_SIZE - 1), WARP_SIZE)

        def segment(step: ir.Var) -> ir.Body:
            index = add(mul(sub(sub(segments, 1), step) if reverse else step, WARP_SIZE), lane)
            inside = lt(index, length)
            body: list[ir.Stmt] = [assign(value, build.select(inside, source.at(index), identity))]
            for distance in (1, 2, 4, 8, 16):
                has_other = lt(lane, WARP_SIZE - distance) if reverse else build.le(distance, lane)
                body.append(assign(other, shuffled("_down" if reverse else "_up", value, distance)))
                body.append(ir.If(has_other, (assign(value, combine(value, other)),)))
            return (
                *body,
                assign(value, combine(value, carry)),
                ir.If(inside, (assign(target.at(index), value),)),
                assign(carry, shuffled("", value, 0 if reverse else WARP_SIZE - 1)),
            )

        return assign(carry, identity), serial(segments, segment)

    return line
