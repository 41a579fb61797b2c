"""TileLang's launches, warp groups and loops."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, reduce

from tirlint.ir.threads import AXES
from tirlint.ir.tiles import DEFAULT_THREADS, LAUNCH_THREADS, ROOT_BLOCK
from tirlint.syntax.python.library import call_function
from tirlint.syntax.python.program import last_name
from tirlint.syntax.python.scopes import Frame
from tirlint.syntax.python.tilelang.functions import Functions
from tirlint.syntax.python.values import (
    Code,
    Keywords,
    Operation,
    Supplied,
    Unevaluated,
    Value,
    by_name,
)

WARP_GROUP = 128

ADVICE = re.compile(
    r"use_swizzle|import_source|print|ws_op|WS[A-Z].*|no_set_max_nreg|disable_warp_group_reg_alloc"
    r"|annotate_(?!layout|safe_value).*"
)
"""For its compiler. None changes what a kernel computes."""


@dataclass(frozen=True, eq=False)
class _Stepped(Code):
    """A loop over the number of steps."""

    start: Value
    step: Value


@dataclass(frozen=True, eq=False)
class Persistent(Code):
    domain: list[Value]
    wave: Value
    index: Value
    group: Value


class Launches(Functions):
    @contextmanager
    def entered(self, context: ast.expr, frame: Frame, target: ast.expr | None) -> Iterator[None]:
        callee = self.evaluate(context.func, frame) if isinstance(context, ast.Call) else None
        name = callee.name if isinstance(callee, Operation) else ""
        if not isinstance(context, ast.Call) or not name:
            manager = super().entered(context, frame, target)
        elif name in ("Kernel", "ClusterKernel"):
            manager = self._kernel(*self.arguments(context, frame), target, frame)
        elif name in ("ws", "WarpSpecialize"):
            test = self._in_warp_groups(context, self.arguments(context, frame)[0])
            manager = self.out.inside(ast.If(test.node, [], []))
        elif ADVICE.fullmatch(name):
            manager = self.out.into(self.out.body)
        else:
            manager = super().entered(context, frame, target)
        with manager:
            yield

    @contextmanager
    def _kernel(
        self, grid: list[Value], named: Keywords, target: ast.expr | None, frame: Frame
    ) -> Iterator[None]:
        out, threads = self.out, named.get("threads") or DEFAULT_THREADS
        threads = list(threads) if isinstance(threads, tuple | list) else [threads]
        if len(grid) > len(AXES) or len(threads) > len(AXES) or self._launch:
            raise Unevaluated("`Kernel` takes up to three extents, and is not nested")
        threads += [1] * (len(AXES) - len(threads))
        blocks = [Code(out.fresh(f"b{axis}", anonymous=True)) for axis in AXES[: len(grid)]]
        ids = [Code(out.fresh(f"t{axis}", anonymous=True)) for axis in AXES]
        with ExitStack() as nest:
            for level, variables, extents in (("block", blocks, grid), ("thread", ids, threads)):
                for axis, variable, extent in zip(AXES, variables, extents, strict=False):
                    bound = out.intrinsic("thread_binding", extent, thread=f"{level}Idx.{axis}")
                    nest.enter_context(out.inside(ast.For(variable.node, bound.node, [], [])))
            block = ast.withitem(out.intrinsic("sblock", ROOT_BLOCK).node)
            nest.enter_context(out.inside(ast.With([block], [])))
            if all(type(count) is int for count in threads):  # As TileLang's own tracer does.
                notes = ast.Dict([ast.Constant(LAUNCH_THREADS)], [out.node(threads)])
                out.emit(ast.Expr(out.intrinsic("sblock_attr", Code(notes)).node))
            if target:
                alone = len(blocks) == 1 and isinstance(target, ast.Name)
                self.assign_as(target, blocks[0] if alone else blocks, frame, bound=False)
            self._launch = {
                "block_binding": blocks, "block_extent": grid,
                "thread_binding": ids, "thread_extent": threads,
            }  # fmt: skip
            try:
                yield
            finally:
                self._launch = None

    def of_the_launch(self, what: str) -> list[Value]:
        if self._launch is None:
            raise Unevaluated("no `Kernel` is open")
        return list(self._launch[what])

    def _in_warp_groups(self, at: ast.expr, groups: list[Value]) -> Code:
        binary, compare = self.operators.binary, self.operators.compare
        ids, extents = map(self.of_the_launch, ("thread_binding", "thread_extent"))
        thread, stride = ids[0], extents[0]
        for each, extent in zip(ids[1:], extents[1:], strict=True):
            if extent != 1:
                thread = binary(at, ast.Add(), binary(at, ast.Mult(), each, stride), thread)
                stride = binary(at, ast.Mult(), stride, extent)
        group = binary(at, ast.FloorDiv(), thread, WARP_GROUP)
        tests: list[Code] = [compare(at, ast.Eq(), group, each) for each in groups]
        return reduce(lambda a, b: self.out.intrinsic("Or", a, b), tests or [Code(ast.Constant(0))])

    @contextmanager
    def looped(self, loop: ast.For, iterated: Code, frame: Frame) -> Iterator[None]:
        """It counts a loop with a step, which may be negative, from zero."""
        if isinstance(iterated, Persistent):
            with self._waves(loop, iterated, frame):
                yield
            return
        if not isinstance(iterated, _Stepped):
            with super().looped(loop, iterated, frame):
                yield
            return
        count = Code(self.out.fresh("step"))
        with self.out.inside(ast.For(count.node, iterated.node, [], [])):
            offset = self.operators.binary(loop.iter, ast.Mult(), count, iterated.step)
            index = self.operators.binary(loop.iter, ast.Add(), iterated.start, offset)
            self.assign_as(
                loop.target, self.held(index, last_name(loop.target)), frame, bound=False
            )
            yield

    @contextmanager
    def _waves(self, loop: ast.For, tiles: Persistent, frame: Frame) -> Iterator[None]:
        """A block takes one tile of each wave. The last dimension is walked in groups."""
        at, out, (*outer, last) = loop.iter, self.out, tiles.domain
        times = partial(self.operators.binary, at, ast.Mult())
        plus = partial(self.operators.binary, at, ast.Add())
        function = partial(call_function, self.operators, at, named={})
        group = function("T.max", [1, function("T.min", [tiles.group, last])])
        grouped = [function("T.ceildiv", [last, group]), *outer, group]
        total, wave = reduce(times, grouped), Code(out.fresh("wave"))
        waves = out.intrinsic("serial", function("T.ceildiv", [total, tiles.wave]))
        with out.inside(ast.For(wave.node, waves.node, [], [])):
            tile = self.held(plus(times(wave, tiles.wave), tiles.index), "tile")
            first, *middle, within = self.coordinates(at, tile, grouped)
            column = plus(times(first, group), within)
            tests = (
                self.operators.compare(at, ast.Lt(), *pair)
                for pair in ((tile, total), (column, last))
            )
            with out.inside(ast.If(out.intrinsic("And", *tests).node, [], [])):
                several = not isinstance(loop.target, ast.Name) or middle
                self.assign(loop.target, [*middle, column] if several else column, frame)
                yield

    def stepped(self, at: ast.Call, name: str, args: list[Value], named: Keywords) -> Code:
        given = by_name(args, named, start=0, stop=None, step=None)
        start, stop, step = given["start"], given["stop"], given["step"]
        start, stop = (0, start) if stop is None else (start, stop)
        if step is None or step == 1:
            return self.out.intrinsic(name.lower(), start, stop)
        binary = partial(self.operators.binary, at)
        if isinstance(step, Supplied):  # It may be negative.
            count = binary(
                ast.Sub(), 0, binary(ast.FloorDiv(), binary(ast.Sub(), start, stop), step)
            )
        else:
            down = isinstance(step, int) and step < 0
            length = binary(ast.Sub(), start, stop) if down else binary(ast.Sub(), stop, start)
            count = call_function(
                self.operators, at, "T.ceildiv", [length, -step if down else step], {}
            )
        return _Stepped(self.out.intrinsic(name.lower(), count).node, start, step)

    def coordinates(self, at: ast.expr, index: Value, shape: list[Value]) -> list[Value]:
        coordinates = []
        for size in reversed(shape):
            coordinates.append(self.operators.binary(at, ast.Mod(), index, size))
            index = self.operators.binary(at, ast.FloorDiv(), index, size)
        return coordinates[::-1]
