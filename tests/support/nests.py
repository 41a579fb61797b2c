"""Loop nests as plain data, and their text in three forms. None of it uses tirlint's own code.

Expressions are Python source, with `ite(c, a, b)` for a lazy select, `ZERO` for the element type's
zero and `lanes(base, n)` for a dense vector index.
"""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field
from textwrap import indent
from typing import ClassVar


@dataclass
class Loop:
    var: str
    extent: str
    body: list
    start: str = "0"
    kind: str = "serial"  # Or `parallel`, `vectorized`, `unroll`, or a thread's tag.
    reduces: bool = False


@dataclass
class Axis:
    extent: str
    value: str
    reduces: bool = False


@dataclass
class Stage:
    """One store, written in terms of its axes. Schedules change only their values and `where`."""

    target: str
    value: str
    axes: dict[str, Axis]
    init: str | None = None
    where: list[str] = field(default_factory=list)


@dataclass
class Branch:
    condition: str
    body: list
    otherwise: list = field(default_factory=list)


@dataclass
class Let:
    var: str
    value: str


@dataclass
class Allocate:
    name: str
    scope: str = "global"


@dataclass
class Verbatim:
    """A statement with no expression in it, such as a barrier."""

    script: str
    c_like: str


BARRIER = Verbatim('T.tvm_storage_sync("shared")', 'tvm_storage_sync("shared")')


@dataclass
class Program:
    params: list[str]
    shapes: dict[str, tuple[str, ...]]
    body: list


@dataclass(frozen=True)
class Form:
    dialect: str  # `block`, `flat` or `c-like`.
    dtype: str = "int32"
    int64: bool = False
    flattened: bool = False  # One subscript, through views of the parameters.
    lets: bool = False  # Each axis is a let, as after common subexpression elimination.
    noalias: bool = True


def bodies(body):
    """The list of statements, and each list inside it."""
    yield body
    for node in body:
        for inner in (getattr(node, "body", None), getattr(node, "otherwise", None)):
            if inner:
                yield from bodies(inner)


def every(kind, body):
    return [node for inner in bodies(body) for node in inner if isinstance(node, kind)]


def put(expr, values):
    return re.sub(
        r"\w+", lambda name: f"({values[name[0]]})" if name[0] in values else name[0], expr
    )


def substitute(body, values):
    for node in every(object, body):
        match node:
            case Loop():
                node.start, node.extent = put(node.start, values), put(node.extent, values)
            case Stage():
                node.where = [put(test, values) for test in node.where]
                for axis in node.axes.values():
                    axis.value = put(axis.value, values)
            case Branch():
                node.condition = put(node.condition, values)
            case Let():
                node.value = put(node.value, values)


def folded(expr):
    return expr if re.search("[A-Za-z]", expr) else str(eval(expr))


def text(program, form):
    printer = {"block": _Blocks, "flat": _Script, "c-like": _CLike}[form.dialect]
    return printer(program, form).function()


def _nested(header, lines):
    return [header, *("    " + line for line in lines)]


