"""The two functions over the same symbols, each also in the form whose terms can be made."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from textwrap import shorten
from typing import Any

from tirlint import ir
from tirlint.analysis.conflicts.forks import reducing_threads
from tirlint.analysis.conflicts.freedom import race_free
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.signature import signature
from tirlint.analysis.sites import Site
from tirlint.analysis.sizing import with_values
from tirlint.arith import Facts
from tirlint.arith.verdict import Verdict
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.loops import is_sequential, runs_once
from tirlint.ir.trees import has_symbolic_rows
from tirlint.proof.equivalence import terms
from tirlint.proof.equivalence.branches import with_lets_stored, without_branches_on_data
from tirlint.proof.equivalence.exchanges import (
    ALL_REDUCE,
    with_exchanges_spelled_out,
    without_all_reduces,
)
from tirlint.proof.equivalence.fused_loops import with_loops_unfused
from tirlint.proof.equivalence.memory import accumulation
from tirlint.proof.equivalence.programs import Program
from tirlint.proof.equivalence.subscripts import with_subscripts
from tirlint.transform.declined import require

_EXCERPT = 60


@dataclass(frozen=True, eq=False)
class Side:
    written: Kernel
    shared: Mapping[ir.Buffer, Hashable]  # Its inputs and outputs, each as the other knows it.
    assumptions: tuple[str, ...]  # About the symbols that were given values or narrower types.
    shapes: Mapping[ir.Buffer, tuple[Expr, ...]] = field(default_factory=dict)  # The other's.

    @cached_property
    def modelled(self) -> Kernel:
        kernel = _changed(self._unbranched, with_lets_stored)
        kernel = _changed(kernel, partial(with_subscripts, shapes=self.shapes))
        return _changed(kernel, _without_single_turns)

    @cached_property
    def _unbranched(self) -> Kernel:
        return _changed(self._spelled_out, without_branches_on_data)

    @cached_property
    def _spelled_out(self) -> Kernel:
        return _changed(self._exchanging, with_loops_unfused)

    @cached_property
    def _exchanging(self) -> Kernel:
        return _changed(self.written, with_exchanges_spelled_out)

    @property
    def is_unfused(self) -> bool:
        return self._spelled_out is not self._exchanging

    @cached_property
    def program(self) -> Program:
        return Program(self.modelled, self.identities)

    @cached_property
    def identities(self) -> dict[ir.Buffer, Hashable]:
        """Of the storages that the caller fills."""
        return {x: same for x, same in self.shared.items() if x.origin is not ir.Origin.ALLOCATED}

    @cached_property
    def races(self) -> Callable[..., Verdict]:
        """As `race_free`, of the written kernel."""
        return cache(partial(race_free, _changed(self.written, without_all_reduces)))

    @property
    def is_unconditional(self) -> bool:
        """Whether the modelled form makes no access that the written one may skip."""
        return self._unbranched is self._spelled_out

    def describe(self, term: terms.Term) -> str:
        match term:
            case terms.Input(_, storage):
                return f"a cell of `{storage.name}`"
            case terms.Unwritten(storage):
                return f"an unwritten cell of `{storage.name}`"
            case terms.Number(value):
                return f"{value:g}"
            case terms.Apply(node=node) | terms.Read(node=node) if isinstance(node, Expr):
                return f"`{shorten(self.written.show(node), _EXCERPT, placeholder=' ...')}`"
        return "an index"

    def obstacle(self) -> str | None:
        return next(self._obstacles(), None)

    def _obstacles(self) -> Iterator[str]:
        kernel = self.written
        if kernel.effects.unread:
            yield "some of the text was not read"
        for _, call in kernel.survey.unknown_calls:
            if call.name != ALL_REDUCE:
                yield f"the effect of `{calls.callee(call)}` is not known"
        for site in kernel.sites:
            match site.stmt:
                case ir.While():
                    yield "there is a `while` loop"
                case ir.Jump(kind, value) if site is not kernel.sites[-1] or site.loops or value:
                    yield f"there is a `{kind}`"
                case ir.Declare(buffer, pointer) if pointer or buffer.opaque_layout:
                    yield f"`{buffer.name}` may lie anywhere"
                case ir.Evaluate(value) if type(value) not in (ir.Call, ir.Const):
                    yield "an expression is evaluated and not used"
        for site in self._reductions_across_threads():
            found = accumulation(self.modelled, site.store)
            if found is None or sum(x.storage is site.store.storage for x in site.loads) > 1:
                yield f"threads reduce `{site.store.buffer.name}`, and their order may matter"

    def _reductions_across_threads(self) -> Iterator[Site]:
        kernel = self.modelled
        for site in kernel.store_sites():
            is_init = any(guard.kind == "init" for guard in site.guards)
            if not is_init and reducing_threads(kernel, site):
                yield site

    def reorders_floats(self) -> str | None:
        for _, call in self.written.survey.unknown_calls:
            if any(arg.dtype.is_float for arg in call.args):
                return f"threads reduce by `{ALL_REDUCE}`"
        for site in self._reductions_across_threads():
            if site.store.buffer.dtype.is_float:
                return f"threads reduce into `{site.store.buffer.name}`"
        return None


def _changed(kernel: Kernel, change: Callable[[Kernel], ir.Function]) -> Kernel:
    return kernel if (function := change(kernel)) is kernel.function else Kernel(function)


def _without_single_turns(kernel: Kernel) -> ir.Function:
    """A loop that runs once is a let. As a loop it is a dimension, which each set pays for."""

    def opened(node: ir.Node) -> ir.Node | ir.Body:
        if type(node) is ir.For and is_sequential(node) and runs_once(node):
            return ir.Let(node.var, build.cast(node.start, node.var.dtype)), *node.body
        return node

    return trees.transform(kernel.function, opened)


def sides(
    old: ir.Function,
    new: ir.Function,
    buffers: Mapping[ir.Buffer, ir.Buffer],
    symbols: Mapping[ir.Var, ir.Var],
    sizes: Mapping[str, float],
) -> tuple[Side, Side]:
    values: tuple[dict[ir.Var, Expr], ...] = {}, {}
    for before, after in symbols.items():
        sizes_alone = before.dtype.is_index and after.dtype.is_index and before not in old.params
        require(
            sizes_alone or before.dtype == after.dtype, f"`{before.name}` has another type in NEW"
        )
        common: Expr = min(before, after, key=lambda var: var.dtype.bits)
        if before.name in sizes:
            common = build.const(sizes[before.name], common.dtype)
        values[0][before], values[1][after] = (build.cast(common, x.dtype) for x in (before, after))
    found = []
    for function, known, same in zip(
        (old, new), values, ({}, {b: a for a, b in buffers.items()}), strict=True
    ):
        takes = signature(function)
        known |= {
            x: build.const(sizes[x.name], x.dtype)
            for x in takes.symbols
            if x.name in sizes and x not in known
        }
        found.append(_side(function, known, [same.get(x, x) for x in takes.buffers]))
    return _with_shapes(*found), _with_shapes(*reversed(found))


def _with_shapes(side: Side, other: Side) -> Side:
    """A device kernel's parameters are flat, and their rows may be symbolic."""
    theirs = {same: x.shape for x, same in other.shared.items() if x.shape and has_symbolic_rows(x)}
    flat = (x for x, same in side.shared.items() if same in theirs and len(x.shape or ()) <= 1)
    return replace(side, shapes={storage: theirs[side.shared[storage]] for storage in flat})


