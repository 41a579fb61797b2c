"""A TileLang function's parameters and results, and what its assignments bind."""

from __future__ import annotations

import ast

from tirlint.syntax.python.program import Program, bound_by, defaults_of, last_name
from tirlint.syntax.python.residual import Residual
from tirlint.syntax.python.scopes import Frame, parameter
from tirlint.syntax.python.statements import Exit
from tirlint.syntax.python.tvm import TvmScript
from tirlint.syntax.python.values import (
    Closure,
    Code,
    Element,
    Keywords,
    Names,
    Operation,
    Reference,
    Supplied,
    Tensor,
    TypeName,
    Unevaluated,
    Value,
    by_name,
    called,
    indexes_of,
    is_name,
    is_pythons,
    is_region,
    type_named,
)
from tirlint.syntax.units import Unit

SCOPES = {
    "alloc_shared": "shared.dyn", "alloc_local": "local", "alloc_fragment": "local.fragment",
    "alloc_global": "global", "alloc_tmem": "shared.tmem", "alloc_reducer": "local.reducer",
    "SharedBuffer": "shared.dyn", "LocalBuffer": "local", "FragmentBuffer": "local.fragment",
}  # fmt: skip
_LOOPS = ("serial", "unroll", "vectorized", "Parallel", "Pipelined", "grid")


class _Arguments:
    """An eager kernel's parameters that are Python's. Only those that it uses are looked at."""

    def __init__(self, tracer: Functions, function: ast.FunctionDef, outer: Names) -> None:
        self._tracer, self._function, self._outer = tracer, function, outer
        self._values: Keywords = {}

    def lookup(self, name: str) -> Value:
        if name not in defaults_of(self._function.args):
            return self._outer.lookup(name)
        if name not in self._values:
            self._values[name] = parameter(self._tracer, self._function, name, self._outer)
        return self._values[name]


