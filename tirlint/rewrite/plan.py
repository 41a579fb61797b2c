"""What a rewrite hands to the driver, and how the driver checks it.

A rewrite states what must be true. The driver proves it, against the old and the new tree,
before any text changes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.memory.transfers import spelled_out
from tirlint.analysis.signature import signature
from tirlint.arith import sets
from tirlint.arith.verdict import Verdict
from tirlint.ir import trees
from tirlint.rewrite.tidy import tidy
from tirlint.syntax.quirks import is_miscompiled


class Claim(Protocol):
    def prove(self, old: Kernel, new: Kernel) -> Verdict:
        """`new` holds the very nodes that the rewrite put in. This runs within isl's budget."""


@dataclass(frozen=True, slots=True)
class Declined:
    """Why there is no fix, as a clause for the user: "the loop is bound to a thread"."""

    reason: str


@dataclass(frozen=True, slots=True)
class Rewrite:
    """`replacements` maps nodes of the old tree, none inside another, to what takes their place.

    Lets that the change leaves unused, and `T.reads` and `T.writes` that it outdates, are dealt
    with afterwards. A statement that is to stand twice must be a `trees.clone`.
    """

    replacements: Mapping[ir.Node, trees.Replacement]
    claims: Sequence[Claim]
    summary: str  # What it did, for the user: "kept 9 of 81 taps".
    assumptions: tuple[str, ...] = ()  # Sentences that the user must see.
    local: bool = False  # It swaps expressions for equal ones, so several can go in at once.


def applied(kernel: Kernel, rewrites: Sequence[Rewrite]) -> ir.Function:
    merged = {old: new for rewrite in rewrites for old, new in rewrite.replacements.items()}
    return trees.substitute(kernel.function, merged)


def unproved(rewrite: Rewrite, old: Kernel, new: Kernel) -> Declined | None:
    """The reason that the first claim to fail gives, if one does."""
    assert rewrite.claims, "a rewrite must say why it is legal"
    for claim in rewrite.claims:
        verdict = sets.attempt(partial(claim.prove, old, new))
        if verdict is None:
            return Declined("its proof ran out of budget")
        if not verdict.proved:
            return Declined(verdict.reason or "it could not be proved")
    return None


def disturbance(old: Kernel, new: Kernel) -> Declined | None:
    """What no rewrite may do, although the function would mean the same."""
    if (stages := _pipelines(old)) and stages != _pipelines(new):
        return Declined("a software-pipelined loop would not keep its stages")
    is_script = old.unit is not None and old.unit.dialect.startswith("tvmscript")
    if is_script and (misread := _misread_loops(new)) and misread > _misread_loops(old):
        return Declined("TVM miscompiles nested loops that start from other than zero like these")
    if not old.function.params and _outputs(old) != _outputs(new):
        return Declined("the text, which has no header, would seem to have other outputs")
    return None


def _pipelines(kernel: Kernel) -> list[tuple[str, int]]:
    """The annotation has an entry for each statement of the loop's body."""
    return [
        (x.annotations, len(x.body)) for x in kernel.loops if "software_pipeline" in x.annotations
    ]


def _misread_loops(kernel: Kernel) -> int:
    return sum(map(is_miscompiled, kernel.loops))


def _outputs(kernel: Kernel) -> set[str]:
    return {buffer.name for buffer in signature(spelled_out(kernel.function)).written}


def perform(kernel: Kernel, rewrite: Rewrite) -> ir.Function | Declined:
    """The function after the rewrite, if its claims hold."""
    new = kernel.rewritten(applied(kernel, [rewrite]))
    return unproved(rewrite, kernel, new) or tidy(kernel.function, new.function)