class _Script:
    operators: ClassVar = {
        ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%", ast.Lt: "<",
        ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=", ast.And: "and",
        ast.Or: "or",
    }  # fmt: skip
    calls: ClassVar = {
        "ite": "T.if_then_else",
        "select": "T.Select",
        "min": "T.min",
        "max": "T.max",
    }

    def __init__(self, program, form):
        self.program, self.form = program, form
        self.index_type = "int64" if form.int64 else "int32"
        self.stages = 0

    def function(self):
        shapes, dtype = self.program.shapes, self.form.dtype
        params = self.program.params
        lines = ['T.func_attr({"tirx.noalias": True})'] * self.form.noalias
        if "n" in re.findall(r"\w+", str(shapes)):
            header = ", ".join(
                [*(f"{p.lower()}_: T.handle" for p in params), f"n: T.{self.index_type}"]
            )
            lines += [
                f'{p} = T.match_buffer({p.lower()}_, {self.shape(shapes[p])}, "{dtype}")'
                for p in params
            ]
        else:
            header = ", ".join(f'{p}: T.Buffer({self.shape(shapes[p])}, "{dtype}")' for p in params)
        if self.form.flattened:
            lines += [
                f'{p}_1 = T.decl_buffer({self.shape([self.size(p)])}, "{dtype}", data={p}.data)'
                for p in params
            ]
        body = "\n".join(lines + self.body(self.program.body))
        return f"@T.prim_func(s_tir=True)\ndef main({header}):\n{indent(body, '    ')}\n"

    def size(self, name):
        return folded(" * ".join(f"({extent})" for extent in self.program.shapes[name]))

    def shape(self, extents):
        return "(" + "".join(f"{self.bound(extent)}, " for extent in extents).rstrip() + ")"

    def bound(self, expr):
        expr = folded(expr)
        literal = re.fullmatch(r"-?\d+", expr)
        return f"T.int64({expr})" if literal and self.form.int64 else self.expr(expr)

    def expr(self, source):
        return ast.unparse(ast.parse(self.node(ast.parse(source, mode="eval").body)))

    def node(self, node):
        match node:
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return f"({self.node(left)} {self.operators[type(op)]} {self.node(right)})"
            case ast.BoolOp(op, [*others, last]):
                left = ast.BoolOp(op, others) if len(others) > 1 else others[0]
                return f"({self.node(left)} {self.operators[type(op)]} {self.node(last)})"
            case ast.UnaryOp(ast.USub(), ast.Constant(value)):
                return f"-{value}"
            case ast.Call(ast.Name(name), args):
                return f"{self.calls[name]}({', '.join(map(self.node, args))})"
            case ast.Subscript(ast.Name(name), index):
                return self.access(name, index.elts if isinstance(index, ast.Tuple) else [index])
            case ast.Name("ZERO" | "ONE" as name):
                return self.number(int(name == "ONE"))
        assert isinstance(node, ast.Name | ast.Constant), ast.dump(node)
        return ast.unparse(node)

    def number(self, value):
        return f"T.{self.form.dtype}({value})"

    def access(self, name, indices):
        *rows, last = indices
        width = None
        if isinstance(last, ast.Call) and last.func.id == "lanes":
            last, width = last.args[0], last.args[1].value
        parts = [self.node(index) for index in (*rows, last)]
        if self.form.flattened:
            flat = parts[0]
            for part, extent in zip(parts[1:], self.program.shapes[name][1:], strict=True):
                flat = f"(({flat} * {self.expr(folded(extent))}) + {part})"
            name, parts = self.view(name), [flat]
        if width:
            parts[-1] = self.ramp(parts[-1], width)
        return f"{name}[{', '.join(parts)}]"

    def view(self, name):
        return f"{name}_1" if name in self.program.params else name

    def ramp(self, base, width):
        return f"{base}:{base} + {width}"

    def body(self, body):
        return [line for node in body for line in self.statement(node)]

    def statement(self, node):
        match node:
            case Loop():
                return self.loop(node)
            case Stage():
                return self.stage(node)
            case Branch(condition, body, otherwise):
                return self.branch(condition, self.body(body), self.body(otherwise))
            case Let(var, value):
                return [self.let(var, value)]
            case Allocate(name, scope):
                return self.allocate(name, scope)
        return [node.c_like if isinstance(self, _CLike) else node.script]

    def allocate(self, name, scope):
        shape = self.shape([self.size(name)] if self.form.flattened else self.program.shapes[name])
        return [f'{name} = T.alloc_buffer({shape}, "{self.form.dtype}", scope="{scope}")']

    def let(self, var, value):
        dtype = self.form.dtype if var.startswith("held") else self.index_type
        return f"{var}: T.let[T.{dtype}] = {self.bound(value)}"

    def branch(self, condition, then, otherwise=()):
        lines = _nested(f"if {self.expr(condition)}:", then)
        return lines + (_nested("else:", otherwise) if otherwise else [])

    def loop(self, loop):
        stop = loop.extent if loop.start == "0" else f"{loop.start} + ({loop.extent})"
        ends = self.bound(stop)
        if loop.start != "0":
            ends = f"{self.bound(loop.start)}, {ends}"
        if "." in loop.kind:
            return self.launch(loop, ends)
        kind = "range" if loop.kind == "serial" else f"T.{loop.kind}"
        return _nested(f"for {loop.var} in {kind}({ends}):", self.body(loop.body))

    def launch(self, loop, extent):
        header = f'with T.launch_thread("{loop.kind}", {extent}) as {loop.var}:'
        return _nested(header, self.body(loop.body))

    def stage(self, stage):
        self.stages += 1
        values, lines = {name: axis.value for name, axis in stage.axes.items()}, []
        if self.form.lets:
            names = {name: f"cse_{name}_{self.stages}" for name in values}
            lines, values = [self.let(names[name], values[name]) for name in names], names

        def store(value):
            return [f"{self.expr(put(stage.target, values))} = {self.expr(put(value, values))}"]

        if stage.init:
            firsts = [f"({values[name]}) == 0" for name, axis in stage.axes.items() if axis.reduces]
            lines += self.branch(" and ".join(firsts), store(stage.init))
        lines += store(stage.value)
        return self.branch(" and ".join(stage.where), lines) if stage.where else lines


