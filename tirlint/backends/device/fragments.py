"""wmma. CUDA hides which lane holds which element, so each gets the next 32nd of the rows."""

from __future__ import annotations

from typing import NamedTuple

from tirlint import ir
from tirlint.backends.device.primitives import CONVERGE, FRAGMENT, PRODUCT
from tirlint.backends.device.sites import CallSite, assign, elements, primitive
from tirlint.ir import build, intrinsics, trees
from tirlint.ir.build import add, floordiv, floormod, mul
from tirlint.ir.intrinsics import WARP_SIZE, Address, Fragment, Shape

_SHAPES = {(16, 16, 16), (32, 8, 16), (8, 32, 16), (16, 16, 8), (8, 8, 4)}
_ROLES = ("wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator")


class _Held(NamedTuple):
    registers: ir.Buffer  # One lane's part of every fragment in the storage.
    shape: Shape
    columns: int
    per_lane: int


class Fragments:
    def __init__(self, function: ir.Function) -> None:
        self._held: dict[ir.Buffer, _Held] = {}
        for call in trees.find(ir.Call, function):
            operation = intrinsics.wmma(call)
            if operation and not isinstance(operation, intrinsics.FragmentProduct):
                self._hold(operation.fragment.buffer, operation.shape)

    def _hold(self, storage: ir.Buffer, shape: Shape) -> None:
        is_own = storage.origin is ir.Origin.ALLOCATED and storage.scope in _ROLES
        if is_own and storage.shape and shape in _SHAPES and storage not in self._held:
            m, n, k = shape
            rows, columns = ((m, k), (k, n), (m, n))[_ROLES.index(storage.scope)]
            size = floordiv(build.product(storage.shape), WARP_SIZE)
            registers = build.scratch(storage.name, storage.dtype, size)
            self._held[storage] = _Held(registers, shape, columns, rows * columns // WARP_SIZE)

    def declared(self, declare: ir.Declare) -> ir.Declare:
        held = self._held.get(declare.buffer)
        return ir.Declare(held.registers, span=declare.span) if held else declare

    def spell(self, site: CallSite) -> ir.Expr | None:
        match intrinsics.wmma(site.call):
            case intrinsics.FragmentFill(fragment, shape, value) if self._has(shape, fragment):
                own = self._own(fragment)
                filling = build.broadcast(build.cast(value, own.dtype.element), own.dtype.lanes)
                body = assign(own, filling)
            case intrinsics.FragmentMove() as move if self._has(move.shape, move.fragment):
                own, memory = self._own(move.fragment), self._in_memory(move, site.lane())
                if own.dtype != memory.dtype:
                    return None
                body = assign(memory, own) if move.stores else assign(own, memory)
            case intrinsics.FragmentProduct(d, a, b, c) if d.buffer in self._held:
                shape, roles = self._held[d.buffer].shape, [x.buffer.scope for x in (a, b, c, d)]
                if not self._has(shape, a, b, c) or roles != [*_ROLES, _ROLES[-1]]:
                    return None
                shares, own = map(self._own, (a, b, c)), self._own(d)
                body = assign(own, primitive(PRODUCT, *shape, 0, *shares, dtype=own.dtype))
            case _:
                return None
        site.lane()  # Every lane takes part.
        converge = ir.Evaluate(primitive(CONVERGE))
        moves = isinstance(intrinsics.wmma(site.call), intrinsics.FragmentMove)
        return site.emit(*((converge, body, converge) if moves else (body,)), kind=FRAGMENT)

    def _has(self, shape: Shape, *fragments: Fragment) -> bool:
        return all(
            x.buffer in self._held and self._held[x.buffer].shape == shape for x in fragments
        )

    def _own(self, fragment: Fragment) -> ir.Load:
        held = self._held[fragment.buffer]
        first = mul(fragment.number, held.per_lane)
        return elements(Address(held.registers, held.registers.dtype, first), held.per_lane)

    def _in_memory(self, move: intrinsics.FragmentMove, lane: ir.Expr) -> ir.Load:
        held = self._held[move.fragment.buffer]
        first = mul(lane, held.per_lane)
        row, column = floordiv(first, held.columns), floormod(first, held.columns)
        if move.row_major:
            return elements(move.memory.moved(add(mul(row, move.stride), column)), held.per_lane)
        at = move.memory.moved(add(mul(column, move.stride), row))
        return elements(at, held.per_lane, move.stride)
