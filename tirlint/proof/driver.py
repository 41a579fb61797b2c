"""What a rewrite hands to the driver, and how the driver checks it.

A rewrite states what must be true. The driver proves it, against the old and the new tree,
before any text changes. It takes nothing that the new tree holds from the rewrite's word.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, runtime_checkable

from tirlint import ir
from tirlint.analysis.guards.lanes import regrouped_lanes
from tirlint.analysis.kernel import Kernel
from tirlint.arith import sets
from tirlint.arith.verdict import PROVED, Verdict, unknown
from tirlint.ir import trees
from tirlint.proof.frame import Cover, uncovered_change
from tirlint.proof.locate import Places, located
from tirlint.transform.cleanup import tidy
from tirlint.transform.declined import Declined


class NodeClaim(Protocol):
    """What stands in the place of `node` does the same. The rest of the tree is untouched."""

    @property
    def node(self) -> ir.Node: ...

    def prove(self, old: Kernel, new: Kernel, found: trees.Replacement) -> Verdict:
        """`found` is from the new tree. This runs within isl's budget."""


@runtime_checkable
class StoreClaim(Protocol):
    """It answers for part of what some statements do, and the frame check for all the rest."""

    def cover(self, old: Kernel, new: Kernel) -> Cover: ...

    def prove(self, old: Kernel, new: Kernel) -> Verdict:
        """This runs within isl's budget, once the frame check has passed."""


@dataclass(frozen=True, slots=True)
class Rewrite:
    """`replacements` maps nodes of the old tree, none inside another, to what takes their place.

    Lets that the change leaves unused, and `T.reads` and `T.writes` that it outdates, are dealt
    with afterwards. A statement that is to stand twice must be a `trees.clone`.
    """

    replacements: Mapping[ir.Node, trees.Replacement]
    claims: StoreClaim | Sequence[NodeClaim]
    summary: str  # What it did, for the user: "kept 9 of 81 taps".
    assumptions: tuple[str, ...] = ()  # Sentences that the user must see.
    local: bool = False  # It swaps expressions for equal ones, so several can go in at once.


def _merged(rewrites: Sequence[Rewrite]) -> Places:
    return {old: new for rewrite in rewrites for old, new in rewrite.replacements.items()}


def applied(kernel: Kernel, rewrites: Sequence[Rewrite]) -> ir.Function:
    return trees.substitute(kernel.function, _merged(rewrites))


def unproved(rewrites: Sequence[Rewrite], old: Kernel, new: Kernel) -> list[Declined | None]:
    """For each of the rewrites that were applied together, why it does not hold."""
    if isinstance(claim := rewrites[0].claims, StoreClaim):
        assert len(rewrites) == 1, "only claims about nodes can be proved together"
        return [_failure(partial(_framed, claim, old, new))]
    places = located(old.function, new.function, _merged(rewrites))
    return [_unproved_nodes(rewrite, places, old, new) for rewrite in rewrites]


def _unproved_nodes(
    rewrite: Rewrite, places: Places | None, old: Kernel, new: Kernel
) -> Declined | None:
    assert not isinstance(rewrite.claims, StoreClaim)
    claims = {claim.node: claim for claim in rewrite.claims}
    if places is None or not rewrite.replacements.keys() <= claims.keys():
        return Declined("it would change more than it answers for")
    changed = (node for node in claims if node in places)
    proofs = (partial(claims[node].prove, old, new, places[node]) for node in changed)
    return next(filter(None, map(_failure, proofs)), None)


def _framed(claim: StoreClaim, old: Kernel, new: Kernel) -> Verdict:
    change = uncovered_change(old, new, claim.cover(old, new))
    return unknown(change) if change else claim.prove(old, new)


def _failure(proof: Callable[[], Verdict]) -> Declined | None:
    verdict = sets.attempt(proof)
    if verdict is None:
        return Declined("its proof ran out of budget")
    return None if verdict.proved else Declined(verdict.reason or "it could not be proved")


@dataclass(frozen=True, slots=True)
class SameActions:
    """Only names, attributes and statements that do nothing differ."""

    def cover(self, old: Kernel, new: Kernel) -> Cover:
        return Cover()

    def prove(self, old: Kernel, new: Kernel) -> Verdict:
        return PROVED


def finished(old: Kernel, new: Kernel) -> Kernel | Declined:
    """`new`, whose claims hold, after the clean-up, which is checked in its turn."""
    if loop := regrouped_lanes(old, new):
        return Declined(f"the lanes of `{loop.var.name}` run together, and may be dependent")
    if (function := tidy(old.function, new.function)) is new.function:
        return new
    clean = new.rewritten(function)
    return _failure(partial(_framed, SameActions(), new, clean)) or clean


def perform(kernel: Kernel, rewrite: Rewrite) -> Kernel | Declined:
    """The kernel after the rewrite, if its claims hold."""
    new = kernel.rewritten(applied(kernel, [rewrite]))
    return unproved([rewrite], kernel, new)[0] or finished(kernel, new)
