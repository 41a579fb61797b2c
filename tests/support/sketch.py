"""Trees as terse text that shows every conversion, independent of tirlint's own printers."""

from __future__ import annotations

from tirlint import ir, syntax
from tirlint.ir import trees


def only(text: str, dialect: str | None = None) -> ir.Function:
    (function,) = syntax.parse(text, dialect)
    return function


def buffers(function: ir.Function) -> dict[str, ir.Buffer]:
    found = [param for param in function.params if isinstance(param, ir.Buffer)]
    found += [node.buffer for node in trees.walk(function) if isinstance(node, trees.BUFFER_USERS)]
    return {buffer.name: buffer for buffer in found}


def reasons(function: ir.Function) -> list[str]:
    return [node.reason for node in trees.find(ir.Unread, function)]


def each(nodes, separator: str = ", ") -> str:
    return separator.join([sketch(node) for node in nodes or ()])


def _body(statements) -> str:
    return "{" + each(statements, "; ") + "}"


def _access(node: ir.Load | ir.Store) -> str:
    return f"{node.buffer.name}[{each(node.indices)}]" + (
        f"?{sketch(node.mask)}" if node.mask else ""
    )


def sketch(node: ir.Node) -> str:
    match node:
        case ir.Function():
            return each(node.body, "; ")
        case ir.Var():
            return node.name
        case ir.Const(value, dtype):
            return str(value) if dtype in (ir.INT32, ir.FLOAT32, ir.BOOL) else f"{value}:{dtype}"
        case ir.Binary(op, left, right):
            return f"{op}({each([left, right])})"
        case ir.Cast(value, dtype):
            return f"{dtype}({sketch(value)})"
        case ir.Select():
            return f"{'lazy' if node.lazy else 'eager'}({each(trees.children(node))})"
        case ir.Load():
            return _access(node)
        case ir.Ramp() | ir.Broadcast():
            return f"{type(node).__name__.lower()}{node.dtype.lanes}({each(trees.children(node))})"
        case ir.Shuffle(vectors, lanes):
            return f"shuffle({each(vectors)}; {' '.join(map(str, lanes))})"
        case ir.LetIn(var, value, body):
            return f"(let {var.name} = {sketch(value)} in {sketch(body)})"
        case ir.Call(name, args, dtype):
            return f"{name}({each(args)}):{dtype}"
        case ir.Pointer(buffer):
            return f"&{buffer.name}"
        case ir.Text(value):
            return repr(value)
        case ir.For(var, start, stop, body, kind, thread):
            step = f" by {sketch(node.step)}" if node.step else ""
            return (
                f"{thread or kind} {var.name} {sketch(start)}..{sketch(stop)}{step} {_body(body)}"
            )
        case ir.While(condition, body):
            return f"while {sketch(condition)} {_body(body)}"
        case ir.If(condition, then, otherwise):
            return f"if {sketch(condition)} {_body(then)}" + f" else {_body(otherwise)}" * bool(
                otherwise
            )
        case ir.Store():
            return f"{_access(node)} = {sketch(node.value)}"
        case ir.Let(var, value):
            return f"let {var.name} = {sketch(value)}"
        case ir.Declare(b):
            return f"{b.origin.value} {b.name}: {b.dtype}[{each(b.shape)}] {b.scope}"
        case ir.Axis(var, kind, start, stop, value):
            return f"{kind} {var.name} {sketch(start)}..{sketch(stop)} = {sketch(value)}"
        case ir.Block():
            where = f" where {sketch(node.where)}" if node.where else ""
            init = f" init {_body(node.init)}" if node.init else ""
            return f"block {node.name}({each(node.axes)}){where}{init} {_body(node.body)}"
        case ir.Scope(kind, label, body):
            return f"{kind} {label}".strip() + f" {_body(body)}"
        case ir.Evaluate(value):
            return sketch(value)
        case ir.Unread():
            return "UNREAD"
        case ir.Jump(kind):
            return f"{kind}({each(trees.children(node))})"
    return f"{type(node).__name__.lower()}({each(trees.children(node))})"
