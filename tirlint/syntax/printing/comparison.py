"""Whether text that was printed reads back as the tree that it was printed from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from tirlint import ir
from tirlint.ir import build, trees

_MEANINGLESS = {"exact", "message", "annotations", "attributes", "reason", "var", "buffer"}
_COMPARED = {
    kind: tuple(name for name in names if name not in _MEANINGLESS)
    for kind, names in trees.PLAIN_FIELDS.items()
} | {ir.Block: (), ir.Unread: (), ir.Declare: (), ir.Function: ()}
_BODIES = {"body", "then", "otherwise", "init"}


def difference(meant: ir.Function, read: ir.Function) -> ir.Node | None:
    """The first statement of `meant` that `read` does not match, or None if they are one tree.

    Bound names may differ. So may labelled scopes, empty statements, whether constants are
    folded, and the width of a literal whose type nothing takes.
    """
    matcher = _TreeMatcher()
    if [param.name for param in meant.params] != [param.name for param in read.params]:
        return meant
    if matcher.bodies(meant.body, read.body):
        return None
    return matcher.latest or meant


def _meaningful(body: ir.Body) -> Iterator[ir.Stmt]:
    for statement in body:
        if type(statement) is ir.Scope:
            yield from _meaningful(statement.body)
        elif not (type(statement) is ir.Evaluate and type(statement.value) is ir.Const):
            yield statement


def _folded(node: ir.Node) -> ir.Node:
    match node:
        case ir.Binary(op, left, right, dtype) if not dtype.is_float:
            return build.binary(op, left, right)
        case ir.Cast(value, dtype):
            return build.cast(value, dtype)
    return node


class _TreeMatcher:
    def __init__(self) -> None:
        self.latest: ir.Node | None = None
        self._pairs: dict[ir.Var | ir.Buffer, ir.Var | ir.Buffer] = {}
        self._bound: set[ir.Var | ir.Buffer] = set()

    def bodies(self, meant: ir.Body, read: ir.Body) -> bool:
        for first, second in zip_longest(_meaningful(meant), _meaningful(read)):
            self.latest = first or self.latest
            if not self._nodes(first, second):
                return False
        return True

    def _free(self, meant: ir.Var | ir.Buffer, read: ir.Var | ir.Buffer) -> bool:
        if read in self._bound or type(meant) is not type(read):
            return False
        unnamed = type(meant) is ir.Buffer and meant.base is not None
        return (unnamed or meant.name == read.name) and self._pair(meant, read)

    def _use(self, meant: ir.Var | ir.Buffer, read: ir.Var | ir.Buffer) -> bool:
        paired = self._pairs.get(meant)
        return paired is read or (paired not in self._bound and self._free(meant, read))

    def _pair(self, meant: ir.Var | ir.Buffer, read: ir.Var | ir.Buffer) -> bool:
        self._pairs[meant] = read
        if not (type(meant) is ir.Buffer and type(read) is ir.Buffer):
            return meant.dtype == read.dtype
        if meant.base is None or read.base is None:
            same_memory = meant.base is read.base and (meant.scope or "global") == (
                read.scope or "global"
            )
        else:
            same_memory = self._use(meant.base, read.base)
        zero = build.const(0)
        return (
            same_memory
            and (meant.dtype, meant.opaque_layout) == (read.dtype, read.opaque_layout)
            and self._operands(meant.shape or (), read.shape or ())
            and self._operands(meant.strides or (), read.strides or ())
            and self._operands([meant.offset or zero], [read.offset or zero])
        )

    def _operands(self, meant: Sequence[ir.Node | None], read: Sequence[ir.Node | None]) -> bool:
        if len(meant) != len(read):
            return False
        for first, second in zip(meant, read, strict=True):
            if self._nodes(first, second):
                continue
            if not (isinstance(first, ir.Expr) and isinstance(second, ir.Expr)):
                return False
            if not self._nodes(trees.transform(first, _folded), trees.transform(second, _folded)):
                return False
        return True

    def _nodes(self, meant: Any, read: Any) -> bool:
        kind = type(meant)
        if kind is not type(read) or meant is None:
            return meant is read
        if kind is ir.Var:
            return self._use(meant, read)
        if kind is ir.Const:
            if meant.dtype.is_float or read.dtype.is_float:
                return meant.dtype == read.dtype and repr(float(meant.value)) == repr(
                    float(read.value)
                )
            return bool(meant.value == read.value)
        if kind is ir.Binary:
            same = meant.op is read.op and meant.dtype == read.dtype
            return (
                same and self._nodes(meant.left, read.left) and self._nodes(meant.right, read.right)
            )
        if any(getattr(meant, name) != getattr(read, name) for name in _COMPARED[kind]):
            return False
        return self._names(meant, read) and self._children(meant, read)

    def _names(self, meant: Any, read: Any) -> bool:
        if type(meant) is ir.Declare:
            self._bound.add(read.buffer)
            contents = self._operands(meant.contents or (), read.contents or ())
            return contents and self._pair(meant.buffer, read.buffer)
        if isinstance(meant, trees.BINDERS):
            self._bound.add(read.var)
            used_too_early = self._pairs.get(meant.var, read.var) not in self._bound
            return self._pair(meant.var, read.var) and not used_too_early
        return not isinstance(meant, trees.BUFFER_USERS) or self._use(meant.buffer, read.buffer)

    def _children(self, meant: ir.Node, read: ir.Node) -> bool:
        is_expr = isinstance(meant, ir.Expr)
        for name in trees.CHILD_FIELDS[type(meant)]:
            first, second = getattr(meant, name), getattr(read, name)
            if type(first) is not tuple or type(second) is not tuple:
                first, second = (first,), (second,)
            if is_expr:
                same = len(first) == len(second)
                for a, b in zip(first, second, strict=False):
                    same = same and self._nodes(a, b)
            elif name in _BODIES and None not in (*first, *second):
                same = self.bodies(first, second)
            else:
                same = self._operands(first, second)
            if not same:
                return False
        return True
