"""What a kernel does, where its text only abbreviates that.

Fixes edit the text, so they work on the tree as it was written, in which all of this is a call of
unknown effect. Findings, counts and runs are about the elaborated tree.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tirlint import ir, syntax
from tirlint.analysis.kernel import Kernel
from tirlint.elaboration.storages import with_storages_found
from tirlint.ir import trees
from tirlint.ir.threads import is_gpu_thread
from tirlint.ir.tiles import FRAGMENT, REDUCER
from tirlint.settings import Settings


def executable(
    unit: syntax.Unit, sizes: Mapping[str, float], types: Mapping[str, ir.DType] | None = None
) -> ir.Function:
    """The function for a back end to run."""
    function = _specialized(unit, syntax.read(unit, types), sizes, types)
    function = with_storages_found(unit, _untiled(function, asynchronous=False))
    return _with_fragments_shared(function)


def analysable(unit: syntax.Unit, settings: Settings) -> Kernel:
    """The kernel for rules and counts."""
    kernel = written = Kernel(syntax.read(unit), unit, settings)
    function = _untiled(_specialized(unit, written.function, settings.sizes), asynchronous=True)
    function = with_storages_found(unit, function)
    if function is not written.function:
        kernel = Kernel(function, unit, settings, written)
    if not kernel.survey.unknown_calls:
        return kernel
    from tirlint.elaboration.intrinsics import spelled_out

    function = spelled_out(kernel)
    return kernel if function is kernel.function else Kernel(function, unit, settings, written)


def _specialized(
    unit: syntax.Unit,
    written: ir.Function,
    sizes: Mapping[str, float],
    types: Mapping[str, ir.DType] | None = None,
) -> ir.Function:
    if not unit.is_traced:
        return written
    from tirlint.syntax.python.specializing import specialized

    return specialized(unit, written, sizes, types)


def _with_fragments_shared(function: ir.Function) -> ir.Function:
    """A fragment is one tile for all of a block's threads, which to a back end is shared memory."""
    if not function.tilelang or not any(map(is_gpu_thread, trees.find(ir.For, function))):
        return function
    tiles = [buffer for buffer in trees.buffers(function) if buffer.scope in (FRAGMENT, REDUCER)]
    return trees.rebind(function, {tile: replace(tile, scope="shared.dyn") for tile in tiles})


def _untiled(function: ir.Function, *, asynchronous: bool) -> ir.Function:
    untraced = any("Kernel(" in text for text in function.verbatim)  # Its threads are not known.
    if not function.tilelang or untraced:
        return function
    from tirlint.elaboration import guards, threads, tiles, vector_loops

    function = vector_loops.with_reductions_serial(function)
    function = guards.with_negative_indexes(threads.with_thread_loops(function))
    function = tiles.with_loop_forms(function, asynchronous=asynchronous)
    return threads.with_work_shared(guards.with_guards(function))
