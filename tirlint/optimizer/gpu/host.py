"""What a function needs so that the host can launch it on a GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import Body, LoopKind, build, trees
from tirlint.optimizer.gpu.launches import MAX_GRID_ROWS
from tirlint.syntax import show
from tirlint.transform.declined import require


def retargeted(old: Kernel, new: ir.Function, kept: Sequence[Site]) -> ir.Function:
    """Without a CPU's target. What is `kept` of the old function may use no memory on the host."""
    on_gpu = (access.site.on_gpu for site in kept for access in old.accesses_in(site))
    require(all(on_gpu), "a statement outside its nests uses memory")
    if old.target_attribute.kinds != {"llvm"}:
        return new
    others = tuple(pair for pair in new.attributes if pair[0] != "target")
    return replace(new, target="", attributes=others)


def in_one_thread(body: Body) -> Body:
    """Nests as they were, but where they can reach the GPU's memory."""
    if any(loop.thread for loop in trees.find(ir.For, *body)):
        return body
    for name, tag in (("thread", "threadIdx.x"), ("block", "blockIdx.x")):
        ends = build.const(0), build.const(1)
        body = (ir.For(ir.Var(name, ir.INT32), *ends, body, LoopKind.THREAD, tag),)
    return body


def assumptions(body: Body) -> Iterator[str]:
    for loop in trees.find(ir.For, *body):
        if loop.thread in ("blockIdx.y", "blockIdx.z") and type(loop.stop) is not ir.Const:
            yield f"`{show(loop.stop, None)}` is at most {MAX_GRID_ROWS:,}, or the launch fails"
