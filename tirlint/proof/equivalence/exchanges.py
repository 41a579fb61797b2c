"""Warp shuffles and all-reduces, spelled out as the threads' trips through shared memory.

`Polyhedra` has a block's threads advance in step, so no barriers are needed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.elaboration.reducers import reducer_in
from tirlint.errors import InputError
from tirlint.ir import Expr, Op, build, calls, trees
from tirlint.ir.build import round_up
from tirlint.ir.expressions import own_expressions
from tirlint.ir.intrinsics import WARP_SIZE
from tirlint.ir.loops import literal_extent
from tirlint.ir.threads import is_gpu_thread
from tirlint.proof.equivalence.memory import depends_on_data
from tirlint.proof.equivalence.terms import ASSOCIATIVE
from tirlint.transform.declined import Declined, require

ALL_REDUCE = "tvm_thread_allreduce"
_ACTIVE_MASK = "tvm_warp_activemask"
_ALL_LANES = 2**WARP_SIZE - 1


def with_exchanges_spelled_out(kernel: Kernel) -> ir.Function:
    changes: dict[ir.Node, trees.Replacement] = {}
    for site in kernel.sites:
        match stmt := site.stmt:
            case ir.Evaluate(ir.Call(name) as call) if name == ALL_REDUCE:
                changes[stmt] = _all_reduce(kernel, site, call)
            case ir.Store(value=ir.Call(name) as call) if name == _ACTIVE_MASK:
                _threads(kernel, site)
                changes[call] = build.const(call.dtype.wrap(_ALL_LANES), call.dtype)
            case ir.Store(value=ir.Call(name) as call) if name in calls.WARP:
                changes[stmt] = _shuffle(kernel, site, stmt, call)
    return trees.substitute(kernel.function, changes)


def without_all_reduces(kernel: Kernel) -> ir.Function:
    """With the accesses of each, which is all that matters for races."""
    changes: dict[ir.Node, ir.Body] = {}
    for site, call in kernel.survey.unknown_calls:
        if call.name == ALL_REDUCE:
            value, condition, cell, _ = _operands(call)
            made = ir.Call(calls.EXCHANGE, (value, condition), value.dtype)
            changes[site.stmt] = (ir.Store(cell.buffer, cell.indices, made),)
    return trees.substitute(kernel.function, changes)


def _threads(kernel: Kernel, site: Site) -> list[tuple[ir.Var, int]]:
    """Those of the block, the fastest first. All of them must reach the statement together."""
    threads = sorted(filter(is_gpu_thread, site.distinct_loops), key=lambda loop: loop.thread)
    extents = {loop.thread: literal_extent(loop) or 0 for loop in threads}
    launch = next((loop for loop in site.loops if loop.thread), None)
    bound = filter(is_gpu_thread, trees.find(ir.For, launch)) if launch else ()
    whole = all(extents.get(loop.thread, 1) == literal_extent(loop) for loop in bound)
    tests = [guard.condition for guard in site.guards]
    tests += (x for loop in site.loops for x in own_expressions(loop))
    tests = [kernel.expand(test) for test in tests]
    own = {loop.var for loop in site.loops if is_gpu_thread(loop)}
    together = not depends_on_data(kernel, *tests) and own.isdisjoint(trees.variables(*tests))
    plain = all(x.kind is not ir.LoopKind.VECTORIZED for x in site.loops)
    require(bool(threads) and whole and together and plain, "not all threads may exchange values")
    return [(loop.var, extents[loop.thread]) for loop in threads]


def _number(threads: Sequence[tuple[Expr, int]]) -> Expr:
    number = build.const(0)
    for var, extent in reversed(threads):
        number = build.add(build.mul(number, extent), var)
    return number


def _offered(value: Expr, threads: Sequence[tuple[Expr, int]]) -> tuple[ir.Buffer, ir.Body]:
    """A last warp's missing lanes have cells too, which nothing writes."""
    require(value.dtype.lanes == 1, "threads exchange vectors")
    size = round_up(prod(extent for _, extent in threads), WARP_SIZE)
    offers = build.scratch("offers", value.dtype, size, "shared")
    return offers, (ir.Declare(offers), ir.Store(offers, (_number(threads),), value))


