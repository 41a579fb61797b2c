"""What may order the accesses of a fork's workers. A race is certain only where nothing may."""

from __future__ import annotations

from functools import reduce
from math import prod

from tirlint import ir
from tirlint.analysis.conflicts.forks import Worker, variables_at
from tirlint.analysis.conflicts.pairs import Epochs, Pairs
from tirlint.analysis.gpu.fences import is_block_barrier, is_warp_barrier
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Guard, Site
from tirlint.analysis.structure import memoized
from tirlint.arith import sets
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.expressions import own_expressions
from tirlint.ir.intrinsics import WARP_SIZE
from tirlint.ir.threads import is_gpu_thread

_HARMLESS = calls.OPERANDS | calls.OF_A_CAPTURED_TYPE | {"call_pure_extern", "thread_layout"}
_ACROSS_BLOCKS = ("cluster", "sync_grid", "pdl_sync")


def barriers_are_placed(kernel: Kernel) -> bool:
    """TVM and TileLang place them late, just before they split off the device's function."""
    if kernel.is_device_function:
        return True
    if kernel.is_tilelang:
        return "calling_conv" in dict(kernel.function.attributes)
    return not kernel.is_block_form and bool(kernel.effects.calling(calls.BARRIERS))


def is_atomic(site: Site) -> bool:
    scopes = (outer.stmt for outer in site.ancestors() if isinstance(outer.stmt, ir.Scope))
    return any(
        scope.kind == "atomic" or (scope.kind == "operation" and scope.label.startswith("atomic"))
        for scope in scopes
    )


def unknown_effects(kernel: Kernel) -> set[Site]:
    unknown = (site for site, call in kernel.survey.unknown_calls if call.name not in _HARMLESS)
    return {*unknown, *kernel.effects.unread}


