"""The primitives that device intrinsics are spelled out in."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from tirlint import ir
from tirlint.backends.device import primitives
from tirlint.backends.execution import FaultKind
from tirlint.backends.interpreter import tensor_cores
from tirlint.backends.interpreter.code import Lane, listed, literal
from tirlint.backends.interpreter.expressions import Lanes
from tirlint.backends.interpreter.faults import Faulted, element
from tirlint.backends.interpreter.launches import LaunchGrid
from tirlint.backends.interpreter.memory import Access, Location
from tirlint.backends.interpreter.races import CopyGroups
from tirlint.backends.interpreter.scheduler import ThreadBlock
from tirlint.backends.interpreter.threads import Threads
from tirlint.errors import TirlintError
from tirlint.ir import Op, build, trees
from tirlint.ir.intrinsics import Shape

_WIDEST_ACCESS = 16  # Bytes.


class Device(Threads):
    _groups = ""  # The running thread's `CopyGroups`.

    def thread(self, root: ir.For, launch: LaunchGrid) -> None:
        if primitives.first_intrinsic(root):
            self._groups = self.code.assign(self.code.call(CopyGroups, self.code.refer(self.clock)))
        super().thread(root, launch)

    @property
    def _intrinsic(self) -> str | None:
        return next((s.kind for s in self.scopes[::-1] if s.kind in primitives.SCOPES), None)

    def scope(self, scope: ir.Scope) -> None:
        if scope.kind == primitives.ASYNCHRONOUS:
            self._require_threads()
            with self.accesses.noting(write=f"{self._groups}.issue"):
                super().scope(scope)
        elif scope.kind == primitives.ATOMIC:
            update = self.code.refer(self.clock.update)
            with self._uninterrupted(scope), self.accesses.noting(read=update, write=""):
                super().scope(scope)
        else:
            super().scope(scope)

    def _require_threads(self) -> None:
        if self.launch is None:
            raise TirlintError("cannot run a GPU's intrinsic outside its threads")

    @contextmanager
    def _uninterrupted(self, scope: ir.Scope) -> Iterator[None]:
        """A barrier that is inferred for its store comes before it."""
        if (launch := self.launch) and launch.infers_barriers and not self.taking_turns:
            on_chip = launch.copies.keys() & trees.stored(scope)
            if not all(map(launch.is_private, on_chip)):
                self.catch_up()
        around, self.taking_turns = self.taking_turns, True
        yield
        self.taking_turns = around

    def call(self, call: ir.Call, indexing: bool) -> Lanes:
        if call.name not in primitives.CALLS:
            return super().call(call, indexing)
        self._require_threads()
        code = self.code
        match call.name, call.args:
            case primitives.COMMIT, _:
                code.line(f"{self._groups}.commit()")
            case primitives.WAIT, [count]:
                code.line(f"{self._groups}.wait({self.index(count).code})")
            case primitives.NAMED_BARRIER, operands:
                offer = f"({listed([self.index(x) for x in operands])})"
                code.line(self.meet(ThreadBlock.named_barrier, call, offer))
            case primitives.CONVERGE, _:
                code.line(self.meet(ThreadBlock.converge, call))
            case primitives.BLOCK_COUNT | primitives.BALLOT as name, operands:
                vote = ThreadBlock.ballot if name == primitives.BALLOT else ThreadBlock.count
                offer = f"({listed([self.index(x) for x in operands])})"
                return [Lane(code.assign(self.meet(vote, call, offer)), *call.dtype.limits)]
            case primitives.DEAL_ROWS, [transposed, row]:
                deal = partial(tensor_cores.dealt_rows, bool(build.int_value(transposed)))
                meeting = partial(
                    ThreadBlock.trade, deal=partial(deal, call.dtype.lanes), syncs=True
                )
                return self.receive(self.meet(meeting, call, self._share(row)), call.dtype)
            case primitives.PRODUCT, [*numbers, a, b, c]:
                m, n, k, saturate = (self.index(number).low for number in numbers)
                kinds, fragments = (a.dtype.element, call.dtype.element), self._intrinsic
                product = tensor_cores.Product(
                    Shape(m, n, k), *kinds, bool(saturate), fragments == primitives.FRAGMENT
                )
                offer = f"({', '.join(map(self._share, (a, b, c)))})"
                meeting = partial(ThreadBlock.trade, deal=product.sums, syncs=False)
                return self.receive(self.meet(meeting, call, offer), call.dtype)
        return [literal(0)]

    def _share(self, vector: ir.Expr) -> str:
        return f"({listed(self.value(vector))})"

    def begin_access(self, at: Location) -> None:
        if (size := self._instruction_bytes(at.access)) > at.memory.cell.bytes:
            exact, code = self.operators.exact, self.code
            excess = exact(Op.FLOORMOD, at.cells[0], literal(size // at.memory.cell.bytes))
            excess = code.named(exact(Op.MUL, excess, literal(at.memory.cell.bytes)))
            shown = code.refer(at.access), f"({listed(at.indices)})", excess.code, str(size)
            code.line(f"if {excess.code}: {code.call(_misaligned, *shown)}")

    def _instruction_bytes(self, access: Access) -> int:
        """The width of the instructions that make an access, if that is wider than an element."""
        index = access.indices[-1] if access.indices else None
        if type(index) is not ir.Ramp or build.int_value(index.stride) != 1 or access.mask:
            return 0
        if self.launch is None or self.launch.block_form or self._intrinsic == primitives.FRAGMENT:
            return 0
        if not (access.buffer.storage.scope or "global").startswith(("global", "shared")):
            return 0
        # TVM splits a load that it cannot prove aligned, but no store. TileLang splits neither.
        by_tilelang = any(key.startswith("tl.") for key, _ in self.function.attributes)
        is_whole = "cuda" in self.function.target and (by_tilelang or type(access) is ir.Store)
        size = index.dtype.lanes * access.buffer.dtype.bytes
        if not (is_whole or self._intrinsic) or size.bit_count() != 1:
            return 0
        return min(size, _WIDEST_ACCESS)


def _misaligned(access: Access, indices: tuple[int, ...], excess: int, size: int) -> None:
    message = (
        f"an access of {size} bytes starts at {element(access, indices)}, "
        f"{excess} past a multiple of {size} bytes"
    )
    raise Faulted(FaultKind.MISALIGNED, message, access)
