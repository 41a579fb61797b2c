"""Drop from a condition the tests whose outcome is known."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from tirlint import ir
from tirlint.arith import Facts
from tirlint.ir import Expr, Op, build, calls, trees
from tirlint.ir.expressions import divides, reads_memory


def outcome(test: Expr, facts: Facts) -> bool | None:
    """The value that the test has wherever the facts hold, if it has one."""
    if facts.prove(test).proved:
        return True
    return False if facts.prove(build.negate(test)).proved else None


def reduced(condition: Expr, facts: Facts, wanted: Container[ir.Node]) -> Expr:
    """Decide the `wanted` tests. The result is a literal, or what is left as it was spelled."""
    match condition:
        case ir.Call("likely", (value,)):
            rest = reduced(value, facts, wanted)
            if rest is value or isinstance(rest, ir.Const):
                return condition if rest is value else rest
            return replace(condition, args=(rest,))
        case ir.Not(value):
            rest = reduced(value, facts, wanted)
            if rest is value or isinstance(rest, ir.Const):
                return condition if rest is value else build.negate(rest)
            return replace(condition, value=rest)
        case ir.Binary(Op.AND | Op.OR):
            return _reduced_pair(condition, facts, wanted)
    known = outcome(condition, facts) if condition in wanted else None
    return condition if known is None else build.TRUE if known else build.FALSE


def _reduced_pair(pair: ir.Binary, facts: Facts, wanted: Container[ir.Node]) -> Expr:
    """Each side matters only where the other leaves the answer open."""
    if calls.may_act(pair):
        return pair

    def beside(other: Expr) -> Facts:
        return facts.assuming(other if pair.op is Op.AND else build.negate(other))

    # A test may be there to protect a load on its right, and quotients are dear to assume.
    if reads_memory(pair) or divides(facts.expanded(pair)):
        left, right = reduced(pair.left, facts, wanted), reduced(pair.right, facts, wanted)
    else:
        right = reduced(pair.right, beside(pair.left), wanted)
        left = reduced(pair.left, beside(right), wanted)
    if isinstance(left, ir.Const) or isinstance(right, ir.Const):
        return build.binary(pair.op, left, right)
    changed = left is not pair.left or right is not pair.right
    return replace(pair, left=left, right=right) if changed else pair


def without_tests(loop: ir.For, tests: Container[ir.Node]) -> ir.For:
    """The loop with these conjuncts struck from the guards in it."""

    def rest(condition: Expr) -> Expr | None:
        if condition in tests:
            return None
        match condition:
            case ir.Call("likely", (value,)):
                inner = rest(value)
                return inner and trees.with_children(condition, [inner])
            case ir.Binary(Op.AND, left, right):
                first, second = rest(left), rest(right)
                both = first and second and trees.with_children(condition, [first, second])
                return both or first or second
        return condition

    def struck(node: ir.Node) -> trees.Replacement:
        if isinstance(node, ir.If):
            condition = rest(node.condition)
            return trees.with_fields(node, condition=condition) if condition else node.then
        if isinstance(node, ir.Block) and node.where is not None:
            return trees.with_fields(node, where=rest(node.where))
        return node

    return trees.transform(loop, struck)
