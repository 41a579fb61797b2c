"""What TVM's parser makes of a function's signature, its assignments and its declarations."""

from __future__ import annotations

import ast
import re

from tirlint.syntax.python.program import last_name
from tirlint.syntax.python.residual import operation
from tirlint.syntax.python.scopes import Frame
from tirlint.syntax.python.statements import Statements
from tirlint.syntax.python.values import (
    Closure,
    Code,
    Keywords,
    Operation,
    Supplied,
    Tensor,
    TypeName,
    Unevaluated,
    Value,
    Variable,
    by_name,
    called,
    is_region,
    type_named,
)
from tirlint.syntax.reading.script.buffers import DECLARERS, TYPES, VIEW_METHODS

_SYMBOLS = ("var", "Var", "size_var", "SizeVar")
_SHAPED = DECLARERS - {"allocate_const"} - {name for name in DECLARERS if "scalar" in name}


class TvmScript(Statements):
    def function(self, node: ast.FunctionDef, frame: Frame) -> ast.FunctionDef:
        body: list[ast.stmt] = []
        with self.out.into(body):
            early = [s for s in node.body if _declares_symbols(s)]  # The signature may use them.
            self.run(early, frame)
            parameters = self.signature(node, frame)
            if ended := self.run([s for s in node.body if s not in early], frame):
                self.returned(ended)
        return self.definition(parameters, body)

    def definition(self, parameters: list[ast.arg], body: list[ast.stmt]) -> ast.FunctionDef:
        arguments = ast.arguments([], parameters, None, [], [], None, [])
        body = [*self.out.declarations, *body] or [ast.Pass()]
        return ast.FunctionDef("main", arguments, body, [])

    def signature(self, node: ast.FunctionDef, frame: Frame) -> list[ast.arg]:
        """A scalar parameter may give the size of a buffer before it."""
        if not all(parameter.annotation for parameter in node.args.args):
            raise Unevaluated("a parameter has no type")
        for parameter in node.args.args:
            frame.values[parameter.arg] = Code(self.out.fresh(parameter.arg))
        return [self.parameter(p.arg, p.annotation, frame) for p in node.args.args if p.annotation]

    def parameter(self, name: str, annotation: ast.expr, frame: Frame) -> ast.arg:
        identifier = frame.values[name].node
        kind, args, named = self.buffer_type(annotation, frame)
        if kind:
            frame.values[name] = tensor(identifier, args, named)
        stated = (
            self.out.intrinsic(kind, *args, **named) if kind else self.evaluate(annotation, frame)
        )
        stated = operation(stated) if isinstance(stated, TypeName) else stated
        return ast.arg(identifier.id, self.out.node(stated))

    def buffer_type(self, node: ast.expr, frame: Frame) -> tuple[str, list[Value], Keywords]:
        """Its operation and arguments, if the annotation is `T.Buffer(..)` or its like."""
        head = node.func if isinstance(node, ast.Call) else getattr(node, "value", None)
        kind = (
            self.evaluate(head, frame)
            if isinstance(node, ast.Call | ast.Subscript) and head
            else None
        )
        if not isinstance(kind, Operation) or not re.search("Buffer|Tensor", kind.name):
            return "", [], {}
        if isinstance(node, ast.Call):
            return kind.name, *self.arguments(node, frame)
        assert isinstance(node, ast.Subscript)
        given = self.evaluate(node.slice, frame)
        typed = isinstance(given, tuple) and len(given) > 1 and not isinstance(given[1], int)
        return kind.name, list(given) if typed else [given], {}

    def bind(self, name: str, value: Value, frame: Frame) -> None:
        known, node = _local(frame, name), getattr(value, "node", None)
        method = last_name(node) if isinstance(node, ast.Call) and not called(value) else ""
        if isinstance(value, Tensor | Operation) or not isinstance(value, Code | int | float):
            frame.values[name] = value
        elif method in VIEW_METHODS or is_region(value):
            frame.values[name] = Tensor(self.out.let(name, value))
        elif (
            isinstance(value, Supplied)
            and not isinstance(known, Variable)
            and not frame.assigns_again(name)
        ):
            frame.values[name] = value  # It may be a buffer or a list just as well as a number.
        elif isinstance(known, Variable):
            self.out.emit(ast.Assign([known.node], self.out.node(value)))
        else:
            frame.values[name] = Variable(self.out.let(name, value))

    def annotated(self, statement: ast.AnnAssign, frame: Frame) -> None:
        value = statement.value and self.out.node(self.evaluate(statement.value, frame))
        stated = self.evaluate(statement.annotation, frame)
        stated = operation(stated) if isinstance(stated, TypeName) else stated
        target = self.names(statement.target, frame)
        assert isinstance(target, ast.Name) and isinstance(statement.target, ast.Name)
        frame.values[statement.target.id] = Variable(target)
        self.out.emit(ast.AnnAssign(target, self.out.node(stated), value, 1))

    def operate(self, at: ast.Call, name: str, args: list[Value], named: Keywords) -> Value:
        out = self.out
        if name == "meta_var" and len(args) == 1:
            return args[0]
        if name == "const" and args and (dtype := named.get("dtype", args[-1])) is not args[0]:
            return out.intrinsic("Cast", dtype, args[0])
        if name in _SYMBOLS and out.body is None and args and isinstance(args[0], str):
            return self.symbol(
                args[0], by_name(args, named, name=None, dtype="int32")["dtype"], dynamic=True
            )
        if name == "buffer_store" and len(args) == 3 and isinstance(args[0], Code):
            indexes = tuple(args[2]) if isinstance(args[2], list) else args[2]
            return self.store(at, ast.Subscript(args[0].node, out.node(indexes)), args[1])
        if name == "BufferLoad" and len(args) == 2:
            place = ast.copy_location(ast.Subscript(ast.Tuple([]), at), at)
            return self.subscript(place, args[0], tuple(self.operators.items(at, args[1])))
        args = [self._spelled_out(arg) for arg in args]
        if name in _SHAPED and out.body is not None and name not in TYPES - {"Buffer"}:
            return self.declared(name, args, named)
        if name in DECLARERS and name not in _SHAPED:
            return Variable(out.let("buffer", out.intrinsic(name, *args, **named), anonymous=True))
        return out.intrinsic(name, *args, **named)

    def symbol(self, name: str, dtype: Value, *, dynamic: bool) -> Code:
        """One whose type is stated. A `dynamic` one stays a variable of TIR's."""
        symbol = self.out.symbol(name, ("variable", name))
        if isinstance(dtype, str) and (stated := type_named(dtype)):
            self.out.declarations.append(ast.Assign([symbol.node], self.out.intrinsic(stated).node))
        if dynamic:
            self.out.dynamic.add(ast.unparse(symbol.node))
        return Code(symbol.node) if dynamic else symbol

    def declared(self, name: str, args: list[Value], named: Keywords) -> Tensor:
        """A buffer is declared where it is made, since a helper may return it."""
        call = self.out.intrinsic(name, *args, **named)
        identifier = self.out.let("buffer", call, anonymous=True)
        return tensor(identifier, args[1:] if name == "match_buffer" else args, named)

    def _spelled_out(self, value: Value) -> Value:
        """A function, such as a reducer's, as TVMScript's `lambda`."""
        if not isinstance(value, Closure) or value.is_macro:
            return value
        names = [self.out.fresh(parameter.arg) for parameter in value.node.args.args]
        result = self.enter(value, [Code(name) for name in names], {})
        arguments = ast.arguments([], [ast.arg(name.id) for name in names], None, [], [], None, [])
        return Code(ast.Lambda(arguments, self.out.node(result)))


def _local(frame: Frame, name: str) -> Value:
    """A macro defined inside the kernel assigns to the kernel's scalars."""
    while name not in frame.values and isinstance(frame.outer, Frame):
        frame = frame.outer
    return frame.values.get(name)


def tensor(node: ast.expr, args: list[Value], named: Keywords) -> Tensor:
    """From the arguments of its declaration, which start with a shape and a type."""
    given = by_name(args, named, shape=None, dtype="float32")
    shape, dtype = given["shape"], given["dtype"]
    shape = (shape,) if isinstance(shape, int) or type(shape) is Code else shape
    if isinstance(shape, tuple | list) and any(isinstance(size, str) for size in shape):
        shape = None
    dtype = type_named(dtype) if isinstance(dtype, str) else dtype
    return Tensor(node, shape, dtype, given.get("scope"))


def _declares_symbols(statement: ast.stmt) -> bool:
    """Such as `m, n = T.int32(), T.int32()`."""
    if not isinstance(statement, ast.Assign):
        return False
    values = statement.value.elts if isinstance(statement.value, ast.Tuple) else [statement.value]
    return all(
        isinstance(value, ast.Call)
        and (last_name(value) in _SYMBOLS or (not value.args and type_named(last_name(value))))
        for value in values
    )