class _Blocks(_Script):
    def allocate(self, name, scope):
        return [line.replace("T.alloc", "T.sblock_alloc") for line in super().allocate(name, scope)]

    def function(self):
        """Allocations belong to the root block, and barriers are for TVM to place."""
        allocations = every(Allocate, self.program.body)
        for body in list(bodies(self.program.body)):
            body[:] = [n for n in body if not (isinstance(n, Allocate) or n is BARRIER)]
        self.program.body[:0] = allocations
        return super().function()

    def launch(self, loop, extent):
        header = f'for {loop.var} in T.thread_binding({extent}, thread="{loop.kind}"):'
        return _nested(header, self.body(loop.body))

    def stage(self, stage):
        self.stages += 1
        lines = [
            f"{name} = T.axis.{'reduce' if axis.reduces and stage.init else 'spatial'}"
            f"({self.bound(axis.extent)}, {self.bound(axis.value)})"
            for name, axis in stage.axes.items()
        ]
        if stage.where:
            lines.append(f"T.where({self.expr(' and '.join(stage.where))})")
        target = self.expr(stage.target)
        if stage.init:
            lines += _nested("with T.init():", [f"{target} = {self.expr(stage.init)}"])
        lines.append(f"{target} = {self.expr(stage.value)}")
        return _nested(f'with T.sblock("s{self.stages}"):', lines)


class _CLike(_Script):
    """TVM 0.5 and older, whose `/` and `%` truncate."""

    operators: ClassVar = _Script.operators | {ast.FloorDiv: "/", ast.And: "&&", ast.Or: "||"}
    calls: ClassVar = {"ite": "tvm_if_then_else", "select": "select", "min": "min", "max": "max"}

    def function(self):
        first = sum(isinstance(node, Allocate) for node in self.program.body)
        lines = self.body(self.program.body[:first])
        lines += self.braced("produce B", self.body(self.program.body[first:]))
        return "\n".join(lines) + "\n"

    def braced(self, header, lines):
        return [*_nested(header + " {", lines), "}"]

    def expr(self, source):
        return self.node(ast.parse(folded(source), mode="eval").body)

    def number(self, value):
        return f"{value}.000000f" if self.form.dtype == "float32" else str(value)

    def view(self, name):
        return name

    def ramp(self, base, width):
        return f"ramp({base}, 1, {width})"

    def allocate(self, name, scope):
        extents = " * ".join(map(self.expr, self.program.shapes[name]))
        return [
            f'// attr [{name}] storage_scope = "{scope}"',
            f"allocate {name}[{self.form.dtype} * {extents}]",
        ]

    def let(self, var, value):
        return f"let {var} = {self.expr(value)}"

    def branch(self, condition, then, otherwise=()):
        lines = self.braced(f"if ({self.expr(condition)})", then)
        return lines[:-1] + self.braced("} else", otherwise) if otherwise else lines

    def loop(self, loop):
        extent, body = self.expr(loop.extent), self.body(loop.body)
        if "." in loop.kind:
            attr = f"// attr [iter_var({loop.var}, , {loop.kind})] thread_extent = {extent}"
            return ["{", *("    " + line for line in (attr, *body)), "}"]
        kind = {"serial": "for", "unroll": "unrolled"}.get(loop.kind, loop.kind)
        return self.braced(f"{kind} ({loop.var}, {self.expr(loop.start)}, {extent})", body)