def _shuffle(kernel: Kernel, site: Site, store: ir.Store, call: ir.Call) -> ir.Body:
    mask, value, operand, width, *_ = call.args
    lanes, threads = build.int_value(width) or 0, _threads(kernel, site)
    require(_is_whole(kernel, mask), "a shuffle's mask may leave out some lanes")
    known = 0 < lanes <= WARP_SIZE and lanes.bit_count() == 1
    require(
        known and not depends_on_data(kernel, kernel.expand(operand)), "a shuffle is not affine"
    )
    own = _number(threads)
    lane, distance = build.floormod(own, lanes), build.int_value(operand)
    if call.name == "tvm_warp_shuffle":
        source = build.floormod(operand, lanes)
    elif distance is None or not 0 <= distance < lanes:
        raise Declined("a shuffle's distance is not known")
    elif call.name == "tvm_warp_shuffle_xor":
        bits = (1 << at for at in range(distance.bit_length()) if distance >> at & 1)
        flips = (
            build.sub(x, build.mul(build.floormod(build.floordiv(lane, x), 2), 2 * x)) for x in bits
        )
        source = build.total([lane, *flips])
    else:
        moved = build.add(lane, distance if call.name == "tvm_warp_shuffle_down" else -distance)
        source = build.select(
            build.all_of([build.le(0, moved), build.lt(moved, lanes)]), moved, lane
        )
    offers, offering = _offered(value, threads)
    taken = build.load(offers, [trees.clone(build.add(build.sub(own, lane), source))])
    return *offering, replace(store, value=taken)


def _is_whole(kernel: Kernel, mask: Expr) -> bool:
    if type(mask) is ir.Load:
        flow = kernel.polyhedra.flow(kernel.access(mask))
        is_written = flow is not None and flow.unwritten.is_empty()
        stores = kernel.stores(mask.buffer.storage)
        return is_written and all(
            type(x.value) is not ir.Load and _is_whole(kernel, x.value) for x in stores
        )
    if type(mask) is ir.Call:
        return mask.name == _ACTIVE_MASK
    return build.int_value(mask) in (_ALL_LANES, -1)


def _operands(call: ir.Call) -> tuple[Expr, Expr, ir.Load, tuple[Expr, ...]]:
    """The value, the condition, the destination and the threads."""
    is_single = len(call.args) > 3 and build.int_value(call.args[0]) == 1
    if not is_single or (cell := next(trees.find(ir.Load, call.args[3]), None)) is None:
        raise Declined("threads reduce several values at once")
    return call.args[1], call.args[2], cell, call.args[4:]


def _all_reduce(kernel: Kernel, site: Site, call: ir.Call) -> ir.Body:
    value, condition, cell, named = _operands(call)
    scopes = [outer.stmt for outer in site.ancestors() if isinstance(outer.stmt, ir.Scope)]
    try:
        combine, [identity] = reducer_in(scopes, [value.dtype], call)
    except InputError as error:
        raise Declined(str(error)) from error
    threads = _threads(kernel, site)
    used = trees.variables(*map(kernel.expand, named))
    tags = {loop.thread for loop in site.loops if loop.var in used}
    first = {loop.var for loop in site.distinct_loops if loop.thread in tags}
    turns = {var: replace(var) for var, _ in threads if var in first}
    offers, offering = _offered(build.select(condition, value, identity), threads)
    total = build.scratch("total", value.dtype)

    def own() -> ir.Load:
        return build.load(total, [build.const(0)])

    def offer(places: dict[ir.Var, Expr]) -> ir.Load:
        return build.load(offers, [_number([(places.get(var, var), n) for var, n in threads])])

    [step] = combine([kept := own()], [added := offer(dict(turns))])
    commutes = type(step) is ir.Binary and step.op in ASSOCIATIVE
    require(commutes and {*trees.children(step)} == {kept, added}, "a reducer may not commute")
    later = build.any_of(build.binary(Op.GT, turn, 0) for turn in turns.values())
    body = build.guarded(later, (ir.Store(total, (build.const(0),), step),))
    for var, extent in threads:
        if var in turns:
            body = (
                ir.For(turns[var], build.const(0, var.dtype), build.const(extent, var.dtype), body),
            )
    start = ir.Store(total, (build.const(0),), offer(dict.fromkeys(turns, build.const(0))))
    return *offering, ir.Declare(total), start, *body, ir.Store(cell.buffer, cell.indices, own())
