"""Traces a kernel's statements, and those of the macros and helpers that it calls."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from tirlint.syntax.python.assignments import Assignments
from tirlint.syntax.python.expressions import UNKNOWN_CALLS
from tirlint.syntax.python.program import bound_by, defaults_of, last_name
from tirlint.syntax.python.scopes import Frame, defined, imported_as
from tirlint.syntax.python.values import (
    Closure,
    Code,
    Keywords,
    Operation,
    Raised,
    Reference,
    Supplied,
    Undecided,
    Unevaluated,
    Value,
    called,
    is_name,
    is_pythons,
)
from tirlint.syntax.reading.script.buffers import DECLARERS

UNREAD = f"{UNKNOWN_CALLS}unread"
"""The call that stands for a statement that was not understood. It is given the reason."""

MAX_CALL_DEPTH = 40

_GRIDS = ("grid", "Parallel")


@dataclass(frozen=True)
class Exit:
    """How a body ended early: at `return`, or at a Python loop's `break` or `continue`."""

    statement: ast.stmt
    value: Value = None


class Statements(Assignments):
    _depth = 0
    _in_python_loop = False

    # What differs between TVM's parser and TileLang's.

    def annotated(self, statement: ast.AnnAssign, frame: Frame) -> None:
        raise NotImplementedError

    def passed(self, parameter: ast.arg, value: Value) -> Value:
        """What a macro's parameter stands for."""
        return value

    def outlives_its_scope(self, value: Value) -> bool:
        return False

    @contextmanager
    def entered(self, context: ast.expr, frame: Frame, target: ast.expr | None) -> Iterator[None]:
        """One item of a `with`."""
        call = self.header(context, frame)
        if called(call).startswith(UNKNOWN_CALLS) or isinstance(call, Supplied):
            header: ast.With | ast.If = ast.If(call.node, [], [])  # It may be any control flow.
            frame.values |= {name: Undecided(name) for name in bound_by(target or ast.Pass())}
        else:
            header = ast.With([ast.withitem(call.node, target and self.names(target, frame))], [])
        with self.out.inside(header):
            yield

    def header(self, node: ast.expr, frame: Frame) -> Code:
        """A call that declares nothing until its statement does."""
        callee = self.evaluate(node.func, frame) if isinstance(node, ast.Call) else None
        if isinstance(node, ast.Call) and isinstance(callee, Operation):
            return self.out.call(callee.node, *self.arguments(node, frame))
        return Code(self.out.node(self.evaluate(node, frame)))

    @contextmanager
    def looped(self, loop: ast.For, iterated: Code, frame: Frame) -> Iterator[None]:
        call, target = iterated.node, loop.target
        rank = len(call.args) if isinstance(call, ast.Call) and called(iterated) in _GRIDS else 1
        starred = any(isinstance(part, ast.Starred) for part in ast.walk(target))
        if starred or (rank > 1 and isinstance(target, ast.Name)):
            indexes = tuple(Code(self.out.fresh("i", anonymous=True)) for _ in range(rank))
            self.assign_as(target, indexes, frame, bound=False)
            target = self.out.node(indexes)
        else:
            target = self.names(target, frame)
        with self.out.inside(ast.For(target, call, [], [])):
            yield

    @contextmanager
    def scope(self, frame: Frame) -> Iterator[None]:
        """The body of a statement of TIR's, whose variables end with it."""
        before, looping, self._in_python_loop = dict(frame.values), self._in_python_loop, False
        try:
            yield
        finally:
            kept = {name: v for name, v in frame.values.items() if self.outlives_its_scope(v)}
            frame.values, self._in_python_loop = before | kept, looping

    # Statements

    def run(self, body: Sequence[ast.stmt], frame: Frame) -> Exit | None:
        for place, statement in enumerate(body):
            if frame.traced:
                ended = self._traced(statement, frame)
            elif isinstance(statement, ast.If):
                return self._branched(statement, body[place + 1 :], frame)
            else:
                ended = self._statement(statement, frame)
            if ended:
                return ended
        return None

    def _traced(self, statement: ast.stmt, frame: Frame) -> Exit | None:
        out = self.out
        assert out.body is not None
        written, outer, out.origin = len(out.body), out.origin, self.place(statement)
        try:
            return self._statement(statement, frame)
        except Unevaluated as reason:
            if isinstance(reason, Raised) and self.undecided:
                raise
            del out.body[written:]
            self.give_up(statement, str(reason), frame)
            return None
        finally:
            out.origin = outer

    def give_up(self, statement: ast.stmt, reason: str, frame: Frame) -> None:
        """It may have bound its names, and changed its lists, to anything."""
        self.out.emit(ast.Expr(self.out.intrinsic(UNREAD, reason).node))
        bound = set(bound_by(statement))
        for name in bound_by(statement, changes=True):
            known = frame.values.get(name) if name in bound else frame.lookup(name)
            if not isinstance(known, Reference if name in bound else Code):
                frame.values[name] = Undecided(name)

    def _statement(self, statement: ast.stmt, frame: Frame) -> Exit | None:
        out, evaluate = self.out, partial(self.evaluate, frame=frame)
        out.spend()
        match statement:
            case ast.Expr(source):
                self.discard(evaluate(source), frame)
            case ast.Assign(targets, source):
                value, bound = evaluate(source), frame.traced and last_name(source) != "meta_var"
                value = self.held(value) if bound and targets[1:] else value
                for target in targets:
                    self.assign_as(target, value, frame, bound=bound)
            case ast.AugAssign():
                self.update(statement, frame)
            case ast.AnnAssign() if frame.traced:
                self.annotated(statement, frame)
            case ast.AnnAssign(target, _, ast.expr() as source):
                self.assign(target, evaluate(source), frame)
            case ast.If():
                return self._if(statement, frame)
            case ast.For(orelse=[]):
                return self._for(statement, frame)
            case ast.While(test, body, []) if frame.traced:
                with self.scope(frame), out.inside(ast.While(out.node(evaluate(test)), [], [])):
                    self._nested(body, frame)
            case ast.While(test, body, []):
                while self._decided(evaluate(test)):
                    ended = self._iteration(body, frame)
                    if ended and not isinstance(ended.statement, ast.Continue):
                        return ended if isinstance(ended.statement, ast.Return) else None
            case ast.With(items, body) if frame.traced:
                with self.scope(frame), ExitStack() as entered:
                    for item in items:
                        context, names = item.context_expr, item.optional_vars
                        entered.enter_context(self.entered(context, frame, names))
                    self._nested(body, frame)
            case ast.Assert(test):
                if frame.traced and not is_pythons(condition := evaluate(test)):
                    out.emit(ast.Assert(out.node(condition)))
            case ast.Return(result):
                return Exit(statement, result and evaluate(result))
            case ast.Break() | ast.Continue():
                if self._in_python_loop:
                    return Exit(statement)
                out.emit(type(statement)())
            case ast.FunctionDef(name):
                frame.values[name] = defined(self, statement, frame)
            case ast.Import() | ast.ImportFrom():
                for name in bound_by(statement):
                    frame.values[name] = imported_as(out, statement, name, self.unit.alias)
            case ast.Raise():
                raise Raised("Python would raise an error")
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                raise Unevaluated(f"`{ast.unparse(statement).split()[0]}` is not understood here")
        return None

    def discard(self, value: Value, frame: Frame) -> None:
        """Run an expression for its effect."""
        if isinstance(value, Code) and not (is_name(value) or isinstance(value, Supplied)):
            self.out.emit(ast.Expr(value.node))

    def _decided(self, test: Value) -> bool:
        if isinstance(test, Code):
            raise Unevaluated("a test in a helper depends on what is not known")
        return bool(test)

    def _nested(self, body: Sequence[ast.stmt], frame: Frame) -> None:
        """The body of a statement of TIR's. A `return` there is the kernel's own."""
        if ended := self.run(body, frame):
            if self._depth or not isinstance(ended.statement, ast.Return):
                raise Unevaluated("Python leaves a statement of TIR's early")
            self.returned(ended)

    def returned(self, ended: Exit) -> None:
        value = None if ended.value is None else self.out.node(ended.value)
        self.out.emit(ast.Return(value))

    def _if(self, statement: ast.If, frame: Frame) -> Exit | None:
        test = self.decision(statement.test, frame)
        if not isinstance(test, Code):
            return self.run(statement.body if test else statement.orelse, frame)
        if isinstance(test, Supplied):
            self._both(statement, test, frame)
            return None
        header = ast.If(test.node, [], [])
        with self.out.inside(header):
            for source, body in ((statement.body, header.body), (statement.orelse, header.orelse)):
                with self.scope(frame), self.out.into(body):
                    self._nested(source, frame)
        return None

    def _for(self, loop: ast.For, frame: Frame) -> Exit | None:
        iterated = self.evaluate(loop.iter, frame)
        if isinstance(iterated, Code) and not is_pythons(iterated) and frame.traced:
            with self.scope(frame), self.looped(loop, iterated, frame):
                self._nested(loop.body, frame)
            return None
        for item in self.operators.items(loop.iter, iterated):
            self.assign_as(loop.target, item, frame, bound=False)
            ended = self._iteration(loop.body, frame)
            if ended and not isinstance(ended.statement, ast.Continue):
                return ended if isinstance(ended.statement, ast.Return) else None
        return None

    def _iteration(self, body: Sequence[ast.stmt], frame: Frame) -> Exit | None:
        outer, self._in_python_loop = self._in_python_loop, True
        try:
            return self.run(body, frame)
        finally:
            self._in_python_loop = outer

    # Branches that Python decides, by what the file does not show

    def either(
        self, at: ast.expr, test: Supplied, then: Callable[[], Value], other: Callable[[], Value]
    ) -> Value:
        """Trace both arms, each under its condition. One that raises makes no kernel."""
        values = []
        for condition, arm in ((test, then), (self.operators.negated(at, test), other)):
            body: list[ast.stmt] | None = None if self.out.body is None else []
            self.undecided += 1
            try:
                with self.out.into(body):
                    values.append(arm())
            except Raised:
                if arm is other and not values:
                    raise
                continue
            finally:
                self.undecided -= 1
            self._predicated(condition, body or [])
        return self.operators.merged(at, test, values[0], values[-1])

    def _predicated(self, condition: Supplied, body: list[ast.stmt]) -> None:
        """Python's `if` is no scope, so what it declares must stand outside TIR's."""
        out = self.out
        assert out.body is not None or not body
        for declares, statements in groupby(body, self.declares):
            group = list(statements)
            for statement in group if declares else [ast.If(condition.node, group, [])]:
                if isinstance(statement, ast.Assign) and _may_fail(statement.value):
                    guarded = out.intrinsic("if_then_else", condition, Code(statement.value), 0)
                    statement.value = guarded.node
                origin = out.origins.get(statement, out.origin)
                out.emit(statement)
                out.origins[statement] = origin

    def declares(self, statement: ast.stmt) -> bool:
        """Whether a residual statement binds a name."""
        targets = statement.targets if isinstance(statement, ast.Assign) else [None]
        return isinstance(statement, ast.AnnAssign) or isinstance(targets[0], ast.Name | ast.Tuple)

    def _both(self, statement: ast.If, test: Supplied, frame: Frame) -> None:
        before, after = frame.values, []

        def arm(body: Sequence[ast.stmt]) -> None:
            frame.values = dict(before)
            try:
                self._nested(body, frame)
                after.append(frame.values)
            finally:
                frame.values = before

        arms = (partial(arm, body) for body in (statement.body, statement.orelse))
        self.either(statement.test, test, *arms)
        for name in {**after[0], **after[-1]}:
            values = [ends[name] for ends in after if name in ends]
            merged = self.operators.merged(ast.Name(name), test, values[0], values[-1])
            frame.values[name] = self.out.named(merged, name)

    def _branched(self, statement: ast.If, rest: Sequence[ast.stmt], frame: Frame) -> Exit | None:
        """In a helper, an arm goes on with the rest of the function."""
        test = self.decision(statement.test, frame)
        if not isinstance(test, Supplied) or self._in_python_loop:
            return self.run(
                [*(statement.body if self._decided(test) else statement.orelse), *rest], frame
            )

        def arm(body: Sequence[ast.stmt]) -> Value:
            ended = self.run([*body, *rest], Frame(frame.outer, False, dict(frame.values)))
            return ended and ended.value

        arms = (partial(arm, body) for body in (statement.body, statement.orelse))
        return Exit(ast.Return(), self.either(statement.test, test, *arms))

    # Calls

    def enter(self, closure: Closure, args: list[Value], named: Keywords) -> Value:
        if self._depth >= MAX_CALL_DEPTH:
            raise Unevaluated(f"calls are nested more than {MAX_CALL_DEPTH} deep")
        if closure.is_macro and self.out.body is None:
            raise Unevaluated("a macro is called outside a kernel")
        node, frame = closure.node, Frame(closure.names, closure.is_macro, function=closure.node)
        frame.values = self._parameters(closure, args, dict(named))
        for parameter in ast.walk(node.args) if closure.is_macro else ():
            if isinstance(parameter, ast.arg) and parameter.arg in frame.values:
                frame.values[parameter.arg] = self.passed(parameter, frame.values[parameter.arg])
        looping, self._in_python_loop = self._in_python_loop, False
        self._depth += 1
        try:
            if isinstance(node, ast.Lambda):
                return self.evaluate(node.body, frame)
            ended = self.run(node.body, frame)
            return ended and ended.value
        finally:
            self._depth, self._in_python_loop = self._depth - 1, looping

    def _parameters(self, closure: Closure, args: list[Value], named: Keywords) -> Keywords:
        arguments, values = closure.node.args, dict(closure.defaults or {})
        count = len(arguments.posonlyargs) + len(arguments.args)
        names = defaults_of(arguments)
        values |= zip(names, args[:count], strict=False)
        values |= {name: named.pop(name) for name in names if name in named}
        if missing := names.keys() - values.keys():
            raise Unevaluated(f"a call has no `{min(missing)}` argument")
        if (args[count:] and not arguments.vararg) or (named and not arguments.kwarg):
            raise Unevaluated("a call has too many arguments")
        rest = ((arguments.vararg, tuple(args[count:])), (arguments.kwarg, named))
        return values | {parameter.arg: value for parameter, value in rest if parameter}


def _may_fail(value: ast.expr) -> bool:
    """Whether a let's value must not be worked out where its branch is not taken."""
    if called(Code(value)) in DECLARERS:
        return False
    return any(
        isinstance(part, ast.Subscript)
        or (isinstance(part, ast.BinOp) and _divides_by_a_variable(part))
        or (isinstance(part, ast.Call) and called(Code(part)).startswith(UNKNOWN_CALLS))
        for part in ast.walk(value)
    )


def _divides_by_a_variable(node: ast.BinOp) -> bool:
    return isinstance(node.op, ast.FloorDiv | ast.Mod) and not isinstance(node.right, ast.Constant)
