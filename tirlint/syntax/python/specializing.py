"""From a kernel in a Python file to the tree that running the file would make."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tirlint import ir
from tirlint.ir import trees
from tirlint.limits import allow_deep_trees
from tirlint.source import Span
from tirlint.syntax.dialects import Dialect
from tirlint.syntax.python.program import Located, Program, is_eager, parsed
from tirlint.syntax.python.residual import MAX_STEPS, Residual
from tirlint.syntax.python.scopes import Frame, Surroundings
from tirlint.syntax.python.statements import UNREAD
from tirlint.syntax.python.tilelang.operations import TileLang
from tirlint.syntax.python.tvm import TvmScript
from tirlint.syntax.python.values import TooMuchPython, Unevaluated
from tirlint.syntax.reading.functions import read
from tirlint.syntax.units import Unit


def specialized(
    unit: Unit,
    written: ir.Function,
    sizes: Mapping[str, float],
    types: Mapping[str, ir.DType] | None = None,
) -> ir.Function:
    """`written`, which the unit reads as, with its Python evaluated. Spans still index the unit."""
    before, after = unit.around
    program = parsed(before + unit.text + after) if unit.is_traced else None
    if program is None and unit.python and parsed("if 1:\n" * unit.text[:1].isspace() + unit.text):
        said = f"`{unit.name}` is read as written: the Python around it cannot be parsed."
        return replace(written, assumptions=(*written.assumptions, said))
    path = program.path_to(Span(0, len(unit.text)).shifted(len(before))) if program else []
    if program is None or not path or not isinstance(kernel := path[-1], ast.FunctionDef):
        return written
    allow_deep_trees()
    out = Residual(sizes)
    tracer = (TileLang if unit.tilelang else TvmScript)(unit, program, path, out)
    out.origin = tracer.place(kernel)
    try:
        names = Surroundings(tracer, path, later=is_eager(kernel))
        residual = tracer.function(kernel, Frame(names, traced=True, function=kernel))
        out.spend(sum(1 for _ in zip(range(MAX_STEPS), ast.walk(residual), strict=False)))
    except Unevaluated:  # In the signature.
        return written
    except TooMuchPython:
        said = f"`{unit.name}` is read as written: its Python takes over {MAX_STEPS:,} steps."
        return replace(written, assumptions=(*written.assumptions, said))
    text = ast.unparse(ast.fix_missing_locations(residual))
    if (printed := parsed(text)) is None:
        return written
    plain = Unit(unit.name, text, Dialect.TVMSCRIPT, python=True, tilelang=unit.tilelang)
    function = read(plain, types)
    spans = dict(_origins(out, residual, printed, printed.module.body[0], out.origin))
    function = _named(out, _placed(out, function, spans, unit))
    assumptions = [*_sizes(out, function), *map(out.restored, function.assumptions)]
    return replace(
        function, span=written.span, options=written.options, verbatim=(),
        assumptions=tuple(assumptions),
        defaults=tuple((k, v) for k, v in out.used.items() if isinstance(v, int)),
    )  # fmt: skip


def _sizes(out: Residual, function: ir.Function) -> Iterator[str]:
    listed = ", ".join(f"{name}={str(value)[:40]}" for name, value in out.used.items())
    unsized = ", ".join(name for name in function.captured if name.isidentifier())
    parts = [listed and f"the source's {listed}", unsized and f"no value for {unsized}"]
    if said := ", and with ".join(filter(None, parts)):
        yield f"`{function.name}` is read with {said}: `--size` sets a number."


def _origins(
    out: Residual, node: ast.AST, printed: Program, twin: ast.AST, origin: Span
) -> Iterator[tuple[Span, Span]]:
    """Where each node lies in the residual text, and in the unit. `twin` is it, parsed again."""
    stack = [(node, twin, origin)]
    while stack:
        node, twin, origin = stack.pop()
        origin = out.origins.get(node, origin)
        if isinstance(twin, Located):
            yield printed.span(twin), origin
        pairs = zip(_parts(node), _parts(twin), strict=False)
        stack += [(part, other, origin) for part, other in pairs]


def _parts(node: ast.AST) -> list[ast.AST]:
    return [part for part in ast.iter_child_nodes(node) if not isinstance(part, ast.expr_context)]


def _placed(
    out: Residual, function: ir.Function, spans: dict[Span, Span], unit: Unit
) -> ir.Function:
    starts = {residual.start: origin for residual, origin in reversed(spans.items())}

    def placed(node: ir.Node) -> ir.Node:
        if node.span is None:
            return node
        span = spans.get(node.span) or starts.get(node.span.start)
        source = unit.text[slice(*span)] if span else ""
        match node:
            case ir.Evaluate(ir.Call(name, (ir.Text(reason),))) if name == UNREAD:
                return ir.Unread(source, reason, span=span)
            case ir.Unread(_, reason):
                return ir.Unread(source, out.restored(reason), span=span)
            case ir.Block(name):
                return replace(node, name=out.restored(name), span=span)
        return replace(node, span=span)

    return trees.transform(function, placed)


def _named(out: Residual, function: ir.Function) -> ir.Function:
    """With the user's names. Symbols and parameters are given values by name, so theirs differ."""
    buffers = [*(p for p in function.params if isinstance(p, ir.Buffer)), *trees.buffers(function)]
    buffers += [buffer.storage for buffer in buffers]
    bound = {node.var: None for node in trees.walk(function) if isinstance(node, trees.BINDERS)}
    layouts = [size for buffer in buffers for size in trees.layout(buffer)]
    free = [var for var in trees.variables(function, *layouts) if var not in bound]
    by_name = {*free, *function.params}
    uses = Counter[str]()
    renamed: dict[ir.Var | ir.Buffer, ir.Var | ir.Buffer] = {}
    for each in dict.fromkeys([*function.params, *free, *bound, *buffers]):
        name = out.restored(each.name)
        if each in by_name:
            uses[name] += 1
            name += f"_{uses[name]}" * (uses[name] > 1)
        if name != each.name:
            renamed[each] = replace(each, name=name)
    supplied = out.supplied
    captured = tuple(renamed.get(var, var).name for var in free if var.name in supplied)
    return replace(trees.rebind(function, renamed), captured=captured)
