"""Updates that would only take in padding are skipped, where the prover finds that harmless."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from tirlint import ir
from tirlint.ir import Body, Expr, LoopKind, build, trees
from tirlint.optimizer import indexes
from tirlint.optimizer.lift.padding import padded
from tirlint.optimizer.lowering import with_own_guards

Harmless = Callable[[Mapping[ir.Store, Expr]], Iterable[ir.Store]]
"""Of these stores, those that change nothing where their guards fail."""


def without_padding(body: Body, harmless: Harmless) -> Body:
    lanes = {loop.var for loop in trees.find(ir.For, *body) if loop.kind is LoopKind.VECTORIZED}
    wanted = {
        store: tests for store in trees.find(ir.Store, *body) if (tests := _tests(store, lanes))
    }
    if not wanted:
        return body
    stores = harmless({store: build.all_of(tests) for store, tests in wanted.items()})
    guarded = trees.substitute(body, {store: _guarded(store, wanted[store]) for store in stores})
    return trees.transform(guarded, _hoisted) if guarded != body else body


def _tests(store: ir.Store, lanes: set[ir.Var]) -> list[Expr]:
    """Those that keep a constant out of an update, and are the same in all lanes."""
    if not any(load.buffer is store.buffer for load in trees.find(ir.Load, store.value)):
        return []
    arms = filter(None, map(padded, trees.find(ir.Select, store.value)))
    return [
        test for tests, _, _ in arms for test in tests if lanes.isdisjoint(trees.variables(test))
    ]


def _guarded(store: ir.Store, tests: list[Expr]) -> ir.If:
    known = {trees.key(test): build.TRUE for test in tests}
    known |= {trees.key(indexes.normal(build.negate(test))): build.FALSE for test in tests}
    comparisons = indexes.comparisons_in(store.value)
    decided = {x: known[key] for x in comparisons if (key := trees.key(x)) in known}
    value = indexes.simplified(trees.substitute(store.value, decided))
    return ir.If(build.all_of(tests), (replace(store, value=value),))


def _hoisted(node: ir.Node) -> trees.Replacement:
    """A test moves out of the loops that it does not depend on."""
    match node:
        case ir.If(outer, (ir.If(inner, then, ()),), ()):
            return ir.If(build.all_of([outer, inner]), then)
        case ir.For(body=(ir.If(condition, then, ()),)):
            loop, rest = with_own_guards(replace(node, body=then), [*build.conjuncts(condition)])
            return build.guarded(build.all_of(rest), (loop,))
    return node
