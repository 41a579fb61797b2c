"""Device intrinsics, spelled out as the accesses, products and synchronization that they are.

The result is for analyses, and cannot be run: a value that only other threads or the hardware
decide is one of the `calls.MODELS`. A call that is not understood stays as it is.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from tirlint import ir
from tirlint.analysis.sites import Site
from tirlint.analysis.structure import Structure
from tirlint.elaboration.intrinsic_copies import COPIES
from tirlint.elaboration.intrinsic_operands import Operands, Unmodelled
from tirlint.elaboration.intrinsic_products import PRODUCTS
from tirlint.elaboration.intrinsic_reductions import reduction
from tirlint.elaboration.intrinsic_values import value_of
from tirlint.ir import Expr, calls, intrinsics, trees
from tirlint.ir.expressions import own_expressions

_STATEMENTS = COPIES | PRODUCTS
_EXTERN = ("call_extern", "call_pure_extern")


def spelled_out(kernel: Structure) -> ir.Function:
    """The same function, if it has no call that is understood here."""
    on = Operands()
    replacements: dict[ir.Node, trees.Replacement] = {}
    for site in dict.fromkeys(site for site, _ in kernel.survey.unknown_calls):
        on.site = site
        replacements |= _Statement(on, site).replacements()
    return trees.substitute(kernel.function, replacements)


def _plain(call: ir.Call) -> ir.Call:
    """Under its one name, and without an argument that only states the result's type."""
    name, args, keywords = intrinsics.name_of(call), call.args, call.keywords
    if name in _EXTERN and args and intrinsics.text_of(args[0]):
        name, args = intrinsics.text_of(args[0]), args[1:]
    if keywords == ("dtype",) and name != "ptx_cp_async":
        args, keywords = args[:-1], ()
    return replace(call, name=name.removeprefix("cuda."), args=args, keywords=keywords)


class _Statement:
    def __init__(self, on: Operands, site: Site) -> None:
        self._on, self._stmt = on, site.stmt
        self._before: list[ir.Stmt] = []
        # Only then does each of its calls run exactly once, and so can be done before it.
        self._hoists = isinstance(site.stmt, ir.Store | ir.Let | ir.Evaluate) and not any(
            isinstance(node, ir.Select | ir.LetIn) and calls.may_act(node)
            for node in trees.walk(site.stmt)
        )

    def replacements(self) -> dict[ir.Node, trees.Replacement]:
        old = own_expressions(stmt := self._stmt)
        new = {e: spelled for e in old if (spelled := trees.transform(e, self._value)) is not e}
        if not isinstance(stmt, ir.Store | ir.Let | ir.Evaluate):
            return dict(new.items())
        stmt = trees.substitute(stmt, new)
        match stmt:
            case ir.Evaluate(ir.Call(calls.VALUE, ())) if self._before:
                return {self._stmt: tuple(self._before)}
            case ir.Evaluate(ir.Call() as call):
                stmt = self._action(call) or stmt
        return {} if stmt is self._stmt else {self._stmt: (*self._before, stmt)}

    def _action(self, written: ir.Call) -> ir.Stmt | None:
        call = self._on.call = _plain(written)
        match call:
            case ir.Call("device_assert" | "device_assert_with_msg", (condition, *_)):
                return ir.Assert(condition, span=call.span)
            case ir.Call(name) if name in _STATEMENTS:
                with suppress(Unmodelled):
                    return self._operation(call, _STATEMENTS[name](self._on))
        return None

    def _value(self, node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.Call) or node.name in calls.KNOWN:
            return node
        call = self._on.call = _plain(node)
        with suppress(Unmodelled):
            if self._hoists and (found := reduction(self._on, call.name, call.args)):
                body, value = found
                self._before += [self._operation(call, body)] if body else []
                return value
            return value_of(self._on, call.name, call.args)
        return node

    def _operation(self, call: ir.Call, body: ir.Body) -> ir.Stmt:
        """The hardware fixes how its operands lie and how long they live, so their addresses
        count as taken, and no rule proposes to shrink them."""
        used = dict.fromkeys(buffer.storage for buffer in trees.buffers(*body))
        held: list[Expr] = [ir.Pointer(x) for x in used if x.origin is ir.Origin.ALLOCATED]
        hint = ir.Evaluate(ir.Call("hint", tuple(held), ir.INT32))
        return ir.Scope("operation", call.name, (hint, *body), span=call.span)