def _compact_layouts(function: ir.Function, known: Mapping[ir.Var, Expr]) -> dict[ir.Var, Expr]:
    """Values for the symbols that are nothing but a parameter's stride or offset."""
    buffers = signature(function).buffers
    extents = trees.variables(*(extent for buffer in buffers for extent in buffer.shape or ()))
    found: dict[Any, Expr] = {}
    for buffer in buffers:
        shape = [trees.substitute(extent, known) for extent in buffer.shape or ()]
        compact = [*zip(buffer.strides or (), build.row_major(shape), strict=False)]
        for given, value in (*compact, (buffer.offset, build.const(0))):
            if type(given) is ir.Var and given not in extents and given not in function.params:
                found[given] = build.cast(value, given.dtype)
    return found


def _side(function: ir.Function, values: Mapping[ir.Var, Expr], identities: list[Hashable]) -> Side:
    """A change of symbols makes new buffers, which are known by their place in the signature."""
    layouts = _compact_layouts(function, values)
    function = replace(trees.clone(function), noalias=True)
    if changed := {var: value for var, value in {**values, **layouts}.items() if value is not var}:
        function = with_values(function, changed)
    buffers = {view.storage for view in trees.buffers(function)} | trees.buffers(function).keys()
    assumptions = ["each buffer is compact"] if layouts else []
    narrowed = (
        f"`{var.name}` fits {value.value.dtype}, as the other version takes it"
        for var, value in values.items()
        if type(value) is ir.Cast
    )
    plain = {x: replace(x, strides=None, offset=None) for x in buffers if _is_plain(x)}
    function = trees.rebind(function, plain)
    return Side(
        Kernel(function),
        dict(zip(signature(function).buffers, identities, strict=True)),
        (*assumptions, *narrowed),
    )


def _is_plain(buffer: ir.Buffer) -> bool:
    """Whether it spells out a layout that is the usual one."""
    usual = (*build.row_major(buffer.shape or ()), build.const(0))
    given = (*(buffer.strides or usual[:-1]), buffer.offset or usual[-1])
    pairs = zip(given, usual, strict=False)
    is_alike = len(given) == len(usual) and not buffer.is_compact
    return is_alike and all(Facts().equal(a, b).proved for a, b in pairs)
