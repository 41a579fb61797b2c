"""Binds names, unpacks tuples and stores to buffers."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from operator import setitem

from tirlint.syntax.python.expressions import UNKNOWN_CALLS, Expressions
from tirlint.syntax.python.operators import computed
from tirlint.syntax.python.scopes import Frame
from tirlint.syntax.python.values import (
    Code,
    Element,
    Generated,
    Reference,
    Unevaluated,
    Value,
    called,
    is_known,
    is_name,
    is_pythons,
)


class Assignments(Expressions):
    def bind(self, name: str, value: Value, frame: Frame) -> None:
        """Assign to a name, in a kernel or a macro."""
        raise NotImplementedError

    def names(self, target: ast.expr, frame: Frame) -> ast.expr:
        """New variables for the names that a statement of TVMScript's binds."""
        if isinstance(target, ast.Tuple | ast.List):
            return ast.Tuple([self.names(part, frame) for part in target.elts])
        if not isinstance(target, ast.Name):
            raise Unevaluated("a name was expected")
        frame.values[target.id] = Code(fresh := self.out.fresh(target.id))
        return fresh

    def assign(self, target: ast.expr, value: Value, frame: Frame) -> None:
        self.assign_as(target, value, frame, bound=frame.traced)

    def assign_as(self, target: ast.expr, value: Value, frame: Frame, *, bound: bool) -> None:
        """A value is `bound` as TVMScript binds it, or else as Python does."""
        match target:
            case ast.Name(name) if isinstance(value, Generated):
                raise Unevaluated(f"`{name}` holds a generator")
            case ast.Name(name) if bound:
                self.bind(name, self.out.named(value, name, again=frame.binds(name)), frame)
            case ast.Name(name):
                frame.values[name] = self.out.named(value, name, again=frame.binds(name))
            case ast.Tuple() | ast.List() if type(value) is Code and bound:
                self._unpack(target, value, frame)
            case ast.Tuple(parts) | ast.List(parts):
                values = self._matched(parts, target, value)
                if bound and any(self._stores(part, frame) for part in parts):
                    values = [self.held(each) for each in values]
                for part, each in zip(parts, values, strict=True):
                    inner = part.value if isinstance(part, ast.Starred) else part
                    self.assign_as(inner, each, frame, bound=bound)
            case ast.Subscript(owner, index):
                container, key = self.evaluate(owner, frame), self.evaluate(index, frame)
                if isinstance(container, Code):
                    self.store(target, ast.Subscript(container.node, self.out.node(key)), value)
                elif self.undecided or not is_known(key):
                    raise Unevaluated("Python decides which items a list has")
                else:
                    computed(setitem, container, key, value)
            case _:
                raise Unevaluated(f"`{ast.unparse(target)[:40]}` cannot be assigned to")

    def update(self, statement: ast.AugAssign, frame: Frame) -> None:
        """`target += value`, whose target is worked out once, and which extends a list in place."""
        target, at = statement.target, ast.BinOp(statement.target, statement.op, statement.value)
        old = self.evaluate(target, frame)
        new = self.operators.binary(at, statement.op, old, self.evaluate(statement.value, frame))
        if isinstance(new, Code):
            self.out.origins.setdefault(new.node, self.place(statement))
        if isinstance(old, list) and isinstance(new, list) and not self.undecided:
            old[:] = new
        elif isinstance(old, list):
            raise Unevaluated("Python decides which items a list has")
        elif isinstance(old, Element) and isinstance(target, ast.Subscript):
            self.store(target, old.node, new)
        else:
            self.assign(target, new, frame)

    def _matched(self, parts: Sequence[ast.expr], at: ast.expr, value: Value) -> list[Value]:
        star = next((n for n, part in enumerate(parts) if isinstance(part, ast.Starred)), None)
        if star is None:
            return self.operators.items(at, value, len(parts))
        items = self.operators.items(at, value)
        end = len(items) - (len(parts) - star - 1)
        return self.operators.items(at, [*items[:star], items[star:end], *items[end:]], len(parts))

    def _unpack(self, target: ast.Tuple | ast.List, value: Code, frame: Frame) -> None:
        if not called(value).startswith(UNKNOWN_CALLS):
            self.out.emit(ast.Assign([self.names(target, frame)], value.node))
            return
        whole = Code(self.out.let("result", value))
        for place, part in enumerate(target.elts):
            self.assign(part, self.out.intrinsic(called(value), whole, place), frame)

    def _stores(self, target: ast.expr, frame: Frame) -> bool:
        known = frame.values.get(target.id) if isinstance(target, ast.Name) else None
        return isinstance(target, ast.Subscript) or isinstance(known, Reference)

    def held(self, value: Value, name: str = "held") -> Value:
        """As it is now, whatever is stored later."""
        lasting = is_pythons(value) or is_name(value) or not isinstance(value, Code)
        return value if lasting else Code(self.out.let(name, value))

    def store(self, at: ast.expr, element: ast.expr, value: Value) -> None:
        if isinstance(element, ast.Subscript):
            element = ast.Subscript(element.value, element.slice)
            self.out.origins[element] = self.place(at)
        self.out.emit(ast.Assign([element], self.out.node(value)))
