"""A function as the release that wrote version-1 baselines saw it.

Its costs are of another model and are not used. Its counts are, since they mean the same today.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tirlint import ir, syntax
from tirlint.analysis.conflicts.races import missing_barriers
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.arith import sets
from tirlint.elaboration import analysable
from tirlint.ir import build, calls, trees
from tirlint.ir.expressions import LANE, lane_of
from tirlint.jobs.gate.measures import Measure, is_elaborated, measure
from tirlint.jobs.job import Job, concatenated, too_slow
from tirlint.settings import Settings
from tirlint.syntax.reading.context import UNDECIDED

RULES = (
    "redundant-index", "redundant-guard", "zero-multiply", "oversized-buffer", "sliding-reload",
    "non-divisible-tile", "overlapping-tile", "padded-tile", "guard-in-hot-loop",
    "strided-inner-loop", "low-register-reuse", "uncoalesced-access", "bank-conflict",
    "out-of-bounds", "index-overflow", "missing-barrier", "ambiguous-name",
)  # fmt: skip


class _BeforeTileLang(Kernel):
    """Version 1 took TileLang's text as TVM's, whose tiles are compacted."""

    is_tilelang = False


def _as_version_1_read(node: ir.Node) -> ir.Node:
    """It saw only which buffers a `T.reduce` mentions."""
    if isinstance(node, ir.Call) and node.name == "reduce":
        return replace(node, args=tuple(map(ir.Pointer, trees.buffers(node))), keywords=())
    return node


def _python_may_change_a_scalar(written: Kernel) -> bool:
    """Version 1 took such a scalar for a constant, and so counted neither it nor its uses alike."""
    unread = list(trees.find(ir.Unread, written.function))
    if not (unread and written.unit and written.unit.python):
        return False
    undecided = any(statement.reason.startswith(UNDECIDED) for statement in unread)
    return undecided or any(buffer.scalar for buffer in written.declarations)


def _is_affine(kernel: Kernel, access: Access) -> bool:
    """Version 1 followed symbols only where isl can, and tried no sizes for them."""
    indices, shape = access.node.indices, access.storage.shape or ()
    is_direct = access.buffer is access.storage and len(indices) == len(shape)
    if access.buffer.strides or not is_direct:
        if access.flat_index is None:
            return False
        indices, shape = (access.flat_index,), (build.product(shape),)
    ends = (end for loop in access.site.loops for end in (loop.start, loop.stop))
    tests = (guard.condition for guard in access.site.guards + access.guards)
    parts = map(kernel.expand, (*indices, *shape, *ends, *tests))
    return all(sets.is_affine(lane_of(part, LANE)) for part in parts)


def _is_plain(kernel: Kernel) -> bool:
    """Whether it has nothing that the rules for wrong code have since learned to see through."""
    nodes = list(trees.walk(kernel.function))
    tests = (guard.condition for x in kernel.accesses for guard in x.site.guards + x.guards)
    views = (x for x in trees.buffers(kernel.function) if x.base)
    return not (
        (kernel.symbols and not all(_is_affine(kernel, x) for x in kernel.accesses))
        or kernel.effects.unchecked
        or any(type(x) is ir.While or (type(x) is ir.Select and not x.lazy) for x in nodes)
        or any(type(x) is ir.Call and calls.is_barrier(x) and len(x.args) > 1 for x in nodes)
        or any(x.opaque_layout or x.dtype != x.storage.dtype for x in views)
        or not all(kernel.is_static(kernel.expand(test)) for test in tests)
    )


def _doubtful(kernel: Kernel, found: Measure) -> tuple[str, ...]:
    """The rules whose errors that release may not have made on this same text."""
    if found.errors and not _is_plain(kernel):
        return tuple(found.errors)
    if "missing-barrier" not in found.errors:
        return ()
    # It needed some barrier to be there, and compared few pairs of stores.
    races = list(missing_barriers(kernel)) if kernel.effects.calling(calls.BARRIERS) else []
    return () if races and not any(race.other.is_store for race in races) else ("missing-barrier",)


def _measure_unit(unit: syntax.Unit, settings: Settings) -> list[Measure]:
    """As written, and with only those errors that both that release and this one can see."""
    kernel = analysable(unit, settings)
    is_eager = unit.python and "prim_func" not in unit.text  # It did not find those at all.
    in_doubt = _python_may_change_a_scalar(kernel.as_written)
    if is_eager or not (in_doubt or is_elaborated(kernel)):
        found = measure(kernel)
        return [replace(found, doubtful=_doubtful(kernel, found))]
    tree = trees.transform(kernel.as_written.function, _as_version_1_read)
    found = measure(written := _BeforeTileLang(tree, unit, settings))
    if in_doubt:
        return [replace(found, errors={}, elaborated=True)]
    errors = Counter(found.errors)
    if kernel.is_tilelang and not unit.python and kernel.is_block_form:
        del errors["out-of-bounds"]  # It judged no access of such a dump.
    found = replace(found, errors=dict(errors and errors & Counter(measure(kernel).errors)))
    return [replace(found, doubtful=_doubtful(written, found))]


MEASURE_AS_VERSION_1 = Job("measure as written", _measure_unit, too_slow, concatenated)