class Ordering:
    def __init__(self, pairs: Pairs) -> None:
        self._pairs, self._kernel, self._fork = pairs, pairs.kernel, pairs.fork
        kernel, sites = pairs.kernel, pairs.kernel.sites_in(pairs.fork.region)
        signals = set(kernel.effects.calling({calls.ORDERING}))
        unknown = kernel.shared(unknown_effects)
        waits = [site for site in sites if calls.is_barrier(site.stmt)]
        self._locks = [site for site in sites if isinstance(site.stmt, ir.While)]
        self._partial: list[Site] = []
        if self._fork.worker is Worker.THREAD:
            self._partial = list(filter(self._is_rendezvous, waits))
            sure = [s for s in waits if not is_warp_barrier(s) and s not in self._partial]
            self.barriers = [s for s in sites if s in unknown or s in signals] + sure
            self._signals = any(s in signals or not is_block_barrier(s) for s in self.barriers)
        elif self._fork.worker is Worker.BLOCK:
            self.barriers = [s for s in sites if (s in signals or s in waits) and of_grid(s)]
            self._locks += [s for s in sites if s in unknown or (s in signals and is_atomic(s))]
            self._signals = bool(self.barriers)
        else:
            self.barriers = waits
            self._locks += [site for site in sites if site in unknown or site in signals]
            self._signals = False

    def epochs(self, first: Site, second: Site) -> Epochs:
        """A barrier with a count is a whole one for statements that lie under all its guards."""
        both = set(first.guards).intersection(second.guards)
        return self._epochs(tuple(site for site in self._partial if both.issuperset(site.guards)))

    @memoized
    def _epochs(self, partial: tuple[Site, ...]) -> Epochs:
        return Epochs(self._pairs, [*self.barriers, *partial])

    @property
    def all_barriers(self) -> list[Site]:
        return [*self.barriers, *self._partial]

    def _is_rendezvous(self, site: Site) -> bool:
        """Whether it is a barrier with a count, at which just that many threads arrive."""
        match site.stmt:
            case ir.Evaluate(ir.Call(_, (_, _, ir.Const(count)))):
                threads = variables_at(site, self._fork.axes)
                ends = [site.facts.bounds(var) for var in threads if var]
                arrive = prod(high - low + 1 for low, high in ends)
                return None not in threads and arrive == count and self._pairs.domain(site).exact
        return False

    def may_part(self, first: Site, second: Site) -> bool:
        """Whether the text alone shows something that may order them, in every pair of runs."""
        if first in self.barriers or second in self.barriers:
            return True
        if self.epochs(first, second).are_parted(first, second):
            return True
        if self._signals and self._have_other_roles(first, second):
            return True
        early, late = sorted((first.number, second.number))
        locks = [lock for lock in self._locks if not (lock is first is second)]
        before = any(lock.number <= late or self._repeats(lock, first) for lock in locks)
        after = any(lock.last >= early or self._repeats(lock, first) for lock in locks)
        return before and (after or any(isinstance(x.stmt, ir.While) for x in locks))

    def _repeats(self, lock: Site, site: Site) -> bool:
        """Whether a loop takes one worker through both again."""
        inner = lock.loops[len(self._fork.region.loops) + 1 :]
        return any(loop in site.loops and not loop.thread for loop in inner)

    def _have_other_roles(self, first: Site, second: Site) -> bool:
        """Specialized warps signal each other, whichever role is written first."""
        one, other = self._role(first), self._role(second)
        waiting = {guard for site in self.barriers for guard in site.guards}
        return bool(one and other and (one ^ other) & waiting)

    def _role(self, site: Site) -> set[Guard]:
        workers, expand = variables_at(site, self._fork.axes), self._kernel.expand
        return {guard for guard in site.guards if trees.mentions(expand(guard.condition), workers)}

    def unordered(self, first: Access, second: Access, meeting: sets.Map) -> sets.Map:
        meeting = self.epochs(first.site, second.site).unparted(first, second, meeting)
        if self._partial and not meeting.is_empty():
            meeting = meeting.subtract(self._passed_by_both(first, second))
        return meeting

    def _passed_by_both(self, first: Access, second: Access) -> sets.Map:
        """The pairs between which each of the two threads waits at some barrier with a count.

        It leaves their cells out, since a swizzle would cost isl seconds here.
        """
        pairs, axes = self._pairs, self._fork.axes
        passed = reduce(sets.Map.union, (
            pairs.at_site(site, variables_at(site, axes)).reverse()
            .apply_range(pairs.at_site(site, pairs.time(site)))
            for site in self._partial
        ))  # fmt: skip
        every = sets.Map.from_domain_and_range(pairs.instances(first), pairs.instances(second))
        sides = (first, every.domain_map()), (second, every.range_map())
        here, there = (side.apply_range(pairs.when(access)) for access, side in sides)
        later = pairs.later
        between = (here.apply_range(later) & there.apply_range(later.reverse())) | (
            there.apply_range(later) & here.apply_range(later.reverse())
        )
        waits = [side.apply_range(pairs.on(x, axes)).apply_range(passed) for x, side in sides]
        return ((between & waits[0]).domain() & (between & waits[1]).domain()).unwrap().coalesce()

    def in_one_warp(self, first: Access, second: Access) -> sets.Map | None:
        """The pairs by one warp, if the text counts on a warp's threads to keep in step."""
        kernel = self._kernel
        text = kernel.unit.text if kernel.unit else ""
        shuffles = kernel.effects.calling({calls.EXCHANGE}) or "warp_shuffle" in text
        if not (shuffles or "volatile" in text or any(map(is_warp_barrier, kernel.sites))):
            return None
        here, there = (self._pairs.at(x, [_warp(x.site)]) for x in (first, second))
        return here.apply_range(there.reverse())


def of_grid(site: Site) -> bool:
    names = [text.value for text in trees.find(ir.Text, *own_expressions(site.stmt))]
    return any(name == "global" or any(word in name for word in _ACROSS_BLOCKS) for name in names)


def _warp(site: Site) -> Expr:
    loops = sorted(filter(is_gpu_thread, site.distinct_loops), key=lambda loop: loop.thread)
    flat: Expr = loops[-1].var if loops else build.const(0)
    for loop in reversed(loops[:-1]):
        if (extent := build.int_value(loop.stop)) is None:  # Any two may be in one warp.
            return build.const(0)
        flat = build.add(build.mul(flat, extent), loop.var)
    return build.floordiv(flat, WARP_SIZE)
