"""`convert`: any dialect as TVMScript that today's TVM compiles."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tirlint import ir, syntax
from tirlint.analysis.extents import inferred_shapes
from tirlint.analysis.signature import Signature, signature
from tirlint.elaboration.storages import with_storages_found
from tirlint.errors import InputError
from tirlint.ir import build, trees
from tirlint.settings import Settings
from tirlint.source import start_of
from tirlint.syntax.vocabulary import CALLS
from tirlint.workspace.documents import chosen_units, require_tir

_LARGEST_INFERRED = 2**31 - 1  # An index that is data can reach this far, which says nothing.
_RESTATED = ("floormod", "opaque", "access_ptr", "attribute")  # Not written under these names.
_KEPT_ATTRIBUTES = ("reduce_scope", "storage_scope", "realize_scope")


def convert(text: str, settings: Settings | None = None, *, python_file: bool = False) -> str:
    """Undeclared buffers and results follow the parameters. Assumptions come first, as comments."""
    settings = settings or Settings()
    document = require_tir(syntax.outline(text, settings.dialect, python_file=python_file))
    functions, assumptions = [], list(document.assumptions)
    for unit in chosen_units(document, settings):
        try:
            function = with_storages_found(unit, syntax.read(unit))
            _require_whole(function)
            if unit.dialect is not syntax.Dialect.TVMSCRIPT:
                _require_current_calls(function)
        except InputError as error:
            raise error.shifted(unit.start) from None
        passed = signature(function)
        shapes = _missing_shapes(function, passed, settings.sizes)
        functions.append(_with_parameters(function, passed, _flat_shapes(function) | shapes))
        assumptions += [*function.assumptions, *_described(passed, shapes, settings.sizes)]
        assumptions += _losses(function)
    comments = [f"# {' '.join(sentence.split())}\n" for sentence in dict.fromkeys(assumptions)]
    return "".join(comments) + syntax.to_script(functions)


def _require_whole(function: ir.Function) -> None:
    for unread in trees.find(ir.Unread, function):
        message = f"cannot convert a statement that was not read: {unread.reason}"
        raise InputError(message, start_of(unread.span))
    for ambiguity in function.ambiguities:
        message = f"cannot convert `{ambiguity.name}`, which names two things here"
        raise InputError(message, ambiguity.use.start)


def _require_current_calls(function: ir.Function) -> None:
    for call in trees.find(ir.Call, function):
        if call.name not in CALLS and call.name not in _RESTATED:
            message = f"cannot convert a call to `{call.name}`, which today's TVM does not have"
            raise InputError(message, start_of(call.span))


def _missing_shapes(
    function: ir.Function, passed: Signature, sizes: Mapping[str, int]
) -> dict[ir.Buffer, tuple[ir.Expr, ...]]:
    """As the user gives it, else as far as the accesses reach, else a new symbol."""
    buffers = [buffer for buffer in passed.buffers if buffer.shape is None]
    if not buffers:
        return {}

    def inferred(unsized: int) -> dict[ir.Buffer, tuple[int, ...]]:
        values = {v: sizes.get(v.name, unsized) for v in passed.symbols if v.dtype.is_integer}
        found = inferred_shapes(function, buffers, values)
        return found | {
            b: (sizes[b.name],) for b in buffers if b.name in sizes and len(found[b]) == 1
        }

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


def _flat_shapes(function: ir.Function) -> dict[ir.Buffer, tuple[ir.Expr, ...]]:
    """Old text allocates `P[float32 * 9 * 9]` and indexes it flat, which is then its real shape."""
    shaped = {
        node.buffer
        for node in trees.walk(function)
        if type(node) is ir.Region
        or (isinstance(node, ir.Load | ir.Store) and len(node.indices) != 1)
    }
    return {
        buffer: (build.product(buffer.shape),)
        for declare in trees.find(ir.Declare, function)
        if (buffer := declare.buffer).origin is ir.Origin.ALLOCATED and buffer not in shaped
        if buffer.shape and buffer.strides is None and declare.contents is None
    }


def _described(
    passed: Signature, shapes: Mapping[ir.Buffer, tuple[ir.Expr, ...]], sizes: Mapping[str, int]
) -> Iterator[str]:
    if guessed := [f"`{b.name}` as {b.dtype}" for b in passed.buffers if not b.typed]:
        yield f"The text gives no type for some buffers: read {', '.join(guessed)}."
    for buffer in passed.buffers:
        if buffer in passed.results:
            yield f"`{buffer.name}` was allocated and never consumed, so it is taken as a result."
        elif buffer in shapes and buffer.name not in sizes and not trees.variables(*shapes[buffer]):
            yield f"`{buffer.name}` is sized by its accesses: see `--size {buffer.name}=N`."


def _losses(function: ir.Function) -> Iterator[str]:
    if not all(const.exact for const in trees.find(ir.Const, function)):
        yield "`0.000000f` is written as zero, although its printer rounds a tiny number to it too."
    for text in function.verbatim:
        yield f"Only the plain loop, scope or buffer of `{text[:200]}` is kept."
    for scope in trees.find(ir.Scope, function):
        if scope.kind == "attr" and scope.label not in _KEPT_ATTRIBUTES:
            yield f"The attribute `{scope.label}` is left out."


def _with_parameters(
    function: ir.Function, passed: Signature, shapes: Mapping[ir.Buffer, tuple[ir.Expr, ...]]
) -> ir.Function:
    made = {buffer: replace(buffer, shape=shape) for buffer, shape in shapes.items()}
    made |= {b: replace(made.get(b, b), origin=ir.Origin.PARAMETER) for b in passed.buffers}

    declared = [p.storage if isinstance(p, ir.Buffer) else p for p in function.params]
    results = {d: () for d in trees.find(ir.Declare, function) if d.buffer in passed.buffers}
    params = tuple(dict.fromkeys([*declared, *passed.buffers]))
    return trees.rebind(replace(trees.substitute(function, results), params=params), made)
