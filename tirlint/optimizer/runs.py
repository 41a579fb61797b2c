"""Consecutive loop nests, which are rescheduled together and proved as a function of their own."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress, pairwise
from typing import NamedTuple

from tirlint import ir, workers
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.signature import signature
from tirlint.analysis.sites import Site
from tirlint.arith import sets
from tirlint.ir import Body, Expr, build, trees
from tirlint.ir.expressions import reads_memory
from tirlint.proof.equivalence import OPERATIONS, Equivalence
from tirlint.proof.equivalence.skipping import harmless_guards
from tirlint.transform.cleanup import without_unused
from tirlint.transform.declined import Declined, require

MAX_GOALS = 3_000
"""Of one proof, which then gives up alike on every machine. Most take under 500."""

PROOF_SECONDS = 10
"""Of processor time, for what no count bounds: one question to isl can take minutes."""


class ProofStep(NamedTuple):
    """A form of the nests, and what may be assumed to reach it from the form before."""

    body: Body
    reassociate: bool = False
    finite: Collection[ir.Buffer] = ()


def with_views(body: Body) -> Body:
    """With a declaration of each view that new statements use."""
    views = {node.buffer: None for node in trees.accesses(*body) if node.buffer.base is not None}
    return (*map(ir.Declare, views), *body)


class Run:
    def __init__(self, kernel: Kernel, nests: Sequence[Site]) -> None:
        self.kernel, self.nests = kernel, nests

    @cached_property
    def private(self) -> dict[ir.Buffer, None]:
        """The allocations that these nests fill, and that nothing else sees."""
        kernel = self.kernel
        return {
            storage: None
            for nest in self.nests
            for storage in kernel.written_in(nest)
            if kernel.effects.is_private(storage)
            and all(any(x.contains(a.site) for x in self.nests) for a in kernel.storages[storage])
        }

    @property
    def body(self) -> Body:
        return tuple(nest.stmt for nest in self.nests)

    def proof_by(self, steps: Sequence[ProofStep], given: Expr) -> list[str]:
        """What it assumes. Each step changes one thing, which is far quicker to prove than all."""
        bodies = [self.body, *(self._declared(with_views(step.body)) for step in steps)]
        pairs = pairwise(build.guarded(given, body) for body in bodies)
        return [
            assumption
            for (old, new), step in zip(pairs, steps, strict=True)
            for assumption in self.proof(old, new, finite=step.finite, reassociate=step.reassociate)
        ]

    def _declared(self, body: Body) -> Body:
        """With the buffers that a step has put in place of private ones."""
        known = self.kernel.storages.keys() | trees.declared(*body)
        return (*(ir.Declare(x) for x in trees.stored(*body) if x not in known), *body)

    def proof(
        self, old: Body, new: Body, *, finite: Collection[ir.Buffer], reassociate: bool
    ) -> tuple[str, ...]:
        """What it assumes, if `new` can stand for `old` where the last nest is."""
        before, after = self._functions(old, new)
        symbols = {var: var for var in signature(before).symbols}
        for var in symbols.keys() & self.kernel.survey.binders:
            raise Declined(f"it depends on the symbol `{var.name}`")
        given = {x: x for x in before.params if isinstance(x, ir.Buffer)}
        equivalence = Equivalence(
            before, after, given, symbols, reassociate=reassociate, finite=given.keys() & finite,
            strict_float=self.kernel.settings.strict_float, goals=MAX_GOALS,
        )  # fmt: skip

        def attempt() -> tuple[str, tuple[str, ...]]:
            proof = equivalence.prove()
            return proof.reason, proof.assumptions

        answer = workers.within(PROOF_SECONDS, attempt)
        if not isinstance(answer, tuple):
            answer = str(answer or f"no proof was found in {PROOF_SECONDS} seconds"), ()
        reason, assumptions = answer
        require(not reason, f"its new schedule was not proved: {reason}")
        return assumptions

    def harmless_guards(
        self, new: Body, guards: Mapping[ir.Store, Expr], *, finite: Collection[ir.Buffer]
    ) -> list[ir.Store]:
        """The stores of `new` that change nothing where their guards fail."""
        (function,) = self._functions(with_views(new))
        stores = dict(zip(trees.find(ir.Store, function), trees.find(ir.Store, *new), strict=True))
        own = {store: guards[old] for store, old in stores.items() if old in guards}

        def attempt() -> list[bool]:
            work = partial(harmless_guards, function, own, finite)
            found = sets.attempt(work, OPERATIONS, optional=True) or ()
            return [store in found for store in own]

        answer = workers.within(PROOF_SECONDS, attempt)
        return [stores[x] for x in compress(own, answer)] if isinstance(answer, list) else []

    def _functions(self, *bodies: Body) -> list[ir.Function]:
        """Each with the same parameters: the storages that any of them finds in place."""
        bodies = tuple(without_unused((*self._bindings, *x), _is_binding) for x in bodies)
        statements = [stmt for body in bodies for stmt in body]
        used = {x.storage for x in trees.buffers(*statements)} - trees.declared(*statements)
        given = tuple(x for x in self.kernel.storages if x in used)
        for storage in given:
            declared = self.kernel.declarations.get(storage)
            if declared and not declared.reaches(self.nests[-1]):
                raise Declined(f"it needs `{storage.name}`, which an inner scope allocates")
        allocated = (x for x in given if x.origin is not ir.Origin.PARAMETER)
        parameters = {x: replace(x, origin=ir.Origin.PARAMETER, scope="global") for x in allocated}
        division = self.kernel.function.division
        functions = (ir.Function("run", given, body, division, noalias=True) for body in bodies)
        return [trees.rebind(function, parameters) for function in functions]

    @cached_property
    def _bindings(self) -> Body:
        """The lets, views and private allocations that stand outside the nests."""

        def is_needed(stmt: ir.Stmt) -> bool:
            if type(stmt) is ir.Declare:
                return stmt.buffer.base is not None or stmt.buffer in self.private
            return type(stmt) is ir.Let and not reads_memory(stmt.value)

        earlier = self.kernel.sites[: self.nests[-1].number]
        return tuple(site.stmt for site in earlier if not site.loops and is_needed(site.stmt))


def _is_binding(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Let | ir.Declare)
