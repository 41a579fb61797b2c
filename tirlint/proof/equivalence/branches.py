"""A function whose every store runs at instances that isl knows: a branch on data is a select."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import takewhile

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.arith import Facts
from tirlint.ir import Expr, build, trees
from tirlint.ir.expressions import doubtful_divisions
from tirlint.proof.equivalence.memory import depends_on_data
from tirlint.transform.declined import require

_Guards = tuple[tuple[ir.Var, bool], ...]


def without_branches_on_data(kernel: Kernel) -> ir.Function:
    """Where a store would have been skipped, it writes back what its cell holds."""

    def is_affine(test: Expr, branch: ir.If) -> bool:
        is_static = not depends_on_data(kernel, kernel.expand(test))
        bare = Facts(kernel.function.division)
        return is_static and kernel.polyhedra.affine(test, kernel.site(branch), bare) is not None

    def is_risky(var: ir.Var) -> bool:
        value = kernel.expand(var)
        return depends_on_data(kernel, value) or any(doubtful_divisions(value))

    def converted(body: ir.Body, guards: _Guards) -> ir.Body:
        return tuple(new for stmt in body for new in statement(stmt, guards))

    def statement(stmt: ir.Stmt, guards: _Guards) -> ir.Body:
        match stmt:
            case ir.If(condition, _, otherwise):
                tests = {test: is_affine(test, stmt) for test in build.conjuncts(condition)}
                if not all(tests.values()):
                    return branch(
                        stmt, tests if not otherwise else dict.fromkeys(tests, False), guards
                    )
            case ir.Store(buffer, indices, value) if guards:
                held = build.load(buffer, [trees.clone(index) for index in indices])
                return (replace(stmt, value=_chosen(guards, value, held)),)
            case ir.Block(axes=axes) if guards:
                require(not any(is_risky(axis.var) for axis in axes), "an axis may fault")
            case ir.Let(var, value) if guards and is_risky(var):
                return (replace(stmt, value=_chosen(guards, value, build.const(0, var.dtype))),)
            case ir.Assert():
                require(not guards, "an assertion depends on data")
        return (trees.with_bodies(stmt, lambda body: converted(body, guards)),)

    def branch(stmt: ir.If, affine: dict[Expr, bool], guards: _Guards) -> ir.Body:
        """An `and` evaluates both sides, but on a GPU the right only if the left holds."""
        before = list(takewhile(affine.get, affine)) if kernel.site(stmt).on_gpu else []
        after = [test for test, kept in affine.items() if kept and test not in before]
        decision = ir.Var("condition", ir.BOOL)
        value = build.all_of(test for test, kept in affine.items() if not kept)
        if kernel.site(stmt).on_gpu:
            value = build.all_of(
                trees.clone(x) if affine[x] else x for x in affine if x not in before
            )
        let = ir.Let(decision, _chosen(guards, value, build.const(0, ir.BOOL)))
        body = build.guarded(build.all_of(after), arms(stmt, decision, guards))
        return build.guarded(build.all_of(before), (let, *body))

    def arms(branch: ir.If, decision: ir.Var, guards: _Guards) -> ir.Body:
        match branch.then, branch.otherwise:
            case (ir.Store() as first,), (ir.Store() as second,) if _same_cell(first, second):
                value = ir.Select(decision, first.value, second.value, first.value.dtype)
                return statement(replace(first, value=value), guards)
        then = converted(branch.then, (*guards, (decision, True)))
        return *then, *converted(branch.otherwise, (*guards, (decision, False)))

    return trees.with_fields(kernel.function, body=converted(kernel.function.body, ()))


def _chosen(guards: _Guards, value: Expr, otherwise: Expr) -> Expr:
    for decision, holds in reversed(guards):
        arms = value, trees.clone(otherwise)
        value = ir.Select(decision, *(arms if holds else arms[::-1]), value.dtype)
    return value


def _same_cell(first: ir.Store, second: ir.Store) -> bool:
    cells = ([x.buffer, x.mask, *map(trees.key, x.indices)] for x in (first, second))
    return next(cells) == next(cells)


def with_lets_stored(kernel: Kernel) -> ir.Function:
    """A reduction of several values binds them all, and then stores each: undo that."""
    body = kernel.function.body
    layouts = (expr for x in trees.find(ir.Declare, *body) for expr in trees.layout(x.buffer))
    uses = Counter[ir.Node](node for node in trees.walk(*body, *layouts) if type(node) is ir.Var)
    return trees.with_fields(kernel.function, body=_with_lets_stored(body, uses))


def _with_lets_stored(body: ir.Body, uses: Counter[ir.Node]) -> ir.Body:
    inside = partial(_with_lets_stored, uses=uses)
    found = {at: trees.with_bodies(stmt, inside) for at, stmt in enumerate(body)}
    lets = {stmt.var: (at, stmt) for at, stmt in enumerate(body) if type(stmt) is ir.Let}
    for at, store in enumerate(body):
        if type(store) is ir.Store and type(store.value) is ir.Var and store.value in lets:
            place, let = lets[store.value]
            if store.mask is None and uses[let.var] == 1 and _can_move(let, body[place + 1 : at]):
                found[at] = replace(store, value=let.value)
                del found[place]
    return tuple(found.values())


def _can_move(binding: ir.Let, passed: ir.Body) -> bool:
    if not all(isinstance(stmt, ir.Let | ir.Store) for stmt in passed):
        return False
    loaded = {load.buffer.storage for load in trees.find(ir.Load, binding)}
    return bool(loaded) and loaded.isdisjoint(trees.stored(*passed))
