"""TileLang's operations on whole tiles, and their operands.

As written, each is a call. Elaborated, it is a `Scope` of kind `operation` around its loop form.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from tirlint import ir
from tirlint.ir import Expr, build, trees

DEFAULT_THREADS = 128
ROOT_BLOCK = "tilelang_root"
"""The block that holds the body of a `T.Kernel`, until TileLang has lowered it."""

LAUNCH_THREADS = "tl.launch_threads"
"""The attribute of that block which gives the number of threads along each axis."""

FRAGMENT, REDUCER = "local.fragment", "local.reducer"
"""The scopes of a tile that is spread over a block's threads, and of one that each adds to."""

REDUCTIONS = ("sum", "abssum", "max", "absmax", "min", "bitand", "bitor", "bitxor")
ASYNCHRONOUS = frozenset({"async_copy", "tma_copy", "wgmma_gemm", "tcgen05_gemm"})

_PRODUCT = ("A", "B", "C", "transpose_A", "transpose_B", "policy", "clear_accum")
TILE_OPERATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("copy", "async_copy", "tma_copy", "transpose"), ("src", "dst")),
    **dict.fromkeys(("fill", "clear"), ("buffer", "value")),
    **dict.fromkeys(("gemm", "gemm_v1", "gemm_v2", "gemm_py"), _PRODUCT),
    **dict.fromkeys(("wgmma_gemm", "tcgen05_gemm"), _PRODUCT),
    **{f"reduce_{kind}": ("buffer", "out", "dim", "clear") for kind in REDUCTIONS},
    "reduce_abssum": ("buffer", "out", "dim"),
    "reduce": ("buffer", "out", "reduce_type", "dim", "clear"),
    **dict.fromkeys(("cumsum", "cummax"), ("src", "dst", "dim", "reverse")),
    **{f"atomic_{kind}": ("dst", "value") for kind in ("add", "max", "min")},
    **{f"atomic{kind}": ("value", "dst") for kind in ("add", "max", "min")},  # As dumps print them.
    **dict.fromkeys(
        ("im2col", "c2d_im2col"),
        ("img", "col", "nhw_step", "c_step", "kernel", "stride", "dilation", "pad"),
    ),
    **dict.fromkeys(("finalize_reducer", "finalize_reducer_v2"), ("reducer", "dst")),
    "reducer_init": ("buffer", "init"),
    "reducer_update": ("target", "value"),
}  # fmt: skip
"""The leading parameters of each, in order."""

_DUMPED_PRODUCT = (*_PRODUCT[:5], "M", "N", "K", *_PRODUCT[5:])


class Tile(NamedTuple):
    buffer: ir.Buffer
    starts: tuple[Expr, ...]
    extents: tuple[Expr, ...] | None  # None for `A[i, j]`, which the other operand gives a size.


def tile_of(operand: Expr | None) -> Tile | None:
    match operand:
        case ir.Pointer(buffer) if buffer.shape is not None:
            return Tile(buffer, tuple(build.const(0) for _ in buffer.shape), buffer.shape)
        case ir.Load(buffer, indices) if operand.dtype == buffer.dtype:
            return Tile(buffer, indices, None)
        case ir.Call("region", (ir.Load(buffer, indices), _, *extents)):
            return Tile(buffer, indices, tuple(extents)) if len(extents) == len(indices) else None
    return None


def arguments_of(call: ir.Call) -> dict[str, Expr]:
    """Those of a tile operation, by name. One that is `None` is left out."""
    count = len(call.args) - len(call.keywords)
    names = TILE_OPERATIONS[call.name]
    names = _DUMPED_PRODUCT if names is _PRODUCT and count >= len(_DUMPED_PRODUCT) else names
    given = dict(zip(names, call.args[:count], strict=False))
    given |= zip(call.keywords, call.args[count:], strict=True)
    return {name: arg for name, arg in given.items() if getattr(arg, "value", "") != "None"}


def is_tile_operation(node: ir.Node) -> bool:
    """Whether it is one in its loop form."""
    return type(node) is ir.Scope and node.kind == "operation" and node.label in TILE_OPERATIONS


def has_root_block(launch: ir.Node) -> bool:
    """Whether TileLang will add the barriers that it needs to any that it has."""
    return any(block.name == ROOT_BLOCK for block in trees.find(ir.Block, launch))


def launch_threads(block: ir.Block) -> tuple[int, ...] | None:
    stated = re.search(rf"{LAUNCH_THREADS}\W+(\d+), (\d+), (\d+)\]", block.attributes)
    return stated and tuple(map(int, stated.groups()))
