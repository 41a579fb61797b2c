"""A GPU kernel in one normal form: a grid, shared memory, and the body that each thread runs."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.ir import build, trees
from tirlint.ir.threads import is_block_index, is_hardware_thread


def binds_threads(*roots: ir.Node) -> bool:
    return any(map(is_hardware_thread, trees.walk(*roots)))


@dataclass(frozen=True, slots=True)
class Launch:
    """`blocks` and `threads` are loops from zero with no bodies, z first. Both have an x."""

    blocks: tuple[ir.For, ...]
    shared: tuple[ir.Declare, ...]
    threads: tuple[ir.For, ...]
    body: ir.Body

    @staticmethod
    def of(nest: ir.For) -> Launch:
        """The inverse of `nest`."""
        loops: list[ir.For] = []
        shared: list[ir.Declare] = []
        body: ir.Body = (nest,)
        while not loops or loops[-1].thread != "threadIdx.x":
            *before, loop = body
            assert isinstance(loop, ir.For)
            shared += [stmt for stmt in before if isinstance(stmt, ir.Declare)]
            loops.append(replace(loop, body=()))
            body = loop.body
        blocks = tuple(filter(is_block_index, loops))
        return Launch(blocks, tuple(shared), tuple(loops[len(blocks) :]), body)

    def nest(self) -> ir.Body:
        return nested(self.blocks, (*self.shared, *nested(self.threads, self.body)))

    def kernel(self) -> Kernel:
        """The nest as a function of its own, to be analysed."""
        return Kernel(ir.Function("", (), self.nest()))

    @property
    def size(self) -> ir.Expr:
        """The number of threads in a block."""
        return build.product(loop.stop for loop in self.threads)

    @property
    def rank(self) -> ir.Expr:
        """A thread's number within its block."""
        return position(self.threads)


def thread_axis(tag: str, size: ir.Expr) -> ir.For:
    var, start = ir.Var(tag.replace(".", "_"), size.dtype), build.const(0, size.dtype)
    return ir.For(var, start, size, (), ir.LoopKind.THREAD, tag, launched=True)


def position(loops: tuple[ir.For, ...]) -> ir.Expr:
    place = build.const(0)
    for loop in loops:
        place = build.add(build.mul(place, loop.stop), loop.var)
    return place


def nested(loops: tuple[ir.For, ...], body: ir.Body) -> ir.Body:
    for loop in reversed(loops):
        body = (replace(loop, body=body),)
    return body
