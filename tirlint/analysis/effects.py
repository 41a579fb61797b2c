"""What can happen that the listed accesses do not show: unread text, unknown calls, aliases."""

from __future__ import annotations

from collections.abc import Set
from functools import cached_property

from tirlint import ir
from tirlint.analysis.signature import results
from tirlint.analysis.sites import Access, Site
from tirlint.analysis.structure import Structure
from tirlint.ir import calls


class Effects:
    def __init__(self, kernel: Structure) -> None:
        self._kernel = kernel

    @cached_property
    def unread(self) -> list[Site]:
        return [site for site in self._kernel.sites if isinstance(site.stmt, ir.Unread)]

    @cached_property
    def unchecked(self) -> tuple[str, ...]:
        """The names of the calls whose effect is not modelled."""
        unknown = (call for _, call in self._kernel.survey.unknown_calls)
        harmless = calls.OPERANDS | calls.OF_A_CAPTURED_TYPE
        return tuple(sorted({calls.callee(call) for call in unknown if call.name not in harmless}))

    @cached_property
    def jumps(self) -> list[Site]:
        return [site for site in self._kernel.sites if isinstance(site.stmt, ir.Jump)]

    @cached_property
    def _opaque(self) -> list[Site]:
        return self.unread + [site for site, _ in self._kernel.survey.unknown_calls]

    @cached_property
    def _sync_points(self) -> list[Site]:
        return self.calling(calls.BARRIERS | calls.WARP | {calls.EXCHANGE, calls.ORDERING})

    def calling(self, names: Set[str]) -> list[Site]:
        """The statements that themselves make any of these calls."""
        return [site for site, name in self._kernel.survey.known_calls if name in names]

    def is_opaque(self, region: Site) -> bool:
        """Whether the statement holds unread text or an unknown call."""
        return any(map(region.contains, self._opaque))

    def may_synchronize(self, region: Site) -> bool:
        """Whether the statement holds, or may hold, a barrier or a warp shuffle."""
        return self.is_opaque(region) or any(map(region.contains, self._sync_points))

    def may_jump(self, region: Site) -> bool:
        """Whether the statement holds a `break`, a `continue` or a `return`."""
        return any(map(region.contains, self.jumps))

    def runs_as_written(self, site: Site) -> bool:
        """Whether the loops and guards around the statement alone decide when it runs."""
        enclosing = list(site.ancestors())
        if any(isinstance(outer.stmt, ir.While) for outer in enclosing):
            return False
        loops = [outer for outer in enclosing if isinstance(outer.stmt, ir.For)]
        reach = loops[-1].last if loops else site.number - 1
        return not any(jump.number <= reach for jump in self.jumps)

    def may_alias(self, first: ir.Buffer, second: ir.Buffer) -> bool:
        """Parameters are taken to be distinct unless a header could say so and does not."""
        first, second = first.storage, second.storage
        shared = self._kernel.function.noalias is False
        outside = ir.Origin.ALLOCATED not in (first.origin, second.origin)
        return first is second or (shared and outside)

    @property
    def takes_parameters_as_distinct(self) -> bool:
        """Whether `may_alias` goes by an assumption that matters here."""
        kernel = self._kernel
        outside = [x for x in kernel.storages if x.origin is not ir.Origin.ALLOCATED]
        matters = len(outside) > 1 and any(map(kernel.stores, outside))
        return matters and kernel.function.noalias is None

    def may_conflict(self, first: Access, second: Access) -> bool:
        """Whether their order can matter, as far as their storages tell."""
        return (first.is_store or second.is_store) and self.may_alias(first.storage, second.storage)

    def may_touch_unseen(self, storage: ir.Buffer, region: Site | None = None) -> bool:
        """Whether unread text or an unknown call, in the region or anywhere, may access it."""
        sites = [site for site in self._opaque if region is None or region.contains(site)]
        if storage.origin is not ir.Origin.ALLOCATED or storage in self._kernel.survey.escaped:
            return bool(sites)
        declared = self._kernel.declarations.get(storage)
        unread = (site for site in sites if isinstance(site.stmt, ir.Unread))
        return any(declared is None or declared.reaches(site) for site in unread)

    def may_write(self, storage: ir.Buffer, region: Site | None = None) -> bool:
        """Whether anything in the region, or anywhere, may store to it under any name."""
        kernel = self._kernel
        accesses = kernel.accesses if region is None else kernel.accesses_in(region)
        stored = any(a.is_store and self.may_alias(a.storage, storage) for a in accesses)
        return stored or storage in kernel.survey.escaped or self.may_touch_unseen(storage, region)

    @cached_property
    def _results(self) -> set[ir.Buffer]:
        return set(results(self._kernel.function))

    def is_private(self, storage: ir.Buffer) -> bool:
        """Whether the listed accesses are all that this allocation ever sees."""
        declared = self._kernel.declarations.get(storage)
        if storage.origin is not ir.Origin.ALLOCATED or declared is None:
            return False
        outlives = self._kernel.function.fragment and declared.parent is None
        visible = outlives or storage in self._results or storage in self._kernel.survey.escaped
        return not (visible or self.may_touch_unseen(storage))
