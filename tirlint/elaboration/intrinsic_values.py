"""The device intrinsics that touch no memory but their operands: math, shuffles and waits."""

from __future__ import annotations

import re

from tirlint import ir
from tirlint.elaboration.intrinsic_copies import WIDE_LOADS, wide_load
from tirlint.elaboration.intrinsic_operands import Operands, Unmodelled
from tirlint.elaboration.intrinsic_products import dot_of_four
from tirlint.ir import Expr, Op, build, calls, intrinsics
from tirlint.ir.intrinsics import OPERATORS

_HINTS = frozenset({
    "annotate_consumer_reg_alloc", "annotate_producer_reg_dealloc", "dec_max_nreg",
    "disable_warp_group_reg_alloc", "fence_proxy_async", "import_source", "inc_max_nreg",
    "no_set_max_nreg", "pdl_trigger", "prefetch_l1", "prefetch_l2", "prefetch_tma_descriptor",
    "prefetchu_l1", "print", "ptx_commit_group", "ptx_fence_barrier_init", "ptx_wait_group",
    "rng_init", "set_max_nreg", "tcgen05_after_thread_sync", "tcgen05_before_thread_sync",
    "tma_store_arrive", "tma_store_wait", "warpgroup_commit_batch", "warpgroup_fence_operand",
    "__threadfence", "__threadfence_block",
})  # fmt: skip
"""Among them are the fences and waits that order one thread's own accesses."""

_ORDERINGS = frozenset({
    "barrier_arrive", "barrier_wait", "cluster_arrive", "cluster_arrive_relaxed", "cluster_sync",
    "cluster_wait", "cp_async_barrier_noinc", "cta_sync", "mbarrier_arrive",
    "mbarrier_arrive_expect_tx", "mbarrier_expect_tx", "mbarrier_wait", "mbarrier_wait_parity",
    "named_barrier_arrive", "pdl_sync", "ptx_arrive_barrier", "ptx_arrive_barrier_expect_tx",
    "ptx_arrive_cluster_barrier", "ptx_cp_async_barrier", "ptx_cp_async_barrier_noinc",
    "ptx_init_barrier_thread_count", "ptx_wait_barrier", "sync_grid", "sync_threads",
    "syncthreads_and", "syncthreads_count", "syncthreads_or", "tcgen05_mma_arrive", "wait_wgmma",
    "warpgroup_arrive", "warpgroup_sync", "warpgroup_wait",
})  # fmt: skip

_EXCHANGES = re.compile(
    r"(__)?(shfl(_(xor|up|down))?(_sync)?|(any|all|ballot|match_any|match_all)_sync|activemask)"
    r"|ballot|warp_reduce(_(sum|max|min|bitand|bitor))?|sync_warp|warp_sync|__syncwarp|elect_sync"
)
_VALUES = frozenset({
    "__ffs", "__fns", "__popc", "block_rank_in_cluster", "mvb_stage_index", "pack_b16", "pack_b8x4",
    "rng_rand", "rng_rand_float", "get_lane_idx", "get_warp_idx", "get_warp_idx_sync",
    "get_warp_group_idx", "llvm_lookup_intrinsic_id", "vectorcombine", "vectorhigh", "vectorlow",
})  # fmt: skip
_FUNCTIONS = {
    **intrinsics.FUNCTIONS,
    **{
        form.format(name): name
        for name in calls.MATH - {"isnan", "isinf", "isfinite"}
        for form in ("{}", "{}f", "h{}", "__{}", "__{}f")
    },
}  # fmt: skip


def value_of(on: Operands, name: str, args: tuple[Expr, ...]) -> Expr:
    """The call in the terms that every analysis knows."""
    call = on.call
    numbers = tuple(arg for arg in args if not isinstance(arg, ir.Text))

    def like(model: str) -> Expr:
        # A pointer to a barrier, or to what is prefetched, is no more than its operands.
        operands = (_addressed(arg) for arg in numbers)
        label = [ir.Text(name)] if model in ("hint", calls.ORDERING) else []
        return ir.Call(model, (*label, *operands), call.dtype, span=call.span)

    if name in _HINTS:
        return like("hint")
    if name in _ORDERINGS:
        return like(calls.ORDERING)
    if _EXCHANGES.fullmatch(name):
        return like(calls.EXCHANGE)
    if name in _VALUES:
        return like(calls.VALUE)
    if name in WIDE_LOADS:
        return wide_load(on)
    if any(arg.dtype == ir.HANDLE for arg in numbers):
        raise Unmodelled
    match name, numbers:
        case "tvm_thread_invariant" | "__ldg", (value,):
            return build.cast(value, call.dtype)
        case "tl_shuffle_elect" | "shuffle_elect", (ir.Const(int(group)),):
            # One thread of each group, or of the block. The hardware takes the first.
            place = build.floormod(on.thread(), group) if group else on.thread()
            return build.cast(build.eq(place, 0), call.dtype)
        case "dp4a" | "__dp4a", (a, b, *old) if len(old) <= 1 and a.dtype.lanes == 4:
            return dot_of_four(a, b, old[0] if old else build.const(0, call.dtype))
        case "fast_rcp" | "ieee_frcp", (value,) if value.dtype.is_float:
            return build.cast(build.binary(Op.DIV, 1, value), call.dtype)
        case _, (left, right) if name in OPERATORS and left.dtype.is_float and right.dtype.is_float:
            return build.cast(build.binary(OPERATORS[name], left, right), call.dtype)
        case _ if len(numbers) == calls.MATH_ARITY.get(_FUNCTIONS.get(name, "")):
            return like(_FUNCTIONS[name])
    raise Unmodelled


def _addressed(operand: Expr) -> Expr:
    match operand:
        case ir.Call("address_of" | "access_ptr", (ir.Load() as element, *_)):
            return element
        case ir.Call("tvm_access_ptr" | "create_tma_descriptor", parts):
            return ir.Call(calls.VALUE, parts, ir.HANDLE)
    return operand
