"""Shuffles, votes and barriers, in TVM's and TileLang's spellings."""

from __future__ import annotations

from tirlint import ir
from tirlint.backends.device import primitives
from tirlint.backends.device.sites import CallSite, are_numbers, primitive
from tirlint.ir import build, calls, shuffles
from tirlint.ir.intrinsics import WARP_SIZE, WARPGROUP_SIZE

_MASK = shuffles.FULL_MASK.dtype


def shuffled(
    direction: str,
    value: ir.Expr,
    operand: ir.Expr | int,
    width: ir.Expr | int = WARP_SIZE,
    mask: ir.Expr = shuffles.FULL_MASK,
) -> ir.Expr:
    name = f"tvm_warp_shuffle{direction}"
    return primitive(name, mask, value, operand, width, WARP_SIZE, dtype=value.dtype)


def exchange(site: CallSite) -> ir.Expr | None:
    call, name = site.call, calls.callee(site.call)
    if shuffle := shuffles.decoded(name, site.operands, call.keywords):
        is_plain = are_numbers(shuffle.operand, shuffle.width, shuffle.mask)
        return shuffled(*shuffle) if is_plain else None
    if call.keywords or not are_numbers(*site.operands):
        return None
    match name.removeprefix("cuda.").removeprefix("__"), site.operands:
        case "activemask", []:
            return primitive("tvm_warp_activemask", dtype=_MASK)
        case "get_lane_idx", [] if "threadIdx.x" in site.threads:
            return site.lane()
        case "get_warp_idx" | "get_warp_idx_sync", [] if "threadIdx.x" in site.threads:
            return build.floordiv(site.thread(), WARP_SIZE)
        case "get_warp_group_idx", [] if "threadIdx.x" in site.threads:
            return build.floordiv(site.thread(), WARPGROUP_SIZE)
        case "tvm_thread_invariant", [value]:
            return value
        case "ballot" | "ballot_sync" | "any_sync" | "all_sync" as vote, [test]:
            return _vote(vote, shuffles.FULL_MASK, test)
        case "ballot_sync" | "any_sync" | "all_sync" as vote, [mask, test] if mask.dtype == _MASK:
            return _vote(vote, mask, test)
    return None


def _vote(name: str, mask: ir.Expr, test: ir.Expr) -> ir.Expr:
    holds = build.cast(test, ir.BOOL)
    holds = ir.Not(holds, ir.BOOL) if name == "all_sync" else holds
    bits = primitive(primitives.BALLOT, mask, holds, dtype=_MASK)
    return {"any_sync": build.ne(bits, 0), "all_sync": build.eq(bits, 0)}.get(name, bits)


def named_barrier(number: ir.Expr | int, threads: ir.Expr | int, waits: bool = True) -> ir.Stmt:
    return ir.Evaluate(primitive(primitives.NAMED_BARRIER, number, threads, int(waits)))


def barrier(site: CallSite) -> ir.Expr | None:
    in_order = site.call.keywords in ((), ("arrive_count",), ("barrier_id", "arrive_count"))
    if not in_order or not are_numbers(*site.operands):
        return None
    match site.call.name, site.call.args:
        case "sync_warp" | "cuda.warp_sync", _:
            return primitive("tvm_storage_sync", ir.Text("warp"), dtype=site.call.dtype)
        case ("tvm_storage_sync", [ir.Text("shared" | "shared.dyn"), number, *threads]) | (
            "sync_threads",
            [number, *threads],
        ) if len(threads) < 2 and len(site.call.keywords) <= 2 * len(threads):
            return site.emit(named_barrier(number, threads[0] if threads else 0))
        case "named_barrier_arrive", [number, count]:
            return site.emit(named_barrier(number, count, waits=False))
        case "syncthreads_count" | "syncthreads_or" | "syncthreads_and" as name, [test]:
            holds = build.cast(test, ir.BOOL)
            holds = ir.Not(holds, ir.BOOL) if name == "syncthreads_and" else holds
            count = primitive(primitives.BLOCK_COUNT, holds, dtype=ir.INT32)
            answers = {"syncthreads_or": build.ne(count, 0), "syncthreads_and": build.eq(count, 0)}
            return answers.get(name, count)
    return None
