"""The proofs. `lifting` reads a computation off exact dataflow, and from there:

- `pieces`: the pieces are that computation, with the same outputs and the same terms in order;
- `stages` and `panels`: the finished statements, as `writes` reads them, compute each piece.

A plan only says where to look. If it is wrong, or the statements are, the proof fails.
"""

from __future__ import annotations

from collections.abc import Sequence

from tirlint import ir
from tirlint.arith import sets
from tirlint.ir import trees
from tirlint.optimizer.blocking import Panels
from tirlint.optimizer.legality.panels import prove_panels
from tirlint.optimizer.legality.pieces import prove_pieces
from tirlint.optimizer.legality.stages import prove_stage
from tirlint.optimizer.legality.values import require, unproved
from tirlint.optimizer.legality.writes import FORM, LoopContext, declared, stages_in
from tirlint.optimizer.planning import Candidate, Outline


def prove(outline: Outline, body: ir.Body) -> None:
    """Raise `Declined` unless the statements compute what was lifted."""
    if outline.shortcut is None:
        _prove_version(outline.general, body)
        return
    probe, shortcut = outline.shortcut
    buffers, (*summing, choice) = declared(body)
    require(buffers == [computation.output for computation in probe.sums], FORM)
    for computation, stage in zip(probe.sums, stages_in(summing, len(buffers)), strict=True):
        prove_stage(computation, stage, LoopContext())
    match choice:
        case ir.If(test, then, otherwise) if trees.same(test, probe.test):
            _prove_version(shortcut, then)
            _prove_version(outline.general, otherwise)
        case _:
            raise unproved("padding is skipped only if the other factor is finite")


def _prove_version(version: Candidate, body: Sequence[ir.Stmt]) -> None:
    prove_pieces(version.lifted, [plan.piece for plan in version.plans])
    nests = zip(version.plans, stages_in(body, len(version.plans)), strict=True)
    for plan, nest in sets.with_fresh_budget(nests):
        if isinstance(plan.schedule, Panels):
            prove_panels(plan.piece.computation, plan.schedule, nest)
        else:
            prove_stage(plan.piece.computation, nest, LoopContext())
