"""`convert`: any dialect as TVMScript that today's TVM compiles."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tirlint import ir, syntax
from tirlint.analysis.extents import inferred_shapes
from tirlint.analysis.signature import Signature, signature
from tirlint.errors import InputError
from tirlint.ir import build, trees
from tirlint.jobs import chosen_units, require_tir
from tirlint.settings import Settings

_LARGEST_INFERRED = 2**31 - 1  # An index that is data can reach this far, which says nothing.


def convert(text: str, settings: Settings | None = None, *, python_file: bool = False) -> str:
    """Undeclared buffers and results follow the parameters. Assumptions come first, as comments."""
    settings = settings or Settings()
    document = require_tir(syntax.outline(text, settings.dialect, python_file=python_file))
    functions, assumptions = [], list(document.assumptions)
    for unit in chosen_units(document, settings):
        try:
            function = syntax.read(unit)
            _require_whole(function)
        except InputError as error:
            raise InputError(error.message, unit.start + error.offset) from None
        passed = signature(function)
        shapes = _missing_shapes(function, passed, settings.sizes)
        functions.append(_with_parameters(function, passed, shapes))
        assumptions += [*function.assumptions, *_described(passed, shapes)]
    comments = [f"# {' '.join(sentence.split())}\n" for sentence in dict.fromkeys(assumptions)]
    return "".join(comments) + syntax.to_script(functions)


def _require_whole(function: ir.Function) -> None:
    for unread in trees.find(ir.Unread, function):
        message = f"cannot convert a statement that was not read: {unread.reason}"
        raise InputError(message, unread.span.start if unread.span else 0)
    for ambiguity in function.ambiguities:
        message = f"cannot convert `{ambiguity.name}`, which names two things here"
        raise InputError(message, ambiguity.use.start)


def _missing_shapes(
    function: ir.Function, passed: Signature, sizes: Mapping[str, int]
) -> dict[ir.Buffer, tuple[ir.Expr, ...]]:
    """As far as the accesses reach or, where that is not known, a new symbol."""
    buffers = [buffer for buffer in passed.buffers if buffer.shape is None]
    if not buffers:
        return {}

    def inferred(unsized: int) -> dict[ir.Buffer, tuple[int, ...]]:
        values = {v: sizes.get(v.name, unsized) for v in passed.symbols if v.dtype.is_integer}
        return inferred_shapes(function, buffers, values)

    small, large = inferred(1), inferred(1 << 20)
    return {
        buffer: tuple(
            build.const(size)
            if size == other and 0 < size < _LARGEST_INFERRED
            else ir.Var(f"{buffer.name}_size{axis or ''}", ir.INT32)
            for axis, (size, other) in enumerate(zip(small[buffer], large[buffer], strict=True))
        )
        for buffer in buffers
    }


def _described(passed: Signature, shapes: Mapping[ir.Buffer, tuple[ir.Expr, ...]]) -> Iterator[str]:
    for buffer in passed.buffers:
        if buffer in passed.results:
            yield f"`{buffer.name}` was allocated and never consumed, so it is taken as a result."
        elif buffer in shapes and not trees.variables(*shapes[buffer]):
            yield f"The text gives `{buffer.name}` no shape: it is as large as its accesses reach."


def _with_parameters(
    function: ir.Function, passed: Signature, shapes: Mapping[ir.Buffer, tuple[ir.Expr, ...]]
) -> ir.Function:
    made = {
        buffer: replace(buffer, origin=ir.Origin.PARAMETER, shape=shapes.get(buffer, buffer.shape))
        for buffer in passed.buffers
    }

    def change(node: ir.Node) -> trees.Replacement:
        if not isinstance(node, trees.BUFFER_USERS) or node.buffer.storage not in made:
            return node
        if type(node) is ir.Declare and node.buffer.base is None:
            return ()
        if node.buffer not in made:
            made[node.buffer] = replace(node.buffer, base=made[node.buffer.storage])
        return replace(node, buffer=made[node.buffer])

    declared = [p.storage if isinstance(p, ir.Buffer) else p for p in function.params]
    params = dict.fromkeys([*declared, *passed.buffers])
    return replace(
        trees.transform(function, change),
        params=tuple(made[p] if isinstance(p, ir.Buffer) else p for p in params),
    )
