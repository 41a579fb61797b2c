"""The conditions that a kernel tests, and their comparisons as limits on its loop variables."""

from __future__ import annotations

from collections.abc import Iterator
from weakref import WeakKeyDictionary

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.arith import Facts, Linear, linear_as_written
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.expressions import Term, own_expressions, propositions, reads_memory
from tirlint.records import entity


@entity
class Choice:
    """An `if`, a `T.where` or a scalar `if_then_else`. `facts` hold where it is tested."""

    condition: Expr
    owner: ir.If | ir.Block | ir.Select
    site: Site
    facts: Facts
    inside: tuple[Expr, ...] = ()  # What the selects around it, in its statement, have tested.


@entity
class Limit:
    """`index < bound`. The atoms of `index` move with the loops, and `bound` does not.

    It describes a test, to say where the test may change. Nothing is dropped on its word alone.
    """

    index: Linear  # The coarsest term first, and no constant.
    bound: Expr

    def loops_at(self, site: Site) -> list[ir.For]:
        """Those around the statement that the limit depends on, outermost first."""
        used = self.index.variables
        return [loop for loop in site.loops if loop.var in used]

    @property
    def key(self) -> object:
        return trees.key(self.index.expr()), trees.key(self.bound)


_known: WeakKeyDictionary[Kernel, list[Choice]] = WeakKeyDictionary()


def choices(kernel: Kernel) -> list[Choice]:
    """In source order."""
    if kernel not in _known:
        _known[kernel] = [choice for site in kernel.sites for choice in _choices_at(site)]
    return _known[kernel]


def _choices_at(site: Site) -> Iterator[Choice]:
    match stmt := site.stmt:
        case ir.If(condition) | ir.Block(where=condition) if condition is not None:
            yield Choice(condition, stmt, site, site.facts)
        case ir.Store() | ir.Let():
            stack: list[tuple[ir.Node, Facts, tuple[Expr, ...]]]
            stack = [(expr, site.facts, ()) for expr in own_expressions(stmt)]
            while stack:
                node, facts, inside = stack.pop()
                if type(node) is ir.Select and node.lazy and node.condition.dtype == ir.BOOL:
                    yield Choice(node.condition, node, site, facts, inside)
                    skipped = build.negate(node.condition)
                    for arm, test in ((node.otherwise, skipped), (node.then, node.condition)):
                        stack.append((arm, facts.assuming(test), (*inside, test)))
                elif type(node) is not ir.Var and type(node) is not ir.Const:
                    stack += [(child, facts, inside) for child in trees.children(node)]


def tests(condition: Expr) -> Iterator[Expr]:
    """The propositions that read no memory."""
    return (test for test in propositions(condition) if not reads_memory(test))


def limits(kernel: Kernel, test: Expr, site: Site) -> list[Limit]:
    """One limit for an inequality, two for an equation, and none for any other test."""
    test = kernel.expand(test)
    if not (isinstance(test, ir.Binary) and test.op in ir.COMPARISONS and test.left.dtype.is_index):
        return []
    if test.dtype.lanes > 1 or kernel.uses_data(test):
        return []
    low, high = (test.right, test.left) if test.op in (Op.GT, Op.GE) else (test.left, test.right)
    slacks = {Op.LT: [0], Op.GT: [0], Op.LE: [1], Op.GE: [1]}.get(test.op, [0, 1])
    moving = {loop.var for loop in site.loops}
    found = (_limit(build.sub(low, high), slack, moving) for slack in slacks)
    return [limit for limit in found if limit.index.terms]


def _limit(difference: Expr, slack: int, moving: set[ir.Var]) -> Limit:
    """`difference < slack`, with TVM's respelling undone: `a + x // c < b` is `a*c + x < b*c`."""
    form = linear_as_written(build.sub(difference, slack))
    while quotient := next((term for term in form.terms if _was_divided(term, moving)), None):
        atom = quotient[0]
        assert isinstance(atom, ir.Binary)
        by = build.int_value(atom.right) or 1
        others = (build.mul(term[0], term[1] * by) for term in form.terms if term is not quotient)
        scaled = linear_as_written(build.total([*others, atom.left]))
        form = Linear(scaled.terms, form.constant * by + scaled.constant)
    index, fixed = form.split(moving)
    order = sorted(index.terms, key=lambda t: (is_product(t[0]), abs(t[1])), reverse=True)
    return Limit(Linear(tuple(order)), (-fixed).expr(difference.dtype))


def is_product(atom: Expr) -> bool:
    """A split into a fixed number of parts has a symbol for its stride."""
    return isinstance(atom, ir.Binary) and atom.op is Op.MUL


def _was_divided(term: Term, moving: set[ir.Var]) -> bool:
    atom, scale = term
    if not (scale == 1 and isinstance(atom, ir.Binary) and atom.op in ir.QUOTIENTS):
        return False
    return (build.int_value(atom.right) or 0) > 0 and not moving.isdisjoint(trees.variables(atom))
