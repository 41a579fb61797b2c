"""What no rewrite may do although the function would mean the same: TVM must build it right."""

from __future__ import annotations

from tirlint import ir
from tirlint.analysis.annotations import keeps_named_variables, lists_stages, multiplies_buffers
from tirlint.analysis.constants import wrong_folds
from tirlint.analysis.gpu import shared_memory
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.memory.merges import wrong_merges
from tirlint.analysis.memory.transfers import spelled_out
from tirlint.analysis.signature import signature
from tirlint.analysis.values.divisions import EXPOSED, exposes_division
from tirlint.ir import trees
from tirlint.syntax.quirks import is_miscompiled
from tirlint.targets import STATIC_SHARED_BYTES
from tirlint.transform.declined import Declined


def policy_violation(old: Kernel, new: Kernel) -> Declined | None:
    """What no rewrite may do, although the function would mean the same."""
    if (stages := _pipelines(old)) and stages != _pipelines(new):
        return Declined("a software-pipelined loop would not keep its stages and their buffers")
    if old.is_tvmscript and (misread := _misread_loops(new)) and misread > _misread_loops(old):
        return Declined("TVM miscompiles nested loops that start from other than zero like these")
    if not old.function.params and _outputs(old) != _outputs(new):
        return Declined("the text, which has no header, would seem to have other outputs")
    if old.is_tvmscript and not keeps_named_variables(old, new):
        return Declined("an annotation names a variable that would be gone")
    if (spellings := _fragment_spellings(new)) and spellings > _fragment_spellings(old):
        return Declined("TileLang needs one subscript for a fragment throughout a parallel loop")
    if (folds := wrong_folds(new)) and (folds := folds - wrong_folds(old)):
        return Declined(max(reason for _, reason in folds))
    if (merges := wrong_merges(new)) and merges > wrong_merges(old):
        return Declined("TVM would take two buffers of one size for one, and overwrite values")
    if old.is_tvmscript and exposes_division(old, new):
        return Declined(EXPOSED)
    return _shared_memory_overrun(old, new)


def _shared_memory_overrun(old: Kernel, new: Kernel) -> Declined | None:
    """A launch may come to use more only within a limit that is known to hold."""
    before, after = shared_memory.by_launch(old), shared_memory.by_launch(new)
    for launch, now in after.items():
        was = before.get(launch, shared_memory.Usage())
        if now.is_within(was):
            continue
        attributes = " ".join(f"{key} {value}" for key, value in new.function.attributes)
        if now.dynamic > was.dynamic and "dyn_shared_memory" in attributes:
            return Declined("it would need more shared memory than its launch asks for")
        if now.unsized or any(multiplies_buffers(site.stmt) for site in new.sites):
            return Declined("it would need more shared memory, and the total is not known")
        limit = new.target_attribute.shared_bytes
        if now.static > STATIC_SHARED_BYTES or now.static + now.dynamic > limit:
            return Declined("it would need more shared memory than a block can have")
    return None


def _pipelines(kernel: Kernel) -> list[tuple[object, ...]]:
    """Each pipelined loop's stages, and the shapes of the outer buffers that it writes.

    Iterations overlap, and those get no copy for each, so they must not come to reuse cells.
    """
    found: list[tuple[object, ...]] = []
    for loop in filter(lists_stages, kernel.loops):
        site = kernel.site(loop)
        stored = kernel.written_in(site)
        outside = (x for x, at in kernel.declarations.items() if not site.contains(at))
        shapes = [[*map(trees.key, x.shape or ())] for x in outside if x in stored]
        found.append((loop.annotations, len(loop.body), shapes))
    return found


def _fragment_spellings(kernel: Kernel) -> int:
    """How many subscripts the fragments have besides their first in each parallel loop."""
    subscripts = {
        (loop, storage, tuple(trees.key(kernel.expand(index)) for index in access.node.indices))
        for storage, accesses in kernel.storages.items()
        if storage.scope == "local.fragment"
        for access in accesses
        for loop in access.site.loops
        if loop.kind is ir.LoopKind.PARALLEL
    }
    return len(subscripts) - len({(loop, storage) for loop, storage, _ in subscripts})


def _misread_loops(kernel: Kernel) -> int:
    return sum(map(is_miscompiled, kernel.loops))


def _outputs(kernel: Kernel) -> set[str]:
    return {buffer.name for buffer in signature(spelled_out(kernel.function)).written}
