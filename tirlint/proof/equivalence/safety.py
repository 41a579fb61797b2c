"""That both functions do as their terms say, and that NEW faults only where OLD does.

Use it inside `sets.attempt`. What cannot be shown raises `Declined`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce

from tirlint import ir
from tirlint.analysis.conflicts.ordering import barriers_are_placed
from tirlint.analysis.gpu.alignment import doubtful_accesses, first_misaligned, stays_whole
from tirlint.analysis.signature import signature
from tirlint.analysis.survey import size_symbols
from tirlint.arith import Facts, sets
from tirlint.arith.sets import Set
from tirlint.arith.verdict import Verdict
from tirlint.ir import Expr, build
from tirlint.proof.equivalence import bounds
from tirlint.proof.equivalence.overflow import overflow_limit
from tirlint.proof.equivalence.programs import Program
from tirlint.proof.equivalence.sides import Side
from tirlint.proof.equivalence.terms import Apply
from tirlint.transform.declined import Declined, require

INFERRED_BARRIERS = "OLD prints no barriers, so both got those that TVM adds"

SMALL_SIZES = (40, 2_000, 100_000, 10_000_000, 2**31)
"""A witness is sought among the least of these that has one."""


class Fault(Declined):
    """One that NEW is sure to have at these sizes, where OLD has none."""

    def __init__(
        self, kind: str, message: str, node: ir.Node | None, sizes: Mapping[ir.Var, int]
    ) -> None:
        super().__init__(message)
        self.kind, self.node, self.sizes = kind, node, sizes


class Safety:
    def __init__(self, old: Side, new: Side, *, lowering: bool) -> None:
        self._old, self._new, self._lowering = old, new, lowering
        self._assumptions = list(dict.fromkeys([*old.assumptions, *new.assumptions]))

    @cached_property
    def counterparts(self) -> list[tuple[ir.Buffer, ir.Buffer]]:
        theirs = {same: storage for storage, same in self._new.shared.items()}
        return [(own, theirs[same]) for own, same in self._old.shared.items() if same in theirs]

    @cached_property
    def symbols(self) -> list[ir.Var]:
        """The integers that the caller gives."""
        takes = (signature(side.modelled.function).symbols for side in (self._old, self._new))
        return list({var: None for symbols in takes for var in symbols if var.dtype.is_integer})

    def require_modelled(self) -> None:
        old, new = self._old, self._new
        for name, side in (("OLD", old), ("NEW", new)):
            require(not (reason := side.obstacle()), f"in {name}, {reason}")
        infers = self._lowering or not old.races(infer_barriers=False).proved
        require((races := self._races(old, infers)).proved, f"in OLD, {races.reason}")
        for before, after in self.counterparts:
            self._require_same_layout(before, after)
        self._require_bounds()
        races = self._races(new, infers and not barriers_are_placed(old.written))
        if races.refuted and (sizes := self._sizes_of_race(races.witness)) is not None:
            raise Fault("race", races.reason, None, sizes)
        require(races.proved, f"in NEW, {races.reason}")

    def _races(self, side: Side, infers: bool) -> Verdict:
        found = side.races(infer_barriers=False)
        if found.proved or not infers or barriers_are_placed(side.written):
            return found
        if INFERRED_BARRIERS not in self._assumptions:
            self._assumptions.append(INFERRED_BARRIERS)
        return side.races(infer_barriers=True)

    def require_no_new_faults(
        self, new: Program, matched: Sequence[tuple[Apply, Set]]
    ) -> list[str]:
        """Returns all that was taken for granted. `matched` has the hazards that OLD risks too."""
        assumptions = [*self._assumptions]
        for hazard in sets.with_fresh_budget(new.hazards):
            matches = (points for term, points in matched if term is hazard)
            left = reduce(Set.subtract, matches, hazard.points.intersect_params(self.sizes))
            assert hazard.node is not None
            require(left.is_empty(), f"`{new.kernel.show(hazard.node)}` may fault in NEW alone")
        if any(isinstance(hazard.node, ir.Load) for hazard in new.hazards):
            assumptions.append(
                "an address that is computed from data counts whole, and does not overflow"
            )
        unfused = [side.written for side in (self._old, self._new) if side.is_unfused]
        if limits := overflow_limit(self._old.written, self._new.written, unfused):
            most = ", ".join(f"{var.name} = {limit:,}" for var, limit in limits.items())
            assumptions.append(f"no index overflows at huge sizes: none does up to {most}")
        kernel = self._new.written
        for wide in doubtful_accesses(kernel):
            aligned = not (stays_whole(kernel, wide) and first_misaligned(kernel, wide))
            require(aligned, f"a vector access to `{wide.access.buffer.name}` may be misaligned")
        return assumptions

    @cached_property
    def old_may_fault(self) -> bool:
        """On some data, or at some of `sizes`. Only a run can then vouch for a counterexample."""
        old = self._old.program
        return bool(old.hazards) or any(not breach.is_certain for breach in bounds.breaches(old))

    @cached_property
    def old_assumes(self) -> bool:
        """Whether it has a `T.assume` that `sizes` does not reflect, and which no run checks."""
        breaches = bounds.breaches(self._old.program)
        return any(type(x.node) is ir.Evaluate and not x.is_certain for x in breaches)

    # Sizes

    @cached_property
    def sizes(self) -> Set:
        """The values of the symbols at which OLD is not sure to fault."""
        old = self._old.program
        polyhedra = old.kernel.polyhedra
        limits = [test for var in self.symbols for test in _between(var, *var.dtype.limits)]
        for side in (self._old, self._new):
            limits += side.modelled.polyhedra.size_conditions
        found = whole = sets.points([], limits).params()
        for breach in bounds.breaches(old):
            if breach.is_certain and breach.sizes is not None and self._old.is_unconditional:
                found = sets.coalesced(found.subtract(breach.sizes))
            elif isinstance(breach.node, ir.Load | ir.Store):
                raise Declined(f"OLD may access `{breach.node.buffer.name}` out of bounds")
        if not whole.is_subset(found):
            busy = (polyhedra.iterations(site).params() for site in old.kernel.store_sites())
            some = [build.le(1, size) for size in size_symbols(old.kernel.function)]
            ordinary = sets.points([], some).params() & found
            works = any(not sizes.is_disjoint(ordinary) for sizes in busy)
            require(works, "OLD leaves a buffer or fails an assertion whenever it does any work")
            test = sets.condition_for(found.from_params(), whole.from_params(), [], self.symbols)
            self._assumptions.append(f"`{old.kernel.show(test)}`, since otherwise OLD faults")
        return found

    def small_sizes(self, sizes: Set) -> dict[ir.Var, int] | None:
        """Values for all the symbols, among these and those that OLD takes."""
        for least, most in [(1, most) for most in SMALL_SIZES] + [(-n, n) for n in SMALL_SIZES]:
            tests = [test for var in self.symbols for test in _between(var, least, most)]
            found = sets.points([], tests).intersect_params(sizes & self.sizes)
            if (values := sets.first(found, self.symbols)) is not None:
                return dict(zip(self.symbols, values, strict=True))
        return None

    def _sizes_of_race(self, witness: Mapping[ir.Var, int]) -> dict[ir.Var, int] | None:
        tests = [build.eq(var, witness[var]) for var in self.symbols if var in witness]
        return self.small_sizes(sets.points([], tests).params())

    # Memory

    def _require_same_layout(self, before: ir.Buffer, after: ir.Buffer) -> None:
        old, new, facts = self._old.program, self._new.program, Facts()
        if bounds.is_sized(before) and bounds.is_sized(after):
            same_size = facts.equal(_elements(before), _elements(after)).proved
            require(same_size, f"`{before.name}` may differ in size")
        if before in old.kernel.storages and after in new.kernel.storages:
            ours, theirs = old.memory.rows(before), new.memory.rows(after)
            alike = len(ours) == len(theirs) and all(
                a is b or (a and b and facts.equal(a, b).proved)
                for a, b in zip(ours, theirs, strict=True)
            )
            require(alike, f"the subscripts of `{before.name}` could not be recovered")

    def _require_bounds(self) -> None:
        old, new, sizes = self._old.program, self._new.program, self.sizes
        for breach in bounds.breaches(new):
            if breach.sizes is None or not breach.sizes.is_disjoint(sizes):
                raise self._of_breach(breach)
        theirs = {after: before for before, after in self.counterparts}
        for storage in new.kernel.storages:
            if not bounds.is_sized(storage):
                comparable = storage in theirs and self._old.is_unconditional
                inside = comparable and bounds.stays_within(
                    old, new, theirs[storage], storage, sizes
                )
                require(
                    inside, f"`{storage.name}` has no size, and NEW may use more of it than OLD"
                )
            is_known = storage.origin is ir.Origin.ALLOCATED or storage in theirs
            require(is_known or not new.kernel.stores(storage), f"only NEW writes `{storage.name}`")

    def _of_breach(self, breach: bounds.Breach) -> Declined:
        node, is_certain = breach.node, breach.is_certain and self._new.is_unconditional
        sizes = self.small_sizes(breach.sizes) if is_certain and breach.sizes is not None else None
        if not isinstance(node, ir.Load | ir.Store):
            if sizes is None or isinstance(node, ir.Evaluate):
                return Declined("an assertion of NEW may fail")
            return Fault("assertion", "an assertion fails", node, sizes)
        if sizes is None or breach.reached is None:
            return Declined(f"NEW may access `{node.buffer.name}` out of bounds")
        cell = list(sets.sample(sets.at_sizes(breach.reached, sizes).range()) or ())
        return Fault("out-of-bounds", f"`{node.buffer.name}{cell}` is out of bounds", node, sizes)


def _between(var: ir.Var, least: int, most: int) -> list[Expr]:
    low, high = var.dtype.limits
    return [build.le(max(least, low), var), build.le(var, min(most, high))]


def _elements(storage: ir.Buffer) -> Expr:
    extents = [build.cast(extent, ir.INT64) for extent in storage.shape or ()]
    return build.product([build.const(storage.dtype.lanes, ir.INT64), *extents])