class Functions(TvmScript):
    def __init__(self, unit: Unit, program: Program, path: list[ast.stmt], out: Residual) -> None:
        super().__init__(unit, program, path, out)
        self._inputs: dict[str, ast.arg | None] = {}  # None until its type is given.
        self._outputs: list[ast.arg] = []
        self._launch: Keywords | None = None  # The variables and extents of the open `T.Kernel`.
        self._reducers: dict[Value, Value] = {}  # Each with its operator.
        self._new_variables: set[Value] = set()  # Each `T.alloc_var` that has no name yet.

    @property
    def may_emit(self) -> bool:
        return self._launch is not None and super().may_emit

    # The signature

    def function(self, node: ast.FunctionDef, frame: Frame) -> ast.FunctionDef:
        """An eager kernel gives its tensors their types in its body, and allocates its results."""
        body: list[ast.stmt] = []
        declared = {
            statement.target.id
            for statement in ast.walk(node)
            if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
            if statement.value is None
        }
        arguments = [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]
        with self.out.into(body):
            for argument in arguments:
                name, annotation = argument.arg, argument.annotation
                if name in declared or (annotation and self._is_tir_type(annotation, frame)):
                    frame.values[name], self._inputs[name] = Code(self.out.fresh(name)), None
            frame.outer = _Arguments(self, node, frame.outer)
            for argument in arguments:
                if argument.annotation and argument.arg not in declared:
                    self._declare(argument.arg, argument.annotation, frame)
            if (ended := self.run(node.body, frame)) and isinstance(ended.value, tuple):
                places = {ast.unparse(self.out.node(x)): n for n, x in enumerate(ended.value)}
                self._outputs.sort(key=lambda output: places.get(output.arg, 0))
        return self.definition([*filter(None, self._inputs.values()), *self._outputs], body)

    def _is_tir_type(self, annotation: ast.expr, frame: Frame) -> bool:
        head = annotation.func if isinstance(annotation, ast.Call) else annotation
        head = head.value if isinstance(head, ast.Subscript) else head
        if not isinstance(head, ast.Attribute):
            return False
        kind = self.evaluate(head, Frame(frame.outer, traced=False))
        return isinstance(kind, TypeName | Operation) and last_name(head) != "dtype"

    def _declare(self, name: str, annotation: ast.expr, frame: Frame) -> None:
        if type(frame.values.get(name)) is Code and name in self._inputs:
            if last_name(annotation) == "ptr":
                annotation = ast.Constant("handle")
            self._inputs[name] = self.parameter(name, annotation, frame)

    def buffer_type(self, node: ast.expr, frame: Frame) -> tuple[str, list[Value], Keywords]:
        kind, args, named = super().buffer_type(node, frame)
        if not kind:
            return kind, args, named
        order = ("shape", "strides", "dtype") if kind == "StridedTensor" else ("shape", "dtype")
        given = by_name(args, named, **dict.fromkeys(order))
        return "Buffer", *self.described(given, SCOPES.get(kind, "global"))

    def described(self, given: Keywords, scope: str) -> tuple[list[Value], Keywords]:
        if given.get("shape") is None:
            raise Unevaluated("a buffer has no shape")
        shape, dtype = given["shape"], given.get("dtype") or "float32"
        one_size = isinstance(shape, int | Code) and not (
            is_name(shape) and type(shape) is Supplied
        )
        dtype = type_named(dtype) or dtype if isinstance(dtype, str) else dtype
        layout = {name: given[name] for name in ("data", "strides") if given.get(name) is not None}
        layout["scope"] = given.get("scope") or scope
        return [(shape,) if one_size else shape, dtype], layout

    def give_up(self, statement: ast.stmt, reason: str, frame: Frame) -> None:
        """Outside its launches, plain Python in an eager kernel is like a factory's."""
        used = (frame.lookup(node.id) for node in ast.walk(statement) if isinstance(node, ast.Name))
        if self._launch or not all(is_pythons(v) and not isinstance(v, Closure) for v in used):
            super().give_up(statement, reason, frame)
            return
        for name in bound_by(statement, changes=True):
            frame.values[name] = self.out.named(
                self.out.symbol(name, (statement, name), anonymous=True),
                name,
                again=frame.binds(name),
            )

    def returned(self, ended: Exit) -> None:
        raise Unevaluated("Python decides whether the kernel ends here")

    # Names

    def bind(self, name: str, value: Value, frame: Frame) -> None:
        known = frame.values.get(name)
        number = isinstance(value, int | float | Code) and not isinstance(value, Tensor)
        if isinstance(known, Reference) and number and not self._is_new_variable(value):
            self.store(ast.Name(name), known.node, value)
        elif called(value) == "thread_binding":  # It opens a loop over the rest of the body.
            frame.values[name] = Code(self.out.let(name, self._launched(value)))
        elif self._is_new_variable(value):
            self._new_variables.discard(value)
            self.out.named(value.tensor, name)
            frame.values[name] = value
        else:
            frame.values[name] = self._let(name, value)

    def _launched(self, loop: Code) -> Code:
        assert isinstance(loop.node, ast.Call)
        *bounds, tag = [*loop.node.args, *(keyword.value for keyword in loop.node.keywords)]
        if not bounds or any(ast.unparse(start) != "0" for start in bounds[:-1]):
            raise Unevaluated("threads are not counted from zero")
        return self.out.intrinsic("launch_thread", Code(tag), Code(bounds[-1]))

    def _is_new_variable(self, value: Value) -> bool:
        return isinstance(value, Reference) and value in self._new_variables

    def _let(self, name: str, value: Value) -> Value:
        stays = is_region(value) or isinstance(value, Operation) or called(value) in _LOOPS
        return value if stays else self.held(value, name)

    def annotated(self, statement: ast.AnnAssign, frame: Frame) -> None:
        if statement.value is not None:
            self.assign(statement.target, self.evaluate(statement.value, frame), frame)
        elif isinstance(statement.target, ast.Name):
            self._declare(statement.target.id, statement.annotation, frame)

    def passed(self, parameter: ast.arg, value: Value) -> Value:
        by_reference = parameter.annotation and last_name(parameter.annotation) in ("Ref", "Var")
        if not (by_reference and isinstance(value, Element)) or is_region(value):
            return self._let(parameter.arg, value)
        assert isinstance(value.node, ast.Subscript)
        at = tuple(self.held(Code(index)) for index in indexes_of(value.node))
        return Reference(ast.Subscript(value.node.value, self.out.node(at)), value.tensor)

    def outlives_its_scope(self, value: Value) -> bool:
        return is_pythons(value)

    def subscript(self, at: ast.Subscript, owner: Value, index: Value) -> Value:
        return super().subscript(at, owner.tensor if isinstance(owner, Reference) else owner, index)

    def store(self, at: ast.expr, element: ast.expr, value: Value) -> None:
        match element:
            case ast.Subscript(ast.Subscript(owner, _), index):  # `x[0]`, of a `T.alloc_var`.
                element = ast.Subscript(owner, index)
        super().store(at, element, value)
