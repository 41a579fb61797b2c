"""Evaluates Python's expressions as far as the file shows their values."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from keyword import iskeyword
from operator import getitem
from typing import NamedTuple

from tirlint import ir
from tirlint.ir import calls
from tirlint.source import Span
from tirlint.syntax.python import library
from tirlint.syntax.python.operators import Operators, computed
from tirlint.syntax.python.program import MUTATORS, Program
from tirlint.syntax.python.residual import Residual, operation
from tirlint.syntax.python.scopes import Frame, defined, imported
from tirlint.syntax.python.values import (
    Choice,
    Closure,
    Code,
    Element,
    Generated,
    Imported,
    Keywords,
    Method,
    Operation,
    Raised,
    Supplied,
    Tensor,
    TypeName,
    Undecided,
    Unevaluated,
    Value,
    called,
    is_known,
    is_name,
    is_pythons,
)
from tirlint.syntax.units import Unit

UNKNOWN_CALLS = "python."
"""What the name of a call starts with, if it is to Python that the file does not hold."""

_MAKE_VALUES = calls.MATH | {
    "Cast", "FloatImm", "IntImm", "SizeVar", "Var", "cast", "const", "dynamic", "infinity",
    "max_value", "meta_var", "min_value", "size_var", "symbolic", "var",
}  # fmt: skip
"""Those of TVMScript's functions whose results are followed from outside a kernel into it."""

_KEPT_ATTRIBUTES = ("data", "elem_offset", "byte_offset")


class _Spread(NamedTuple):
    """`*value`, whose number of items is not known."""

    value: Code


def _is_counted(values: Sequence[Value]) -> bool:
    return not any(isinstance(value, _Spread) for value in values)


class Expressions:
    def __init__(self, unit: Unit, program: Program, path: list[ast.stmt], out: Residual) -> None:
        self.unit, self.program, self.out = unit, program, out
        self.operators = Operators(out)
        self._path = path
        self._start = len(unit.around.before)
        self.undecided = 0  # How many branches that Python may not take are being traced.

    # What statements add.

    def assign(self, target: ast.expr, value: Value, frame: Frame) -> None:
        raise NotImplementedError

    def enter(self, closure: Closure, args: list[Value], named: Keywords) -> Value:
        raise NotImplementedError

    def either(
        self, at: ast.expr, test: Supplied, then: Callable[[], Value], other: Callable[[], Value]
    ) -> Value:
        raise NotImplementedError

    def operate(self, at: ast.Call, name: str, args: list[Value], named: Keywords) -> Value:
        """Call one of TVMScript's own functions."""
        raise NotImplementedError

    @property
    def may_emit(self) -> bool:
        """Whether a function that is not known may add statements to the kernel here."""
        return self.out.body is not None

    def place(self, node: ast.expr | ast.stmt) -> Span:
        """In the unit. What a macro defined elsewhere does is placed at the call."""
        kernel = self._path[-1]
        if not kernel.lineno <= getattr(node, "lineno", 0) <= (kernel.end_lineno or 0):
            return self.out.origin
        return self.program.span(node).shifted(-self._start)

    def evaluate(self, node: ast.expr, frame: Frame) -> Value:
        self.out.spend()
        value = self._evaluated(node, frame)
        if isinstance(value, Undecided):
            self.out.node(value)
        if isinstance(value, Code) and self.out.body is not None and not is_name(value):
            self.out.origins.setdefault(value.node, self.place(node))
        return value

    def _evaluated(self, node: ast.expr, frame: Frame) -> Value:
        evaluate, operators = partial(self.evaluate, frame=frame), self.operators
        match node:
            case ast.Name(name):
                return frame.lookup(name)
            case ast.Constant(value) if is_known(value):
                return computed(lambda: value)
            case ast.BinOp(left, op, right):
                first = self.evaluate(left, frame)
                return operators.binary(node, op, first, self.evaluate(right, frame))
            case ast.Attribute(owner, name):
                return self._attribute(node, evaluate(owner), name)
            case ast.Subscript(owner, index):
                return self.subscript(node, evaluate(owner), evaluate(index))
            case ast.Call():
                return self._call(node, frame)
            case ast.Tuple(parts) | ast.List(parts) | ast.Set(parts):
                return self._display(node, self._spread(parts, frame))
            case ast.Slice(start, stop, step):
                return slice(*(end and evaluate(end) for end in (start, stop, step)))
            case ast.UnaryOp(sign, operand):
                return operators.unary(node, sign, evaluate(operand))
            case ast.Compare(left, [relation], [right]):
                return operators.compare(node, relation, evaluate(left), evaluate(right))
            case ast.Compare(left, relations, rest):
                links = zip([left, *rest], relations, rest, strict=False)
                tests = [ast.Compare(a, [relation], [b]) for a, relation, b in links]
                return self._connected(node, ast.And(), tests, frame)
            case ast.BoolOp(connective, parts):
                return self._connected(node, connective, parts, frame)
            case ast.IfExp(test, then, otherwise):
                arms = partial(evaluate, then), partial(evaluate, otherwise)
                return self._conditional(node, self.decision(test, frame), *arms)
            case ast.Dict(keys, values):
                return computed(dict, list(self._entries(keys, values, frame)))
            case ast.ListComp(item, clauses) | ast.GeneratorExp(item, clauses):
                items = [self.evaluate(item, inner) for inner in self._generated(clauses, frame)]
                return items if isinstance(node, ast.ListComp) else Generated(items)
            case ast.DictComp(key, item, clauses):
                pair = ast.Tuple([key, item])
                return computed(
                    dict, [self.evaluate(pair, f) for f in self._generated(clauses, frame)]
                )
            case ast.Lambda():
                return defined(self, node, frame)
            case ast.JoinedStr(parts):
                pieces = [evaluate(part) for part in parts]
                known = all(isinstance(piece, str | int | float) for piece in pieces)
                text = "".join(map(str, pieces)) if known else None
                return computed(str, text) if known else self.out.result_of(node, pieces)
            case ast.FormattedValue(value, conversion, spec):
                plain = conversion == -1 and spec is None
                return (
                    evaluate(value) if plain else self.out.result_of(value, evaluate(value), node)
                )
        raise Unevaluated(f"`{ast.unparse(node)[:40]}` is Python that is not understood")

    def _display(self, node: ast.Tuple | ast.List | ast.Set, items: list[Value]) -> Value:
        if not _is_counted(items):
            parts = [item.value if isinstance(item, _Spread) else item for item in items]
            if not is_pythons(parts):
                raise Unevaluated(f"the items of `{ast.unparse(node)[:40]}` are not known")
            return self.out.result_of(node, parts)
        if isinstance(node, ast.Set):
            return computed(dict.fromkeys, items)
        return tuple(items) if isinstance(node, ast.Tuple) else items

    def _spread(self, nodes: Sequence[ast.expr], frame: Frame) -> list[Value]:
        values = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self.evaluate(node, frame))
            elif isinstance(value := self.evaluate(node.value, frame), Code):
                values.append(_Spread(value))
            else:
                values += self.operators.items(node.value, value)
        return values

    def _entries(
        self, keys: Sequence[ast.expr | None], values: Sequence[ast.expr], frame: Frame
    ) -> Iterator[tuple[Value, Value]]:
        for key, node in zip(keys, values, strict=True):
            value = self.evaluate(node, frame)
            if key is not None:
                yield self.evaluate(key, frame), value
            elif isinstance(value, dict):
                yield from value.items()
            else:
                raise Unevaluated(f"the entries of `{ast.unparse(node)[:40]}` are not known")

    def _generated(self, clauses: Sequence[ast.comprehension], frame: Frame) -> Iterator[Frame]:
        if not clauses:
            yield frame
            return
        clause, inner = clauses[0], Frame(frame, traced=False)
        for item in self.operators.items(clause.iter, self.evaluate(clause.iter, inner)):
            self.assign(clause.target, item, inner)
            tests = [self.evaluate(test, inner) for test in clause.ifs]
            if any(isinstance(test, Code) for test in tests):
                raise Unevaluated("Python decides which items a list has")
            if all(tests):
                yield from self._generated(clauses[1:], inner)

    def _connected(
        self, at: ast.expr, op: ast.boolop, parts: Sequence[ast.expr], frame: Frame
    ) -> Value:
        """`and` and `or`, which give one of their operands where Python decides."""
        both, result = isinstance(op, ast.And), self.evaluate(parts[0], frame)
        for part in parts[1:]:
            if not isinstance(result, Code):
                if bool(result) != both:
                    break
                result = self.evaluate(part, frame)
                continue
            following = self._if_needed(at, result, both, partial(self.evaluate, part, frame))
            if is_pythons((result, following)):
                result = self.out.result_of(at, result, following)
            else:
                result = self.out.intrinsic("And" if both else "Or", result, following)
        return result

    def _if_needed(self, at: ast.expr, first: Code, both: bool, rest: Callable[[], Value]) -> Value:
        """An operand that Python may skip adds its statements only if it does not."""
        if not isinstance(first, Supplied):
            return rest()
        values = []
        needed = first if both else self.operators.negated(at, first)
        self.either(at, needed, lambda: values.append(rest()), lambda: None)
        return values[0] if values else first

    def _conditional(
        self, at: ast.expr, test: Value, then: Callable[[], Value], other: Callable[[], Value]
    ) -> Value:
        if isinstance(test, Supplied):
            return self.either(at, test, then, other)
        if isinstance(test, Code):
            return self.out.intrinsic("if_then_else", test, then(), other())
        return then() if test else other()

    def _attribute(self, at: ast.expr, owner: Value, name: str) -> Value:
        match owner, name:
            case Operation(), _:
                return imported(self.out, f"tvm.tir.{owner.name}.{name}".replace("..", "."))
            case Imported(), _:
                return imported(self.out, f"{owner.path}.{name}")
            case Tensor(), "shape" | "dtype" if (stated := getattr(owner, name)) is not None:
                return stated
            case Element(), "dtype":
                return self._attribute(at, owner.tensor, name)
            case TypeName(), "bits" | "bytes" | "lanes":
                return getattr(ir.dtype_named(owner), name)
            case Supplied(), _ if name not in _KEPT_ATTRIBUTES:
                return self.out.result_of(at, owner)
            case Code(), "dtype" | "layout":
                return self.out.result_of(at, owner)
            case Code(node), _:
                return Code(ast.Attribute(node, name))
        raise Unevaluated(f"`{ast.unparse(at)[:40]}` is Python that is not understood")

    @cached_property
    def _buffer_names(self) -> set[str]:
        """The names that are indexed as only a buffer is. Of others, `x[0]` is Python's item."""
        found = (node for node in ast.walk(self._path[0]) if isinstance(node, ast.Subscript))
        return {
            ast.unparse(node.value)
            for node in found
            if isinstance(node.ctx, ast.Store) or isinstance(node.slice, ast.Name | ast.Tuple)
        }

    def subscript(self, at: ast.Subscript, owner: Value, index: Value) -> Value:
        if isinstance(owner, TypeName):
            owner = operation(owner)
        if isinstance(owner, Operation) and owner.name == "ptx":  # An instruction, by its text.
            known = isinstance(index, str)
            return operation(f"ptx.{_as_name(index)}" if known else "ptx")
        if called(owner).startswith(UNKNOWN_CALLS):
            return self.out.intrinsic(called(owner), owner, index)
        if not isinstance(owner, Code):
            if is_known(index) or (isinstance(owner, dict) and index in list(owner)):
                return computed(getitem, owner, index)
            if is_pythons((owner, index)):
                return self.out.result_of(at, owner, index)
            raise Unevaluated(f"Python decides which item `{ast.unparse(at)[:40]}` is")
        if isinstance(owner, Supplied) and is_pythons(index):
            name = at.value.id if isinstance(at.value, ast.Name) else None
            if not self.may_emit or name not in self._buffer_names:
                return self.out.result_of(at, owner, index)
        node = ast.Subscript(owner.node, self.out.node(index))
        return Code(node) if isinstance(owner, Operation) else Element(node, owner)

    def arguments(self, call: ast.Call, frame: Frame) -> tuple[list[Value], Keywords]:
        keys = [ast.Constant(keyword.arg) if keyword.arg else None for keyword in call.keywords]
        values = [keyword.value for keyword in call.keywords]
        args, named = self._spread(call.args, frame), list(self._entries(keys, values, frame))
        if not all(isinstance(key, str) and key.isidentifier() for key, _ in named):
            raise Unevaluated("a keyword is not known")
        return args, dict(named)

    def _call(self, call: ast.Call, frame: Frame) -> Value:
        if isinstance(call.func, ast.Attribute):
            owner, name = self.evaluate(call.func.value, frame), call.func.attr
            if library.has_method(owner, name):
                return self.call(call, Method(owner, name), *self.arguments(call, frame))
            if not isinstance(owner, Operation | Imported):
                return self._method(call, owner, name, *self.arguments(call, frame))
            callee = self._attribute(call.func, owner, name)
        else:
            callee = self.evaluate(call.func, frame)
        if isinstance(callee, Imported) and callee.path == "range" and frame.traced:
            callee = operation("serial")
        return self.call(call, callee, *self.arguments(call, frame))

    def call(self, at: ast.Call, callee: Value, args: list[Value], named: Keywords) -> Value:
        path = callee.path if isinstance(callee, Imported) else ""
        path = f"T.{callee.name}" if isinstance(callee, Operation) else path
        match callee:
            case _ if not _is_counted(args):
                if isinstance(callee, Code) and (path[:2] != "T." or "call_" in path):
                    return self.unknown_call(at, callee, args, named)
                raise Unevaluated(f"the arguments of `{ast.unparse(at.func)[:40]}` are not known")
            case _ if path in library.FUNCTIONS:
                return library.call_function(self.operators, at, path, args, named)
            case _ if library.MAKES_A_LAYOUT.fullmatch(path):
                return self.out.result_of(at, args, named)
            case _ if path.rpartition(".")[2] in library.TYPE_MAKERS and len(args) == 1:
                return library.made_type(args[0])
            case Operation(name=name) if self.out.body is None and name not in _MAKE_VALUES:
                return self.out.result_of(at, args, named)  # Such as a buffer, or a layout.
            case Operation():
                return self.operate(at, callee.name, args, named)
            case TypeName():
                if not callee.isidentifier():
                    return self.out.intrinsic("Cast", callee, *args)
                return self.out.intrinsic(callee, *args, **named)
            case Closure():
                return self._helper(at, callee, args, named)
            case Choice(test, then, otherwise):
                arms = (partial(self.call, at, arm, args, named) for arm in (then, otherwise))
                return self.either(at, test, *arms)
            case Method(_, method) if method in MUTATORS and self.undecided:
                raise Unevaluated("Python decides which items a list has")
            case Method():
                return library.call_method(self.operators, at, callee, args)
            case Code():
                return self.unknown_call(at, callee, args, named)
        raise Unevaluated(f"`{ast.unparse(at.func)[:40]}` cannot be called")

    def _helper(self, at: ast.Call, helper: Closure, args: list[Value], named: Keywords) -> Value:
        """One that is not understood is like an imported one, unless it sees the kernel's names."""
        body = self.out.body or []
        written = len(body)
        try:
            return self.enter(helper, args, named)
        except Unevaluated as reason:
            if isinstance(helper.names, Frame) or isinstance(reason, Raised):
                raise
            del body[written:]
            return self.unknown_call(at, self.out.symbol("helper", helper.node), args, named)

    def decision(self, node: ast.expr, frame: Frame) -> Value:
        """A condition. A call that is given no TIR, such as `is_hopper()`, is Python's."""
        test = self.evaluate(node, frame)
        call = test.node if type(test) is Code else None
        asks = (
            isinstance(call, ast.Call) and not call.args and called(test).startswith(UNKNOWN_CALLS)
        )
        return self.out.result_of(node) if asks else test

    def _method(
        self, at: ast.Call, owner: Value, name: str, args: list[Value], named: Keywords
    ) -> Value:
        if isinstance(owner, Code) and name == "astype" and len(args) == 1:
            return self.out.intrinsic("Cast", args[0], owner)
        if isinstance(owner, Tensor) and name == "scope" and owner.scope is not None:
            return owner.scope
        if isinstance(owner, Tensor) or (is_name(owner) and name in ("vload", "vstore")):
            return self.out.call(ast.Attribute(owner.node, name), args, named)
        if name in MUTATORS and isinstance(owner, list | dict):
            raise Unevaluated(f"`{name}` is not understood")
        return self.unknown_call(at, owner, args, named)

    def unknown_call(self, at: ast.Call, callee: Value, args: list[Value], named: Keywords) -> Code:
        """It may do anything with the TIR that it is given, and with what comes from outside."""
        given = [callee, *args, *named.values()]
        if self.out.body is None or (is_pythons(given) and not self.may_emit):
            return self.out.result_of(at, given, object())  # Each call may give another value.
        name = UNKNOWN_CALLS + _as_name(ast.unparse(at.func)[-60:])
        return self.out.intrinsic(name, *_handed_over(given))


def _as_name(text: str) -> str:
    """Words joined by dots, all of which Python takes for names."""
    words = (
        f"_{w}" if iskeyword(w) or w[0].isdigit() else w for w in re.findall(r"\w+", text, re.ASCII)
    )
    return ".".join(words) or "call"


def _handed_over(values: Sequence[Value]) -> Iterator[Code]:
    for value in values:
        if isinstance(value, tuple | list | dict):
            yield from _handed_over(list(value.items() if isinstance(value, dict) else value))
        elif isinstance(value, Closure | Choice):
            if not isinstance(value, Closure) or isinstance(value.names, Frame):
                raise Unevaluated("a function is handed to Python that is not known")
        elif isinstance(value, Code) and not isinstance(value, Supplied | Operation):
            yield value
